import contextlib
import datetime
import decimal
import gzip
import json
import socket
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import manyhot as mh
import numpy as np
import pyarrow as pa
import pytest
from serving import ARROW, serving
from zoo import click_log, fit, is_recommender, output, policies_for, same

SAVED = sorted((Path(__file__).parent / "saved").glob("*/*.mh"))
LOG = click_log()
ROW = LOG.to_pylist()[0]


def streamed(table, context=None, compression=None, rows=4, **members):
    members |= {"context": context} if context else {}
    table = table.replace_schema_metadata({name: json.dumps(value) for name, value in members.items()})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(
        sink, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)
    ) as writer:
        writer.write_table(table, rows)
    return sink.getvalue().to_pybytes()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It serves whatever is saved to its `path`."""
    path = tmp_path_factory.mktemp("served") / "model.mh"
    fit(mh.FTRL(bits=12)).save(path)
    with serving(path, "--max-body", "1", "--timeout", "2") as server:

        def swap_in(model):
            count = server.count("reloads")
            model.save(path)
            server.wait_for("reloads", count + 1)
            return model

        server.path, server.swap_in = path, swap_in
        yield server


def check_rows(server, model, rows):
    table = pa.Table.from_pylist(rows)
    is_encoder = hasattr(model, "transform")
    path = "/transform" if is_encoder else "/predict"

    def wanted(table):
        numbers = output(model, table)
        return numbers if is_encoder or numbers.shape[1] > 2 else numbers[:, -1:]

    def answer(body, **headers):
        found = server.ask(path, body, **headers)
        numbers = np.array(found["features" if is_encoder else "predictions"], float)
        return numbers.reshape(len(numbers), -1)

    same(answer({"rows": rows}), wanted(table))
    same(answer({"rows": rows[1:2]}), wanted(table[1:2]))
    _, back = server.send(path, streamed(table), content_type=ARROW, accept=ARROW)
    same(np.array(pa.ipc.open_stream(back).read_all().columns, float).T, wanted(table))
    own = table.select([1])
    shared = pa.Table.from_pylist([rows[3] | row for row in own.to_pylist()], table.schema)
    same(answer({"context": rows[3], "rows": own.to_pylist()}), wanted(shared))
    same(answer(streamed(own, rows[3]), content_type=ARROW), wanted(shared))


def check_rankings(server, model, rows, has_shelves):
    def same_ranking(found, table, column="item"):
        assert (found["items"], found["scores"]) == (table[column].to_pylist(), table["score"].to_pylist())

    user, item, items = rows[0]["user"], rows[0]["item"], [row["item"] for row in rows]
    for rules in ({}, {"n": 3, "deny": items}, {"allow": items, "include_seen": True}):
        same_ranking(server.ask("/recommend", {"user": user, **rules}), model.recommend([user], **rules))
        after = model.recommend([user], recent=items[1:4], **rules)
        same_ranking(server.ask("/recommend", {"user": user, "recent": items[1:4], **rules}), after)
        events = [{"item": item} for item in items[:2]]
        same_ranking(
            server.ask("/recommend", {"recent": events, **rules}), model.recommend_for(items[:2], **rules)
        )
        for basket in (items[:2], {str(item): 3}):
            same_ranking(
                server.ask("/recommend", {"basket": basket, **rules}), model.recommend_for(basket, **rules)
            )
    with pytest.warns(UserWarning, match="unknown user"):
        same_ranking(found := server.ask("/recommend", {"user": "nobody"}), model.recommend(["nobody"]))
    assert not found["personal"]
    same_ranking(
        server.ask("/similar", {"item": item, "min_users": 2}),
        model.similar_items([item], min_users=2),
        "similar",
    )
    if has_shelves:
        capped = server.ask("/recommend", {"user": user, "at_most": {"column": "shelf", "most": 1}})
        same_ranking(capped, model.recommend([user], at_most=("shelf", 1)))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_the_answers_are_pythons_for_every_kind_of_model(server, path):
    model = server.swap_in(mh.load(path))
    rows = pa.table(json.loads(path.with_suffix(".json").read_text())["rows"]).to_pylist()
    if is_recommender(model):
        check_rankings(server, model, rows, has_shelves=path.stem == "ranker")
    else:
        check_rows(server, model, rows)
    facts = server.ask("/model")
    assert facts["kind"] == type(model).__name__
    assert facts["checksum"] == server.path.read_bytes()[:-9:-1].hex()


def in_arrow(server, body):
    status, back = server.send("/predict", body, content_type=ARROW, accept=ARROW)
    assert status == 200, back
    return pa.ipc.open_stream(back).read_all()


@pytest.mark.parametrize(
    "model", [mh.Effects(), mh.Chain([mh.CountEncoder()], mh.BoostedEffects())], ids=repr
)
def test_many_classes_are_named_with_their_probabilities(server, model):
    rows = policies_for("fate")
    classes = server.swap_in(model.fit(rows, "fate")).classes_.tolist()
    check_rows(server, model, rows[:20].to_pylist())
    assert server.ask("/predict", {"rows": []}) == {"predictions": [], "classes": classes}
    assert server.ask("/model")["classes"] == classes
    assert in_arrow(server, streamed(rows[:9])).column_names == [f"probability:{name}" for name in classes]


@pytest.mark.parametrize(
    "model",
    [
        mh.EffectsRegressor(loss="poisson"),
        mh.Chain([mh.CountEncoder()], mh.BoostedEffectsRegressor(loss="poisson")),
    ],
    ids=repr,
)
def test_an_exposure_and_quantiles_are_pythons_and_a_rate_is_called_one(server, model):
    server.swap_in(model.fit(policies_for("claims"), "claims", exposure="years"))
    assert server.ask("/model")["exposure"] == "years"
    for table in (policies_for("claims", 9, seed=1), policies_for("claims", 1, seed=2)):
        for exposure in (None, "years", "record", table["years"].to_pylist()):
            wanted = {
                "predictions": model.predict(table, exposure=exposure).tolist(),
                "quantiles": model.predict_quantiles(table, [0.5, 0.95], exposure=exposure).tolist(),
                "are_rates": exposure is None,
            }
            asked = {"quantiles": [0.5, 0.95]} | ({"exposure": exposure} if exposure else {})
            assert server.ask("/predict", {"rows": table.to_pylist(), **asked}) == wanted
            found = in_arrow(server, streamed(table, **asked))
            assert found.column_names == ["prediction", "quantile:0.5", "quantile:0.95"]
            same(np.array(found.columns).T, np.column_stack([wanted["predictions"], wanted["quantiles"]]))
            assert json.loads(found.schema.metadata[b"are_rates"]) == wanted["are_rates"]
    [row] = table.to_pylist()
    shared = server.ask("/predict", {"context": row, "rows": [{}, {"years": 0}], "exposure": "years"})
    assert shared["predictions"] == [model.predict(table, exposure="years")[0], 0]
    for asked, status, message in [
        ({"exposure": "days"}, 400, "no column 'days'"),
        ({"exposure": "town"}, 400, "column 'town'"),
        ({"exposure": [1, 2]}, 400, "2 numbers"),
        ({"exposure": [-1]}, 400, "the exposure is -1"),
        ({"exposure": 1}, 400, "a number for each row"),
        ({"quantiles": [50]}, 400, "between 0 and 1"),
        ({"quantiles": [0.5] * 101}, 413, "the most is 100"),
    ]:
        found, answer = server.send("/predict", {"rows": [row], **asked})
        assert (found, message in json.loads(answer)["error"]) == (status, True), answer


def test_values_mean_what_they_do_in_python(server):
    values = [2**64 + 1, 2**64 + 2, 2**53 + 1, 2**53, 7, "007", 7.5, True, None, 'é"\n', [1, "a"], {"k": 2.5}]
    model = mh.FTRL(bits=16, l1=0, categorical=["a.b"])
    for place, value in enumerate(values):
        cell = pa.array([value], pa.map_(pa.string(), pa.float64())) if isinstance(value, dict) else [value]
        model.partial_fit({"a.b": cell}, [place % 2])
    server.swap_in(model)
    wanted = [model.predict_one({"a.b": value}) for value in values]
    assert len(set(wanted)) == len(values)
    assert [
        server.ask("/predict", {"rows": [{"a.b": value}]})["predictions"][0] for value in values
    ] == wanted
    assert (
        server.ask("/predict", {"rows": [{"a": {"b": value}} for value in values[:-1]]})["predictions"]
        == wanted[:-1]
    )


REFUSALS = {
    "no column": ({"rows": [ROW, {"site": "a", "hour": 1}]}, 400, "rows[1] has no column 'app'"),
    "a misspelt field": ({"row": [ROW]}, 400, "unknown field `row`"),
    "no object": ({"rows": [ROW, 7]}, 400, "rows[1]"),
    "a rounded id": ({"rows": [ROW | {"app": 1e300}]}, 400, "column 'app'"),
    "an exposure": ({"rows": [ROW], "exposure": "hour"}, 400, "Poisson"),
    "quantiles": ({"rows": [ROW], "quantiles": [0.5]}, 400, "EffectsRegressor"),
    "cut off": (b'{"rows": [', 400, "EOF"),
    "nested": (b'{"rows": [{"app": ' + b"[" * 50_000 + b"]" * 50_000 + b"}]}", 400, "nested more than 8"),
    "too many rows": ({"context": ROW, "rows": [{}] * 10_001}, 413, "the most is 10000"),
    "too many values": ({"context": ROW | {"app": [1] * 5000}, "rows": [{}] * 5000}, 413, "values"),
}


def test_bad_requests_get_a_refusal_that_names_the_field(server):
    server.swap_in(fit(mh.FTRL(bits=12)))
    for body, status, message in REFUSALS.values():
        found, answer = server.send("/predict", body)
        assert (found, message in json.loads(answer)["error"]) == (status, True), answer
    elsewhere = b'{"error":"FTRL answers only at /predict, /explain"}'
    assert server.send("/recommend", {"user": 1}) == (404, elsewhere)
    whole = streamed(LOG[:9])
    rng = np.random.default_rng(0)
    for place in rng.integers(0, len(whole), 300):
        damaged = whole[:place] + rng.bytes(1) + whole[place + rng.integers(1, 3) :]
        assert server.send("/predict", damaged, content_type=ARROW)[0] in (200, 400, 413)


def opened(server, length, start=b""):
    client = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    client.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s" % (length, start))
    return client


def test_slow_huge_and_cut_off_requests_hold_no_others_up(server):
    server.swap_in(fit(mh.FTRL(bits=12)))
    slow = [opened(server, 1000, b"{") for _ in range(200)]
    opened(server, 1000, b"{").close()
    with opened(server, 2**40) as huge:
        assert huge.recv(12) == b"HTTP/1.1 413"
    assert len(server.ask("/predict", {"rows": LOG.to_pylist() * 5})["predictions"]) == 3000
    for client in slow:
        with client:
            assert client.recv(12) == b"HTTP/1.1 408"


def test_overload_and_endless_work_are_refused(tmp_path):
    rows = {"a": [[1], [2]], "b": [[1], [2]]}
    mh.FTRL(bits=12, interactions="pairs").fit(rows, [0, 1]).save(tmp_path / "model.mh")
    endless = {"context": {"a": list(range(1000))}, "rows": [{"b": list(range(1000))}] * 900}
    endless["context"]["a"] *= 4
    with (
        serving(tmp_path / "model.mh", "--max-concurrent", "1", "--timeout", "1") as server,
        ThreadPoolExecutor() as pool,
    ):
        answers = [pool.submit(server.send, "/predict", endless) for _ in range(3)]
        assert server.ask("/predict", {"rows": [{"a": 1, "b": 1}]})
        assert {answer.result()[0] for answer in answers} == {429, 503}


def test_swaps_fail_no_request_and_a_damaged_file_leaves_the_old_model(server):
    models = [fit(mh.FFM(seed=seed, epochs=1)) for seed in (0, 1)]
    answers = [model.predict_proba(LOG[:50])[:, 1].tolist() for model in models]
    server.swap_in(models[1])
    done = threading.Event()

    def load():
        seen = set()
        while not done.is_set():
            seen.add(answers.index(server.ask("/predict", {"rows": LOG[:50].to_pylist()})["predictions"]))
        return seen

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(load) for _ in range(3)]
        try:
            for turn in range(6):
                server.swap_in(models[turn % 2])
            server.path.write_bytes(server.path.read_bytes()[:-100])
            server.wait_for("failed_reloads", 1)
        finally:
            done.set()
    assert set().union(*(client.result() for client in clients)) == {0, 1}
    assert server.ask("/predict", {"rows": LOG[:50].to_pylist()})["predictions"] == answers[1]
    assert any("cut short" in line and "still serving" in line for line in server.process.stderr)


def test_a_token_is_asked_for_and_sigterm_lets_a_request_finish(tmp_path):
    fit(mh.FTRL(bits=12)).save(tmp_path / "model.mh")
    with serving(tmp_path / "model.mh", MANYHOT_TOKEN="secret") as server:
        assert server.ask("/health")
        assert server.ask("/ready")
        for path, body in (("/model", None), ("/metrics", None), ("/predict", {"rows": []})):
            assert (
                server.send(path, body)[0] == server.send(path, body, authorization="Bearer secre")[0] == 401
            )
            assert server.send(path, body, authorization="Bearer secret")[0] == 200
        body = json.dumps({"rows": [ROW]}).encode()
        with socket.create_connection(("127.0.0.1", server.port), timeout=60) as client:
            head = (
                b"POST /predict HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer secret\r\nExpect: 100-continue"
            )
            client.sendall(head + b"\r\nContent-Length: %d\r\n\r\n" % len(body))
            assert client.recv(100).startswith(b"HTTP/1.1 100")
            server.process.terminate()
            assert "stopping" in server.process.stderr.readline()
            client.sendall(body)
            assert b"predictions" in client.makefile("rb").read()
        assert server.process.wait(60) == 0


def test_a_model_that_cannot_be_loaded_stops_the_start(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "manyhot", "serve", "absent.mh"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.startswith("error: cannot load 'absent.mh'")) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ffm", "history", "ranker", "counts"])
def test_schemathesis_finds_no_server_error_and_no_answer_off_the_description(name, tmp_path):
    path = Path(__file__).parent / "saved" / "2" / f"{name}.mh"
    if name == "counts":
        model = mh.EffectsRegressor(loss="poisson").fit(policies_for("claims"), "claims", exposure="years")
        model.save(path := tmp_path / "counts.mh")
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run"]
    flags = ["--checks", checks, "--max-examples", "30", "--seed", "0", "--phases", "coverage,fuzzing"]
    with serving(path, "--learn", tmp_path / "state") as server:
        address = f"http://127.0.0.1:{server.port}/openapi.json"
        done = subprocess.run([*command, address, *flags], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]


def test_a_struct_may_be_split_between_the_context_and_a_row(tmp_path):
    users = [{"land": land, "age": age} for land in "ab" for age in (1, 2)]
    model = mh.FTRL(bits=12, l1=0).fit({"user": users * 50}, [1, 1, 1, 0] * 50)
    model.save(tmp_path / "model.mh")
    with serving(tmp_path / "model.mh") as server:
        rows = [{"user": {"age": 1}}, {"user": {"age": 2}}]
        found = server.ask("/predict", {"context": {"user": {"land": "b"}}, "rows": rows})["predictions"]
        assert found == model.predict_proba({"user": users[2:]})[:, 1].tolist()
        assert server.ask("/predict", {"rows": rows[:1]})["predictions"] == [
            model.predict_one({"user.land": None, "user.age": 1})
        ]


MAY = datetime.datetime(2025, 5, 1, tzinfo=datetime.UTC)
# For each type of id, the one of some number, and how the server writes the seventh.
IDS = {
    "uuid": (lambda n: uuid.UUID(int=n).bytes, pa.binary(16), "00000000-0000-0000-0000-000000000007"),
    "text as bytes": (lambda n: b"sku %d" % n, pa.binary(), "sku 7"),
    "other bytes": (lambda n: bytes([n, 0x99]), pa.binary(2), "0799"),
    "zoned times": (
        lambda n: MAY + datetime.timedelta(n),
        pa.timestamp("ms", "Asia/Tokyo"),
        "2025-05-08T00:00:00Z",
    ),
    "long decimals": (lambda n: 10**20 + decimal.Decimal(n) / 10, pa.decimal128(25, 2), 1e20),
    "short floats": (lambda n: n / 10, pa.float32(), 0.7),
}


@pytest.mark.parametrize(("make", "kind", "seventh"), IDS.values(), ids=IDS)
@pytest.mark.filterwarnings("ignore:.*unknown user")
def test_an_id_that_the_server_writes_is_that_id_in_any_field(server, make, kind, seventh):
    ids = pa.array([make(number) for number in range(20)], kind)
    users, items = np.random.default_rng(0).integers(0, 20, (2, 150))
    model = server.swap_in(mh.ALS(4).fit({"user": ids.take(users), "item": ids.take(items)}))

    def ask(path, body):
        """Numbers keep their digits both ways."""
        status, answer = server.send(path, f"{{{body}}}".encode())
        assert status == 200, answer
        found = json.loads(answer, parse_float=decimal.Decimal)["items"]
        return [json.dumps(item) if isinstance(item, str) else str(item) for item in found]

    every = model.recommend_for([], 20)["item"].to_pylist()
    written = dict(zip(every, ask("/recommend", '"basket": [], "n": 20'), strict=True))
    a, b, c = (written[item] for item in ids[7:10].to_pylist())
    assert json.loads(a) == seventh
    one, others, as_key = ids[7:8], ids[8:10], json.dumps(a.strip('"'))
    for path, body, wanted in [
        ("/recommend", f'"user": {a}', model.recommend(one)),
        ("/recommend", f'"user": {a}, "n": 20, "deny": [{b}, {c}]', model.recommend(one, 20, deny=others)),
        ("/recommend", f'"basket": [{a}], "allow": [{b}, {c}]', model.recommend_for(one, allow=others)),
        ("/recommend", f'"basket": {{{as_key}: 1}}', model.recommend_for(one)),
        ("/similar", f'"item": {a}, "n": 20, "deny": [{b}, {c}]', model.similar_items(one, 20, deny=others)),
    ]:
        assert ask(path, body) == [written[item] for item in wanted[1].to_pylist()], body


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/predict", {}, 413),
        ("/other", {}, 404),
        ("/model", {}, 405),
        ("/predict", {"Content-Encoding": "br"}, 415),
    ],
)
def test_a_client_that_sends_all_before_it_reads_gets_its_refusal(server, path, headers, status):
    with contextlib.closing(server.connection()) as connection:
        for _ in range(3):
            connection.request("POST", path, b" " * (16 << 20), headers)
            response = connection.getresponse()
            assert (response.status, list(json.load(response))) == (status, ["error"])


def test_a_client_may_close_its_sending_side(server):
    server.swap_in(fit(mh.TargetEncoder()))
    body = json.dumps({"rows": LOG.to_pylist()}).encode()
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as client:
        client.sendall(
            b"POST /transform HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
        )
        client.shutdown(socket.SHUT_WR)
        answer = client.makefile("rb").read().partition(b"\r\n\r\n")[2]
    assert json.loads(answer) == server.ask("/transform", body)


@pytest.mark.parametrize(
    ("model", "path", "body", "headers"),
    [
        (mh.ALS(4), "/recommend", {"user": "u001"}, {}),
        (mh.TargetEncoder(), "/transform", {"rows": [ROW] * 3}, {}),
        (mh.FTRL(bits=12), "/predict", streamed(LOG[:3]), {"content_type": ARROW}),
    ],
    ids=["a ranking", "an encoder", "Arrow"],
)
def test_small_requests_wait_their_turn(tmp_path, model, path, body, headers):
    fit(model).save(tmp_path / "model.mh")
    with (
        serving(tmp_path / "model.mh", "--max-concurrent", "1", "--threads", "1") as server,
        ThreadPoolExecutor(24) as pool,
    ):
        answers = set(pool.map(lambda _: server.send(path, body, **headers), range(300)))
        assert [status for status, _ in answers] == [200]


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_a_compressed_body_counts_as_unpacked(server, compression):
    model = server.swap_in(fit(mh.FTRL(bits=12)))
    rows = LOG.set_column(0, "site", LOG["site"].dictionary_encode())
    found = server.ask("/predict", streamed(rows, None, compression, 200), content_type=ARROW)
    same(np.array(found["predictions"]), model.predict_proba(LOG)[:, 1])
    padding = pa.array([" " * (2 << 20)])
    for column in (padding, padding.dictionary_encode()):
        body = streamed(LOG[:1].append_column("unused", column), None, compression)
        status, answer = server.send("/predict", body, content_type=ARROW)
        assert (len(body) < 1 << 16, status, b"unpacked" in answer) == (True, 413, True)


def test_the_headers_choose_the_formats(server):
    server.swap_in(fit(mh.FTRL(bits=12)))
    for accept, is_arrow in {
        "*/*": False,
        "text/html": False,
        f"*/*, {ARROW.upper()}": True,
        f"application/json, {ARROW}": False,
        f"{ARROW}, application/json": True,
        f"{ARROW}; q=0.4, application/*;q=0.5": False,
        f"{ARROW};q=0": False,
        "application/json; Q=0, */*": True,
    }.items():
        _, answer = server.send("/predict", {"rows": [ROW]}, accept=accept)
        assert answer.startswith(b"\xff" if is_arrow else b"{"), accept
    body = json.dumps({"rows": [ROW]}).encode()
    wanted = server.ask("/predict", body)
    assert server.ask("/predict", b"\xef\xbb\xbf" + body, content_encoding="identity") == wanted
    assert server.ask("/predict", streamed(LOG[:1]), content_type=f"{ARROW.title()}; v=5") == wanted
    assert server.send("/predict", gzip.compress(body), content_encoding="gzip")[0] == 415


def test_arrow_that_stands_for_far_more_is_refused(server):
    server.swap_in(mh.FTRL(bits=12).fit({"x": ["a", "b"]}, [0, 1]))
    long_list, rows = pa.array([[1] * 5000]), 5000
    for column in (
        pa.RunEndEncodedArray.from_arrays([rows], ["a" * 100_000]),
        pa.RunEndEncodedArray.from_arrays([rows], long_list),
        pa.DictionaryArray.from_arrays([0] * rows, long_list),
        pa.DictionaryArray.from_arrays([0] * rows, ["a" * 100_000]),
        pa.ListViewArray.from_arrays([0] * rows, [5000] * rows, long_list.values),
    ):
        assert (
            server.send("/predict", streamed(pa.table({"x": column}), rows=rows), content_type=ARROW)[0]
            == 413
        )


def test_popular_items_that_stand_in_are_not_called_personal(server):
    pairs = [(user, item) for user in range(6) for item in ("tea", "milk")] + [(6, "tea"), (7, "rope")]
    server.swap_in(mh.Neighbors().fit([{"user": user, "item": item} for user, item in pairs]))
    assert server.ask("/recommend", {"user": 6})["personal"]
    found = server.ask("/recommend", {"user": 7})
    assert (found["items"], found["personal"]) == (["tea", "milk"], False)
