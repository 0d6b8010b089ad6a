"""Dates and times as people write them, wherever a time is used."""

import datetime
import json
from pathlib import Path

import manyhot as mh
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from zoo import output, same

DMY = "%d/%m/%Y %H:%M"
RANDOM = np.random.default_rng(0)
TIMES = pd.Series(pd.Timestamp("2025-12-20") + pd.to_timedelta(RANDOM.integers(0, 60 * 1440, 400), "min"))
LOG = pd.DataFrame({"user": np.arange(400) % 9, "item": RANDOM.integers(0, 30, 400), "time": TIMES})
LOG["click"] = (RANDOM.random(400) < np.where(TIMES.dt.hour > 12, 0.8, 0.1)).astype(int)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(form, log=LOG):
    return log.assign(time=log["time"].dt.strftime(form))


def history():
    return mh.HistoryEncoder(["user"], "time", ["2d"], ["count"])


USES = {
    "Effects": lambda log: mh.Effects().fit(log, "click").predict_proba(log),
    "history": lambda log: history().fit_transform(log).to_numpy(),
    "Earlier": lambda log: (
        mh.TargetEncoder(["user"], holdout=mh.Earlier("time")).fit_transform(log, "click").to_numpy()
    ),
    "recommender": lambda log: mh.Popularity(half_life="3d").fit(log, time="time").predict(log),
    "split": lambda log: mh.split_rows(log, time="time")[1].index.to_numpy(),
}
every_use = pytest.mark.parametrize("use", USES.values(), ids=USES)


@every_use
@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d %b %Y %H:%M"])
def test_every_use_of_a_time_reads_written_dates(use, form):
    same(use(written(form)), use(LOG))


@pytest.mark.parametrize(
    "form",
    [
        "%Y/%m/%d %H:%M:%S",
        "%Y.%m.%d %H:%M",
        "%Y-%-m-%-d %-H:%M",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y-%m-%d %H:%M:%S +0000",
        "%d.%m.%y %H:%M",
        "%d-%m-%Y %H:%M",
        "%-m/%-d/%Y, %-I:%M:%S\u202f%p",
        "%B %-d, %Y at %-I:%M%p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%d-%b-%y %H:%M",
        "%a %b %e %H:%M:%S %Y",
    ],
)
def test_each_way_to_write_a_time_gives_its_instant(form):
    same(history().fit(written(form)).transform(LOG).to_numpy(), history().fit(LOG).transform(LOG).to_numpy())


EARLY = LOG[TIMES.dt.day <= 12]


@every_use
def test_dates_that_no_row_settles_are_refused_with_the_cure(use):
    log = written("%d/%m/%Y %H:%M", EARLY.reset_index(drop=True))
    with pytest.raises(ValueError, match=r"'time'.*more than one date.*date_order="):
        use(log)
    log.to_csv("a.csv", index=False)
    same(use(mh.read("a.csv", date_order="dmy").to_pandas()), use(EARLY.reset_index(drop=True)))


def test_a_late_row_of_a_file_settles_the_order_for_all():
    Path("a.csv").write_text("user,time\n" + "1,01/02/2026\n" * 270_000 + "1,02/02/2026\n1,13/02/2026\n")
    encoder = mh.HistoryEncoder(["user"], "time", ["20d"], ["count"]).fit("a.csv")
    assert encoder.transform_one({"user": 1, "time": "2026-02-14"}) == {"user:count:20d": 270_002}


def test_where_orders_written_dates_as_times_or_refuses():
    Path("a.csv").write_text("id,day\n1,31/01/2026\n2,02/02/2026\n")
    assert mh.read("a.csv", where="day >= '2026-02-01'")["id"].to_pylist() == [2]
    assert mh.read("a.csv", where="day = '31/01/2026'")["id"].to_pylist() == [1]
    with pytest.raises(ValueError, match=r"cannot be applied.*01/02/2026"):
        mh.read("a.csv", where="day >= '01/02/2026'")


def test_a_short_year_that_comes_first_is_not_taken_for_the_day():
    with pytest.raises(ValueError, match="more than one date"):
        history().fit(written("%y/%m/%d", LOG[TIMES.dt.year == 2026]))


def test_rows_in_both_orders_are_refused():
    with pytest.raises(ValueError, match=r"row 1: '01/13/2026'.*another order"):
        history().fit({"user": [1, 1], "time": ["13/01/2026", "01/13/2026"]})


@pytest.mark.parametrize("form", ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"])
def test_a_model_remembers_which_comes_first(form):
    mh.Effects().fit(written(form), "click").save("a.mh")
    model, later = mh.load("a.mh"), written(form, EARLY)
    same(model.predict_proba(later), model.predict_proba(EARLY))
    assert model.predict_one(later.iloc[0]) == model.predict_one(EARLY.iloc[0])


def test_a_history_remembers_which_comes_first_and_which_ids_were_days():
    def with_days(log):
        return log.assign(day=pd.Timestamp("2026-01-01") + pd.to_timedelta(log["user"], "D"))

    encoder = mh.HistoryEncoder(["day"], "time", [None], ["count"]).fit(written(DMY, with_days(LOG)))
    later = {"day": "2 Jan 2026", "time": "01/03/2026 00:00"}
    assert list(encoder.transform_one(later).values()) == [45]
    assert encoder.transform(pd.DataFrame([later])).to_numpy().tolist() == [[45]]
    with pytest.raises(ValueError, match=r"'day'.*is a number"):
        encoder.partial_fit({"day": [1767312000000], "time": [later["time"]]})


def test_a_catalogue_of_text_gives_the_features_of_its_dates_and_prices():
    items = pd.DataFrame({"item": range(30), "new": TIMES[:30].dt.floor("D"), "price": np.arange(30) + 0.5})
    text = items.assign(new=items["new"].dt.strftime("%d %b %Y"), price=items["price"].map("${}".format))
    typed, spelt, without = (
        mh.Ranker().fit(LOG, item_features=catalogue).predict(LOG) for catalogue in (items, text, None)
    )
    same(spelt, typed)
    assert (typed != without).any()


def test_ambiguous_dates_may_be_ids_and_versions_are_no_dates():
    table = {"day": ["01/02/2026", "01/03/2026"] * 50, "version": ["1.2.10", "1.2.11"] * 50}
    model = mh.Effects(categorical=["day"]).fit(table, [0, 1] * 50)
    assert mh.evaluate(model, table, [0, 1] * 50)["auc"] == 1


DAYS = pd.DataFrame({"day": pd.to_datetime(["2026-01-01", "2026-01-02"] * 100), "click": [0, 1] * 100})


@pytest.mark.parametrize(
    "make",
    [mh.TargetEncoder, mh.Effects, lambda: mh.FTRL(bits=8, categorical=["day"]), lambda: mh.FM(epochs=2)],
)
def test_a_column_of_times_is_read_in_any_spelling_and_never_from_bare_numbers(make):
    model = make().fit(DAYS, "click")
    one = getattr(model, "predict_one", None) or model.transform_one
    spellings = ["2026/01/01", "Fri, 02 Jan 2026 00:00:00 GMT"]
    same(output(model, {"day": spellings}), output(model, DAYS[:2]))
    assert one({"day": spellings[1]}) == one({"day": datetime.date(2026, 1, 2)})
    for epoch in (1767225600000, 1767225600.5, "1767225600"):
        for use in (
            lambda epoch=epoch: one({"day": epoch}),
            lambda epoch=epoch: output(model, {"day": [epoch]}),
            lambda epoch=epoch: model.partial_fit({"day": [epoch], "click": [1]}, "click"),
        ):
            with pytest.raises((ValueError, TypeError), match=r"'day'.*(number|time)"):
                use()


def test_a_time_of_day_is_one_value_in_a_table_a_file_and_a_row():
    times = [datetime.time(9), datetime.time(9), datetime.time(10, 30, 0, 500_000)]
    encoder = mh.CountEncoder().fit({"at": times})
    Path("a.jsonl").write_text("".join(json.dumps({"at": str(time)}) + "\n" for time in times))
    for asked in ("a.jsonl", {"at": pa.array(times, pa.time32("ms"))}, {"at": ["09:00:00.0", *times[1:]]}):
        assert encoder.transform(asked).column(0).to_pylist() == [2, 2, 1]
    assert (
        encoder.transform_one({"at": times[0]})
        == encoder.transform_one({"at": "09:00:00"})
        == {"at:count": 2}
    )


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_periods_and_intervals_keep_their_identity_in_files(suffix):
    frame = pd.DataFrame(
        {
            "quarter": pd.PeriodIndex(["2026Q1", "2026Q1", None, "2026Q2"], freq="Q"),
            "band": pd.arrays.IntervalArray.from_tuples([(0, 1), (0, 1), (1, 2), (2, 3)]),
        }
    )
    getattr(frame, f"to_{suffix}")(f"a.{suffix}")
    encoder = mh.CountEncoder().fit(frame)
    for asked in (f"a.{suffix}", pa.table(frame)):
        assert list(encoder.transform(asked).to_pydict().values()) == [[2, 2, 1, 1]] * 2


def test_the_bands_of_pandas_keep_their_identity_in_arrow():
    frame = pd.DataFrame({"band": pd.cut([1, 2, 15, 99], [0, 10, 20])})
    assert mh.CountEncoder().fit(frame).transform(pa.table(frame)).column(0).to_pylist() == [2, 2, 1, 1]


def test_sparks_far_dates_do_not_overflow():
    ends = [datetime.datetime(9999, 12, 31, 23, 59), datetime.datetime(1500, 1, 1)]
    pa.parquet.write_table(pa.table({"end": ends}), "a.parquet", flavor="spark", store_schema=False)
    assert mh.read("a.parquet")["end"].to_pylist() == ends
