"""A `Ranker` that learns a few events at a time, on logs too large to fit its members for each."""

import copy
import pickle
from typing import NamedTuple

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from zoo import funnel_log, visit_log

VISITS, FUNNEL = visit_log(2700), funnel_log(13_500)
# Of so many events, a 64th may be fresh.
FITTED = 12_800
KINDS = {"kind": "event", "wanted": "buy", "unwanted": "return"}
NAMED = VISITS.drop_columns("user").append_column(
    "user", [[f"visitor number {n // 7}" for n in range(13_500)]]
)
CASES = {
    "sessions": (VISITS, "auto", {"time": "second", "session": "visit"}),
    "order": (NAMED, "next", {}),
    "times": (NAMED, "auto", {"time": "second"}),
    "pairs": (NAMED, "auto", {}),
    "kinds": (FUNNEL.sort_by("day"), 7, {"time": "day", **KINDS}),
}


class Case(NamedTuple):
    model: mh.Ranker
    later: pa.Table


@pytest.fixture(scope="module")
def cases():
    return {
        name: Case(mh.Ranker(horizon).fit(log[:FITTED], **roles), log[FITTED:])
        for name, (log, horizon, roles) in CASES.items()
    }


@pytest.fixture(params=CASES)
def case(cases, request):
    return cases[request.param]


def after(model, *batches):
    model = copy.copy(model)
    for batch in batches:
        model.partial_fit(batch)
    return model


def with_new_items(log):
    """Each tenth event is of one of three new items, which sort before the others."""
    rows = np.arange(len(log))
    items = np.where(rows % 10 == 3, -1 - rows % 3, log["item"])
    return log.set_column(log.schema.get_field_index("item"), "item", [items])


def answers(model):
    users = [*model.users_[:20], *model.users_[-20:]]
    return model.recommend(users, n=300), model.recommend_for([5, -1, 6], include_seen=True)


def items(ranking):
    return ranking["item"].to_pylist()


def test_the_cuts_between_small_batches_and_saving_change_no_bit(case):
    later = with_new_items(case.later[:330])
    one_by_one = after(case.model, *(later[row : row + 1] for row in range(len(later))))
    begun = pickle.loads(pickle.dumps(after(case.model, later[:7], later[7:150]).set_params(threads=1)))
    in_batches = after(begun, later[150:290], later[290:])
    assert answers(in_batches) == answers(one_by_one) != answers(case.model)
    assert answers(pickle.loads(pickle.dumps(in_batches))) == answers(one_by_one)
    assert in_batches.rows_seen_ == one_by_one.rows_seen_ == FITTED + 330


def test_an_update_leaves_the_model_that_it_came_from_alone(case):
    before = answers(case.model)
    first = after(case.model, with_new_items(case.later[:50]))
    wanted = answers(first)
    answers(after(case.model, case.later[50:90]))
    assert (answers(case.model), answers(first)) == (before, wanted)


def test_every_answer_knows_the_new_users_and_items(case):
    events = with_new_items(case.later[:100])
    old = case.model.users_[0]
    newcomer = "a newcomer" if isinstance(old, str) else -5
    events = events.set_column(events.schema.get_field_index("user"), "user", [[newcomer] * 6 + [old] * 94])
    model = after(case.model, events)
    assert (model.users_[0], list(model.items_[:4])) == (newcomer, [-3, -2, -1, 0])
    assert model.recommend(n=1)["user"].to_pylist() == list(model.users_)
    ranking = model.recommend([newcomer, old], n=300)
    assert (model.predict(ranking) == ranking["score"].to_numpy()).all()
    had = events[:6].filter(pc.field("event") != "view") if "event" in events.column_names else events[:6]
    assert set(items(model.recommend(newcomer, n=300))) == set(model.items_) - set(items(had))
    assert old in model.similar_users(newcomer, n=5000)["similar"].to_pylist()
    assert newcomer in model.audience(-2, n=5000)["user"].to_pylist()
    assert len(model.similar_items([-1, 5], min_users=1))
    assert set(model.explain(newcomer, model.items_)["because"].to_pylist()) <= set(items(events[:6]))
    blend = mh.Blend([model, after(case.model, events)])
    assert items(blend.recommend(newcomer, n=300, allow=[-2])) == [-2]


@pytest.mark.parametrize("name", ["sessions", "order"])
def test_what_follows_an_item_changes_at_once(cases, name):
    model, later = cases[name]
    visits = {"user": model.users_[:60].repeat(2), "item": [900, 901] * 60}
    visits |= {
        "visit": 9000 + np.arange(120) // 2,
        "second": later["second"][0].as_py() + 40 + np.arange(120),
    }
    model = after(model, visits)
    assert items(model.recommend_for([900], n=1)) == [901]
    assert model.explain(None, 901, recent=[900])["because"].to_pylist() == [900]


@pytest.mark.filterwarnings("ignore:1 unknown user")
@pytest.mark.parametrize("name", ["sessions", "times", "pairs"])
def test_what_is_popular_changes_at_once(cases, name):
    model, later = cases[name]
    rush = {"user": model.users_[:150], "item": [900] * 150, "visit": 9000 + np.arange(150)}
    model = after(model, rush | {"second": [later["second"][0].as_py()] * 150})
    assert items(model.recommend("who", n=1)) == [900]


def test_a_fresh_return_is_not_recommended(cases):
    model = cases["kinds"].model
    best = items(model.recommend(3, n=1))
    model = after(model, {"user": [3], "item": best, "day": [66], "event": ["return"]})
    assert best[0] not in items(model.recommend(3, n=300, include_seen=True))


@pytest.mark.parametrize("name", ["sessions", "times"])
def test_a_few_events_from_a_wrong_clock_count_as_the_latest(cases, name):
    model, later = cases[name]
    wrong = later[:5].set_column(later.schema.get_field_index("second"), "second", [[10**12] * 5])
    users = model.users_[:50]
    pairs = {"user": users.repeat(200), "item": np.tile(np.arange(200), 50)}
    assert (
        np.corrcoef(after(model, wrong).predict(pairs), after(model, later[:5]).predict(pairs))[0, 1] > 0.99
    )


def test_fresh_events_are_refused_as_a_test_set_and_can_be_forgotten(cases, tmp_path):
    model, later = cases["times"]
    model = after(model, later[:50])
    with pytest.raises(ValueError, match="has learned 50 of the test rows"):
        mh.evaluate(model, later)
    for is_there in (True, False):
        model.save(tmp_path / "model.mh")
        contents = (tmp_path / "model.mh").read_bytes()
        assert [b"number 1831" in contents, b"number 1234" in contents] == [is_there] * 2
        model.forget(["visitor number 1831", "visitor number 1234"])
    assert list(model.users_) == sorted(set(NAMED["user"][: FITTED + 50].to_pylist()) & set(model.users_))


def test_a_small_batch_is_checked_like_any_other(cases):
    with pytest.raises(ValueError, match="pass time= from the first fit on"):
        copy.copy(cases["pairs"].model).partial_fit(NAMED[:1], time="second")
    with pytest.raises(ValueError, match="dates in one table and plain numbers"):
        after(cases["times"].model, {"user": ["ann"], "item": [1], "second": ["2026-01-01"]})


def test_a_fresh_id_of_another_type_widens_the_ids(cases):
    model = pickle.loads(
        pickle.dumps(after(cases["pairs"].model, {"user": ["ann"] * 2, "item": ["tea", "7"]}))
    )
    assert set(model.items_) - set(items(model.recommend("ann", n=300))) == {"tea", "7"}
