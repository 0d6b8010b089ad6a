"""Rules, lookups and fading events, for every recommender."""

import datetime

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy import sparse
from zoo import RECOMMENDERS, each, fit, play_log

LOG = play_log()
DAYS = np.arange(1500) // 15
TIMED = LOG.append_column("day", [DAYS])
every_model = each(RECOMMENDERS)


def listed(table, owner="user", item="item"):
    lists = {}
    for row in table.to_pylist():
        lists.setdefault(row[owner], []).append(row[item])
    return lists


@every_model
@pytest.mark.filterwarnings("ignore:1 unknown user")
@pytest.mark.parametrize("rule", ["allow", "deny"])
def test_a_rule_by_user_equals_each_users_own_list(make, rule):
    model = fit(make(), play_log(4000, items=700))
    lists = {"u001": [5, 9, 600, 13, -7], "u002": list(range(0, 700, 2)), "nobody": [1, 2]}
    users = [*lists, "u003"]
    wanted = pa.concat_tables(model.recommend(user, 4, **{rule: lists.get(user, [])}) for user in users)
    table = pa.table(
        {"user": [user for user in lists for _ in lists[user]], "item": np.concatenate([*lists.values()])}
    )
    for form in (lists, table, table.to_pandas(), table.to_pydict()):
        assert model.recommend(users, 4, **{rule: form}) == wanted


def test_a_rule_that_could_be_misread_is_refused():
    model = fit(mh.ALS(4))
    for rule in (model.items_ > 5, [True, False], {"u001": 3}, sparse.eye(3), pa.table({"code": [1]})):
        with pytest.raises(TypeError, match="allow"):
            model.recommend(allow=rule)
    with pytest.raises(ValueError, match="no user is named"):
        model.recommend_for([1], allow={"u001": [3]})


@every_model
def test_similar_items_take_filters(make):
    model = fit(make())
    users = LOG.group_by("item").aggregate([("user", "count_distinct")])
    common = set(users.filter(pc.field("user_count_distinct") >= 11)["item"].to_pylist())
    ranked = model.similar_items(2, n=80)["similar"].to_pylist()
    wanted = [item for item in ranked if item in common and item < 60 and item != 6][:4]
    assert (
        model.similar_items(2, n=4, allow=range(60), deny=[6], min_users=11)["similar"].to_pylist() == wanted
    )


@every_model
def test_similar_users_share_a_taste(make):
    similar = listed(fit(make()).similar_users(["u001", "u002"], n=3), item="similar")
    assert [[int(user[1:]) % 4 for user in users] for users in similar.values()] == [[1] * 3, [2] * 3]
    assert "u001" not in similar["u001"]


@every_model
@pytest.mark.parametrize("include_seen", [False, True])
def test_an_audience_is_the_users_who_score_an_item_highest(make, include_seen):
    model = fit(make())
    scores = model.recommend(n=1, include_seen=include_seen, allow=[3])
    wanted = scores.sort_by([("score", "descending"), ("user", "ascending")])[:5]
    found = model.audience([3, 4], n=5, include_seen=include_seen)[:5]
    assert found.select(["user", "score"]) == wanted.select(["user", "score"])


def test_popularity_uses_values_or_says_that_it_does_not():
    events = {"user": [1, 2, 3], "item": ["a", "a", "b"], "spent": [1, 1, 9]}
    with pytest.warns(UserWarning, match="counts each item's users, not 'spent'"):
        assert mh.Popularity().fit(events, value="spent").recommend(1, 2, True)["score"].to_pylist() == [2, 1]
    model = mh.Popularity(counts="raw").fit(events, value="spent")
    assert model.recommend(1, 2, True)["score"].to_pylist() == [9, 2]


def test_fading_halves_an_event_each_half_life_and_keeps_the_total():
    model = mh.Popularity(counts="raw", half_life=20).fit(TIMED, value="plays", time="day")
    faded = LOG["plays"].to_numpy() * 0.5 ** ((99 - DAYS) / 20)
    wanted = np.bincount(LOG["item"], faded) * LOG["plays"].to_numpy().sum() / faded.sum()
    np.testing.assert_allclose(model.item_factors_[:, 0], wanted, rtol=1e-5)
    past, later = mh.split_interactions(TIMED, time="day", at=50)
    updated = (
        mh.Popularity(counts="raw", half_life=20).fit(past, value="plays", time="day").partial_fit(later)
    )
    assert updated.recommend() == model.recommend()


def test_a_short_half_life_leaves_hpf_its_counts():
    model = mh.HPF(4, half_life=1).fit(TIMED, value="plays", time="day")
    expected = model.user_factors_.sum(axis=0) @ model.item_factors_.sum(axis=0)
    assert expected == pytest.approx(LOG["plays"].to_numpy().sum(), rel=0.15)


@pytest.mark.parametrize("half_life", ["20d", "480h", datetime.timedelta(20), np.timedelta64(20, "D")])
@pytest.mark.parametrize("form", ["datetime64[D]", "datetime64[ns]", str])
def test_times_and_lengths_may_come_in_any_form(half_life, form):
    dated = LOG.append_column("day", [(np.datetime64("2024-01-01") + DAYS).astype(form)])
    found = mh.Neighbors(half_life=half_life).fit(dated, time="day").predict(LOG)
    np.testing.assert_allclose(
        found, mh.Neighbors(half_life=20).fit(TIMED, time="day").predict(LOG), atol=1e-6
    )


@every_model
@pytest.mark.filterwarnings("ignore:1 unknown user")
def test_new_users_get_what_sells_now(make, tmp_path):
    events = {
        "user": [*range(30), *range(10), 0],
        "item": ["old"] * 30 + ["new"] * 10 + ["x"],
        "day": [0] * 30 + [99] * 11,
    }
    make(half_life=5).fit(events, time="day").save(tmp_path / "model")
    model = mh.load(tmp_path / "model")
    assert model.recommend("who", 1)["item"].to_pylist() == ["new"]
    model.partial_fit({"user": range(5), "item": ["newer"] * 5, "day": [200] * 5})
    assert model.recommend("who", 1)["item"].to_pylist() == ["newer"]
    assert len(model.recommend_for(["new"])) == len(model.recommend_for({"item": ["new"], "day": [3]})) == 3


def test_times_that_cannot_work_are_refused():
    dated = LOG.append_column("day", [np.datetime64("2024-01-01") + DAYS])
    for half_life, log, message in [
        ("7d", TIMED, "plain numbers"),
        (7, dated, "needs a unit, as in '7d'"),
        ("a week", dated, "length of time"),
        (0, TIMED, "above 0"),
        (7, LOG.append_column("day", [[None, *DAYS[1:]]]), "row 0: the time is missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            mh.ALS(2, half_life=half_life).fit(log, time="day")
    with pytest.raises(ValueError, match="name it in time="):
        mh.ALS(2, half_life=7).fit(LOG)
    with pytest.raises(ValueError, match="from the first fit on"):
        mh.Ranker().fit(LOG).partial_fit(TIMED, time="day")
    with pytest.warns(UserWarning, match="without half_life"):
        mh.ALS(2).fit(TIMED, time="day")


def test_re_buys_count_only_on_request():
    model = mh.Popularity().fit({"user": [1, 2, 2], "item": ["a", "a", "b"]})
    test = {"user": [1, 1], "item": ["a", "b"]}
    assert mh.evaluate(model, test, n=2, include_seen=True)["precision"] == 1
    with pytest.warns(UserWarning, match="include_seen=True"):
        result = mh.evaluate(model, test, n=2)
    assert (result["precision"], result["recall"]) == (0.5, 1)
