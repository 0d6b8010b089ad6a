"""Weights of rows and of classes, and what a fit decides from rows that mislead at first."""

import pickle

import manyhot as mh
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from manyhot._io.source import WINDOW
from sklearn.base import clone
from zoo import (
    CLICK_MODELS,
    EPOCH_MODELS,
    EPOCH_REGRESSORS,
    REGRESSORS,
    click_log,
    each,
    output,
    same,
)

LOG = click_log(2000)
Y = LOG["click"].to_numpy()
FIVE_TO_ONE = np.where(Y, 5.0, 1.0)
DESCENDING = EPOCH_MODELS | EPOCH_REGRESSORS
# Two windows and a part.
MANY = 2 * WINDOW + 50_000


def near(found, wanted, within=1e-4):
    np.testing.assert_allclose(found, wanted, atol=within)


def written(table, folder):
    pyarrow.parquet.write_table(table, folder / "log.parquet")
    return folder / "log.parquet"


@each(DESCENDING)
@pytest.mark.parametrize("scale", [1e-4, 10, 1e9])
def test_the_scale_of_the_weights_does_not_matter(make, scale):
    same(output(make().fit(LOG, "click", np.full(2000, scale))), output(make().fit(LOG, "click")))
    uneven = np.random.default_rng(0).lognormal(size=2000)
    plain, scaled = make(), make()
    for rows in (slice(0, 100), slice(100, 2000)):
        plain.partial_fit(LOG[rows], "click", uneven[rows])
        scaled = pickle.loads(pickle.dumps(scaled.partial_fit(LOG[rows], "click", scale * uneven[rows])))
    near(output(scaled), output(plain))


@each(CLICK_MODELS)
def test_a_class_weight_multiplies_the_weights(make, tmp_path):
    wanted = output(make().fit(LOG, "click", FIVE_TO_ONE))
    near(output(make(class_weight={1: 5}).fit(LOG, "click")), wanted)
    near(output(make(class_weight={0: 0.5, 1: 2.5}).fit(LOG, "click", np.full(2000, 2))), wanted)
    near(output(make(class_weight={True: 5}).fit(written(LOG, tmp_path), "click")), wanted)
    balanced = np.where(Y, 0.5 / Y.mean(), 0.5 / (1 - Y.mean()))
    near(output(make(class_weight="balanced").fit(LOG, "click")), output(make().fit(LOG, "click", balanced)))


@each(CLICK_MODELS)
def test_a_class_weight_holds_in_partial_fit(make):
    by_class, by_row = make(class_weight={1: 5}), make()
    for rows in (slice(0, 500), slice(500, 2000)):
        by_class.partial_fit(LOG[rows], "click")
        by_row.partial_fit(LOG[rows], "click", FIVE_TO_ONE[rows])
    near(output(by_class), output(by_row))


def test_a_class_weight_holds_in_the_batch_model():
    wanted = mh.FTRL().fit_predict(LOG, "click", "site", FIVE_TO_ONE)
    near(mh.FTRL(class_weight={1: 5}).fit_predict(LOG, "click", "site"), wanted)


@each(CLICK_MODELS)
@pytest.mark.parametrize("class_weight", ["balanced", {0: 1.0, 1: 5.0}])
def test_a_class_weight_is_saved(make, class_weight, tmp_path):
    model = make(class_weight=class_weight).fit(LOG, "click")
    model.save(tmp_path / "model.mh")
    for again in (mh.load(tmp_path / "model.mh"), pickle.loads(pickle.dumps(model))):
        assert again.class_weight == class_weight
        same(output(clone(again).fit(LOG, "click")), output(model))


@pytest.mark.parametrize(
    ("class_weight", "message"),
    [
        ("even", "None, 'balanced', or a dict"),
        (3, "None, 'balanced', or a dict"),
        ({2: 1}, "names the label 2, and the classes are 0, 1"),
        ({1: -1}, "class_weight of 1 must be from 0"),
        ({0: 0, 1: 0}, "0 for both classes"),
    ],
)
def test_a_wrong_class_weight_is_refused(class_weight, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mh.FTRL(class_weight=class_weight).fit(LOG, "click")


@each(DESCENDING)
def test_a_few_summed_rows_give_their_rates(make):
    log = {"slot": ["top", "top", "side", "side"], "click": [1, 0, 1, 0], "rows": [3000, 7000, 500, 9500]}
    near(output(make().fit(log, "click", "rows"), {"slot": ["top", "side"]})[:, -1], [0.3, 0.05], 0.02)


@each(DESCENDING)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_every_ad_of_a_summed_log_is_learned(make, method):
    rng = np.random.default_rng(0)
    rates, shown = rng.uniform(0.05, 0.5, 150), rng.integers(1000, 5000, 150)
    clicks = rng.binomial(shown, rates)
    log = {"ad": [*range(150)] * 2, "click": [1] * 150 + [0] * 150, "rows": np.r_[clicks, shown - clicks]}
    model = getattr(make(), method)(log, "click", "rows")
    assert np.abs(output(model, {"ad": range(150)})[:, -1] - rates).mean() < 0.04
    assert model.rows_seen_ == 300


@each(REGRESSORS)
def test_means_with_their_counts_are_learned(make):
    rng = np.random.default_rng(0)
    shop, day = np.divmod(np.arange(140), 7)
    spent = 10 + 2 * shop + 3 * (day > 4)
    model = make().fit({"shop": shop, "day": day}, spent, rng.integers(500, 3000, 140))
    assert np.abs(model.predict({"shop": shop, "day": day}) - spent).mean() < 1


@each(EPOCH_MODELS)
def test_sampled_negatives_and_uneven_weights_stay_calibrated(make):
    log, rng = click_log(20_000), np.random.default_rng(0)
    y = log["click"].to_numpy()
    for weights in (np.where(y, 1, 10 * (rng.random(20_000) < 0.1)), rng.lognormal(0, 1.5, 20_000)):
        found = mh.evaluate(make().fit(log, "click", weights), LOG)
        assert found["calibration"] == pytest.approx(1, abs=0.12)
        assert found["normalized_entropy"] < 0.95


@each(EPOCH_REGRESSORS | {"EffectsRegressor": mh.EffectsRegressor})
@pytest.mark.parametrize("first", [np.zeros(50), np.linspace(0, 0.01, 50), np.array([2000.0])])
def test_a_regressor_outgrows_the_scale_of_its_first_labels(make, first):
    shop = np.random.default_rng(0).integers(0, 2, 5000)
    model = make().partial_fit({"shop": shop[: len(first)]}, first)
    model = pickle.loads(pickle.dumps(model)).partial_fit({"shop": shop}, 500 + 3000 * shop)
    assert model.predict({"shop": [0, 1]}) == pytest.approx([500, 3500], rel=0.1)


def test_one_outlier_makes_a_regressor_forget_nothing():
    shop = np.arange(4000) % 2
    model = mh.FTRLRegressor().fit({"shop": shop}, 10 + 20 * shop).partial_fit({"shop": [2]}, [1e7])
    assert np.diff(model.predict({"shop": [0, 1]})) == pytest.approx(20, abs=1)


def test_a_log_in_time_order_keeps_its_order():
    hour = np.arange(6000) // 100
    y = np.random.default_rng(0).random(6000) < np.where(hour < 40, 0.05, 0.6)
    log = {"hour": hour, "spent": np.linspace(0, 1, 6000), "site": np.arange(6000) % 3}
    ordered, swept = mh.FTRL().fit(log, y), mh.FTRL()
    swept.fit_predict(log, y)
    same(output(ordered, log), output(swept, log))


def long_log():
    rng = np.random.default_rng(0)
    site, price = rng.integers(0, 20, MANY), rng.uniform(0, 100, MANY).round(3)
    click = rng.random(MANY) < 0.02 + site / 200 + 0.2 * (price > 70)
    return pd.DataFrame({"site": site, "price": price, "click": 1 * click})


LONG_SHAPES = {
    "sorted by label": lambda log: log.sort_values("click", kind="stable"),
    "sorted by words": lambda log: log.assign(click=np.where(log["click"], "won", "lost")).sort_values(
        "click"
    ),
    "sorted by price": lambda log: log.sort_values("price"),
    "empty at first": lambda log: log.assign(price=log["price"].mask(log.index < WINDOW)),
    "whole at first": lambda log: log.assign(price=log["price"].mask(log.index < WINDOW, log["price"] // 1)),
    "appended to itself": lambda log: pd.concat([log[: MANY // 2]] * 2),
}


@pytest.mark.parametrize("shape", LONG_SHAPES)
def test_a_long_file_is_judged_by_all_its_rows(shape, tmp_path):
    log = long_log()
    table = pa.table(LONG_SHAPES[shape](log).reset_index(drop=True))
    found, of_table, wanted = (
        output(mh.FTRL(bits=16).fit(rows, "click"), log[-5000:])
        for rows in (written(table, tmp_path), table, log)
    )
    same(found, of_table)
    assert np.abs(found - wanted).mean() < 0.02


def test_the_classes_are_balanced_over_all_the_files(tmp_path):
    log = long_log().sort_values("site", kind="stable")
    for number, part in enumerate((log[:WINDOW], log[WINDOW:])):
        part.to_parquet(tmp_path / f"{number}.parquet", index=False)
    model = mh.FTRL(bits=16, shuffle=True, class_weight="balanced").fit(tmp_path, "click")
    weights = np.where(log["click"], 1 / log["click"].mean(), 1 / (1 - log["click"].mean()))
    assert mh.evaluate(model, log, sample_weight=weights)["calibration"] == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_regressor_on_long_input_that_starts_at_zero(is_stream, tmp_path):
    log = long_log().eval("click = 500 * click").sort_values("click", kind="stable")
    table = pa.table(log.reset_index(drop=True))
    model = mh.FTRLRegressor(bits=16).fit(
        table.to_reader() if is_stream else written(table, tmp_path), "click"
    )
    assert model.score(log) > 0.05
    assert model.rows_seen_ == MANY


def test_a_regressor_shuffles_labels_that_are_sorted_within_each_file():
    rng = np.random.default_rng(0)
    log = {"shop": rng.integers(0, 5, 6000), "spent": np.sort(rng.normal(size=(3, 2000))).ravel()}
    found, wanted = (mh.FTRLRegressor(bits=8, shuffle=shuffle).fit(log, "spent") for shuffle in (False, True))
    same(found.predict(log), wanted.predict(log))
