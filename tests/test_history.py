"""A row's history features come from earlier rows alone, however the rows arrive."""

import copy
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


def test_refusals_name_the_cause_and_add_no_rows():
    table = log(0)
    model = encoder().fit(table, "click")
    with pytest.raises(ValueError, match="plain numbers, so '1h' has no meaning"):
        encoder(["1h"]).fit(table, "click")
    with pytest.raises(ValueError, match="'t', row 1: the time is missing"):
        model.partial_fit(table[:2].set_column(2, "t", [[1, None]]), "click")
    assert model.rows_seen_ == 400


def test_earlier_can_hold_counts_out_and_start_from_a_prior():
    table = {"user": ["a", "a", "a", "b"], "day": [2, 1, 3, 3], "click": [1, 0, 1, 1]}
    holdout = mh.Earlier("day", counts=True, prior=0.1)
    features = mh.BlockEncoder(["user"], smoothing=0, holdout=holdout).fit_transform(table, "click")
    assert features.to_pydict() == {"user:count": [1, 0, 2, 0], "user:mean": [0, 0.1, 0.5, 0.5]}


def ticks(first, last, users=10):
    times = np.arange(first, last)
    return pa.table({"user": times % users, "t": times})


def counter(window=100):
    return mh.HistoryEncoder(["user"], "t", [window, None], ["count"])


def counts_at(model, time):
    return list(model.transform_one({"user": 1, "t": time}).values())


@pytest.mark.parametrize("strays", [1, 3000])
@pytest.mark.parametrize("shift", [10**9, -(10**9)])
@pytest.mark.parametrize("how", ["alone", "among good rows", "in fit"])
def test_rows_from_a_wrong_clock_erase_nothing(how, shift, strays):
    wrong = ticks(shift, shift + strays).set_column(0, "user", [[77] * strays])
    start = [ticks(0, 15_000), *([wrong] * (how == "in fit"))]
    batches = {"alone": [wrong], "among good rows": [pa.concat_tables([wrong, ticks(15_000, 15_010)])]}
    model = counter().fit(pa.concat_tables(start))
    for batch in [*batches.get(how, []), ticks(15_000 + 10 * (how == "among good rows"), 15_050)]:
        model = copy.deepcopy(model).partial_fit(batch)
    assert counts_at(copy.deepcopy(model), 15_050) == [10, 1505]


def test_a_log_that_resumes_after_a_gap_is_counted_and_leaves_its_past_behind():
    model = counter().fit(ticks(0, 5000))
    for first in range(10**9, 10**9 + 10_000, 1000):
        model = copy.deepcopy(model.partial_fit(ticks(first, first + 1000)))
        assert counts_at(model, first + 1000)[0] == 10
    with pytest.raises(ValueError, match="no longer kept"):
        counts_at(model, 5000)


def test_a_late_row_is_exact_if_recent_and_never_fails_its_batch():
    whole = ticks(0, 30_100)
    wanted = values(counter().fit_transform(whole))
    model = counter().fit(pa.concat_tables([whole[:5], whole[6:29_990], whole[29_991:30_000]]))
    model = copy.deepcopy(copy.deepcopy(model).partial_fit(whole[30_000:30_001]))
    rows = [5, 29_990, *range(30_001, 30_100)]
    found = values(model.partial_fit(whole.take(rows)).transform(whole.take(rows)))
    same(found[1:], wanted[rows[1:]])


@pytest.mark.parametrize("span", [1, 5, 300, 10**6], ids="{} times".format)
@pytest.mark.parametrize("again", [(600, 900), (300, 600), (700, 1200), (0, 1200)], ids=str)
def test_retried_rows_count_once(span, again):
    table = log(4, 1200, span).sort_by("t")
    model = encoder().fit(table[:300], "click").partial_fit(table[300:600], "click")
    model = copy.deepcopy(model.partial_fit(table[600:900], "click"))
    model.partial_fit(table[slice(*again)], "click")
    assert model.rows_seen_ == max(again[1], 900)
    same(
        values(model.transform(table)),
        values(encoder().fit(table[: model.rows_seen_], "click").transform(table)),
    )


@pytest.mark.parametrize("span", [5, 300])
def test_a_retry_in_another_order_counts_once(span):
    table = log(5, 900, span)
    again = table.take(np.random.default_rng(0).permutation(900))
    assert encoder().fit(table, "click").partial_fit(again, "click").rows_seen_ == 900


def test_a_retry_of_rows_that_are_forgotten_counts_once():
    model = counter().fit(ticks(0, 30_000))
    assert copy.deepcopy(model).partial_fit(ticks(100, 30_010)).rows_seen_ == 30_010
    for first in range(30_000, 45_000, 3000):
        model = copy.deepcopy(model.partial_fit(ticks(first, first + 3000)))
    assert model.partial_fit(ticks(30_000, 33_000)).rows_seen_ == 45_000


@pytest.mark.parametrize("keys", [1, 2, 50])
@pytest.mark.parametrize("span", [1, 20, 3000])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_rows_that_are_merely_alike_all_count(keys, span, is_sorted):
    table = log(6, 2000, span, keys)
    table = table.sort_by("t") if is_sorted else table
    for size in (7, 100, 1000):
        model = counter()
        for first in range(0, 2000, size):
            model.partial_fit(table[first : first + size])
        assert model.rows_seen_ == 2000


def test_rows_after_the_history_count_for_each_other_without_their_labels():
    table = log(7).sort_by("t")
    past = table.filter(table["t"].to_numpy() < 50)
    model = encoder().fit(past, "click")
    found, wanted = model.transform(table), encoder().fit_transform(table, "click")
    for name in found.column_names:
        alone = [model.transform_one(row)[name] for row in table.to_pylist()]
        np.testing.assert_array_equal(found[name], alone if "mean" in name else wanted[name])


def test_a_window_within_the_delay_takes_the_latest_labels_that_are_known():
    table = log(8)
    short = mh.HistoryEncoder(["user"], "t", [4], ["mean", "count"], delay=6)
    found = values(short.fit_transform(table, "click"))
    given = (*(table[name].to_pylist() for name in ("user", "t", "click")), np.ones(400))
    np.testing.assert_allclose(found[:, 0], np.array(plain.history(*given, 10, 6, 10))[:, 1])
    same(found[:, 1], np.array(plain.history(*given, 4, 6, 10))[:, 0])
    same(values(short.transform(table)), found)


@pytest.mark.parametrize(("label", "weight"), [(1e15, 1), (-1e90, 1), (5, 1e12)])
def test_a_huge_label_or_weight_leaves_no_trace_once_it_has_left_the_window(label, weight):
    rng = np.random.default_rng(0)
    labels, weights = rng.random(100), rng.random(100)
    model = mh.HistoryEncoder(["user"], "t", [10], ["mean"], smoothing=0)
    wanted = values(model.fit_transform(ticks(0, 100, 1), labels, weights))
    labels[3], weights[3] = label, weight
    for found in (model.fit_transform(ticks(0, 100, 1), labels, weights), model.transform(ticks(0, 100, 1))):
        np.testing.assert_allclose(values(found)[14:], wanted[14:], rtol=1e-12)
