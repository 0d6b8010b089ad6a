"""Telling the kinds of input apart, and giving results back in the same kind."""

import importlib
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np
import pyarrow as pa

from manyhot._base.types import Array, Frame, Integers, SparseMatrix, TableLike
from manyhot._io.files import Files
from manyhot._io.source import MARKS, ColumnAt, Columns, Source, Stream, without_index
from manyhot._io.values import FEATURES, take_rows, to_column


def is_from(value: object, module: str, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def is_scipy(value: object) -> TypeGuard[SparseMatrix]:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def is_paths(value: object) -> bool:
    listed = value if isinstance(value, list | tuple) else [value]
    return len(listed) > 0 and all(isinstance(path, str | os.PathLike) for path in listed)


def open_source(data: Any, threads: int | None = None) -> Source:
    if isinstance(data, Source):
        return data
    if is_paths(data):
        return Files(data, threads=threads)
    if is_from(data, "pandas", "DataFrame"):
        may_nest = [kind.kind in "OV" and kind.name not in ("str", "category") for kind in data.dtypes]
        return _from_columns(list(map(str, data.columns)), len(data), lambda at: data.iloc[:, at], may_nest)
    if is_from(data, "polars", "DataFrame"):
        may_nest = [kind.is_nested() for kind in data.dtypes]
        return _from_columns(data.columns, len(data), data.to_series, may_nest)
    if isinstance(data, pa.Table | pa.RecordBatch):
        names = without_index(data.column_names)
        source = Columns(names, data.num_rows, lambda at: data.column(names[at]), types=data.schema)
        marks = ((data.schema.metadata or {}).get(key) for key in MARKS)
        source.default_weight, source.tag = (source.find(name.decode()) if name else None for name in marks)
        return source
    if is_scipy(data):
        source = Columns([FEATURES], data.shape[0], lambda _: _sparse_rows(data))
        source.width = data.shape[-1]
        return source
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if is_from(data, "polars", "LazyFrame"):
        raise TypeError("X is a lazy polars frame; pass X.collect(), or the path of its file")
    if hasattr(data, "__arrow_c_stream__") and type(data).__name__ not in ("Series", "ChunkedArray"):
        reader = data if isinstance(data, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(data)
        return Stream(reader.schema, map(pa.table, reader))
    if isinstance(data, Iterator):
        tables = (open_source(part).whole() for part in data)
        first = next(tables, pa.table({}))
        return Stream(first.schema, itertools.chain([first], tables))
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        keys = dict.fromkeys(key for row in data for key in row)
        return _from_mapping({key: [row.get(key) for row in data] for key in keys})
    return _from_array(data)


def _holds_structs(values: Iterable[object]) -> bool:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return pa.types.is_struct(values.type)
    if isinstance(values, np.ndarray) and values.dtype != object:
        return False
    present = (value for value in itertools.islice(values, 1000) if value is not None and value is not np.nan)
    return isinstance(next(present, None), dict)


def _from_columns(names: list[str], rows: int, get: ColumnAt, nest: list[bool]) -> Source:
    """Structs are converted at once, since their fields are columns too. `nest` tells where they may be."""
    places = itertools.compress(range(len(names)), nest)
    structs = {at: to_column(names[at], get(at)) for at in places if _holds_structs(get(at))}
    types = [pa.field(names[at], column.type) for at, column in structs.items()]
    return Columns(names, rows, lambda at: structs[at] if at in structs else get(at), types=types)


def _sparse_rows(matrix: Any) -> pa.Array:
    """Each row as a list of (index, value), as in a libsvm file."""
    if matrix.ndim != 2 or matrix.dtype.kind == "c":
        raise ValueError(f"a sparse X must be a real matrix, not {matrix.dtype} of the shape {matrix.shape}")
    matrix = matrix.tocsr(copy=not getattr(matrix, "has_canonical_format", False))
    matrix.sum_duplicates()
    values = np.where(np.isinf(matrix.data), matrix.data, np.clip(matrix.data.astype(float), -1e38, 1e38))
    parts = [matrix.indices.astype(np.int64), values.astype(np.float32)]
    return pa.LargeListArray.from_arrays(matrix.indptr, pa.StructArray.from_arrays(parts, ["index", "value"]))


def in_memory(source: Source) -> Source:
    if source.rows is not None:
        return source
    held = open_source(source.whole())
    held.read_like(source)
    return held


def _from_mapping(data: Mapping[str, Sequence[object] | Array]) -> Source:
    names, columns = list(map(str, data)), list(data.values())
    for name, column in zip(names, columns, strict=True):
        if isinstance(column, str | bytes) or not hasattr(column, "__len__"):
            raise TypeError(f"'{name}' is a single value; pass a list, or use predict_one or transform_one")
        if len(column) != len(columns[0]):
            raise ValueError(f"column '{name}' has {len(column)} rows, and '{names[0]}' {len(columns[0])}")
    return _from_columns(names, len(columns[0]) if columns else 0, columns.__getitem__, [True] * len(names))


def _from_array(data: object) -> Source:
    array = np.asarray(data, dtype=object) if isinstance(data, list | tuple) else np.asanyarray(data)
    if array.dtype.names:
        return _from_mapping({name: array[name] for name in array.dtype.names})
    if array.ndim == 0:
        raise TypeError(f"X must be a data frame, Arrow table, dict of columns, array or path, not {data!r}")
    if array.ndim != 2:
        raise ValueError(
            f"X must have rows and columns, and has the shape {array.shape}. Reshape your data, "
            "as with frame[['a']] or array.reshape(-1, 1)"
        )
    array = np.asarray(array) if isinstance(array, np.matrix) else array
    source = Columns([f"x{at}" for at in range(array.shape[1])], len(array), lambda at: array[:, at])
    source.named = False
    return source


def kind_of(data: object) -> str:
    """The kind of table that answers `data`."""
    for module in ("pandas", "polars"):
        if is_from(data, module, "DataFrame"):
            return module
    is_rows = isinstance(data, list | tuple) and not is_paths(data) and not isinstance(data[0], Mapping)
    is_array = hasattr(data, "__array__") and not hasattr(data, "__arrow_c_stream__")
    return "numpy" if is_rows or is_array else "pyarrow"


def frame(kind: str, names: Sequence[str], columns: Sequence[Array], like: object) -> Frame:
    named = dict(zip(names, columns, strict=True))
    if kind == "pandas":
        index = getattr(like, "index", None) if kind_of(like) == kind else None
        return importlib.import_module(kind).DataFrame(named, index=index, copy=False)
    if kind == "polars":
        return importlib.import_module(kind).DataFrame(named)
    if kind == "numpy":
        return np.array(columns, np.float64).T
    # `pa.array` would import pandas, if that is installed.
    for name, numbers in named.items():
        buffers = [None, pa.py_buffer(np.ascontiguousarray(numbers))]
        named[name] = pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)
    return pa.table(named)


def rows_like(data: Any, source: Source, rows: Integers) -> Frame:
    """Some rows of `data` in its own kind, or else as a pyarrow table."""
    if kind_of(data) == "pandas":
        return data.iloc[rows]
    if kind_of(data) == "polars" or isinstance(data, np.ndarray):
        return data[rows]
    return data.tocsr()[rows] if hasattr(data, "tocsr") else source.marked(take_rows(source.whole(), rows))


def reusable(data: TableLike) -> TableLike:
    """The same input, read into memory if it is a stream that could be read only once."""
    return open_source(data).whole() if isinstance(data, Iterator | pa.RecordBatchReader | Stream) else data
