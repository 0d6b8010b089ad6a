"""The options of reading, what a reader of one file offers, and the readers of all formats but CSV."""

import codecs
import dataclasses
import glob
import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import Run
from manyhot._base.types import Array
from manyhot._io.source import Source, matching, without_index
from manyhot._io.values import FEATURES

# The suffixes of each format. All others are taken for CSV.
FORMATS = {
    "csv": (),
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "libffm": (".ffm", ".libffm"),
    "libsvm": (".svm", ".libsvm", ".svmlight", ".libfm"),
    "vw": (".vw",),
}
CSV_OPTIONS = ("separator", "header", "names", "skip", "encoding", "quote", "decimal", "escape")
# By the first bytes of a file, since its suffix may be missing or wrong.
_CODECS = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_CODECS |= {b"BZh%d1AY" % level: "bz2" for level in range(1, 10)}
# Larger blocks and batches cost memory, and smaller ones cost calls.
_BLOCK_BYTES = 1 << 22
_BATCH_ROWS = 1 << 16
_MAX_LINE_BYTES = 1 << 26
# Each key of JSON Lines in order, and the type that holds all its values unrounded; null if they all are.
# A whole number of 16 digits or more may not fit a float.
_KEY_TYPES = r"""
with cells as (
    select line, id, key, type = 'ARRAY' as is_list, value::varchar as text,
        case when type = 'ARRAY' then json_type(value, '$[*]') else [type] end as kinds,
        case when length(text) > 15 and not list_contains(kinds, 'VARCHAR')
            then regexp_extract_all(text, '(?:^|[\[,])(-?\d{16,})(?:$|[,\]])', 1) end as long_wholes
    from (select row_number() over () as line, json from lines),
        json_each(if(json_type(json) <> 'OBJECT', error('a line is no object'), json))
), keys as (
    select key, min(line * 1000000 + id) as place, bool_or(is_list) as has_lists,
        bool_or(not is_list and kinds <> ['NULL']) as has_others,
        list_distinct(flatten(list(distinct list_distinct([nullif(kind, 'NULL') for kind in kinds])))) found,
        bool_or(length(long_wholes) > 0) as has_long_wholes,
        bool_or(list_contains([try_cast(whole as bigint) is null for whole in long_wholes], true)) overflows
    from cells group by key
)
select key, case when has_lists and has_others then 'VARCHAR' else case
    when found = [] then if(has_lists, 'VARCHAR', null)
    when found = ['BOOLEAN'] then 'BOOLEAN'
    when list_has_all(['BIGINT', 'UBIGINT'], found) and overflows is not true then 'BIGINT'
    when list_has_all(['BIGINT', 'UBIGINT', 'DOUBLE'], found) and has_long_wholes is not true then 'DOUBLE'
    else 'VARCHAR' end || if(has_lists, '[]', '') end
from keys order by place
"""


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of `read`, checked."""

    separator: str | None = None
    header: bool | None = None
    names: Sequence[str] | None = None
    skip: int = 0
    encoding: str = "utf-8"
    quote: str = '"'
    decimal: str = "."
    where: str | None = None
    format: str | None = None
    escape: str | None = None
    lists: Mapping[str, str] | None = None
    date_order: str | None = None

    def __post_init__(self) -> None:
        for name, choices in (("format", FORMATS), ("decimal", (".", ",")), ("date_order", ("dmy", "mdy"))):
            if getattr(self, name) != getattr(Options, name):
                checks.choice(name, getattr(self, name), choices)
        if self.header is not None:
            checks.flag("header", self.header)
        checks.whole("skip", self.skip, 0)
        separator, lists = self.separator, {} if self.lists is None else self.lists
        if separator is not None and not (isinstance(separator, str) and separator.isascii() and separator):
            raise ValueError(f"separator must be one or more ASCII characters, not {separator!r}")
        for name, mark in (("quote", self.quote or None), ("escape", self.escape)):
            if mark is not None and not (isinstance(mark, str) and len(mark.encode()) == 1):
                raise ValueError(f"{name} must be one ASCII character, not {mark!r}")
        if not (isinstance(lists, Mapping) and all(isinstance(gap, str) and gap for gap in lists.values())):
            raise TypeError(f"lists must map columns to separators, like {{'genres': '|'}}, not {lists!r}")
        names = [] if self.names is None else self.names
        if isinstance(names, str) or not all(isinstance(name, str) for name in names):
            raise TypeError(f"names must be a list of column names, not {names!r}")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"encoding={self.encoding!r} is unknown; try 'cp1252' or 'utf-16'") from None


class Reader(Source):
    """One file. If it is empty, it has no columns."""

    # The types of the columns, if the file states them.
    schema = pa.schema([])

    def __init__(self, path: str, format: str, start: bytes, options: Options, run: Run) -> None:
        self.title = f"'{path}'"
        # A stream may be read from another working folder, as on a cluster.
        self.path = str(Path(path).absolute())
        self.codec = next((codec for magic, codec in _CODECS.items() if start.startswith(magic)), None)
        self.format = format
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
        with pa.input_stream(self.path, self.codec) as file:
            stream = pa.transcoding_input_stream(file, self.options.encoding, "utf-8")
            first = stream.read(start + 3)[start:].removeprefix(b"\xef\xbb\xbf")
            buffer = bytearray(first.ljust(_BLOCK_BYTES))
            filled = len(first)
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
                if importlib.util.find_spec("pandas") is None:
                    raise ValueError(f"column '{field.name}' has a type of pandas; install pandas")
                importlib.import_module("pandas.core.arrays.arrow.extension_types")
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


class SparseText(Reader):
    default_label = "label"

    def read_names(self) -> list[str]:
        return ["label", FEATURES] if Path(self.path).stat().st_size else []

    def tables(self, columns: Sequence[str], keeps_empty_records: bool = False) -> Iterator[pa.Table]:
        lines = 0
        for text in self.blocks():
            pieces = _core.parse_sparse(self.run, text, self.format == "libffm", lines)
            for labels, ends, (fields, indices, values), count in pieces:
                lines += count
                entries = {"field": fields} if self.format == "libffm" else {}
                structs = pa.record_batch(entries | {"index": indices, "value": values}).to_struct_array()
                lists = pa.LargeListArray.from_arrays(np.append(0, ends), structs)
                yield pa.table([pa.array(labels, from_pandas=True), lists], self.names)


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
            batches, lines = _core.parse_vowpal(self.run, text, namespaces, lines)
            if batches is not None:
                table = pa.RecordBatchReader.from_stream(batches).read_all()
                yield table.rename_columns([*self._HEAD, *features])


class JsonLines(Reader):
    omits_empty_columns = True

    def read_names(self) -> list[str]:
        found = self._query(_KEY_TYPES, {"json": "JSON"}, records="false")
        types = dict(row.values() for batch in found for row in batch.to_pylist())
        self._types = {name: kind for name, kind in types.items() if kind}
        return list(types)

    def tables(self, columns: Sequence[str], keeps_empty_records: bool = False) -> Iterator[pa.Table]:
        types = {name: self._types[name] for name in columns if name in self._types}
        # One key is needed to count the rows.
        for batch in self._query("from lines", types or {self.names[0]: "JSON"}, records="true"):
            found = dict(zip(types, batch.columns, strict=False))
            yield pa.table({name: found.get(name, pa.nulls(len(batch))) for name in columns})

    def _query(self, query: str, types: dict[str, str], records: str) -> Iterator[pa.RecordBatch]:
        """Runs SQL on the file, which it calls `lines`."""
        # Only here, since they would slow every `import manyhot`.
        import shutil
        import tempfile

        import duckdb

        path, codec = glob.escape(self.path), self.codec or "uncompressed"
        with duckdb.connect() as connection, tempfile.NamedTemporaryFile() as copy:
            if codec == "bz2":
                # DuckDB lacks this codec.
                shutil.copyfileobj(pa.input_stream(self.path, codec), copy)
                copy.flush()
                path, codec = copy.name, "uncompressed"
            try:
                lines = connection.read_json(
                    path, columns=types, records=records, compression=codec, hive_partitioning=False
                )
                yield from pa.RecordBatchReader.from_stream(lines.query("lines", query))
            except (duckdb.Error, OSError) as error:
                problem = str(error).splitlines()[0]
                raise ValueError(f"it is not JSON Lines, one object a line: {problem}") from error


READERS = {"parquet": Parquet, "arrow": ArrowFile, "jsonl": JsonLines, "vw": Vowpal}
READERS |= {"libffm": SparseText, "libsvm": SparseText}
