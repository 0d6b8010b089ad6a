"""Columns and single values, from Python, numpy and pandas to Arrow."""

import contextlib
import datetime
import decimal
import sys
import uuid
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from manyhot._base.types import Array, Column, Integers, Row
from manyhot._io import compute as pc

# The one column of a sparse matrix, or of a libsvm or libffm file.
FEATURES = "features"
_ARROW_TIME_UNITS = [(unit, 1) for unit in ("D", "s", "ms", "us", "ns")]


def simplify(name: str, value: object) -> object:
    """A value of a rarer type as text, a number or a list that has the same identity."""
    pandas = sys.modules.get("pandas")
    if pandas is not None and (value is pandas.NA or value is pandas.NaT):
        return None
    match value:
        case pa.Scalar():
            return np.float32(value.as_py()) if value.type == pa.float32() else value.as_py()
        case np.floating() if value.itemsize <= 4:
            # Its shortest text names it, as in a column.
            return float(str(np.float32(value)))
        case np.datetime64():
            return None if np.isnat(value) else str(value + np.timedelta64(0, "s"))
        case int() | np.bool_() | np.integer() if not isinstance(value, np.timedelta64):
            return int(value) if -(2**63) <= int(value) < 2**63 else str(value)
        case decimal.Decimal():
            text = format(value, "f")
            text = text.rstrip("0").rstrip(".") if "." in text else text
            return None if value.is_nan() else "0" if value.is_zero() else text
        case datetime.datetime() if (offset := value.utcoffset()) and offset.seconds % 60:
            # ISO 8601 has no seconds in an offset.
            return value.astimezone(datetime.UTC).replace(tzinfo=None).isoformat()
        case datetime.time():
            return value.replace(tzinfo=None).isoformat("microseconds") + "000"
        case datetime.date():
            return value.isoformat()
        case _ if pandas is not None and isinstance(value, pandas.Interval | pandas.Period):
            return str(value)
        case uuid.UUID():
            return value.bytes
        case tuple() | np.ndarray() if np.ndim(value) == 1:
            return list(value)
    raise TypeError(
        f"column '{name}' holds a {type(value).__name__}, which cannot be a value: "
        "the argument must be a string, a number, a date or None"
    )


def as_row(row: Row) -> dict[str, object]:
    if hasattr(row, "_asdict"):
        return row._asdict()
    if hasattr(row, "columns") or not hasattr(row, "keys"):
        raise TypeError(
            f"the row must be a dict from column to value, not a {type(row).__name__}; "
            "take one from a frame with .iloc[0] in pandas, or .row(0, named=True) in polars"
        )
    return dict(row)


def _as_text(name: str, value: object) -> object:
    match value:
        case None | str():
            return value
        case bytes():
            return value.decode(errors="backslashreplace")
        case int():
            return str(int(value))
        case float() if abs(value) >= 2**53:
            raise ValueError(f"column '{name}': {value} is too large to be an exact id; use integers or text")
        case float():
            return None if np.isnan(value) else np.format_float_positional(value, trim="0")
        case list():
            return [_as_text(name, item) for item in value]
    return _as_text(name, simplify(name, value))


def _from_objects(name: str, values: Iterable[object]) -> Column:
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
        array = pa.array(values, from_pandas=True)
        # Arrow cuts objects down to microseconds, or to dates if the first is one.
        are_objects = getattr(values, "dtype", object) == np.dtype(object)
        times = values if are_objects and pa.types.is_temporal(array.type) else ()
        loses_clock = pa.types.is_date(array.type) and any(hasattr(time, "hour") for time in times)
        if not loses_clock and not any(getattr(time, "nanosecond", 0) > 0 for time in times):
            return array
    # Mixed types, or integers past 64 bits: text keeps the identity of every value.
    texts = [_as_text(name, value) for value in values]
    if any(isinstance(text, list) for text in texts):
        return pa.array([text if isinstance(text, list | None) else [text] for text in texts])
    return pa.array(texts, pa.large_string())


def to_column(name: str, values: Any) -> pa.ChunkedArray:
    """A one-dimensional sequence as an Arrow column, with no copy where its memory allows."""
    if type(values) is pa.ChunkedArray:
        return usable(values)
    if type(values).__module__.startswith("pandas"):
        # By position, whatever the index.
        values = values.array if hasattr(values, "array") else values
        dtype = values.categories.dtype if hasattr(values, "categories") else values.dtype
        if any(kind in str(dtype) for kind in ("interval", "period")):
            # As a whole, since pandas would make floats of the ends of intervals beside a missing one.
            values = sys.modules["pandas"].Categorical(values).rename_categories(str)
        is_numpy = type(values).__name__ == "NumpyExtensionArray"
        array = _from_objects(name, values.to_numpy() if is_numpy else values)
    elif isinstance(values, pa.Array):
        array = values
    elif hasattr(values, "__arrow_c_stream__"):
        # Arrow has no 128-bit integers, which polars gives to 20-digit ids.
        is_wide = str(getattr(values, "dtype", "")) in ("Int128", "UInt128")
        array = pa.chunked_array(values.cast(str) if is_wide else values)
    elif isinstance(values, list | tuple | range):
        array = _from_objects(name, values)
    else:
        array = _from_numpy(name, np.asanyarray(values))
    return usable(array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array]))


def _from_numpy(name: str, values: Array) -> Column:
    if values.ndim != 1:
        raise ValueError(
            f"column '{name}' must be a sequence of values, and has the shape {values.shape}; "
            "for a single row use predict_one or transform_one"
        )
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in column '{name}'")
    if values.dtype.kind in "OUST":
        return _from_objects(name, values.tolist())
    kind = values.dtype.newbyteorder("=")
    if kind.kind == "M" and np.datetime_data(kind) not in _ARROW_TIME_UNITS:
        kind = np.dtype("datetime64[s]" if np.can_cast(kind, "datetime64[s]") else "datetime64[ns]")
    return pa.array(values.astype(kind, copy=False), from_pandas=kind.kind == "M")


def usable(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column that Arrow can take rows from, with the values that its extension type stands for."""
    match kind := column.type:
        case pa.BaseExtensionType() if kind.extension_name.startswith("pandas."):
            return to_column("", column.to_pandas())
        case pa.BaseExtensionType():
            return usable(pa.chunked_array([chunk.storage for chunk in column.chunks], kind.storage_type))
        case pa.DictionaryType(value_type=pa.BaseExtensionType()):
            parts = (plain(to_column("", chunk.dictionary)).take(chunk.indices) for chunk in column.chunks)
            return pa.chunked_array([chunk for part in parts for chunk in part.chunks] or [pa.nulls(0)])
        case pa.DictionaryType() if kind.index_type.bit_width < 32 and column.num_chunks > 1:
            # Together the chunks' dictionaries may outgrow a small index.
            return column.cast(pa.dictionary(pa.int32(), kind.value_type, kind.ordered))
    return pc.run_end_decode(column) if isinstance(kind, pa.RunEndEncodedType) else column


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_list(kind: pa.DataType) -> bool:
    return type(kind) in (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The same type with no dictionary and no views, which Arrow can sort and take from."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if is_list(kind):
        return pa.large_list(plain_type(kind.value_type))
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)


def plain(column: Column) -> Column:
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.dictionary(pa.int64(), plain_type(column.type)))
    return column.cast(plain_type(column.type))


def take(column: Column, rows: Integers | Column) -> Column:
    """Some rows of a column, in its own type."""
    if plain_type(column.type) == column.type or pa.types.is_dictionary(column.type):
        return column.take(rows)
    return plain(column).take(rows).cast(column.type)


def mapped(table: pa.Table, change: Callable[[str, Column], Column]) -> pa.Table:
    return pa.table(list(map(change, table.column_names, table.columns)), table.column_names)


def take_rows(table: pa.Table, rows: Integers | Column) -> pa.Table:
    return pa.table([take(column, rows) for column in table.columns], schema=table.schema)
