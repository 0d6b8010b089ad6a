"""Telling the kinds of input apart, and giving results back in the same kind."""

import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from manyhot._base.types import Array
from manyhot._io.files import Files
from manyhot._io.source import Columns, Source, Stream, without_index
from manyhot._io.sparse import FEATURES, from_scipy
from manyhot._io.values import TableLike, Values, take_rows, to_column, wrapped


def is_from(value: object, module: str, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def is_scipy(value: object) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def is_paths(value: object) -> bool:
    listed = value if isinstance(value, list | tuple) else [value]
    return len(listed) > 0 and all(isinstance(path, str | os.PathLike) for path in listed)


def open_source(data: TableLike, threads: int | None = None) -> Source:
    if isinstance(data, Source):
        return data
    if is_paths(data):
        return Files(data, threads=threads)
    if is_from(data, "pandas", "DataFrame"):
        objects = [
            at
            for at, kind in enumerate(data.dtypes)
            if kind.kind in "OV" and kind.name not in ("str", "category")
        ]
        return _of_columns(list(map(str, data.columns)), len(data), lambda at: data.iloc[:, at], objects)
    if is_from(data, "polars", "DataFrame"):
        nested = [at for at, kind in enumerate(data.dtypes) if kind.is_nested()]
        return _of_columns(data.columns, data.height, data.to_series, nested)
    if isinstance(data, pa.Table | pa.RecordBatch):
        table = pa.table(data) if isinstance(data, pa.RecordBatch) else data
        names = table.column_names
        if len(kept := without_index(names)) < len(names):
            table = table.select(kept)
        source = Columns(kept, table.num_rows, table.column, types=table.schema)
        source.read_marks(table.schema)
        return source
    if is_scipy(data):
        source = Columns([FEATURES], data.shape[0], lambda _: from_scipy(data))
        source.width = data.shape[-1]
        return source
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


def _holds_structs(values: Values) -> bool:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return pa.types.is_struct(values.type)
    if isinstance(values, np.ndarray) and values.dtype.kind != "O":
        return False
    first = next(
        (value for value in itertools.islice(values, 1000) if value is not None and value is not np.nan), None
    )
    return isinstance(first, dict)


def _of_columns(
    names: list[str], rows: int, values_at: Callable[[int], Values], may_nest: Iterable[int]
) -> Source:
    """Structs are converted at once, since their fields are columns too."""
    structs = {at: to_column(names[at], values_at(at)) for at in may_nest if _holds_structs(values_at(at))}
    types = [pa.field(names[at], column.type) for at, column in structs.items()]
    return Columns(names, rows, lambda at: structs[at] if at in structs else values_at(at), types=types)


def in_memory(source: Source) -> Source:
    if source.rows is not None:
        return source
    held = open_source(source.whole())
    held.read_like(source)
    return held


def _is_series(data: TableLike) -> bool:
    return (
        isinstance(data, pa.ChunkedArray)
        or is_from(data, "pandas", "Series")
        or is_from(data, "polars", "Series")
    )


def _from_mapping(data: Mapping[object, Values]) -> Source:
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
    return _of_columns(names, len(columns[0]) if columns else 0, columns.__getitem__, range(len(names)))


def _from_array(data: TableLike) -> Source:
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
    source = Columns(names, len(array), lambda at: array[:, at])
    source.named = False
    return source


def kind_of(data: TableLike) -> str:
    """The kind of table that answers `data`."""
    for module in ("pandas", "polars"):
        if is_from(data, module, "DataFrame"):
            return module
    rows_of_values = (
        isinstance(data, list | tuple) and not is_paths(data) and not isinstance(data[0], Mapping)
    )
    is_array = hasattr(data, "__array__") and not hasattr(data, "__arrow_c_stream__")
    return "numpy" if rows_of_values or is_array else "pyarrow"


def frame(kind: str, names: Sequence[str], columns: Sequence[Array], like: TableLike) -> TableLike:
    named = dict(zip(names, columns, strict=True))
    if kind == "pandas":
        import pandas

        return pandas.DataFrame(named, index=like.index if kind_of(like) == kind else None, copy=False)
    if kind == "polars":
        import polars

        return polars.DataFrame(named)
    if kind == "numpy":
        return np.array(columns, np.float64).T
    return pa.Table.from_arrays(list(map(wrapped, columns)), list(names))


def rows_like(data: TableLike, source: Source, rows: Array) -> TableLike:
    """Some rows of `data` in its own kind, or else as a pyarrow table."""
    if kind_of(data) == "pandas":
        return data.iloc[rows]
    if kind_of(data) == "polars" or isinstance(data, np.ndarray):
        return data[rows]
    return data.tocsr()[rows] if is_scipy(data) else source.marked(take_rows(source.whole(), rows))


def reusable(data: TableLike) -> TableLike:
    """The same input, read into memory if it is a stream that could be read only once."""
    return open_source(data).whole() if isinstance(data, Iterator | pa.RecordBatchReader | Stream) else data
