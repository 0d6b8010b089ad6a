"""Choosing the reader for a file, and those for Parquet and Arrow."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from manyhot._base.running import Run
from manyhot._io.delimited import Delimited
from manyhot._io.json_lines import JsonLines
from manyhot._io.opening import first_bytes
from manyhot._io.options import FORMATS, Options
from manyhot._io.reader import Reader
from manyhot._io.source import without_index
from manyhot._io.sparse import SparseText
from manyhot._io.vowpal import Vowpal

_BATCH_ROWS = 1 << 16
_SIGNATURES = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "arrow"}


def format_of(path: str) -> str:
    suffixes = [suffix for suffix in Path(path.lower()).suffixes if suffix not in (".gz", ".zst", ".bz2")]
    if suffixes[-1:] in ([".zip"], [".xlsx"], [".xls"]):
        raise ValueError(f"{suffixes[-1]} files are not supported; use a plain CSV or Parquet file")
    return next((name for name, known in FORMATS.items() if suffixes and suffixes[-1] in known), "csv")


def open_reader(path: str, options: Options, run: Run) -> Reader:
    start = first_bytes(path)
    signed = (kind for signature, kind in _SIGNATURES.items() if start.startswith(signature))
    kind = options.format or next(signed, None) or format_of(path)
    readers: dict[str, Callable[[], Reader]] = {
        "csv": lambda: Delimited(path, options, run),
        "parquet": lambda: Parquet(path),
        "arrow": lambda: ArrowFile(path),
        "jsonl": lambda: JsonLines(path),
        "libffm": lambda: SparseText(path, True, run),
        "libsvm": lambda: SparseText(path, False, run),
        "vw": lambda: Vowpal(path, run),
    }
    for name, value in vars(
        Options(options.format, where=options.where, lists=options.lists, date_order=options.date_order)
    ).items():
        if kind != "csv" and getattr(options, name) != value:
            raise ValueError(f"{name}= is for CSV and TSV, and this is a {kind} file")
    return readers[kind]()


def _learn_types_of_pandas(schema: pa.Schema) -> None:
    """Until pandas has registered its periods and intervals, Arrow reads them as bare numbers."""
    for field in schema:
        if (field.metadata or {}).get(b"ARROW:extension:name", b"").startswith(b"pandas."):
            try:
                importlib.import_module("pandas.core.arrays.arrow.extension_types")
            except ImportError:
                raise ValueError(f"column '{field.name}' has a type of pandas; install pandas") from None


class Parquet(Reader):
    schema: pa.Schema

    def __init__(self, path: str) -> None:
        from pyarrow import parquet

        self.path = path
        _learn_types_of_pandas(parquet.read_schema(path))
        self.schema = next(self._tables(None)).schema
        self.names = without_index(self.schema.names)

    def _tables(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        from pyarrow import parquet

        # A buffer saves holding a whole row group, but older Arrows resize theirs wrongly.
        buffer = 1 << 20 if int(pa.__version__.split(".")[0]) >= 23 else 0
        # As nanoseconds, Spark's times would overflow outside the years 1677 to 2262.
        with parquet.ParquetFile(
            self.path, pre_buffer=False, buffer_size=buffer, coerce_int96_timestamp_unit="us"
        ) as file:
            yield file.schema_arrow.empty_table()
            yield from map(pa.table, file.iter_batches(_BATCH_ROWS, columns=columns))

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        return (table.select(columns) for table in self._tables(columns))


class ArrowFile(Reader):
    def __init__(self, path: str) -> None:
        self.path = path
        _learn_types_of_pandas(next(self._tables()).schema)
        self.schema = next(self._tables()).schema
        self.names = without_index(self.schema.names)

    def _tables(self) -> Iterator[pa.Table]:
        with pa.OSFile(self.path) as file:
            indexed = file.read_at(6, 0) == b"ARROW1"
            file.seek(0)
            reader = pa.ipc.open_file(file) if indexed else pa.ipc.open_stream(file)
            yield reader.schema.empty_table()
            for batch in map(reader.get_batch, range(reader.num_record_batches)) if indexed else reader:
                # Such a file is copied, not parsed, so nothing else has checked it.
                batch.validate(full=True)
                yield pa.table(batch)

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        return (table.select(columns) for table in self._tables())
