"""Which model answers, which items it may give, and why it gave them."""

import contextlib
import json
from collections import Counter

import manyhot as mh
import numpy as np
import pyarrow as pa
import pytest
from serving import ARROW, refusal_to_start, serving
from zoo import EVERY, click_log, fit, play_log, policies_for, same, shop_log

LOG = click_log()
ROW = LOG.to_pylist()[0]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    orders, catalogue, _ = shop_log(4000)
    model = mh.Ranker().fit(orders, item_features=catalogue)
    model.save(path := tmp_path_factory.mktemp("shop") / "shop.mh")
    with serving(path) as server:
        yield server, model


def test_pages_make_up_one_ranking(shop):
    server, _ = shop
    for path, body in [
        ("/recommend", {"user": 3}),
        ("/recommend", {"basket": [7]}),
        ("/similar", {"item": 7}),
    ]:
        pages = [server.ask(path, body | {"n": 4, "offset": offset})["items"] for offset in (0, 4, 8)]
        assert [item for page in pages for item in page] == server.ask(path, body | {"n": 12})["items"]
        assert server.ask(path, body | {"offset": 500})["items"] == []
        assert server.send(path, body | {"offset": 9995})[0] == 400


def test_similar_items_keep_to_a_cap(shop):
    server, model = shop
    taken, wanted = Counter(), []
    for item in model.similar_items([7], n=300)["similar"].to_pylist():
        taken[item % 6] += 1
        wanted += [item] * (taken[item % 6] <= 2)
    assert (
        server.ask("/similar", {"item": 7, "at_most": {"column": "shelf", "most": 2}})["items"] == wanted[:10]
    )


def test_a_recommenders_reasons_are_pythons(shop):
    server, model = shop
    item = server.ask("/recommend", {"user": 3})["items"][0]
    for more in ({}, {"recent": [9, 15]}):
        wanted = model.explain(3, item, **more)
        assert len(wanted)
        assert server.ask("/explain", {"user": 3, "item": item, **more}) == {
            "because": wanted["because"].to_pylist(),
            "weights": wanted["weight"].to_pylist(),
        }
    assert server.ask("/explain", {"user": "nobody", "item": item})["because"] == []
    assert server.send("/explain", {"user": 3, "item": "nothing"})[0] == 400


@pytest.mark.parametrize("name", ["FFM", "Chain", "classes"])
def test_the_parts_of_a_score_are_pythons(tmp_path, name):
    rows = policies_for("fate") if name == "classes" else LOG
    model = mh.Effects().fit(rows, "fate") if name == "classes" else fit(EVERY[name]())
    model.save(tmp_path / "model.mh")
    with serving(tmp_path / "model.mh") as server:
        found = server.ask("/explain", {"rows": rows[:5].to_pylist()})
        assert server.ask("/explain", {"rows": []})["parts"] == []
    parts = np.array(found["parts"]).reshape(5, -1, len(found["terms"]))
    for place, label in enumerate(found.get("classes", [None])):
        wanted = model.explain(rows[:5], label=label)
        assert found["terms"] == wanted.column_names
        same(parts[:, place], np.array(wanted.columns).T)


def test_only_the_items_of_a_watched_file_are_given(tmp_path):
    model, stock = mh.Neighbors().fit(play_log()), tmp_path / "stock.csv"
    model.save(tmp_path / "model.mh")
    stock.write_text('name;item\n"a; b";4\nc;8\nd;13\ne;999\n')
    with serving(tmp_path / "model.mh", "--allow", stock) as server:

        def items(path="/recommend", **body):
            return server.ask(path, body or {"user": "u000", "include_seen": True})["items"]

        assert items() == model.recommend("u000", allow=[4, 8, 13], include_seen=True)["item"].to_pylist()
        assert items(user="nobody", allow=[8, 9]) == [8]
        assert set(items("/similar", item=4)) <= {8, 13}
        for count, (text, wanted) in enumerate([("item\n", []), ("12\r\n16\r\n", [12, 16])], 1):
            stock.write_text(text)
            server.wait_for("reloads", count)
            assert sorted(items()) == wanted
        stock.write_text("a,b\n1,2\n")
        server.wait_for("failed_reloads", 1)
        assert sorted(items()) == [12, 16]
    assert "none is named 'item'" in refusal_to_start(tmp_path / "model.mh", "--allow", stock)


def names(server, bodies, **headers):
    with contextlib.closing(server.connection()) as connection:
        for body in bodies:
            connection.request("POST", "/predict", body if headers else json.dumps(body), headers)
            response = connection.getresponse()
            assert response.status == 200
            yield response.headers["x-model-name"], json.loads(response.read())["predictions"][0]


def test_a_unit_keeps_its_model_and_the_shares_hold(tmp_path):
    models = {"a": fit(mh.FTRL(bits=12)), "b": fit(mh.FM(2))}
    for name, model in models.items():
        model.save(tmp_path / f"{name}.mh")
    paths = [tmp_path / "a.mh", tmp_path / "b.mh"]
    by_unit = [{"unit": unit, "rows": [ROW]} for unit in range(1000)]
    with serving(*paths, "--shares", "9,1") as server:
        first = list(names(server, by_unit))
        assert set(first) == {(name, model.predict_one(ROW)) for name, model in models.items()}
        share = sum(name == "b" for name, _ in first)
        assert 70 < share < 130
        assert f'manyhot_rows_total{{model="b"}} {share}\n' in server.send("/metrics")[1].decode()
        by_user = [{"context": {"user": str(user)}, "rows": [ROW]} for user in range(100)]
        assert list(names(server, by_user)) == first[:100]

        def in_arrow(unit):
            table, sink = LOG[:1].replace_schema_metadata({"unit": str(unit)}), pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
            return sink.getvalue().to_pybytes()

        assert list(names(server, map(in_arrow, range(100)), **{"content-type": ARROW})) == first[:100]
        assert set(names(server, [{"rows": [ROW]}] * 300)) == set(first)
        assert [(it["name"], it["share"]) for it in server.ask("/model")["models"]] == [
            ("a", 0.9),
            ("b", 0.1),
        ]
    # A larger share keeps the units that it had.
    with serving(*paths, "--shares", "1,1") as server:
        assert ("b", "a") not in {
            (old, new) for (old, _), (new, _) in zip(first, names(server, by_unit), strict=True)
        }
    mh.Popularity().fit(play_log()).save(tmp_path / "c.mh")
    assert "a number for each" in refusal_to_start(*paths, "--shares", "1")
    assert "not all 0" in refusal_to_start(*paths, "--shares", "0,0")
    assert "both be named" in refusal_to_start(paths[0], paths[0])
    assert "must take the same" in refusal_to_start(paths[0], tmp_path / "c.mh")


def test_a_choice_needs_no_log_but_a_model_that_can_make_one(tmp_path):
    fit(mh.Effects()).save(tmp_path / "model.mh")
    with serving(tmp_path / "model.mh") as server:
        body = {"context": ROW, "rows": [{"app": 1}, {"app": 2}], "floor": 1}
        choices = [server.ask("/choose", body) for _ in range(60)]
        assert {(choice["index"], choice["propensity"]) for choice in choices} == {(0, 0.5), (1, 0.5)}
        assert len({choice["id"] for choice in choices}) == 60
        fit(mh.FTRL(bits=12)).save(tmp_path / "model.mh")
        server.wait_for("reloads", 1)
        assert server.send("/choose", body)[0] == 404
