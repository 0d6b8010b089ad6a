"""A server that learns: what it acknowledges, shows, saves and refuses."""

import contextlib
import datetime
import http.client
import itertools
import json
import os
import random
import re
import resource
import shlex
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jsonschema
import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import parquet
from serving import command_for, exported, refusal_to_start, serving
from zoo import (
    EVERY,
    click_log,
    fit,
    funnel_log,
    is_recommender,
    output,
    play_log,
    policies_for,
    same,
    visit_log,
)

LOG, LATER = click_log(), click_log(240, seed=1)
ROW = {"site": "site number 1", "app": 2, "hour": 4, "click": 1}
UNLABELLED = {name: ROW[name] for name in ("site", "app", "hour")}
STORED = Path(__file__).parent / "states"


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def live(tmp_path, state):
    """Starts a server that learns, on a model or else on the one before."""

    def start(model=None, *flags, **environment):
        if model is not None:
            model.save(tmp_path / "model.mh")
        return serving(tmp_path / "model.mh", "--learn", state, *flags, **environment)

    return start


def taught(model, events, batch="batch"):
    """The model after the events of an export, cut as the server cut them."""
    added = [name for name in events.column_names if name.startswith("batch")]
    for last in pc.unique(events[batch].drop_null()).to_pylist():
        rows = events.filter(pc.field(batch) == last).drop_columns(["model", "received", *added])
        if is_recommender(model):
            model.partial_fit(rows)
        else:
            model.partial_fit(rows, next(filter(rows.column_names.__contains__, ["click", "claims", "fate"])))
    return model


def check_same_answers(server, model, rows):
    if is_recommender(model):
        for user in set(rows["user"][:20].drop_null().to_pylist()):
            found, wanted = server.ask("/recommend", {"user": user}), model.recommend([user])
            assert (found["items"], found["scores"]) == (
                wanted["item"].to_pylist(),
                wanted["score"].to_pylist(),
            )
    elif hasattr(model, "transform"):
        found = server.ask("/transform", {"rows": rows.to_pylist()})["features"]
        same(np.array(found, float), output(model, rows))
    else:
        found = np.array(server.ask("/predict", {"rows": rows.to_pylist()})["predictions"])
        wanted = output(model, rows)
        same(found, wanted if found.ndim == 2 else wanted[:, -1])


def refusal(server, path, body, status=400, **headers):
    found, answer = server.send(path, body, **headers)
    assert found == status, answer
    return json.loads(answer)["error"]


def plays():
    return mh.Neighbors().fit(play_log().drop_columns("plays"))


def history_chain():
    history = mh.HistoryEncoder(["site"], "hour", [None], ["count", "mean"])
    return mh.Chain([history], mh.FTRL(bits=12, l1=0)).fit(LOG, "click")


QUICK = ["FTRL", "Effects", "Chain", "HistoryEncoder", "Neighbors"]
CASES = {
    name: lambda make=make: (
        model := fit(make()),
        play_log(240, 1, 70, 90) if is_recommender(model) else LATER,
    )
    for name, make in EVERY.items()
    if name != "Average"
} | {
    "exposure": lambda: (
        mh.EffectsRegressor(loss="poisson").fit(policies_for("claims"), "claims", exposure="years"),
        policies_for("claims", 240, 1),
    ),
    "classes": lambda: (mh.Effects().fit(policies_for("fate"), "fate"), policies_for("fate", 240, 1)),
    "sessions": lambda: (mh.Ranker().fit(visit_log(300), time="second", session="visit"), visit_log(48, 7)),
    "kinds": lambda: (
        mh.Ranker().fit(funnel_log(3000), time="day", kind="event", wanted="buy", unwanted="return"),
        funnel_log(240, 1),
    ),
    # Its batches are small enough to leave its members as they were fitted.
    "large Ranker": lambda: (
        mh.Ranker().fit(visit_log(2400), time="second", session="visit"),
        visit_log(48, 51, items=210),
    ),
    "history chain": lambda: (history_chain(), LATER),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in CASES]
)
def test_every_model_learns_what_it_would_in_python_and_again_after_a_kill(live, state, name):
    model, later = CASES[name]()
    with live(model) as server:
        for start in range(0, 240, 60):
            assert server.ask("/events", {"rows": later[start : start + 60].to_pylist()})["accepted"] == 60
            server.settle()
        events = exported(state)
        assert events.select(later.column_names).to_pylist() == later.to_pylist()
        check_same_answers(server, taught(model, events), later)
    with live() as server:
        check_same_answers(server, model, later)
        server.stop()
    with serving(state / "model.mh") as follower:
        check_same_answers(follower, model, later)


def test_a_large_model_takes_turns_with_its_copy_and_learns_the_same(live, state):
    model = mh.FTRL(bits=22, l1=0).fit(LOG, "click")
    with live(model) as server:
        for row in LATER[:8].to_pylist():
            server.ask("/events", {"rows": [row]})
            server.settle()
        check_same_answers(server, taught(model, exported(state)), LATER)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["clicks", "plays"])
def test_kills_under_load_lose_no_acknowledged_event_and_count_none_twice(live, state, tmp_path, kind):
    """MANYHOT_KILLS sets how many."""
    model = fit(mh.Effects()) if kind == "clicks" else plays()
    table = LATER if kind == "clicks" else play_log(240, 1, 70, 90).drop_columns("plays")
    rows, chance, serials = table.to_pylist(), random.Random(0), itertools.count()
    acknowledged, unanswered = set(), []

    def send(server, events):
        server.ask("/events", {"rows": events})
        acknowledged.update(event["serial"] for event in events)

    def client(server):
        with contextlib.suppress(OSError, http.client.HTTPException):
            while True:
                numbers = [next(serials) for _ in range(chance.randint(1, 3))]
                # Only those with ids can be sent again.
                has_ids = chance.random() < 0.7
                events = [rows[n % 240] | {"serial": n, "id": n if has_ids else None} for n in numbers]
                if has_ids:
                    unanswered.append(events)
                send(server, events)
                if has_ids and chance.random() < 0.9:
                    unanswered.remove(events)

    def send_again(server):
        while unanswered:
            send(server, unanswered.pop())

    model.save(tmp_path / "model.mh")
    flags = ["--save-every", "300ms"]
    for turn in range(int(os.environ.get("MANYHOT_KILLS", 4))):
        with live(None, *flags) as server, ThreadPoolExecutor(4) as pool:
            send_again(server)
            clients = [pool.submit(client, server) for _ in range(4)]
            time.sleep(chance.uniform(0.02, 0.6))
            server.process.kill()
            for each in clients:
                each.result()
        if turn % 4 == 0:
            # Once more, perhaps while it replays.
            with subprocess.Popen(command_for(tmp_path / "model.mh", "--learn", state, *flags)) as process:
                time.sleep(chance.uniform(0.1, 1))
                process.kill()
    with live() as server:
        send_again(server)
        server.settle()
        events = exported(state)
        logged = events["serial"].to_pylist()
        assert len(set(logged)) == len(logged) >= len(acknowledged) > 0
        assert acknowledged <= set(logged)
        assert events["batch"].null_count == 0
        check_same_answers(server, taught(model, events.drop_columns(["id", "serial"])), table)
    print(f"{len(acknowledged):,} events acknowledged, in {len(pc.unique(events['batch'])):,} batches")


def test_an_id_counts_once_and_a_label_may_follow_its_row(live, state):
    with live(fit(mh.FTRL(bits=12)), "--wait", "2s") as server:

        def counts(**body):
            receipt = server.ask("/events", body)
            return [receipt[name] for name in ("accepted", "waiting", "repeated", "late")]

        assert counts(rows=[ROW | {"id": 7}, ROW | {"id": "7"}, ROW, ROW]) == [3, 0, 1, 0]
        assert counts(rows=[UNLABELLED | {"id": "a"}, ROW | {"id": "b", "click": None}]) == [2, 2, 0, 0]
        assert counts(outcomes=[{"id": "a", "label": True}, {"id": "a", "label": 0}]) == [1, 0, 1, 0]
        server.wait_for("events", 5)
        assert counts(outcomes=[{"id": "b", "label": 1}], rows=[UNLABELLED | {"id": "a"}]) == [0, 0, 1, 1]
        server.settle()
        server.stop()
    events = exported(state).select(["id", "click"]).to_pydict()
    assert events == {"id": ["7", None, None, "a", "b"], "click": [1, 1, 1, 1, 0]}
    assert mh.load(state / "model.mh").rows_seen_ == 1500 + 5


def test_a_row_that_comes_again_with_its_label_is_its_own_outcome(live, state):
    with live(fit(mh.FTRL(bits=12))) as server:
        server.ask("/events", {"rows": [UNLABELLED | {"id": "a"}]})
        receipts = [server.ask("/events", {"rows": [ROW | {"id": "a"}]}) for _ in range(2)]
        assert [(each["accepted"], each["repeated"]) for each in receipts] == [(1, 0), (0, 1)]
        assert exported(state)["click"].to_pylist() == [1]


def test_dates_of_any_spelling_are_exported_fit_for_a_refit(live, state, tmp_path):
    days = [datetime.datetime(2010, 10, 1 + row % 30) for row in range(1500)]
    log = play_log().drop_columns("plays").append_column("at", [days])
    parquet.write_table(log, tmp_path / "log.parquet")
    with live(mh.Neighbors().fit(log, time="at")) as server:
        for at in ("21/11/2010", "11/21/2010", "2010-11-21"):
            server.ask("/events", {"rows": [{"user": "u001", "item": 3, "at": at}]})
        assert {at[:10] for at in exported(state, "--for-refit")["at"].to_pylist()} == {"2010-11-21"}
    files = [tmp_path / "log.parquet", tmp_path / "exported.parquet"]
    assert mh.Neighbors().fit(files, time="at").rows_seen_ == 1503


def test_a_model_of_another_job_is_refused_though_it_has_no_event_to_learn(live, state, tmp_path):
    with live(plays()) as server:
        server.ask("/events", {"rows": [{"user": "u001", "item": 3}]})
        exported(state, "--for-refit")
        fit(mh.FTRL(bits=12)).save(tmp_path / "model.mh")
        server.wait_for("failed_reloads", 1)
        assert server.ask("/recommend", {"user": "u001"})["personal"]


def test_a_column_named_id_is_no_event_id(live):
    log = play_log().drop_columns("plays").rename_columns(["user", "id"])
    with live(mh.Neighbors().fit(log, item="id")) as server:
        rows = [{"user": user, "id": 3, "event_id": user} for user in ("a", "b", "b")]
        assert server.ask("/events", {"rows": rows})["accepted"] == 2


def test_a_history_counts_a_row_before_its_label(live, state):
    model = mh.HistoryEncoder(["site"], "hour", [None], ["count", "mean"]).fit(LOG, "click")
    probe = {"rows": [{"site": "new", "hour": 9}]}
    with live(model) as server:
        [[_, prior]] = server.ask("/transform", probe)["features"]
        server.ask("/events", {"rows": [{"site": "new", "hour": 5 + id, "id": id} for id in range(2)]})
        server.settle()
        assert server.ask("/transform", probe)["features"] == [[2, prior]]
        server.stop()
    with live() as server:
        assert server.ask("/transform", probe)["features"] == [[2, prior]]
        server.ask("/events", {"outcomes": [{"id": 0, "label": 1}]})
        server.settle()
        model.partial_fit({"site": ["new"], "hour": [5], "click": [1]}, "click")
        [[_, mean]] = output(model, pa.Table.from_pylist(probe["rows"]))
        assert mean > prior
        assert server.ask("/transform", probe)["features"] == [[2, mean]]


def test_a_users_own_events_show_before_the_model_has_them(live):
    model = plays()
    with live(model) as server, contextlib.closing(server.connection()) as connection:
        unlearned = 0
        for user in range(20):
            receipt = server.ask("/events", {"rows": [{"user": f"new {user}", "item": user}]})
            connection.request("POST", "/recommend", json.dumps({"user": f"new {user}"}))
            response = connection.getresponse()
            found = json.loads(response.read())
            assert found["personal"]
            assert user not in found["items"]
            if response.headers["x-model-learned"] == "0":
                assert found["items"] == model.recommend_for([user])["item"].to_pylist()
            unlearned += int(response.headers["x-model-learned"]) < receipt["last"]
        assert unlearned


def test_a_bad_event_is_named_and_nothing_of_its_request_is_stored(live):
    with live(mh.Effects(time="hour").fit(LOG, "click")) as server:
        server.ask("/events", {"rows": [UNLABELLED | {"id": "waits"}]})
        good = {"id": "waits", "label": 1}
        for body, words in [
            ({}, "rows, or outcomes"),
            ({"row": []}, "unknown field `row`"),
            ({"rows": [ROW, 3]}, "rows[1]"),
            ({"rows": [ROW, UNLABELLED]}, "rows[1]: it has no label in column 'click'"),
            ({"rows": [ROW, ROW | {"click": "yes"}]}, "rows[1]: column 'click'"),
            ({"rows": [ROW, {"hour": 1, "app": 1, "click": 1}]}, "rows[1]: it has no column 'site'"),
            ({"rows": [ROW, ROW | {"hour": "noon"}]}, "rows[1]: column 'hour'"),
            ({"rows": [ROW, ROW | {"hour": None}]}, "rows[1]: column 'hour'"),
            ({"rows": [ROW, ROW | {"hour": 1.8e9}]}, "rows[1]: column 'hour'"),
            ({"rows": [ROW, ROW | {"id": [1]}]}, "rows[1]: id"),
            ({"rows": [ROW, ROW | {"id": True}]}, "rows[1]: id"),
            ({"rows": [UNLABELLED | {"id": "a", "label": 1}]}, "rows[0]: it has a field label"),
            ({"rows": [ROW], "outcomes": [good, {"id": "other", "label": 1}]}, "outcomes[1].id"),
            ({"rows": [ROW], "outcomes": [good | {"label": 2}]}, "outcomes[0]: column 'click'"),
            ({"outcomes": [good | {"label": None}]}, "outcomes[0].label"),
            ({"outcomes": [{"id": "waits"}]}, "missing field `label`"),
        ]:
            assert words in refusal(server, "/events", body)
        assert "rows" in refusal(server, "/events", {"rows": [ROW] * 10_001}, 413)
        assert "answers only at" in refusal(server, "/forget", {"users": [1]}, 404)
        assert server.ask("/model")["logged"] == 1
        assert server.ask("/events", {"outcomes": [good]})["accepted"] == 1


@pytest.mark.parametrize("unit", [None, 1, 1000], ids=["dates", "seconds", "milliseconds"])
def test_a_wrong_clock_is_refused_and_no_time_is_the_servers(live, state, unit):
    def at(seconds):
        moment = datetime.datetime.fromtimestamp(seconds, datetime.UTC)
        return moment.isoformat() if unit is None else int(seconds * unit)

    now = time.time()
    log = play_log().append_column("at", [[at(now - 100 * row) for row in range(1500)]])
    event = {"user": "u001", "item": 3, "plays": 1}
    with live(mh.Neighbors().fit(log, value="plays", time="at")) as server:
        for wrong in ({"at": at(now + 3600)}, {"at": at(now * 2)}, {"at": at(5)}):
            assert "rows[0]: column 'at'" in refusal(server, "/events", {"rows": [event | wrong]})
        for column, value in [("item", None), ("item", "three"), ("user", None), ("plays", -1)]:
            assert f"rows[0]: column '{column}'" in refusal(
                server, "/events", {"rows": [event | {column: value}]}
            )
        assert "outcomes" in refusal(server, "/events", {"outcomes": [{"id": 1, "label": 1}]})
        server.ask("/events", {"rows": [event, event | {"at": at(now + 60)}]})
        server.settle()
        assert server.count("skipped_events") == 0
    stamp = exported(state)["at"][0].as_py()
    seconds = datetime.datetime.fromisoformat(stamp).timestamp() if unit is None else stamp / unit
    assert now - 1 <= seconds <= time.time()


def test_writes_need_the_token_and_no_browser(live, tmp_path):
    with live(plays(), MANYHOT_TOKEN="secret") as server:
        token = {"authorization": "Bearer secret"}
        for path, body in [("/events", {"rows": [{"user": 1, "item": 2}]}), ("/forget", {"users": [1]})]:
            refusal(server, path, body, 401)
            assert "web page" in refusal(server, path, body, 403, origin="null", **token)
            refusal(server, path, body, 403, sec_fetch_site="same-origin", **token)
        assert server.ask("/recommend", {"user": "u001"}, origin="null", **token)
        assert server.ask("/model", **token)["logged"] == 0
    other = tmp_path / "other"
    assert "MANYHOT_TOKEN" in refusal_to_start(tmp_path / "model.mh", "--learn", other, "--host", "0.0.0.0")
    assert not other.exists()


def test_a_folder_is_private_and_has_one_server(live, state, tmp_path):
    state.mkdir(0o777)
    with live(fit(mh.FTRL(bits=12))) as server:
        server.ask("/events", {"rows": [ROW]})
        assert {path.name for path in state.iterdir()} >= {"model.mh", "log.sqlite", "log.sqlite-wal"}
        assert [path for path in [state, *state.iterdir()] if path.stat().st_mode & 0o077] == []
        assert "another server" in refusal_to_start(tmp_path / "model.mh", "--learn", state)
    assert "serve a copy" in refusal_to_start(state / "model.mh", "--learn", state)
    assert "other files" in refusal_to_start(tmp_path / "model.mh", "--learn", tmp_path.parent)
    with contextlib.closing(sqlite3.connect(state / "log.sqlite")) as log:
        log.execute("PRAGMA user_version = 2")
    assert "format 2" in refusal_to_start(tmp_path / "model.mh", "--learn", state)


def test_a_model_that_cannot_learn_is_refused(tmp_path, state):
    fit(mh.FTRL(bits=12)).save(tmp_path / "compact.mh", compact=True)
    fit(EVERY["Average"]()).save(tmp_path / "average.mh")
    assert "compact=True" in refusal_to_start(tmp_path / "compact.mh", "--learn", state)
    assert "can learn" in refusal_to_start(tmp_path / "average.mh", "--learn", state)
    with serving(tmp_path / "compact.mh") as server:
        assert "--learn" in refusal(server, "/events", {"rows": [ROW]}, 404)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it limits another process, as only Linux can")
def test_a_full_disk_refuses_writers_while_reads_go_on(live, state):
    model = fit(mh.FTRL(bits=12))
    with live(model) as server:
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (300_000, limits[1]))
        answers = (server.send("/events", {"rows": LATER.to_pylist()}) for _ in range(1000))
        accepted, (status, _) = next((count, it) for count, it in enumerate(answers) if it[0] != 200)
        assert status == 503
        assert server.settle()["learned"] == 240 * accepted
        assert server.ask("/predict", {"rows": [ROW]})
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
        server.ask("/events", {"rows": [ROW]})
        server.settle()
        events = exported(state)
        assert len(events) == 240 * accepted + 1
        check_same_answers(server, taught(model, events), LATER)


def test_a_learner_that_is_behind_refuses_writers(live):
    with live(fit(mh.FTRL(bits=12)), "--max-behind", "1") as server:
        statuses = [server.send("/events", {"rows": [ROW]})[0] for _ in range(50)]
        assert set(statuses) == {200, 503}
        assert server.settle()["learned"] == statuses.count(200)
        assert server.ask("/events", {"rows": [ROW]})


def test_followers_get_each_save_and_old_events_leave_the_log(live, state):
    model = fit(mh.FTRL(bits=12))
    flags = ["--save-every", "200ms", "--keep", "1s"]
    with live(model, *flags) as server, serving(state / "model.mh") as follower:
        server.ask("/events", {"rows": LATER.to_pylist()})
        follower.wait_for("reloads", 1)
        check_same_answers(follower, model.partial_fit(LATER, "click"), LATER)
        with contextlib.closing(sqlite3.connect(state / "log.sqlite")) as log:
            server.until(lambda _: log.execute("SELECT count(*) FROM events").fetchall() == [(0,)])
    with live() as server:
        check_same_answers(server, model, LATER)
        assert server.ask("/events", {"rows": [ROW]})["last"] == 241


def test_an_event_outlasts_its_retention_until_it_is_saved(live, state):
    with live(fit(mh.FTRL(bits=12)), "--keep", "1ms") as server:
        server.ask("/events", {"rows": LATER.to_pylist()})
        server.settle()
        assert len(exported(state)) == len(LATER)


def test_a_newer_model_is_taught_the_events_that_it_has_not_seen(live, state, tmp_path):
    def take_over(server, model, unseen):
        count = server.count("reloads")
        model.save(tmp_path / "model.mh")
        server.wait_for("reloads", count + 1)
        check_same_answers(server, model.partial_fit(unseen, "click"), LATER)
        return model

    with live(fit(mh.FTRL(bits=12))) as server:
        server.ask("/events", {"rows": [row | {"id": id} for id, row in enumerate(LATER[:100].to_pylist())]})
        take_over(server, fit(mh.FM(2)), LATER[:100])

        refitted = mh.FTRL(bits=13).fit(pa.concat_tables([LOG, exported(state, "--for-refit")]), "click")
        server.ask("/events", {"rows": LATER[100:150].to_pylist()})
        latest = take_over(server, refitted, LATER[100:150])
        assert exported(state)["batch"].to_pylist() == [None] * 100 + [150] * 50

        mh.FTRL(bits=12).fit(LOG.rename_columns({"click": "sale"}), "sale").save(tmp_path / "model.mh")
        server.wait_for("failed_reloads", 1)
        check_same_answers(server, latest, LATER)

        server.until(lambda facts: facts["saved"] == 150)
        own = mh.load(state / "model.mh").partial_fit(LOG[:10], "click")
        server.ask("/events", {"rows": LATER[150:].to_pylist()})
        take_over(server, own, LATER[150:])
    # One that came while the server was down.
    with live(model := fit(mh.FFM(2))) as server:
        check_same_answers(server, model.partial_fit(LATER[100:], "click"), LATER)


def test_events_that_a_newer_model_cannot_learn_are_skipped(live, state):
    with live(fit(mh.FTRL(bits=12))) as server:
        server.ask("/events", {"rows": [ROW, ROW | {"hour": "noon"}, ROW]})
    with live(model := mh.Effects(time="hour").fit(LOG, "click")) as server:
        assert server.count("skipped_events") == 1
        assert exported(state)["batch"].to_pylist() == [3, None, 3]
        check_same_answers(server, model.partial_fit(pa.Table.from_pylist([ROW, ROW]), "click"), LATER)


def bytes_of(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


def test_forgetting_leaves_nothing_in_any_file(live, state):
    log = play_log().drop_columns("plays").append_column("day", [[row // 100 for row in range(1500)]])
    gone = "someone who left"
    events = [row | {"day": 15} for row in log[:600].to_pylist()]
    events[::7] = [row | {"user": gone, "mail": "their address"} for row in events[::7]]
    events[1]["day"] = 0
    with live(model := mh.Neighbors().fit(log, time="day"), "--save-every", "100ms") as server:
        server.ask("/events", {"rows": events})
        server.until(lambda facts: facts["saved"] == 600)
        assert gone.encode() in bytes_of(state)
        for body, words in [({}, "users"), ({"before": 99}, "would be left"), ({"users": [[1]]}, "users")]:
            assert words in refusal(server, "/forget", body)
        arguments = {"users": [gone], "items": 4, "before": 2}
        assert server.ask("/forget", arguments)["done"]
        assert gone.encode() not in bytes_of(state)
        assert b"their address" not in bytes_of(state)
        assert not server.ask("/recommend", {"user": gone})["personal"]
        model.partial_fit(pa.Table.from_pylist(events).select(log.column_names)).forget(**arguments)
        check_same_answers(server, model, log)
        kept = [row for row in events if row["user"] != gone and row["item"] != 4 and row["day"] >= 2]
        assert exported(state).select(log.column_names).to_pylist() == kept
    with live() as server:
        check_same_answers(server, model, log)


def test_forgetting_is_finished_after_a_kill_and_spares_later_events(live, state):
    with live(plays(), "--timeout", "1") as server:
        server.ask("/events", {"rows": [{"user": "leaver", "item": 1, "note": "before"}]})
        # A reader holds the write-ahead log, which therefore cannot be emptied.
        with contextlib.closing(sqlite3.connect(state / "log.sqlite")) as log:
            log.execute("BEGIN")
            log.execute("SELECT * FROM events").fetchall()
            assert server.send("/forget", {"users": "leaver"})[0] == 202
            server.process.kill()
    with live() as server:
        server.ask("/events", {"rows": [{"user": "leaver", "item": 2, "note": "after"}]})
        server.until(lambda facts: facts["forgotten"] >= 2)
        assert exported(state)["note"].to_pylist() == ["after"]
        assert b"before" not in (state / "log.sqlite").read_bytes()


ADS = [{"app": app} for app in range(7)]
VISIT = {"site": "site number 1", "hour": 4}


def test_choices_are_drawn_with_their_propensities_and_logged_for_an_estimate(live, state):
    model = fit(mh.Effects())
    request = {"context": VISIT, "rows": ADS, "floor": 0.5}
    wanted = dict(model.choose(VISIT, pa.Table.from_pylist(ADS), floor=0.5, seed=seed) for seed in range(300))
    with live(model, "--wait", "1h") as server:
        choices = [server.ask("/choose", request) for _ in range(600)]
        assert {choice["index"]: choice["propensity"] for choice in choices} == wanted
        counts = np.bincount([choice["index"] for choice in choices])
        expected = 600 * np.array([wanted[index] for index in range(7)])
        assert (abs(counts - expected) < 5 * np.sqrt(expected)).all()
        assert "floor" in refusal(server, "/choose", request | {"floor": 2})
        assert "no candidates" in refusal(server, "/choose", request | {"rows": []})
        refusal(server, "/choose", request, 403, origin="null")
        clicks = [{"id": choice["id"], "label": 1} for choice in choices if choice["index"] == 3]
    with live(None, "--wait", "2s") as server:
        assert server.ask("/events", {"outcomes": clicks})["accepted"] == len(clicks)
        server.wait_for("events", 600)
        server.settle()
        check_same_answers(server, taught(model, exported(state, "--events")), LATER)
    log = exported(state)
    chosen = log.filter(log["chosen"])
    assert log["app"].to_pylist() == list(range(7)) * 600
    assert chosen.select(["decision", "app", "propensity", "click"]).to_pylist() == [
        {"decision": it["id"], "app": it["index"], "propensity": it["propensity"], "click": it["index"] == 3}
        for it in choices
    ]
    estimate = mh.evaluate_choices(mh.Effects(), log, "click")
    assert estimate["logged"] == pytest.approx(len(clicks) / 600)
    assert estimate["value"] == pytest.approx(1, abs=0.15)


def test_each_of_several_models_learns_all_and_counts_its_own(tmp_path, state):
    models = {"old": fit(mh.Effects()), "new": fit(mh.Effects([["site", "app"]]))}
    for name, model in models.items():
        model.save(tmp_path / f"{name}.mh")
    with serving(tmp_path / "old.mh", tmp_path / "new.mh", "--learn", state) as server:
        for unit in range(40):
            choice = server.ask(
                "/choose", {"unit": unit % 20, "context": VISIT | {"n": unit % 20}, "rows": ADS}
            )
            server.ask("/events", {"outcomes": [{"id": choice["id"], "label": unit % 2}]})
        server.settle()
        metrics = server.send("/metrics")[1].decode()
        server.stop()
    events = exported(state, "--events")
    assert len(set(zip(events["n"].to_pylist(), events["model"].to_pylist(), strict=True))) == 20
    for name, model in models.items():
        own = events.filter(pc.field("model") == name)
        assert f'manyhot_decisions_total{{model="{name}"}} {len(own)}\n' in metrics
        assert f'manyhot_rewards{{model="{name}"}} {pc.sum(own["click"])}.0\n' in metrics
        same(
            output(mh.load(state / f"{name}.mh"), LATER),
            output(taught(model, events, f"batch:{name}"), LATER),
        )


@pytest.mark.parametrize("stored", sorted(STORED.glob("[0-9]*")), ids=lambda path: path.name)
def test_a_stored_state_of_each_format_goes_on(stored, state):
    """The states are added by tests/states/make.py, and never changed."""
    shutil.copytree(stored / "state", state)
    facts = json.loads((stored / "facts.json").read_text())
    with serving(stored / "ads.mh", "--learn", state, "--keep", "5000w") as server:
        found = server.ask("/predict", {"rows": facts["rows"]})["predictions"]
        assert found == pytest.approx(facts["predictions"], abs=1e-3)
        assert server.ask("/events", {"rows": facts["rows"]})["repeated"] == len(facts["rows"])
        assert server.ask("/events", {"outcomes": [{"id": facts["waiting"], "label": 1}]})["accepted"] == 1
        server.stop()
    assert mh.load(state / "ads.mh").rows_seen_ == facts["rows_seen"] + 1
    assert exported(state)["chosen"].to_pylist().count(True) == 2


def test_an_export_gives_each_column_one_type(live, state):
    extras = [{"a": 1, "b": True, "c": 1, "model": "x"}, {"a": 0.5, "b": 2, "c": "one", "d": [1], "e": 2**70}]
    with live(fit(mh.FTRL(bits=12))) as server:
        command = [sys.executable, "-m", "manyhot", "export", state]
        assert "nothing to export" in subprocess.run(command, capture_output=True, text=True).stderr
        server.ask("/events", {"rows": [ROW | extra for extra in extras]})
    assert exported(state).select([*"abcde", "model", "_model"]).to_pydict() == {
        "a": [1, 0.5],
        "b": [1, 2],
        "c": ["1", "one"],
        "d": [None, [1]],
        "e": [None, str(2**70)],
        "model": ["x", None],
        "_model": ["model", "model"],
    }


def test_the_description_has_every_path_and_fits_their_answers(live, state):
    requests = {
        fit(mh.Effects()): {
            "/predict": {"rows": [ROW], "unit": 1},
            "/choose": {"context": VISIT, "rows": ADS, "floor": 0.1},
            "/explain": {"rows": [ROW]},
            "/events": {"rows": [UNLABELLED | {"id": 1}], "outcomes": [{"id": 1, "label": 1}]},
        },
        plays(): {
            "/recommend": {"user": "u001", "offset": 2},
            "/similar": {"item": 3, "offset": 2},
            "/explain": {"user": "u001", "item": 5},
            "/events": {"rows": [{"user": "u001", "item": 3}]},
            "/forget": {"users": ["u002"]},
        },
    }
    pages = dict.fromkeys(["/model", "/health", "/ready", "/openapi.json"])
    for model, bodies in requests.items():
        with live(model) as server:
            document = server.ask("/openapi.json")
            assert set(document["paths"]) == {*bodies, *pages, "/metrics"}
            for path, body in (bodies | pages).items():
                [operation] = document["paths"][path].values()
                answer = server.ask(path, body)
                for value, part in [
                    (body, operation.get("requestBody")),
                    (answer, operation["responses"]["200"]),
                ]:
                    if part:
                        jsonschema.validate(value, document | part["content"]["application/json"]["schema"])
        shutil.rmtree(state)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="the page needs curl")
def test_the_commands_of_the_manual_run(tmp_path):
    page = (Path(__file__).parent.parent / "docs" / "live.md").read_text()
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    script = [
        "set -e -o pipefail",
        """trap 'kill $(jobs -p) 2>/dev/null || true' EXIT""",
        'curl() { command curl --silent --show-error --fail "$@" && echo; }',
    ]
    for kind, text in re.findall(r"^```(python|sh)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        script.append(
            f"python -c {shlex.quote(text)}" if kind == "python" else text.replace("8000", str(port))
        )
    path = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    command = ["bash", "-c", "\n".join(script)]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    answers = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    _, before, receipt, after, *_ = answers
    assert receipt == json.loads(re.search(r"^```json\n(.*)", page, re.MULTILINE)[1])
    assert (before["personal"], after["personal"]) == (False, True)
    assert before["items"] != after["items"]
    assert mh.read(tmp_path / "new.parquet").to_pydict() == {"user": [3, 3], "item": [7, 8]}
    assert mh.read(tmp_path / "choices.parquet")["chosen"].to_pylist().count(True) == 1
