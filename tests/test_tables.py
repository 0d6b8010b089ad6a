"""What makes two values, and two tables, the same: for every encoder and click model."""

import copy
import datetime
import decimal

import duckdb
import manyhot as mh
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from zoo import BLOCK_MODELS, BLOCK_REGRESSORS, ON_ROWS, click_log, each, fit, output, same

LOG = click_log()
every_estimator = each(ON_ROWS)


def with_column(name, values, table=LOG):
    return table.set_column(table.column_names.index(name), name, [values])


def groups(*columns):
    """The group of each value of the columns, one after another, by an encoder that learns them in turn."""
    encoder = mh.BlockEncoder(stats=["id"])
    for column in columns:
        encoder.partial_fit({"x": column})
    return [code for column in columns for code in encoder.transform({"x": column})["x:id"].to_pylist()]


UTC_SEVEN = datetime.datetime(2014, 10, 21, 7)
ONE_VALUE = {
    "seven": [[7], [7.0], ["7"], ["7.0"], [decimal.Decimal("7.00")], np.uint8([7]), np.float32([7]), [b"7"]],
    "huge": [[2**70], [str(2**70)], [decimal.Decimal(2**70)]],
    "unsigned": [np.uint64([2**64 - 1]), [str(2**64 - 1)]],
    "fraction": [[7.5], ["7.5"], [decimal.Decimal("7.50")], np.float32([7.5])],
    "tenth": [[0.1], ["0.1"], np.float32([0.1])],
    "true": [[True], [1], ["true"], ["TRUE"], np.array([True])],
    "false": [[False], [0], ["False"], [-0.0]],
    "date": [[datetime.date(2014, 10, 21)], ["2014-10-21"], ["2014-10-21 00:00:00"]],
    "time": [
        ["2014-10-21 07:00:00"],
        *(pa.array([UTC_SEVEN], pa.timestamp(unit)) for unit in ("s", "ms", "us", "ns")),
        pd.Series([pd.Timestamp("2014-10-21 09:00:00", tz="Europe/Paris")]),
    ],
    "missing": [[None], [np.nan], [""], [pd.NA], pa.nulls(1), pd.array([None], "Int64"), [pd.NaT]],
}


@pytest.mark.parametrize("spellings", ONE_VALUE.values(), ids=ONE_VALUE)
def test_spellings_of_one_value_agree_in_columns_and_alone(spellings):
    assert set(groups(*spellings)) == {0}
    encoder = mh.CountEncoder().fit({"x": spellings[0]})
    for column in spellings:
        assert encoder.transform_one({"x": column[0]}) == {"x:count": 1}


def test_different_values_stay_apart():
    columns = [[2**60, 2**60 + 1], ["007", "7", "7e0", "7.5", "7.50", "yes", "true", "NA", "", "a", "a\0"]]
    assert groups(*columns) == list(range(13))
    assert mh.partition({"x": ["a", "ab"], "y": ["bc", "c"]}, ["x", "y"]).ids.tolist() == [0, 1]


def test_a_column_of_mixed_objects_keeps_each_identity():
    assert groups([7, "7", 7.0, "a", None, np.nan, 2**70, True, 1]) == [0, 0, 0, 1, 2, 2, 3, 4, 4]


# The effects models take such floats for quantities.
@each({name: make for name, make in ON_ROWS.items() if name not in BLOCK_MODELS | BLOCK_REGRESSORS})
@pytest.mark.parametrize("values", [np.float64([2**53] * 600), np.float32([2**24] * 600)])
def test_a_float_id_that_lost_digits_is_refused(make, values):
    with pytest.raises(ValueError, match=r"'app'.*too large to be an exact id"):
        fit(make(), with_column("app", values))


def dictionary_chunks(column):
    halves = column[:250], column[250:]
    return pa.chunked_array([half.combine_chunks().dictionary_encode() for half in halves])


SAME_TABLE = {
    "float ids": lambda: with_column("app", LOG["app"].to_numpy().astype(float)),
    "text ids": lambda: with_column("app", LOG["app"].cast(pa.string()).combine_chunks()),
    "narrow ids": lambda: with_column("app", LOG["app"].to_numpy().astype(np.uint8)),
    "dictionaries": lambda: LOG.set_column(0, "site", dictionary_chunks(LOG["site"])),
    "views": lambda: LOG.set_column(0, "site", LOG["site"].cast(pa.string_view())),
    "large text": lambda: LOG.set_column(0, "site", LOG["site"].cast(pa.large_string())),
    "sliced": lambda: pa.concat_tables([LOG[:3], LOG, LOG[:5]]).combine_chunks()[3:-5],
    "chunked": lambda: pa.concat_tables([LOG[:0], LOG[:1], LOG[1:1], LOG[1:77], LOG[77:], LOG[:0]]),
    "pandas": LOG.to_pandas,
    "pandas objects": lambda: LOG.to_pandas().astype(object),
    "pandas categories": lambda: LOG.to_pandas().astype("category"),
    "pandas index": lambda: LOG.to_pandas().set_axis(np.arange(600)[::-1] // 2),
    "polars": lambda: pl.from_arrow(LOG),
    "polars categories": lambda: pl.from_arrow(LOG).cast({"site": pl.Categorical}),
    "duckdb": lambda: duckdb.from_arrow(LOG),
    "dict": LOG.to_pydict,
    "records": LOG.to_pylist,
    "stream": lambda: LOG.to_reader(max_chunksize=64),
    "generator": lambda: (LOG[start : start + 100].to_pandas() for start in range(0, 600, 100)),
}


@every_estimator
@pytest.mark.parametrize("form", SAME_TABLE.values(), ids=SAME_TABLE)
def test_every_form_of_a_table_gives_the_same_bits(make, form):
    model = fit(make(), LOG)
    same(output(model, form()), output(model, LOG))
    same(output(fit(make(), form()), LOG), output(model, LOG))


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


SAME_ARRAY = {
    "strided": lambda array: np.repeat(array, 2, axis=0)[::2],
    "fortran": np.asfortranarray,
    "read-only": read_only,
    "big-endian": lambda array: array.astype(">i4"),
    "objects": lambda array: array.astype(object),
    "unicode": lambda array: array.astype("U"),
    "lists": np.ndarray.tolist,
}


@every_estimator
@pytest.mark.parametrize("form", SAME_ARRAY.values(), ids=SAME_ARRAY)
def test_every_form_of_an_array_gives_the_same_bits(make, form):
    X, y = np.column_stack([LOG["app"], LOG["hour"]]), LOG["click"].to_numpy()
    same(output(make().fit(form(X), y), form(X)), output(make().fit(X, y), X))


@every_estimator
def test_dates_booleans_decimals_and_nulls_are_keys(make):
    codes = LOG["app"].to_numpy()
    typed = {
        "day": codes.astype("datetime64[D]"),
        "flag": codes > 2,
        "price": [decimal.Decimal(int(code)) for code in codes],
        "nothing": pa.nulls(600),
    }
    text = {name: pa.array(values).cast(pa.string()) for name, values in typed.items()}
    model = make().fit(typed, LOG["click"])
    same(output(model, text), output(model, typed))
    assert len(np.unique(output(model, typed), axis=0)) == 7


@every_estimator
def test_columns_are_matched_by_name(make):
    model = fit(make(), LOG)
    moved = LOG.select(["hour", "app", "site"]).append_column("extra", [[{"odd": 1}] * 600])
    same(output(model, moved), output(model, LOG))


@every_estimator
def test_refusals_name_the_cause_and_change_nothing(make):
    model = fit(make(), LOG)
    before = output(model, LOG)
    with pytest.raises(ValueError, match="no column 'app'"):
        output(model, LOG.drop_columns(["app"]))
    with pytest.raises(ValueError, match=r"two columns.*'app'"):
        fit(model, LOG.append_column("app", LOG["hour"]))
    with pytest.raises(ValueError, match="y has 2 values, and X has 600"):
        model.fit(LOG, [0, 1])
    with pytest.raises(ValueError, match="no rows"):
        fit(model, LOG[:0])
    with pytest.raises(TypeError, match="column 'app' has the type"):
        fit(model, with_column("app", pa.array([(1, 2, 3)] * 600, pa.month_day_nano_interval())))
    with pytest.raises(ValueError, match="did you mean 'click'"):
        model.fit(LOG, "Click")
    same(output(model, LOG), before)


@every_estimator
def test_labels_are_matched_by_position_whatever_the_index(make):
    frame = LOG.to_pandas().set_axis(np.arange(600)[::-1] // 2)
    labels = frame.pop("click").reset_index(drop=True)
    same(output(make().fit(frame, labels), LOG), output(fit(make(), LOG), LOG))


@every_estimator
def test_no_rows_in_give_no_rows_out(make):
    model = fit(make(), LOG)
    assert output(model, LOG[:0]).shape == (0, output(model, LOG).shape[1])


@every_estimator
def test_input_is_never_changed(make):
    columns = {"a": LOG["app"].to_numpy().astype(float), "b": LOG["site"].to_pylist()}
    given = columns, LOG["click"].to_numpy().astype(np.float32), np.linspace(0, 2, 600)
    before = copy.deepcopy(given)
    output(make().fit(*given), columns)
    np.testing.assert_equal(given, before)


@every_estimator
def test_an_unfitted_model_says_so(make):
    with pytest.raises(ValueError, match="not fitted yet"):
        output(make(), LOG)


def test_128_bit_ids_of_polars_keep_their_digits():
    wide = pl.DataFrame({"id": pl.Series([2**64, 2**64 + 1, 2**64, 7], dtype=pl.Int128)})
    counts = mh.CountEncoder().fit(wide).transform({"id": [str(2**64), str(2**64 + 1), "7"]})
    assert counts["id:count"].to_pylist() == [2, 1, 1]


@pytest.mark.parametrize(
    "make", [mh.FTRL, mh.TargetEncoder, lambda: mh.Chain([mh.CountEncoder()], mh.FTRL())]
)
def test_a_label_left_in_the_table_is_no_feature(make, tmp_path):
    frame, later = LOG.to_pandas(), click_log(seed=1).drop_columns(["click"])
    frame.to_csv(tmp_path / "log.csv", index=False)
    wanted = output(make().fit(frame, "click"), later)
    for X in (frame, tmp_path / "log.csv"):
        for y in (frame["click"], frame["click"].tolist()):
            same(output(make().fit(X, y), later), wanted)
    with pytest.raises(ValueError, match="y is named 'click'"):
        make().fit(frame, 1 - frame["click"])


def test_a_column_like_the_labels_stays_if_it_is_named_or_differs_later():
    frame = LOG.to_pandas()
    labels = frame["click"].to_numpy()
    assert "click" in mh.FTRL(categorical=["click"]).fit(frame, labels).feature_names_in_
    assert "click" in mh.FTRL().fit(frame, np.append(labels[:-1], 1 - labels[-1])).feature_names_in_


@pytest.mark.parametrize("classes", [["-1", "+1"], ["9", "10"], ["false", "True"]])
def test_text_labels_sort_as_the_numbers_that_they_spell(classes):
    model = mh.FTRL(bits=8).fit({"site": ["a", "b"] * 50, "y": classes * 50}, "y")
    assert model.classes_.tolist() == classes
    assert model.predict_one({"site": "b"}) > 0.5


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("$1,200", 1200),
        ("485,7 €", 485.7),
        ("1.200,50 €", 1200.5),
        ("-£3.50", -3.5),
        ("($1,200.25)", -1200.25),
        ("4.5\xa0€", 4.5),
        ("USD 7", 7),
        ("12.5%", 0.125),
        ("1,234,567", 1234567),
        *((word, None) for word in ("-", "?", "#N/A", "NULL")),
    ],
)
def test_amounts_are_read_as_spreadsheets_write_them(text, number):
    model = mh.FTRLRegressor(bits=8, numeric=["x"]).fit({"x": [0.5, None, 1.5] * 30}, [1, 5, 3] * 30)
    assert (
        model.predict({"x": [text]})[0] == model.predict_one({"x": text}) == model.predict_one({"x": number})
    )


@pytest.mark.parametrize("text", ["1,200", "€1,200", "1.234,5", "(020)", "$", "5 kg"])
def test_an_amount_in_doubt_is_refused(text):
    with pytest.raises(ValueError, match="is not a number"):
        mh.FTRL(bits=8, numeric=["x"]).fit({"x": [text, "1"]}, [0, 1])


def test_one_row_may_come_from_pandas():
    frame = pd.DataFrame({"site": list("abab"), "click": [0, 1, 0, 1]})
    model = mh.FTRL(bits=8, l1=0).fit(frame, "click")
    for row in (frame.iloc[0], next(frame.itertuples())):
        assert model.predict_one(row) == model.predict_one({"site": "a"}) < 0.5
    with pytest.raises(TypeError, match="iloc"):
        model.predict_one(frame[:1])


def unchecked_text(offsets, data):
    return pa.Array.from_buffers(
        pa.string(), 3, [None, pa.py_buffer(np.array(offsets, np.int32)), pa.py_buffer(data)]
    )


BROKEN = {
    "index": pa.DictionaryArray.from_arrays(pa.array([0, 1, 9], pa.int32()), ["a", "b"], safe=False),
    "negative index": pa.DictionaryArray.from_arrays(pa.array([0, -1, 1], pa.int8()), ["a", "b"], safe=False),
    "offsets": unchecked_text([0, 900, 1, 3], b"abc"),
    "text": unchecked_text([0, 1, 2, 3], b"a\xffc"),
    "dictionary's text": pa.DictionaryArray.from_arrays(
        [0, 1, 2], unchecked_text([0, 1, 2, 3], b"a\xffc"), safe=False
    ),
}
BROKEN["map's dictionary"] = pa.MapArray.from_arrays([0, 1, 2, 3], BROKEN["dictionary's text"], [1.0] * 3)


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_arrow_array_is_refused_by_name(fault):
    table = pa.table({"site": BROKEN[fault], "item": [1, 2, 3], "click": [0, 1, 0]})
    for use in (
        lambda: mh.partition(table, "site"),
        lambda: mh.FTRL(bits=8).fit(table, "click"),
        lambda: mh.CountEncoder().fit(table),
        lambda: mh.Popularity().fit(table, "site"),
    ):
        with pytest.raises(ValueError, match="column 'site' is no valid Arrow array"):
            use()
