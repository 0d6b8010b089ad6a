"""A row's history features come from earlier rows alone, however the rows arrive."""

import datetime

import manyhot as mh
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from reference import encoders as plain
from zoo import same

START = np.datetime64("2024-03-01", "s")


def log(seed, rows=400, span=100, keys=6):
    rng = np.random.default_rng(seed)
    columns = {"user": rng.integers(0, keys, rows), "site": rng.choice(["a", "a long name"], rows)}
    return pa.table(columns | {"t": rng.integers(0, span, rows), "click": rng.integers(0, 2, rows)})


def encoder(windows=(7, 30, None), **more):
    return mh.HistoryEncoder(["user", ["user", "site"]], "t", list(windows), **{"delay": 3} | more)


def values(features):
    return np.array(features.columns, float).T


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("window", "delay"), [(1, 0), (10, 4), (None, 0), (None, 20)])
def test_the_features_equal_their_formula(seed, window, delay):
    table = log(seed, 150)
    weights = np.random.default_rng(seed).uniform(0.5, 2, 150) if seed % 2 else None
    keys = list(zip(table["user"].to_pylist(), table["site"].to_pylist(), strict=True))
    given = (table["t"].to_pylist(), table["click"].to_pylist(), np.ones(150) if weights is None else weights)
    model = mh.HistoryEncoder([["user", "site"]], "t", window, delay=delay, smoothing=2)
    features = values(model.fit_transform(table, "click", weights))
    np.testing.assert_allclose(features, plain.history(keys, *given, window, delay, 2), rtol=1e-12)
    same(values(model.transform(table)), features)
    same(np.array([list(model.transform_one(row).values()) for row in table.to_pylist()]), features)


def test_counts_and_means_equal_the_rolling_windows_of_polars():
    table = log(0, 5000, span=500_000, keys=20).sort_by("t")
    table = table.set_column(
        2, "t", [START.astype("datetime64[ms]") + table["t"].to_numpy().astype("timedelta64[s]")]
    )
    found = mh.HistoryEncoder(["user"], "t", ["1h"], ["count", "mean"], smoothing=0).fit_transform(
        table, "click"
    )
    clicks = pl.col("click").cast(float)
    wanted = pl.from_arrow(table).select(
        count=(clicks * 0 + 1).rolling_sum_by("t", "1h", closed="left").over("user").fill_null(0),
        mean=clicks.rolling_mean_by("t", "1h", closed="left").over("user"),
    )
    assert found["user:count:1h"].to_pylist() == wanted["count"].to_list()
    has_rows = wanted["count"].to_numpy() > 0
    np.testing.assert_allclose(
        found["user:mean:1h"].to_numpy()[has_rows], wanted["mean"].to_numpy()[has_rows], atol=1e-12
    )


@pytest.mark.parametrize("seed", range(20))
def test_no_row_at_or_after_a_time_changes_the_features_at_it(seed):
    table, other = log(seed), log(seed + 100, keys=9)
    now = table["t"][0].as_py()
    future = other.filter(other["t"].to_numpy() >= now)
    changed = pa.concat_tables(
        [table[:1].set_column(3, "click", [[seed % 2]]), future, table.filter(table["t"].to_numpy() < now)]
    )
    same(*(values(encoder().fit_transform(rows, "click"))[0] for rows in (table, changed)))


@pytest.mark.parametrize("windows", [(7, 30), (7, None)])
def test_days_fed_one_by_one_get_the_features_of_one_batch(windows, tmp_path):
    table = log(1, 6000, span=600, keys=300)
    wanted = values(encoder(windows).fit_transform(table, "click"))
    model = encoder(windows)
    for day in range(30):
        rows = np.flatnonzero(table["t"].to_numpy() // 20 == day)
        model.partial_fit(table.take(rows), "click").save(tmp_path / "history.mh")
        model = mh.load(tmp_path / "history.mh") if day % 3 else model
        same(values(model.transform(table.take(rows))), wanted[rows])
    with pytest.raises(ValueError, match=r"'t', row 0.*no longer kept"):
        model.transform(table.sort_by("t"))


def test_a_served_feature_equals_the_trained_one():
    table = log(2).sort_by("t")
    wanted = values(encoder().fit_transform(table, "click"))
    model = encoder().fit(table[:100], "click")
    for number, row in enumerate(table[100:].to_pylist(), start=100):
        same(np.array(list(model.transform_one(row).values())), wanted[number])
        model.partial_fit([row], "click")


def test_a_saved_history_does_not_grow_with_its_past(tmp_path):
    sizes = []
    for rows in (50_000, 600_000):
        table = pa.table({"user": np.arange(rows) // 3, "t": np.arange(rows)})
        model = mh.HistoryEncoder(["user"], "t", [1000], ["count"]).fit(iter([table]))
        model.save(tmp_path / "history.mh")
        sizes.append((tmp_path / "history.mh").stat().st_size)
        assert mh.load(tmp_path / "history.mh").transform_one({"user": rows // 3 - 2, "t": rows}) == {
            "user:count:1000": 3
        }
    assert sizes[1] < 1.1 * sizes[0]


def test_parts_fitted_apart_merge_into_the_whole():
    table = log(3)
    merged = encoder().fit(table[:150], "click").merge(encoder().fit(table[150:], "click"))
    same(values(merged.transform(table)), values(encoder().fit_transform(table, "click")))


@pytest.mark.parametrize(
    "spell", [lambda times: times, lambda times: times.astype(str), lambda times: times.tolist()]
)
def test_dates_take_lengths_with_units(spell):
    table = {"user": [1, 1, 1], "t": spell(START + np.array([0, 3600, 3601]))}
    model = mh.HistoryEncoder(["user"], "t", ["1h", datetime.timedelta(days=1)], ["count", "since"])
    features = model.fit_transform(table)
    assert features.column_names == ["user:count:1h", "user:count:1d", "user:since"]
    same(values(features), np.array([[0, 0, np.nan], [1, 1, 3600], [1, 2, 1]]))
    assert model.transform_one({"user": 1, "t": datetime.datetime(2024, 3, 1, 2)})["user:count:1h"] == 2


def test_faults_and_doubts_name_their_cure():
    table = log(0)
    model = encoder().fit(table, "click")
    with pytest.raises(ValueError, match="plain numbers, so '1h' has no meaning"):
        encoder(["1h"]).fit(table, "click")
    with pytest.raises(ValueError, match="'t', row 1: the time is missing"):
        model.partial_fit(table[:2].set_column(2, "t", [[1, None]]), "click")
    assert model.rows_seen_ == 400
    with pytest.warns(UserWarning, match="call partial_fit on them first"):
        model.transform(table.set_column(2, "t", [table["t"].to_numpy() + 100]))
    with pytest.warns(UserWarning, match="window 2 is within the delay"):
        encoder([2]).fit(table, "click")


def test_earlier_can_hold_counts_out_and_start_from_a_prior():
    table = {"user": ["a", "a", "a", "b"], "day": [2, 1, 3, 3], "click": [1, 0, 1, 1]}
    holdout = mh.Earlier("day", counts=True, prior=0.1)
    features = mh.BlockEncoder(["user"], smoothing=0, holdout=holdout).fit_transform(table, "click")
    assert features.to_pydict() == {"user:count": [1, 0, 2, 0], "user:mean": [0, 0.1, 0.5, 0.5]}
