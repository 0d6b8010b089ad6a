"""How click models read their columns: numbers, times, and columns that change after the first rows."""

import datetime as dt
import pickle

import manyhot as mh
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score
from zoo import CLICK_MODELS, EPOCH_MODELS, each, same


def chances(model, X):
    return model.predict_proba(X)[:, 1]


def coins(rates, seed=0):
    return (np.random.default_rng(seed).random(len(rates)) < rates).astype(int)


def auc(model, X, y):
    return roc_auc_score(y, chances(model, X))


def agrees_row_by_row(model, X):
    rows = pa.table(X)
    wanted = chances(model, rows)
    np.testing.assert_allclose([model.predict_one(row) for row in rows.to_pylist()], wanted, rtol=1e-12)
    same(model.predict_candidates({}, rows), wanted)
    same(chances(pickle.loads(pickle.dumps(model)), rows), wanted)


def test_any_number_in_a_whole_column_has_its_magnitude():
    price = np.random.default_rng(0).integers(1, 3000, 4000)
    model = mh.Effects().fit({"price": price}, coins(np.where(price > 1500, 0.9, 0.1)))
    for later in ([40.5, 2500.25, 1e20], ["40.5", "$2,500.25", "1e20"], np.float32([40.5, 2500.25, 1e20])):
        np.testing.assert_allclose(chances(model, {"price": later}), [0.1, 0.9, 0.9], atol=0.08)
        agrees_row_by_row(model, {"price": later})


HOURS = np.random.default_rng(0).integers(0, 24 * 200, 5000)
LATER = {
    "fractions": (HOURS + 0.5, HOURS > 2400),
    "words": ([f"w{hour % 9}" for hour in HOURS], HOURS % 9 > 4),
    "times": (np.datetime64("2026-01-01", "s") + 3600 * HOURS, HOURS % 24 > 11),
}


@each(EPOCH_MODELS)
@pytest.mark.parametrize("later", LATER)
def test_a_column_that_starts_empty_becomes_what_its_values_are(make, later):
    values, is_high = LATER[later]
    y = coins(np.where(is_high, 0.9, 0.1))
    model = make().partial_fit({"x": [None] * 100}, y[:100]).partial_fit({"x": values[:4000]}, y[:4000])
    assert auc(model, {"x": values[4000:]}, y[4000:]) > 0.85
    agrees_row_by_row(model, {"x": values[:5]})


@each(CLICK_MODELS)
def test_large_numbers_that_lie_close_keep_their_order(make):
    serial = np.random.default_rng(0).integers(0, 50_000, 4000)
    y = coins(np.where(serial > 20_000, 0.8, 0.1))
    small, large = (chances(make(binned=["n"]).fit({"n": n}, y), {"n": n}) for n in (serial, serial + 10**12))
    assert np.abs(large - small).mean() < 0.02


@each(CLICK_MODELS)
def test_times_within_minutes_keep_their_order(make):
    ticks = np.random.default_rng(0).integers(0, 120_000, 4000)
    times, y = np.datetime64("2026-01-01T09:00", "ms") + ticks, coins(np.where(ticks > 50_000, 0.9, 0.1))
    assert auc(make().fit({"t": times[:3000]}, y[:3000]), {"t": times[3000:]}, y[3000:]) > 0.85


SPELLINGS = {
    "zoned": lambda times: times,
    "offsets": lambda times: [time.isoformat() for time in times],
    "utc": lambda times: times.tz_convert("UTC"),
    "utc text": lambda times: times.tz_convert("UTC").strftime("%Y-%m-%dT%H:%M:%SZ"),
    "elsewhere": lambda times: times.tz_convert("Asia/Kolkata"),
    "local": lambda times: times.tz_localize(None),
}


@pytest.mark.parametrize("make", [mh.FTRL, mh.Effects])
@pytest.mark.parametrize("zone", ["America/New_York", "Europe/Berlin", "Asia/Tokyo"])
@pytest.mark.parametrize("fitted", ["zoned", "offsets"])
def test_the_hour_is_that_of_the_zone_of_the_fit(make, zone, fitted):
    seconds = np.random.default_rng(0).integers(0, 50 * 86_400, 6000)
    winter = pd.Timestamp("2026-01-01", tz=zone) + pd.to_timedelta(seconds, unit="s")
    y = coins(np.where(winter.hour == 9, 0.9, 0.05))
    model = make().fit(pd.DataFrame({"time": SPELLINGS[fitted](winter)}), y)
    summer = pd.date_range("2026-07-01 08:30", periods=3, freq="h", tz=zone)
    wanted = chances(model, pd.DataFrame({"time": summer}))
    assert wanted[1] > 3 * max(wanted[0], wanted[2])
    for spell in SPELLINGS.values():
        rows = pd.DataFrame({"time": spell(summer)})
        same(chances(model, rows), wanted)
        agrees_row_by_row(model, rows)
    in_utc = summer[1].to_pydatetime().astimezone(dt.UTC)
    assert model.predict_one({"time": in_utc}) == pytest.approx(wanted[1], rel=1e-12)


@each(EPOCH_MODELS)
@pytest.mark.parametrize("unit", ["timestamp", 1, 1000])
def test_a_time_gives_its_hour(make, unit):
    seconds = 1_767_225_600 + 131 * np.arange(6000)
    times = seconds.astype("datetime64[s]") if unit == "timestamp" else seconds * unit
    y = coins(np.where(seconds // 3600 % 24 < 6, 0.9, 0.1))
    model = make().fit({"time": times[:5000]}, y[:5000])
    assert auc(model, {"time": times[5000:]}, y[5000:]) > 0.8
    agrees_row_by_row(model, {"time": times[:3]})


@each(EPOCH_MODELS)
@pytest.mark.parametrize(("unit", "origin"), [(1e5, 0), (1e-5, 0), (3, 2020), (1e3, 1e12)])
def test_a_numeric_column_may_be_in_any_unit(make, unit, origin):
    x = np.random.default_rng(0).normal(size=4000)
    y = coins(1 / (1 + np.exp(1 - 2 * x)))
    plain, other = (chances(make(numeric=["x"]).fit({"x": v}, y), {"x": v}) for v in (x, origin + unit * x))
    np.testing.assert_allclose(other, plain, atol=0.03)


def test_the_weight_of_a_numeric_column_is_per_unit_of_its_own():
    income = np.random.default_rng(0).uniform(5e4, 15e4, 3000)
    model = mh.FTRL(numeric=["income"]).fit({"income": income}, coins(income / 2e5))
    low, high = model.decision_function({"income": [6e4, 7e4]})
    [weight] = model.weights({"income": income})["weight"].to_pylist()
    assert weight == pytest.approx((high - low) / 1e4, rel=1e-4)


@each(EPOCH_MODELS)
def test_a_numeric_column_may_outgrow_its_first_batch(make):
    x = np.random.default_rng(0).normal(size=5000)
    y = coins(1 / (1 + np.exp(-2 * x)))
    for first in (np.zeros(50), x[:50]):
        model = make(numeric=["x"]).partial_fit({"x": first}, y[:50]).partial_fit({"x": 1e4 * x}, y)
        assert mh.evaluate(model, {"x": 1e4 * x}, y)["normalized_entropy"] < 0.75


@each(EPOCH_MODELS)
@pytest.mark.parametrize("batch", [100, 4000])
def test_whole_quantities_that_never_repeat_are_read_by_size(make, batch):
    cents = np.random.default_rng(0).choice(10**6, 5000, replace=False)
    y, model = coins(np.where(cents > 400_000, 0.9, 0.1)), make()
    for start in range(0, 4000, batch):
        model.partial_fit({"cents": cents[start : start + batch]}, y[start : start + batch])
    assert auc(model, {"cents": cents[4000:]}, y[4000:]) > 0.85
    agrees_row_by_row(model, {"cents": [3, None, 7.5, 10**7]})


@each(EPOCH_MODELS)
def test_fractions_after_whole_numbers_are_binned_and_the_ids_are_kept(make):
    price = np.random.default_rng(0).uniform(1, 99, 5000)
    y = coins(np.where(price > 50, 0.9, 0.1))
    model = make().partial_fit({"price": [500, 600] * 300}, [0, 1] * 300)
    model.partial_fit({"price": price[:4000]}, y[:4000])
    assert auc(model, {"price": price[4000:]}, y[4000:]) > 0.85
    assert np.diff(chances(model, {"price": [500, 600]})) > 0.2


@each(EPOCH_MODELS)
def test_bins_follow_values_beyond_the_first_batch(make):
    x = np.random.default_rng(0).uniform(0, 100, 7000)
    y = coins(np.where(x > 60, 0.9, 0.1))
    model = make().partial_fit({"x": x[:200] / 100}, coins(np.full(200, 0.1)))
    for start in range(0, 6000, 500):
        model.partial_fit({"x": x[start : start + 500]}, y[start : start + 500])
    assert auc(model, {"x": x[6000:]}, y[6000:]) > 0.85


@each(CLICK_MODELS)
def test_text_with_units_and_words_for_missing_is_a_quantity(make):
    price = np.random.default_rng(0).uniform(1, 99, 4000)
    cells = [f"€{value:.3f}" if row % 40 else "n/a" for row, value in enumerate(price)]
    y = coins(np.where(price > 50, 0.9, 0.1))
    assert auc(make().fit({"price": cells[:3000]}, y[:3000]), {"price": cells[3000:]}, y[3000:]) > 0.85


@pytest.mark.parametrize("make", [mh.FTRL, mh.FM, mh.FFM])
def test_a_row_id_costs_nothing(make):
    site = np.random.default_rng(0).integers(0, 30, 8000)
    y = coins(0.1 + site / 40)
    rows = pa.table({"site": site, "app": site % 2, "id": [f"r{row}" for row in range(8000)]})
    with_id, without = (
        mh.evaluate(make().fit(X[:4000], y[:4000]), X[4000:], y[4000:])["log_loss"]
        for X in (rows, rows.drop_columns("id"))
    )
    assert with_id < 1.01 * without


@each(EPOCH_MODELS)
def test_ids_that_are_unique_at_first_are_learned_when_they_come_again(make):
    users = {"user": np.random.default_rng(0).permutation(1000)}
    rates = np.where(users["user"] % 2, 0.9, 0.1)
    model = make().fit(users, coins(rates))
    for day in range(1, 12):
        model.partial_fit(users, coins(rates, day))
    assert auc(model, users, coins(rates, 99)) > 0.85


@each(EPOCH_MODELS)
def test_a_date_gives_its_weekday(make):
    days = np.arange(6000) // 100
    dates, y = np.datetime64("2026-01-05") + days, coins(np.where(days % 7 > 4, 0.8, 0.1))
    model = make().fit({"date": dates[:4500]}, y[:4500])
    assert auc(model, {"date": dates[4500:]}, y[4500:]) > 0.75
    agrees_row_by_row(model, {"date": dates[:3]})


def pets(rows, seed):
    """The rate follows from the first word and from the last."""
    rng = np.random.default_rng(seed)
    colours, coats = ["black", "white", "tan", "grey"], ["smooth", "rough", "curly", "wiry", "long"]
    colour, coat = rng.integers(0, 4, rows), rng.integers(0, 5, rows)
    looks = [f"{colours[first]} {coats[last]}" for first, last in zip(colour, coat, strict=True)]
    return pd.DataFrame({"look": looks, "y": coins(0.1 + 0.5 * (colour < 2) + 0.3 * (coat < 2), seed + 9)})


@pytest.mark.parametrize("make", [mh.Effects, mh.BoostedEffects])
def test_a_new_compound_label_is_known_by_its_words(make):
    log, new = pets(6000, 0), ["black smooth", "grey long"]
    known, asked = log[~log["look"].isin(new)], {"look": new}
    model = make().fit(known, "y")
    high, low = chances(model, asked)
    assert high - low > 0.3
    agrees_row_by_row(model, {"look": [*new, "tan", None, "white rough", "no such look"]})
    high, low = chances(make(categorical=["look"]).fit(known, "y"), asked)
    assert abs(high - low) < 0.05
