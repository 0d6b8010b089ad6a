"""What a `Ranker` learns from order, sessions and kinds of event."""

import pickle

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from zoo import funnel_log, play_log, visit_log

VISITS, LATER = visit_log(), visit_log(200, seed=8)
FUNNEL = funnel_log()
KINDS = {"kind": "event", "wanted": "buy", "unwanted": "return"}


def best(ranking):
    return ranking["item"][0].as_py()


def items(ranking):
    return ranking["item"].to_pylist()


@pytest.fixture(scope="module")
def site():
    return mh.Ranker().fit(VISITS, time="second", session="visit")


@pytest.fixture(scope="module")
def shop():
    return mh.Ranker(horizon=7).fit(FUNNEL.filter(pc.field("day") < 63), time="day", **KINDS)


@pytest.mark.parametrize(
    ("log", "roles"),
    [
        (VISITS, {"session": "visit"}),
        (VISITS.drop_columns("user"), {"session": "visit"}),
        (VISITS.set_column(0, "user", pa.nulls(len(VISITS))), {"session": "visit"}),
        (VISITS.drop_columns("user"), {"user": "visit"}),
        (VISITS.take(np.random.default_rng(0).permutation(len(VISITS))), {"user": "visit", "time": "second"}),
    ],
    ids=["sessions", "no user column", "no users", "rows in order", "shuffled with times"],
)
def test_it_follows_the_order_of_a_list(log, roles):
    model = mh.Ranker(horizon="next").fit(log, **roles)
    for first in range(0, 90, 9):
        assert best(model.recommend_for([first, first + 100])) == first + 101
        assert best(model.recommend_for([first + 100, first])) == first + 1


def test_a_score_is_the_chance_of_the_next_event(site):
    scores = site.recommend_for([30, 31], n=200, include_seen=True)["score"].to_numpy()
    assert scores[0] == pytest.approx(0.8, abs=0.2)
    assert 0.8 < scores.sum() < 1.2
    assert site.recommend_for([30, 31], n=1)["score"][0].as_py() == scores[0]


def test_it_beats_a_ranker_for_a_period_on_later_visits(site):
    period = mh.Ranker().fit(VISITS.drop_null(), time="second")
    found = mh.evaluate(site, LATER, n=1, against=period)
    # A visit's first click cannot be known, and a fifth of the others are random.
    assert found["hit_rate"] == pytest.approx(0.64, abs=0.05)
    assert found["hit_rate_difference_low"] > 0.1
    assert found["unknown_users"] > 60


def test_anonymous_sessions_are_learned_and_are_no_users():
    log = {"user": ["ann", None, None] * 20, "item": ["tea", "jam", "bun"] * 20}
    log["visit"] = [3 * (row // 3) + (row % 3 > 0) for row in range(60)]
    model = mh.Ranker().fit(log, session="visit")
    assert list(model.users_) == ["ann"]
    assert best(model.recommend_for(["jam"])) == "bun"
    model.partial_fit({"item": ["bun", "fig"] * 30, "visit": 100 + np.arange(60) // 2})
    assert (list(model.users_), best(model.recommend_for(["bun"]))) == (["ann"], "fig")


def test_it_follows_items_that_live_briefly():
    rng = np.random.default_rng(0)
    second = np.sort(rng.integers(0, 4000, 4000)).repeat(3) + np.tile([0, 0.3, 0.6], 4000)
    # After the front page, everyone reads two of the five latest articles.
    article = 1 + second.astype(int) // 40 + rng.integers(0, 5, len(second))
    log = {"visit": np.arange(12_000) // 3, "item": np.where(np.arange(12_000) % 3, article, 0), "at": second}
    model = mh.Ranker().fit(log, session="visit", time="at")
    assert set(items(model.recommend_for([0], n=3))) <= set(range(100, 105))
    with pytest.warns(UserWarning, match="unknown user"):
        assert set(items(model.recommend(-1, n=3))) <= {0, *range(96, 105)}


def test_the_reason_for_a_pick_is_the_item_before_it(site):
    user = site.users_[0]
    pick = best(site.recommend(user, recent=[150, 40], include_seen=True))
    assert (pick, site.explain(user, pick, recent=[150, 40])["because"][0].as_py()) == (41, 40)
    assert site.explain(None, 41, recent=[40])["because"].to_pylist() == [40]


def test_recent_events_that_were_learned_count_once(site):
    own = VISITS.filter(pc.field("user") == VISITS["user"][-1])
    user = own["user"][0].as_py()
    told, untold = site.recommend(user, recent=own[-2:]), site.recommend(user)
    assert told == untold


def test_the_same_bits_on_any_threads_and_after_saving(site, shop):
    alone = mh.Ranker(threads=1).fit(VISITS, time="second", session="visit")
    assert alone.recommend(recent=LATER) == site.recommend(recent=LATER)
    for model in (site, shop):
        assert pickle.loads(pickle.dumps(model)).recommend() == model.recommend()


def test_updates_rank_like_a_refit(site):
    model = mh.Ranker().fit(VISITS[:6000], time="second", session="visit")
    for start in range(6000, 7500, 500):
        model.partial_fit(VISITS[start : start + 500])
    assert model.rows_seen_ == site.rows_seen_
    assert abs(mh.evaluate(model, LATER, n=5, against=site)["mrr_difference"]) < 0.02


def test_without_times_a_later_batch_comes_later():
    model = mh.Ranker(horizon="next").fit(VISITS.drop_columns("user"), "visit")
    model.partial_fit({"visit": [1499], "item": [77]})
    assert best(model.recommend(1499, include_seen=True)) == 78


def test_kinds_find_the_purchases_among_the_views(shop):
    later = FUNNEL.filter(pc.field("day") >= 63)
    plain = mh.Ranker(horizon=7).fit(FUNNEL.filter(pc.field("day") < 63), time="day")
    found = mh.evaluate(shop, later, n=10, against=plain)
    assert found["recall_difference_low"] > 0
    top = shop.recommend(n=5)
    assert np.mean(top["item"].to_numpy() % 4 == top["user"].to_numpy() % 4) > 0.7


def test_a_misnamed_column_of_kinds_in_recent_is_refused(shop):
    with pytest.raises(ValueError, match=r"lacks .*event.* among .*Event"):
        shop.recommend(0, recent={"user": [0], "item": [1], "Event": ["return"]})


@pytest.mark.parametrize("role", ["second", "visit"])
def test_a_misnamed_column_of_times_or_sessions_in_recent_is_refused(site, role):
    with pytest.raises(ValueError, match=rf"lacks .*{role}.* among .*{role.title()}"):
        site.recommend(recent=LATER.rename_columns({role: role.title()}))
    assert len(site.recommend(recent=LATER.drop_null().drop_columns(role)))


def test_views_teach_what_too_few_likes_cannot():
    """Each week has ten items, of which there are a few previews in the week before."""
    rng = np.random.default_rng(0)
    week, is_preview = rng.integers(0, 8, 6000), rng.random(6000) < 0.1
    log = {
        "user": rng.integers(0, 300, 6000),
        "item": 10 * (week + is_preview) + rng.integers(0, 10, 6000),
        "week": week,
        "event": np.where(rng.random(6000) < 0.02, "like", "view"),
    }
    model = mh.Ranker(horizon=1).fit(log, time="week", kind="event", wanted="like")
    assert np.mean(model.recommend(n=3)["item"].to_numpy() // 10 == 8) > 0.9


@pytest.mark.parametrize("horizon", ["auto", "next"])
def test_kinds_need_no_times(horizon):
    top = mh.Ranker(horizon).fit(FUNNEL, **KINDS).recommend(n=3)
    assert np.mean(top["item"].to_numpy() % 4 == top["user"].to_numpy() % 4) > 0.7
    assert np.mean(top["item"].to_numpy() < 20) < 0.02


def test_a_rejected_item_does_not_come_back_and_a_viewed_one_may():
    rows = [("tea", "view", 1), ("jam", "buy", 1), ("bun", "buy", 1), ("bun", "return", -1)]
    rows += [("fig", "return", -1), ("fig", "buy", 1)]
    log = pa.table(list(zip(*rows, strict=True)), ["item", "event", "amount"]).append_column(
        "user", [[1] * 6]
    )
    model = mh.Ranker().fit(log, value="amount", **KINDS)
    assert items(model.recommend(1)) == ["tea"]
    assert set(items(model.recommend(1, include_seen=True))) == {"tea", "jam", "fig"}
    assert not len(model.audience("bun", include_seen=True))
    returned = {"item": ["jam"], "event": ["return"]}
    assert set(items(model.recommend(1, include_seen=True, recent=returned))) == {"tea", "fig"}
    assert "jam" not in items(model.recommend_for(returned, include_seen=True))
    model.partial_fit(returned | {"user": [1], "amount": [-2]})
    assert set(items(model.recommend(1, include_seen=True))) == {"tea", "fig"}


def test_a_span_sets_how_far_ahead_the_scores_look():
    past = FUNNEL.filter(pc.field("day") < 63)
    short, long = (mh.Ranker(days).fit(past, time="day").recommend(n=20)["score"] for days in (3, 15))
    # A score is for a user who comes at all: nearly all do in 15 days, and 64% in 3.
    assert np.mean(long) / np.mean(short) == pytest.approx(15 / 3 * 0.64, rel=0.2)


@pytest.mark.parametrize(
    ("horizon", "roles", "message"),
    [
        ("soon", {}, "horizon must be 'auto', 'next', or a length"),
        (0, {}, "above 0"),
        (7, {}, "horizon=7 needs the column of times"),
        ("7d", {"time": "day"}, "plain numbers"),
        (500, {"time": "day"}, "must take longer than horizon=500"),
        ("auto", {"wanted": "buy"}, "name it in kind="),
        ("auto", {"kind": "event", "wanted": "bye"}, "wanted names 'bye', which column 'event' never has"),
        ("auto", {"kind": "event", "wanted": []}, "wanted is empty"),
        ("auto", {"kind": "event", "wanted": "buy", "unwanted": ["buy"]}, "in both"),
        ("auto", {"session": "trip"}, "trip"),
    ],
)
def test_bad_arguments_are_refused(horizon, roles, message):
    with pytest.raises(ValueError, match=message):
        mh.Ranker(horizon).fit(FUNNEL[:300], **roles)


def test_an_update_cannot_change_what_the_events_mean():
    model = mh.Ranker().fit(FUNNEL[:300], **KINDS)
    with pytest.raises(ValueError, match="differ from those of the first fit"):
        model.partial_fit(FUNNEL[300:400], wanted="view")
    with pytest.raises(ValueError, match="pass session= from the first fit on"):
        mh.Ranker().fit(play_log()).partial_fit(play_log(), session="plays")
    assert model.partial_fit(FUNNEL[300:301], **KINDS).rows_seen_ == 301
    with pytest.warns(UserWarning, match="unwanted names 'retrun'"):
        mh.Ranker().fit(FUNNEL[:300], kind="event", unwanted="retrun")
