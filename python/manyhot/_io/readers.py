"""What a reader of one file offers, and the readers of Parquet, Arrow, libffm, libsvm and Vowpal Wabbit."""

import importlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.running import Run
from manyhot._base.types import Array
from manyhot._io.options import Options
from manyhot._io.source import Source, matching, without_index
from manyhot._io.values import FEATURES

# By the first bytes of a file, since its suffix may be missing or wrong.
_CODECS = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_CODECS |= {b"BZh%d1AY" % level: "bz2" for level in range(1, 10)}
# Larger blocks and batches cost memory, and smaller ones cost calls.
_BLOCK_BYTES = 1 << 22
_BATCH_ROWS = 1 << 16
_MAX_LINE_BYTES = 1 << 26


class Reader(Source):
    """One file. If it is empty, it has no columns."""

    # The types of the columns, if the file states them.
    schema = pa.schema([])

    def __init__(self, path: str, start: bytes, options: Options, run: Run) -> None:
        self.title = f"'{path}'"
        # A stream may be read from another working folder, as on a cluster.
        self.path = str(Path(path).absolute())
        self.codec = next((codec for magic, codec in _CODECS.items() if start.startswith(magic)), None)
        self.options = options
        self.run = run
        # The values that its folders give to all its rows.
        self.partition: dict[str, pa.Scalar] = {}
        super().__init__(self.read_names(), self.schema)

    def read_names(self) -> list[str]:
        raise NotImplementedError

    def tables(self, columns: Sequence[str], keeps_empty_records: bool = False) -> Iterator[pa.Table]:
        """The rows, with at least these columns. An empty record is a CSV's line of separators alone."""
        raise NotImplementedError

    def select(self, names: Sequence[str], keeps_empty_records: bool) -> Iterator[pa.Table]:
        """Just these columns, from the file or else its folders. JSON's keys may differ in case alone."""
        own = {name: name if self.omits_empty_columns else matching(name, self.names) for name in names}
        own = {name: own[name] for name in own if own[name] in self._places or name not in self.partition}
        for name in (name for name in own if own[name] is None):
            raise ValueError(f"it has no column '{name}', which another file has; leave that out with drop=")
        for table in self.tables(list(filter(None, own.values())) or self.names[:1], keeps_empty_records):
            folders = {name: pa.repeat(self.partition[name], len(table)) for name in names if name not in own}
            yield pa.table(folders | {name: table[found] for name, found in own.items()})

    def blocks(self, start: int = 0) -> Iterator[Array]:
        """The text as UTF-8, from a byte on, in blocks of whole lines. Each is overwritten by the next."""
        buffer = bytearray(_BLOCK_BYTES)
        with pa.input_stream(self.path, self.codec) as file:
            stream = pa.transcoding_input_stream(file, self.options.encoding, "utf-8")
            first = stream.read(start + 3)[start:].removeprefix(b"\xef\xbb\xbf")
            filled = len(first)
            buffer[:filled] = first
            while count := stream.readinto(memoryview(buffer)[filled:]):
                filled += count
                cut = buffer.rfind(b"\n", 0, filled) + 1 or buffer.rfind(b"\r", 0, filled - 1) + 1
                if cut:
                    yield np.frombuffer(buffer, np.uint8, cut)
                    buffer[: filled - cut] = buffer[cut:filled]
                    filled -= cut
                elif filled > _MAX_LINE_BYTES:
                    raise ValueError(f"a line is longer than {_MAX_LINE_BYTES >> 20} MiB")
                elif filled == len(buffer):
                    buffer = buffer + bytes(filled)
        if filled:
            yield np.frombuffer(buffer[:filled] + b"\n", np.uint8)


class ArrowFile(Reader):
    def read_names(self) -> list[str]:
        for field in next(self.tables([])).schema:
            # Until pandas has registered its periods and intervals, Arrow reads them as bare numbers.
            if (field.metadata or {}).get(b"ARROW:extension:name", b"").startswith(b"pandas."):
                try:
                    importlib.import_module("pandas.core.arrays.arrow.extension_types")
                except ImportError:
                    raise ValueError(f"column '{field.name}' has a type of pandas; install pandas") from None
        self.schema = next(self.tables([])).schema
        return without_index(self.schema.names)

    def tables(self, columns: Sequence[str], keeps_empty_records: bool = False) -> Iterator[pa.Table]:
        with pa.OSFile(self.path) as file:
            is_indexed = file.read_at(6, 0) == b"ARROW1"
            file.seek(0)
            reader = pa.ipc.open_file(file) if is_indexed else pa.ipc.open_stream(file)
            yield reader.schema.empty_table()
            for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_indexed else reader:
                # Such a file is copied, not parsed, so nothing else has checked it.
                batch.validate(full=True)
                yield pa.table(batch)


class Parquet(ArrowFile):
    def tables(self, columns: Sequence[str], keeps_empty_records: bool = False) -> Iterator[pa.Table]:
        from pyarrow import parquet

        # A buffer saves holding a whole row group, but older Arrows resize theirs wrongly.
        buffer = 1 << 20 if int(pa.__version__.split(".")[0]) >= 23 else 0
        # As nanoseconds, Spark's times would overflow outside the years 1677 to 2262.
        with parquet.ParquetFile(
            self.path, pre_buffer=False, buffer_size=buffer, coerce_int96_timestamp_unit="us"
        ) as file:
            yield file.schema_arrow.empty_table()
            yield from map(pa.table, file.iter_batches(_BATCH_ROWS, columns=columns))


class Libsvm(Reader):
    default_label = "label"
    has_fields = False

    def read_names(self) -> list[str]:
        return ["label", FEATURES] if Path(self.path).stat().st_size else []

    def tables(self, columns: Sequence[str], keeps_empty_records: bool = False) -> Iterator[pa.Table]:
        lines = 0
        for text in self.blocks():
            for rows in _core.parse_sparse(self.run, text, self.has_fields, lines):
                lines += rows["lines"]
                fields = {"field": rows["fields"]} if self.has_fields else {}
                entries = pa.record_batch(fields | {"index": rows["indices"], "value": rows["values"]})
                lists = pa.LargeListArray.from_arrays(np.append(0, rows["ends"]), entries.to_struct_array())
                yield pa.table([pa.array(rows["labels"], from_pandas=True), lists], self.names)


class Libffm(Libsvm):
    has_fields = True


class Vowpal(Reader):
    """A label, a weight and a tag, and a map from name to value for each namespace."""

    omits_empty_columns = True
    default_label = "label"
    # In the order in which the core gives them.
    _HEAD = ("label", "weight", "tag")
    _NAMELESS = "default"

    def read_names(self) -> list[str]:
        surveys = [_core.survey_vowpal(self.run, text) for text in self.blocks()]
        namespaces = dict.fromkeys(name for survey in surveys for name in survey["namespaces"])
        if not namespaces:
            # Reading names any line that is no example.
            list(self.tables([]))
            return []
        self.default_weight = "weight" if any(survey["has_weights"] for survey in surveys) else None
        self.tag = "tag" if any(survey["has_tags"] for survey in surveys) else None
        taken = (*self._HEAD, self._NAMELESS)
        features = (f"|{name}" if name in taken else name or self._NAMELESS for name in namespaces)
        return [*filter(None, [self.default_label, self.default_weight, self.tag]), *features]

    def tables(self, columns: Sequence[str], keeps_empty_records: bool = False) -> Iterator[pa.Table]:
        features = [name for name in columns if name not in self._HEAD]
        namespaces = ["" if name == self._NAMELESS else name.removeprefix("|") for name in features]
        lines = 0
        for text in self.blocks():
            batches, count = _core.parse_vowpal(self.run, text, namespaces, lines)
            lines += count
            if batches is not None:
                table = pa.RecordBatchReader.from_stream(batches).read_all()
                yield table.rename_columns([*self._HEAD, *features])
