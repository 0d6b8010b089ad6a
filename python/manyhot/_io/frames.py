"""Telling the kinds of input apart, and giving results back in the same kind."""

import itertools
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from manyhot._base.types import Array
from manyhot._io.files import Files
from manyhot._io.source import Columns, Source, Stream
from manyhot._io.sparse import FEATURES, from_scipy
from manyhot._io.values import take_rows, to_column, usable


def is_from(value: Any, module: str, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def is_scipy(value: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def is_paths(value: Any) -> bool:
    listed = value if isinstance(value, list | tuple) else [value]
    return len(listed) > 0 and all(isinstance(path, str | os.PathLike) for path in listed)


def open_source(data: Any, threads: int | None = None) -> Source:
    if isinstance(data, Source):
        return data
    if is_paths(data):
        return Files(data, threads=threads)
    if is_from(data, "pandas", "DataFrame"):
        names = [str(name) for name in data.columns]
        return Columns(names, len(data), lambda at: to_column(names[at], data.iloc[:, at]))
    if is_from(data, "polars", "DataFrame"):
        return Columns(data.columns, data.height, lambda at: to_column(data.columns[at], data.to_series(at)))
    if isinstance(data, pa.Table | pa.RecordBatch):
        table = pa.table(data) if isinstance(data, pa.RecordBatch) else data
        index = [name for name in table.column_names if name.startswith("__index_level_")]
        table = table.drop_columns(index)
        return Columns(table.column_names, table.num_rows, lambda at: usable(table.column(at)))
    if is_scipy(data):
        return Columns([FEATURES], data.shape[0], lambda _: from_scipy(data))
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if is_from(data, "polars", "LazyFrame"):
        raise TypeError("X is a lazy polars frame; pass X.collect(), or the path of its file")
    if hasattr(data, "__arrow_c_stream__") and not _is_series(data):
        reader = (
            pa.RecordBatchReader.from_stream(data) if not isinstance(data, pa.RecordBatchReader) else data
        )
        return Stream(reader.schema, (pa.table(batch) for batch in reader))
    if isinstance(data, Iterator):
        tables = (open_source(part).whole() for part in data)
        first = next(tables, pa.table({}))
        return Stream(first.schema, itertools.chain([first], tables))
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        names = list(dict.fromkeys(name for row in data for name in row))
        return _from_mapping({name: [row.get(name) for row in data] for name in names})
    return _from_array(data)


def in_memory(source: Source) -> Source:
    return source if source.rows is not None else open_source(source.whole())


def _is_series(data: Any) -> bool:
    return (
        isinstance(data, pa.ChunkedArray)
        or is_from(data, "pandas", "Series")
        or is_from(data, "polars", "Series")
    )


def _from_mapping(data: Mapping[Any, Any]) -> Source:
    names = [str(name) for name in data]
    columns = list(data.values())
    for name, column in zip(names, columns, strict=True):
        if isinstance(column, str | bytes) or not hasattr(column, "__len__"):
            raise TypeError(
                f"column '{name}' is a single value; pass a list, or use predict_one or transform_one"
            )
        if len(column) != len(columns[0]):
            raise ValueError(
                f"column '{name}' has {len(column)} rows, and '{names[0]}' has {len(columns[0])}"
            )
    return Columns(names, len(columns[0]) if columns else 0, lambda at: to_column(names[at], columns[at]))


def _from_array(data: Any) -> Source:
    array = np.asarray(data, dtype=object) if isinstance(data, list | tuple) else np.asanyarray(data)
    if array.dtype.names:
        return _from_mapping({name: array[name] for name in array.dtype.names})
    if array.ndim == 0:
        raise TypeError(
            f"X must be a data frame, an Arrow table, a dict of columns, an array or a path, not {data!r}"
        )
    if array.ndim != 2:
        raise ValueError(
            f"X must have rows and columns, and has the shape {array.shape}. Reshape your data, "
            "as with frame[['a']] or array.reshape(-1, 1)"
        )
    array = np.asarray(array) if isinstance(array, np.matrix) else array
    names = [f"x{position}" for position in range(array.shape[1])]
    source = Columns(names, len(array), lambda at: to_column(names[at], array[:, at]))
    source.named = False
    return source


def kind_of(data: Any) -> str:
    """The kind of table that answers `data`."""
    for module in ("pandas", "polars"):
        if is_from(data, module, "DataFrame"):
            return module
    rows_of_values = (
        isinstance(data, list | tuple) and not is_paths(data) and not isinstance(data[0], Mapping)
    )
    is_array = hasattr(data, "__array__") and not hasattr(data, "__arrow_c_stream__")
    return "numpy" if rows_of_values or is_array else "pyarrow"


def frame(kind: str, names: Sequence[str], columns: Sequence[Array], like: Any) -> Any:
    named = dict(zip(names, columns, strict=True))
    if kind == "pandas":
        import pandas

        return pandas.DataFrame(named, index=like.index if kind_of(like) == kind else None, copy=False)
    if kind == "polars":
        import polars

        return polars.DataFrame(named)
    return np.array(columns, np.float64).T if kind == "numpy" else pa.table(named)


def rows_like(data: Any, source: Source, rows: Array) -> Any:
    """Some rows of `data` in its own kind, or else as a pyarrow table."""
    if kind_of(data) == "pandas":
        return data.iloc[rows]
    if kind_of(data) == "polars" or isinstance(data, np.ndarray):
        return data[rows]
    return data.tocsr()[rows] if is_scipy(data) else take_rows(source.whole(), rows)


def reusable(data: Any) -> Any:
    """The same input, read into memory if it is a stream that could be read only once."""
    return open_source(data).whole() if isinstance(data, Iterator | pa.RecordBatchReader | Stream) else data
