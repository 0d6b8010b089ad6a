"""Rules, lookups and fading events, for every recommender."""

import datetime

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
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


@pytest.mark.parametrize("rule", ["allow", "deny"])
def test_rules_users_and_histories_may_be_files(rule, tmp_path):
    model = fit(mh.Neighbors())
    path = tmp_path / "ids.csv"
    path.write_text("item,stock\n5,1\n9,3\n")
    for form in (path, str(path), [str(path)], str(tmp_path / "*.csv")):
        assert model.recommend(n=80, **{rule: form}) == model.recommend(n=80, **{rule: [5, 9]})
    assert model.similar_items(1, **{rule: str(path)}) == model.similar_items(1, **{rule: [5, 9]})
    pyarrow.csv.write_csv(LOG[:9], path)
    assert model.recommend(**{rule: str(path)}) == model.recommend(**{rule: LOG[:9]})
    assert model.recommend(str(path)) == model.recommend(LOG["user"][:9])
    assert model.recommend_for(str(path)) == model.recommend_for(LOG[:9])
    path.write_text("code\n5\n9\n")
    with pytest.raises(ValueError, match="needs a header with the column of items"):
        model.recommend(**{rule: path})
    with pytest.raises(FileNotFoundError):
        model.recommend(**{rule: str(tmp_path / "absent.csv")})


def test_an_item_that_is_named_like_a_file_is_an_item():
    model = mh.Popularity().fit({"user": [1, 2, 3], "item": ["a.csv", "b.csv", "c.csv"]})
    assert model.recommend(1, deny="b.csv")["item"].to_pylist() == ["c.csv"]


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
    assert len(wanted) == 4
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


def test_popularity_sums_the_values_that_it_is_given():
    events = {"user": [1, 2, 3], "item": ["a", "a", "b"], "spent": [1, 1, 9]}
    for counts, value, wanted in [
        ("auto", "spent", [9, 2]),
        ("auto", None, [2, 1]),
        ("binary", "spent", [2, 1]),
    ]:
        model = mh.Popularity(counts=counts).fit(events, value=value)
        assert model.recommend(1, 2, True)["score"].to_pylist() == wanted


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


@every_model
def test_times_alone_make_events_fade(make, tmp_path):
    model = fit(make(), TIMED, time="day")
    assert model.half_life_ == 48
    assert model.recommend() == fit(make(half_life=48), TIMED, time="day").recommend()
    assert model.recommend() != fit(make()).recommend()
    model.save(tmp_path / "model")
    assert mh.load(tmp_path / "model").recommend_for(TIMED) == model.recommend_for(TIMED)


def test_the_half_life_of_dates_is_a_length_of_time():
    dated = LOG.append_column("day", [np.datetime64("2024-01-01") + DAYS])
    assert mh.Popularity().fit(dated, time="day").half_life_ == datetime.timedelta(48)
    assert mh.Popularity().fit(dated).half_life_ is None


def with_last_days(days):
    return TIMED.set_column(3, "day", [np.r_[DAYS[: -len(days)], days]])


@every_model
@pytest.mark.parametrize("half_life", [None, 10])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_few_events_from_wrong_clocks_count_as_the_latest(make, half_life, method):
    pairs = {"user": np.repeat(np.unique(LOG["user"]), 80), "item": np.tile(np.arange(80), 60)}

    def scores(log):
        model = fit(make(half_life=half_life), log if method == "fit" else log[:-4], time="day")
        return (model if method == "fit" else model.partial_fit(log[-4:])).predict(pairs)

    wanted = scores(TIMED)
    found = scores(with_last_days([3650, 3651, 9000, 10**9]))
    assert np.corrcoef(found, wanted)[0, 1] > 0.9
    # Four events are enough to give a Ranker other trees.
    assert found.std() == pytest.approx(wanted.std(), rel=0.2)


def test_events_dated_long_ago_leave_the_half_life_alone():
    for days in (DAYS, DAYS // 50):
        log = LOG.append_column("day", [np.r_[[-20_000] * 9, days[9:]]])
        assert mh.Popularity().fit(log, time="day").half_life_ == {99: 48, 1: 4}[days[-1]]


@every_model
@pytest.mark.filterwarnings("ignore:1 unknown user")
def test_a_log_that_resumes_after_years_forgets_what_sold_before(make):
    model = fit(make(), TIMED, time="day")
    resumed = TIMED[:200].set_column(1, "item", [pc.add(LOG["item"][:200], 100)])
    resumed = resumed.set_column(3, "day", [DAYS[:200] + 3650])
    for start in range(0, 200, 20):
        model.partial_fit(resumed[start : start + 20])
    assert min(model.recommend("who")["item"].to_pylist()) >= 100
    assert model.half_life_ < 100


@every_model
def test_a_history_after_the_fit_fades_from_its_own_latest_event(make):
    model = fit(make(half_life=10), TIMED, time="day")

    def ranking(last, ages=(60, 50, 0)):
        return model.recommend_for({"user": [0] * 3, "item": [1, 5, 2], "day": last - np.array(ages)})

    assert ranking(99) == ranking(130) == ranking(5000)
    assert (ranking(130) == ranking(130, ages=(0, 0, 0))) == isinstance(model, mh.Popularity)


def test_a_blend_of_timed_and_untimed_models_keeps_asking_for_times(tmp_path):
    blend = mh.Blend([mh.ALS(2).fit(LOG), mh.Popularity().fit(TIMED, time="day")])
    blend.partial_fit(TIMED[:10]).save(tmp_path / "blend")
    assert mh.load(tmp_path / "blend").partial_fit(TIMED[:10]).rows_seen_ == len(LOG) + 20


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


def test_re_buys_count_only_on_request():
    model = mh.Popularity().fit({"user": [1, 2, 2], "item": ["a", "a", "b"]})
    test = {"user": [1, 1], "item": ["a", "b"]}
    assert mh.evaluate(model, test, n=2, include_seen=True)["precision"] == 1
    with pytest.warns(UserWarning, match="include_seen=True"):
        result = mh.evaluate(model, test, n=2)
    assert (result["precision"], result["recall"]) == (0.5, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [("item\n5\n7 \n", "'7 '"), ("item\n005\n007\n", "'005'"), ("user_id,item\nu003,5\n", "'user_id'")],
)
def test_a_file_of_rules_that_would_be_misread_is_refused(text, message, tmp_path):
    (tmp_path / "deny.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        fit(mh.Neighbors()).recommend("u001", deny=tmp_path / "deny.csv")
