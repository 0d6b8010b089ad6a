"""Events that a recommender has not learned, and events that it must lose."""

import datetime

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from zoo import IN_ORDER, RECOMMENDERS, each, fit, play_log, shop_log

PLAYS = play_log()
DATED = PLAYS.append_column("day", [np.datetime64("2026-01-01") + np.arange(len(PLAYS)) % 50])


def items(ranking):
    return ranking["item"].to_pylist()


@each(RECOMMENDERS | IN_ORDER)
def test_recent_events_follow_the_learned_ones(make):
    model = fit(make())
    own = PLAYS.filter(pc.field("user") == "u003")
    before = model.recommend("u003")
    recent = pa.table({"user": ["u003"] * 2, "item": items(before)[:2], "plays": [2, 1]})
    after = model.recommend("u003", recent=recent)
    assert items(after) == items(model.recommend_for(pa.concat_tables([own, recent])))
    assert not set(items(after)) & set(items(recent))
    assert model.recommend("u003") == before == model.recommend("u003", recent=[])


@each(RECOMMENDERS | IN_ORDER)
def test_a_table_of_recent_events_answers_as_each_list_does(make):
    model = fit(make())
    lists = {"u001": [5, 2, 9], "nobody": [8, 999, 4], "u002": [], "u000": [7]}
    recent = pa.Table.from_pylist([{"user": user, "item": item} for user in lists for item in lists[user]])
    together = model.recommend(list(lists), 4, recent=recent)
    assert together == pa.concat_tables(model.recommend(user, 4, recent=had) for user, had in lists.items())
    assert model.recommend(n=1, recent=recent)["user"].to_pylist() == ["nobody", "u000", "u001"]
    assert model.recommend(recent=[8, 4]) == model.recommend_for([8, 4])


def test_a_list_is_for_one_user():
    with pytest.raises(ValueError, match="recent names no user, and 2 are asked for"):
        fit(mh.Neighbors()).recommend(["u001", "u002"], recent=[3])


def test_a_recent_event_outweighs_an_old_history():
    model = mh.ALS(8, half_life="2d").fit(DATED, time="day")
    recent = {"item": [1, 5, 9, 13], "day": [datetime.date(2026, 9, 1)] * 4}
    other_genre = sum(item % 4 == 1 for item in items(model.recommend("u000", recent=recent)))
    assert other_genre > 2 + sum(item % 4 == 1 for item in items(model.recommend("u000")))


@each(RECOMMENDERS | IN_ORDER)
def test_after_forgetting_it_is_a_model_that_never_saw_them(make, tmp_path):
    model = fit(make()).forget(users=["u003", "nobody"], items=7)
    never = fit(make(), PLAYS.filter((pc.field("user") != "u003") & (pc.field("item") != 7)))
    assert model.recommend(n=80, include_seen=True) == never.recommend(n=80, include_seen=True)
    model.save(tmp_path / "model.mh")
    contents = (tmp_path / "model.mh").read_bytes()
    assert b"u004" in contents
    assert b"u003" not in contents


@pytest.mark.parametrize("before", ["2026-01-21", datetime.date(2026, 1, 21), np.datetime64("2026-01-21")])
@pytest.mark.parametrize("model", [mh.ALS(4), mh.Ranker("next")], ids=repr)
def test_early_events_are_forgotten(model, before):
    late = DATED.filter(pc.field("day") >= datetime.date(2026, 1, 21))
    wanted = model.fit(late, time="day").recommend()
    assert model.fit(DATED, time="day").forget(before=before).recommend() == wanted


def test_features_go_with_their_ids(tmp_path):
    orders, catalogue, customers = shop_log(1500)
    prices = customers.append_column("income", [[1234.5 if user == 7 else user / 7 for user in range(930)]])
    model = mh.Ranker().fit(orders, item_features=catalogue, user_features=prices)
    for is_there in (True, False):
        model.save(tmp_path / "model.mh")
        assert (np.float32(1234.5).tobytes() in (tmp_path / "model.mh").read_bytes()) == is_there
        assert (7 in model.users_, 12 in model.items_, 929 in model.users_) == (is_there, is_there, True)
        model.forget(7, 12)


def test_a_refused_forget_changes_nothing():
    model = fit(mh.Neighbors())
    before = model.recommend()
    with pytest.raises(TypeError, match="needs users=, items= or before="):
        model.forget()
    with pytest.raises(ValueError, match="fitted with time="):
        model.forget("u001", before=3)
    with pytest.raises(ValueError, match="would be left"):
        model.forget(model.users_)
    with pytest.raises(ValueError, match="dates in one table and plain numbers"):
        mh.Neighbors().fit(DATED, time="day").forget(before=3)
    assert model.recommend() == before
