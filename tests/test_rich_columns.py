"""Maps, structs and lists; and rows that share a context."""

import datetime
import json
import uuid

import duckdb
import manyhot as mh
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from scipy import sparse
from serving import ARROW, serving
from zoo import CLICK_MODELS, ENCODERS, ON_ROWS, PREDICTORS, click_log, each, fit, output, same

LOG = click_log()
TAGS = [["a", "b", "c"][: row % 4] for row in range(600)]
RICH = LOG.append_column("tags", [TAGS]).append_column("price", [np.arange(600) % 13 / 4])


def one_by_one(model, rows):
    if hasattr(model, "transform_one"):
        return np.array([list(model.transform_one(row).values()) for row in rows], float)
    return np.array([[model.predict_one(row)] for row in rows])


@each(ON_ROWS)
def test_the_fields_of_a_struct_are_columns(make, tmp_path):
    rows = [
        {"site": row["site"], "seen": {"app": row["app"], "at": {"hour": row["hour"]}}, "click": row["click"]}
        for row in LOG.to_pylist()
    ]
    nested = pa.Table.from_pylist(rows)
    pa.parquet.write_table(nested, tmp_path / "log.parquet")
    flat = LOG.rename_columns(["site", "seen.app", "seen.at.hour", "click"])
    wanted = output(fit(make(), flat), flat)
    for given in (nested, pl.from_arrow(nested), pd.DataFrame(rows), rows, tmp_path / "log.parquet"):
        model = fit(make(), given)
        same(output(model, given), wanted)
    found = one_by_one(model, rows[:20])
    same(found, wanted[:20, -found.shape[1] :])
    assert mh.read(tmp_path / "log.parquet") == nested


@each(CLICK_MODELS)
def test_a_map_of_numbers_weighs_its_keys_and_one_of_text_joins_them(make):
    ones = pa.array(
        [[(tag, 1.0) for tag in tags] + [("none", 0.0)] for tags in TAGS], pa.map_(pa.string(), pa.float64())
    )
    listed, mapped = (LOG.append_column("tags", [tags]) for tags in (TAGS, ones))
    same(output(fit(make(), mapped), mapped), output(fit(make(), listed), listed))
    for values in (np.arange(600) % 2 - 0.5, np.array(["x", "y"])[np.arange(600) % 2]):
        maps = [{"k": value.item()} for value in values]
        table = pa.table(
            {"m": pa.array(maps, pa.map_(pa.string(), pa.array(values).type)), "click": np.arange(600) % 2}
        )
        model = fit(make(), table)
        assert mh.evaluate(model, table)["auc"] == 1
        same(
            one_by_one(model, [{"m": cell} for cell in maps[:4]])[:, 0], model.predict_proba(table[:4])[:, 1]
        )
        assert model.predict_one(table.to_pylist()[1]) == model.predict_one({"m": maps[1]})


def test_a_list_gets_the_mean_of_its_items_statistics():
    table = {"tags": [["a", "b"], ["a"], [], None], "click": [1, 0, 1, 1]}
    encoder = mh.BlockEncoder(smoothing=0).fit(table, "click")
    assert encoder.transform(table).to_pydict() == {
        "tags:count": [1.5, 2, 2, 2],
        "tags:mean": [0.75, 0.5, 1, 1],
    }
    assert encoder.rows_seen_ == 4
    with pytest.raises(ValueError, match="'tags' holds lists"):
        mh.BlockEncoder(stats=["id"]).fit(table, "click")


@each(ENCODERS | {"BlockEncoder": lambda: mh.BlockEncoder(["site", "tags", ["tags", "app"]], unique="hour")})
def test_encoders_keep_their_promises_with_lists(make, tmp_path):
    model = fit(make(), RICH)
    wanted = output(model, RICH)
    same(one_by_one(model, RICH[:20].to_pylist()), wanted[:20])
    fit(fit(make(), RICH[:200]), RICH[200:], "partial_fit").save(tmp_path / "lists.mh")
    same(output(mh.load(tmp_path / "lists.mh"), RICH), wanted)
    flipped = RICH.set_column(
        3, "click", [np.where(np.arange(600) == 3, 1 - LOG["click"].to_numpy(), LOG["click"])]
    )
    assert make().fit_transform(RICH, "click")[3:4] == make().fit_transform(flipped, "click")[3:4]


@each(PREDICTORS)
@pytest.mark.parametrize("own", [["app"], ["tags", "site"], ["price", "hour"], RICH.column_names])
def test_candidates_get_the_bits_of_their_whole_rows(make, own):
    wide = RICH
    for copy in range(6):
        wide = wide.add_column(0, f"copy{copy}", LOG["app"])
    model = fit(make(), wide)
    context = wide.to_pylist()[3]
    whole = pa.Table.from_pylist([context | row for row in wide.select(own).to_pylist()], wide.schema)
    same(model.predict_candidates(context, wide.select(own)), output(model, whole)[:, -1])
    assert len(model.predict_candidates(context, wide.select(own)[:0])) == 0
    with pytest.raises(ValueError, match="no column 'copy"):
        model.predict_candidates({}, wide.select(own))
    with pytest.raises(ValueError, match="none of the model's columns"):
        model.predict_candidates(context, {"other": [1]})


KEY = uuid.UUID(int=0x1234_5678_9ABC_DEF0_1234_5678_9ABC_DEF0)
SEVEN = datetime.datetime(2014, 10, 21, 7, tzinfo=datetime.UTC)
NANOS = [pd.Timestamp(1_413_874_800_000_000_001), pd.Timestamp(1_413_874_800_000_000_002)]
SPELLINGS = {
    "a uuid and its text": (pa.array([KEY.bytes], pa.uuid()), [str(KEY)], [1]),
    "text and its uuid": ([str(KEY)], [KEY], [1]),
    "a time in UTC": ([SEVEN], ["2014-10-21 07:00:00 UTC"], [1]),
    "hours": (np.array(["2014-10-21T07"], "datetime64[h]"), [SEVEN], [1]),
    "months": (np.array(["2014-10"], "datetime64[M]"), ["2014-10-01"], [1]),
    "nanoseconds": (NANOS, pd.Series(NANOS, dtype=object), [1, 1]),
    "intervals": (pd.cut([5, 15, 16], [0, 10, 20]), pd.cut([12, 99], [0, 10, 20]), [2, 0]),
}


@pytest.mark.parametrize(("fitted", "asked", "counts"), SPELLINGS.values(), ids=SPELLINGS)
def test_a_value_is_the_same_in_any_spelling(fitted, asked, counts):
    assert mh.CountEncoder().fit({"key": fitted}).transform({"key": asked}).column(0).to_pylist() == counts


PAIRS = [[row % 3, row % 5] for row in range(600)]
HALVES = np.arange(600) % 4 / 2
RARER_TYPES = {
    "float16": (pa.array(HALVES.astype(np.float16)), HALVES),
    "fixed-size list": (pa.array(PAIRS, pa.list_(pa.int8(), 2)), PAIRS),
    "list view": (pa.array(PAIRS, pa.list_view(pa.int64())), PAIRS),
    "list of float16": (
        pa.ListArray.from_arrays(np.arange(601), HALVES.astype(np.float16)),
        HALVES[:, None].tolist(),
    ),
    "runs": (pa.RunEndEncodedArray.from_arrays([200, 600], ["a", None]), ["a"] * 200 + [None] * 400),
}


@pytest.mark.parametrize("make", [mh.FTRL, mh.TargetEncoder])
@pytest.mark.parametrize(("rare", "usual"), RARER_TYPES.values(), ids=RARER_TYPES)
def test_a_rarer_arrow_type_is_read_as_the_usual_one(make, rare, usual):
    rare, usual = (LOG.append_column("x", [cells])[7:] for cells in (rare, usual))
    same(output(fit(make(), rare), rare), output(fit(make(), usual), usual))
    assert sum(map(len, mh.split_rows(rare))) == len(rare)


def test_the_server_reads_rarer_types_or_refuses_what_it_would_misread(tmp_path):
    def sent(table):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return server.send("/predict", sink.getvalue().to_pybytes(), Content_Type=ARROW)

    table = pa.table({name: rare for name, (rare, _) in RARER_TYPES.items()})
    model = mh.FTRL(bits=12).fit(table, LOG["click"])
    model.save(tmp_path / "a.mh")
    months = pa.array(pd.period_range("2026-01", periods=600, freq="M"))
    endless = pa.RunEndEncodedArray.from_arrays([600], ["a" * 3_000_000])
    with serving(tmp_path / "a.mh") as server:
        assert json.loads(sent(table)[1])["predictions"] == pytest.approx(model.predict_proba(table)[:, 1])
        status, message = sent(table.set_column(4, "runs", months))
        assert (status, b"pandas.period" in message) == (400, True)
        assert sent(table.set_column(4, "runs", endless))[0] == 413


def test_small_dictionaries_may_together_outgrow_their_index():
    chunks = [
        pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), np.arange(start, start + 100))
        for start in (0, 100)
    ]
    table = pa.table({"user": np.arange(200) % 9, "item": pa.chunked_array(chunks)})
    assert sum(map(len, mh.split_rows(table))) == 200
    assert len(mh.Popularity().fit(table).recommend([0], n=500, include_seen=True)) == 200


def test_validation_rows_may_share_a_connection_with_the_training_rows():
    connection = duckdb.connect()
    train, held = (
        connection.sql(f"select range % 7 as site, range % 2 as click from range({rows})")
        for rows in (1_100_000, 100)
    )
    assert mh.FTRL(bits=12).fit(train, "click", validation=held).rows_seen_ == 1_100_000


@each(CLICK_MODELS)
def test_a_matrix_of_another_width_is_refused(make):
    model = make().fit(sparse.eye(4, format="csr"), [0, 1, 0, 1])
    with pytest.raises(ValueError, match=r"6 features.*expecting 4"):
        model.predict(sparse.eye(6, format="csr"))


@pytest.mark.parametrize(
    ("target", "labels", "mean"),
    [("auto", [0, 4.5], 2.25), ("auto", [1, 5], 0.5), ("real", [1, 5], 3), ("classes", [0, 4.5], 0.5)],
)
def test_two_numbers_are_classes_or_values_as_told(target, labels, mean):
    encoder = mh.TargetEncoder(smoothing=0, target=target, name_separator="_").fit({"shop": [1, 1]}, labels)
    assert encoder.transform_one({"shop": 1}) == {"shop_mean": mean}


def test_one_field_of_a_struct_can_be_dropped(tmp_path):
    pa.parquet.write_table(pa.table({"user": [{"age": 3, "land": "de"}], "y": [1]}), tmp_path / "log.parquet")
    assert mh.read(tmp_path / "log.parquet", drop=["user.age"]).to_pylist() == [{"user.land": "de", "y": 1}]


def test_a_null_map_is_a_missing_value_in_every_field_of_a_column_of_whole_numbers():
    ages = [None if row % 5 == 0 else row % 40 for row in range(600)]
    model = mh.Effects().fit({"age": ages}, [age is None or age > 30 for age in ages])
    maps = pa.array([None], pa.map_(pa.string(), pa.float64()))
    assert model.predict_proba({"age": maps})[0, 1] == model.predict_one({"age": None})
