"""One reader for each file format: the names of its columns, and its rows in batches."""

import glob
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from manyhot._base.running import Run
from manyhot._io import sparse
from manyhot._io.delimited import Delimited
from manyhot._io.options import FORMATS, Options

_BATCH_ROWS = 1 << 16


class Reader(Protocol):
    names: list[str]

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]: ...


def format_of(path: str) -> str:
    suffixes = [suffix for suffix in Path(path.lower()).suffixes if suffix not in (".gz", ".zst", ".bz2")]
    if suffixes[-1:] in ([".zip"], [".xlsx"], [".xls"]):
        raise ValueError(f"{suffixes[-1]} files are not supported; use a plain CSV or Parquet file")
    return next((name for name, known in FORMATS.items() if suffixes and suffixes[-1] in known), "csv")


def open_reader(path: str, options: Options, run: Run) -> Reader:
    kind = options.format or format_of(path)
    if kind == "csv":
        return Delimited(path, options)
    for name, value in vars(Options(format=options.format, where=options.where)).items():
        if getattr(options, name) != value:
            raise ValueError(f"{name}= is for CSV and TSV, and this is a {kind} file")
    if kind in ("libffm", "libsvm"):
        return SparseText(path, kind == "libffm", run)
    readers: dict[str, Callable[[str], Reader]] = {"parquet": Parquet, "arrow": ArrowFile, "jsonl": JsonLines}
    return readers[kind](path)


class Parquet:
    def __init__(self, path: str) -> None:
        from pyarrow import parquet

        self._path = path
        self.schema = parquet.read_schema(path)
        self.names = [name for name in self.schema.names if not name.startswith("__index_level_")]

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        from pyarrow import parquet

        yield self.schema.empty_table().select(columns)
        # A buffer saves holding a whole row group, but older Arrows resize theirs wrongly.
        buffer = 1 << 20 if int(pa.__version__.split(".")[0]) >= 23 else 0
        with parquet.ParquetFile(self._path, pre_buffer=False, buffer_size=buffer) as file:
            yield from (
                pa.table(batch).select(columns) for batch in file.iter_batches(_BATCH_ROWS, columns=columns)
            )


class ArrowFile:
    def __init__(self, path: str) -> None:
        self._path = path
        self.names = next(self._tables()).column_names

    def _tables(self) -> Iterator[pa.Table]:
        with pa.OSFile(self._path) as file:
            indexed = file.read_at(6, 0) == b"ARROW1"
            file.seek(0)
            reader = pa.ipc.open_file(file) if indexed else pa.ipc.open_stream(file)
            yield reader.schema.empty_table()
            for batch in map(reader.get_batch, range(reader.num_record_batches)) if indexed else reader:
                # Such a file is mapped, not parsed, so nothing else has checked it.
                batch.validate(full=True)
                yield pa.table(batch)

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        return (table.select(columns) for table in self._tables())


class JsonLines:
    def __init__(self, path: str) -> None:
        self._path = path
        relation = self._read(sample_size=-1)
        # Mixed, huge and date-like values are read as text, so that no id is rounded or retyped.
        kept = ("BIGINT", "DOUBLE", "BOOLEAN")
        self._types = {
            name: str(kind)
            if str(kind).removesuffix("[]") in kept
            else "VARCHAR[]"
            if str(kind).endswith("[]")
            else "VARCHAR"
            for name, kind in zip(relation.columns, relation.types, strict=True)
        }
        self.names = list(self._types)

    def _read(self, **options: Any) -> Any:
        import duckdb

        # In DuckDB 1.4, a relation does not keep its connection open.
        self._connection = duckdb.connect()
        try:
            return self._connection.read_json(glob.escape(self._path), records="true", **options)
        except duckdb.Error as error:
            raise ValueError(
                f"it is not JSON Lines, one object a line: {str(error).splitlines()[0]}"
            ) from error

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        relation = self._read(columns={name: self._types[name] for name in columns})
        yield from map(pa.table, pa.RecordBatchReader.from_stream(relation))


class SparseText:
    def __init__(self, path: str, has_fields: bool, run: Run) -> None:
        self._path = path
        self._has_fields = has_fields
        self._run = run
        self.names = [sparse.LABEL, sparse.FEATURES]
        if Path(path).stat().st_size == 0:
            raise ValueError("it is empty")

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        return sparse.read_sparse(self._path, self._has_fields, columns, self._run)
