"""Splitting and tuning."""

import json

import manyhot as mh
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from zoo import EPOCH_MODELS, click_log, each, output, play_log, same, shop_log

PLAYS = play_log().append_column("day", [np.arange(1500) // 50])


def pairs_of(table):
    return set(zip(table["user"].to_pylist(), table["item"].to_pylist(), strict=True))


def test_rows_are_split_at_random_or_by_whole_periods():
    log = click_log(1000).append_column("row", [np.arange(1000)])
    train, test = mh.split_rows(log, 0.3)
    assert len(test) == 300
    assert sorted(train["row"].to_pylist() + test["row"].to_pylist()) == list(range(1000))
    assert test == mh.split_rows(log, 0.3)[1] != mh.split_rows(log, 0.3, seed=1)[1]
    train, test = mh.split_rows(log.to_pandas(), 0.25, time="hour")
    assert isinstance(test, pd.DataFrame)
    assert (set(train["hour"]), set(test["hour"])) == ({0, 1, 2, 3}, {4})


@pytest.mark.parametrize(
    ("options", "message"),
    [({"test": 1.5}, "share"), ({"time": "one"}, "single period"), ({"time": "day"}, "more than one date")],
)
def test_splits_that_cannot_work_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        mh.split_rows({"one": [1, 1], "day": ["1/2/2020", "2/1/2020"]}, **options)


@pytest.mark.parametrize("way", [{}, {"time": "day"}, {"last": 2}, {"last": 2, "time": "day"}])
@pytest.mark.parametrize("value", [None, "plays"])
def test_no_pair_is_in_both_parts_and_only_late_repeats_are_lost(way, value):
    train, test = mh.split_interactions(PLAYS, value=value, **way)
    assert not pairs_of(train) & pairs_of(test)
    assert pairs_of(train) | pairs_of(test) == pairs_of(PLAYS)
    # The log is in time order. A repeat is late once its user, or with no `last` anyone, has a test pair.
    kept, tested, past_the_cut = 0, pairs_of(test), set()
    for row in PLAYS.to_pylist():
        whose = row["user"] if "last" in way else "anyone"
        is_tested = (row["user"], row["item"]) in tested
        if is_tested and "time" in way:
            past_the_cut.add(whose)
        if way == {"time": "day"} and row["day"] == min(test["day"].to_numpy()):
            past_the_cut.add(whose)
        kept += row["plays"] if is_tested or whose not in past_the_cut else 0
    assert pa.concat_tables([train, test])["plays"].to_numpy().sum() == kept
    if way == {"time": "day"}:
        assert max(train["day"].to_pylist()) < min(test["day"].to_pylist())
    if "last" in way:
        assert len(pairs_of(test)) == 2 * 60
    else:
        assert len(pairs_of(test)) / len(pairs_of(PLAYS)) == pytest.approx(0.2, abs=0.04)


def test_the_latest_pairs_are_tested():
    events = {"user": [1, 1, 1, 2, 1], "item": ["c", "a", "b", "a", "a"], "day": [3, 1, 2, 1, 9]}
    for way in ({"last": 1}, {"test": 0.25}):
        assert pairs_of(mh.split_interactions(events, time="day", **way)[1]) == {(1, "c")}
        assert 9 not in mh.split_interactions(events, time="day", **way)[0]["day"].to_pylist()


def test_a_cut_at_a_date_keeps_every_row():
    events = pd.DataFrame({"user": 1, "item": "a", "day": pd.date_range("2024-01-01", periods=5)})
    for at in ("2024-01-04", pd.Timestamp("2024-01-04"), np.datetime64("2024-01-03T12:00:00")):
        assert list(map(len, mh.split_interactions(events, time="day", at=at))) == [3, 2]
    for at, message in [(3, "at must be a date"), ("2023-01-01", "no row of column 'day' is before")]:
        with pytest.raises(ValueError, match=message):
            mh.split_interactions(events, time="day", at=at)


def test_tuning_a_half_life_fits_with_the_times():
    best = mh.tune(mh.Popularity(), shop_log()[0], time="day", space={"half_life": [3, 1000]})
    assert best.half_life == 3


def test_a_matrix_is_split_into_matrices():
    matrix = sparse.random(30, 20, 0.3, "csr", random_state=0)
    train, test = mh.split_interactions(matrix)
    assert train.multiply(test).nnz == 0 < test.nnz
    same((train + test).toarray(), matrix.toarray())


@each(EPOCH_MODELS)
@pytest.mark.parametrize("time", [None, "hour"])
def test_tuning_refits_the_best_trial(make, time, tmp_path):
    log, start = click_log(3000), make(l2=1000.0)
    best = mh.tune(start, log, "click", time=time, trials=4, space={"l2": [1e-3, 10.0, 1000.0]})
    losses = best.trials_["log_loss"].to_pylist()
    assert (len(losses), losses) == (3, sorted(losses))
    assert best.l2 == json.loads(best.trials_["settings"][0].as_py())["l2"] < start.l2
    same(output(best), output(type(best)(**best.get_params()).fit(log, "click", validation=None)))
    best.save(tmp_path / "best")
    assert mh.load(tmp_path / "best").trials_ == best.trials_


@pytest.mark.parametrize("model", [mh.FTRL(), mh.FM(), mh.FFM(), mh.Average([mh.FTRL(), mh.FM()])], ids=repr)
def test_a_click_model_with_a_space_of_its_own_is_tuned_in_it(model):
    best = mh.tune(model, click_log(2000), "click", trials=3)
    assert len(best.trials_) >= 3
    assert mh.evaluate(best, click_log(seed=1))["auc"] > 0.65


@pytest.mark.parametrize("model", [mh.HPF(8), mh.ALS(8), mh.NMF(8), mh.Neighbors()], ids=repr)
def test_a_recommender_with_a_space_of_its_own_is_tuned_in_it(model):
    best = mh.tune(model, PLAYS, value="plays", trials=3)
    scores = best.trials_["normalized_precision"].to_pylist()
    assert (len(scores), scores, best.rows_seen_) == (3, sorted(scores, reverse=True), 1500)


def test_a_blend_is_weighted_toward_its_better_member():
    best = mh.tune(mh.Blend([mh.ALS(8), mh.Popularity()]), play_log(3000, items=400), value="plays", trials=6)
    assert best.weights[0] > best.weights[1]


def best_loss(model, *data, **options):
    return mh.tune(model, *data, trials=2, space={"seed": [0, 1]}, **options).trials_["log_loss"][0].as_py()


def test_the_weights_and_tags_of_a_format_are_no_features_after_a_split(tmp_path):
    coins = np.random.default_rng(0).integers(0, 2, 1500)
    lines = (f"{('-1 1.25', '1 1')[coin]} 'side{coin}|ad a{row % 7}\n" for row, coin in enumerate(coins))
    (tmp_path / "coins.vw").write_text("".join(lines))
    assert best_loss(mh.FTRL(bits=12), tmp_path / "coins.vw") == pytest.approx(np.log(2), abs=0.03)
    for data in (tmp_path / "coins.vw", mh.read(tmp_path / "coins.vw")):
        train, test = mh.split_rows(data)
        model = mh.FTRL(bits=12).fit(train, "label")
        assert model.feature_names_in_.tolist() == ["ad"]
        assert mh.evaluate(model, test)["log_loss"] == pytest.approx(np.log(2), abs=0.03)


def test_copies_of_a_row_are_not_judged_by_each_other():
    rng = np.random.default_rng(0)
    noise = pa.table({name: rng.integers(0, 600, 1000) for name in "abc"} | {"click": rng.random(1000) < 0.5})
    joined = noise.take(rng.integers(0, 1000, 5000))
    assert best_loss(mh.FTRL(bits=16, l1=0, l2=0.1), joined, "click") > 0.66


def test_the_sums_of_one_cell_are_not_judged_by_each_other():
    rng = np.random.default_rng(0)
    site, ad = np.divmod(np.arange(400), 20)
    clicks = rng.binomial(40, np.where(site % 2, 0.8, 0.2))
    summed = {"site": site.repeat(2), "ad": ad.repeat(2), "click": [1, 0] * 400}
    summed["rows"] = np.column_stack([clicks, 40 - clicks]).ravel()
    # The entropy of a chance of 0.2.
    assert best_loss(mh.Effects(), summed, "click", sample_weight="rows") == pytest.approx(0.5, abs=0.025)


def test_separate_events_of_one_id_are_still_split():
    rng = np.random.default_rng(0)
    user = rng.integers(0, 200, 4000)
    log = {"user": user, "click": rng.random(4000) < np.where(user % 2, 0.8, 0.2)}
    assert best_loss(mh.Effects(categorical=["user"]), log, "click") < 0.6


def test_a_chain_with_a_history_is_judged_on_the_latest_rows():
    chain = mh.Chain([mh.HistoryEncoder(["site"], "hour", 2)], mh.FTRL(bits=12))
    log = click_log(2000)
    assert best_loss(chain, log, "click") == best_loss(chain, log, "click", time="hour")


def test_tuning_refuses_a_role_that_the_model_lacks():
    with pytest.raises(TypeError, match="sample_weight"):
        mh.tune(mh.ALS(4), PLAYS, sample_weight="plays")
    with pytest.raises(TypeError, match="value="):
        mh.tune(mh.FTRL(), click_log(), "click", value="hour")


def test_tuning_reaches_the_model_of_a_chain_and_leaves_the_given_one():
    chain = mh.Chain([mh.CountEncoder()], mh.FTRL(bits=12, l2=1e4))
    best = mh.tune(chain, click_log(2000), "click", space={"model__l2": [1.0, 1e4]})
    assert (best.model_.l2, chain.model.l2) == (1.0, 1e4)
