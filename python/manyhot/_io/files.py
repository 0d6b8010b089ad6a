"""Files, globs and lists of them, streamed."""

import copy
import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import Run, quiet
from manyhot._base.types import Column, Name, Paths
from manyhot._io import compute as pc
from manyhot._io.delimited import Delimited
from manyhot._io.readers import CSV_OPTIONS, FORMATS, READERS, Options, Reader
from manyhot._io.source import Source, Spelling, Window, alone, joined, matching, rebatched, spellings, typed
from manyhot._io.values import is_list, is_text, mapped, plain, plain_type

_SIGNATURES = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "arrow"}
# The values that folders like `day=1` give to all the rows of a file, as in Hive.
Partition = dict[str, str | None]
_NULL_PARTITIONS = ("", "__HIVE_DEFAULT_PARTITION__")
# Names such as `_SUCCESS`, `_temporary` and `.part-0.crc`.
_MARKER = re.compile(r"^\.|^_[^=]*$|_\$folder\$$")
# Folders that hold files which their table has since removed, by what marks them.
_TABLE_FORMATS = {
    "_delta_log": "a Delta table; pass deltalake.DeltaTable(path).to_pyarrow_dataset().scanner().to_reader()",
    "metadata/*.metadata.json": "an Iceberg table; pass pyiceberg's table.scan().to_arrow_batch_reader()",
    ".hoodie": "a Hudi table; read it with a Hudi reader, and pass the Arrow table",
}


def _natural_order(path: Path) -> list[str]:
    """Sorts `day_2` before `day_10`. No file's name is longer than 255 characters."""
    return [re.sub(r"\d+", lambda digits: "\0" + digits[0].zfill(255), name) for name in path.parts]


def _files_in(folder: Path) -> Iterator[Path]:
    for entry in (entry for entry in folder.iterdir() if not _MARKER.search(entry.name)):
        if entry.is_file():
            yield entry
        # A link may lead back to a folder above.
        elif entry.is_dir() and not folder.resolve().is_relative_to(entry.resolve()):
            yield from _files_in(entry)


def _matching_files(pattern: str) -> Iterator[tuple[str, Partition]]:
    """The files of a folder or a glob, with the partitions below the folder that it names in full."""
    steps = Path(pattern).parts
    named = len(steps)
    matches = [Path(pattern)]
    if not os.path.isdir(pattern):
        named = list(map(glob.has_magic, steps)).index(True)
        matches = list(map(Path, glob.glob(pattern, recursive=True)))
        if not any(map(_MARKER.search, steps[named:])):
            matches = [match for match in matches if not any(map(_MARKER.search, match.parts[named:]))]
    files = {file for match in matches for file in (_files_in(match) if match.is_dir() else [match])}
    if not files:
        raise FileNotFoundError(f"no file matches '{pattern}'")
    for folder in sorted({folder for file in files for folder in file.parents}):
        for marker, advice in _TABLE_FORMATS.items():
            if any(folder.glob(marker)):
                raise ValueError(f"'{folder}' may hold rows that were deleted, since it is {advice}")
    for file in sorted([file for file in files if file.stat().st_size] or files, key=_natural_order):
        pairs = (map(unquote, name.split("=", 1)) for name in file.parts[named:-1] if "=" in name[1:])
        yield str(file), {key: None if value in _NULL_PARTITIONS else value for key, value in pairs}


def expand(paths: Paths) -> list[tuple[str, Partition]]:
    """One or more files, in the order of their rows."""
    files: list[tuple[str, Partition]] = []
    for given in paths if isinstance(paths, list | tuple) else [paths]:
        if not isinstance(given, str | os.PathLike):
            raise TypeError(f"expected a path, a glob or a list of them, not {type(given).__name__}")
        path = os.path.expanduser(given)
        if os.path.isfile(path):
            files.append((path, {}))
        elif os.path.isdir(path) or glob.has_magic(path):
            files += _matching_files(path)
        elif os.path.exists(path):
            raise ValueError(f"'{path}' is a pipe or a device; save it to a file, or pass an Arrow stream")
        else:
            raise FileNotFoundError(f"the file '{path}' does not exist")
    if not files:
        raise ValueError("the list of paths is empty; name a file")
    return files


def format_of(path: str) -> str:
    suffixes = [suffix for suffix in Path(path.lower()).suffixes if suffix not in (".gz", ".zst", ".bz2")]
    if suffixes[-1:] in ([".zip"], [".xlsx"], [".xls"]):
        raise ValueError(f"{suffixes[-1]} files are not supported; use a plain CSV or Parquet file")
    return next((name for name, known in FORMATS.items() if suffixes and suffixes[-1] in known), "csv")


@contextmanager
def _naming(title: str, options: Options) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        cure = "pass encoding=, such as 'cp1252' or 'utf-16', or format= if it is no text file"
        raise ValueError(f"cannot read {title}: it is not {options.encoding} text; {cure}") from error
    except (ValueError, OSError, pa.ArrowException) as error:
        kind = type(error) if isinstance(error, PermissionError | FileNotFoundError) else ValueError
        raise kind(f"cannot read {title}: {error}") from error


def _open_reader(path: str, options: Options, run: Run) -> Reader:
    with _naming(f"'{path}'", options), open(path, "rb") as file:
        start = file.read(8)
        signed = (kind for signature, kind in _SIGNATURES.items() if start.startswith(signature))
        kind = options.format or next(signed, None) or format_of(path)
        for name in CSV_OPTIONS:
            if kind != "csv" and getattr(options, name) != getattr(Options, name):
                raise ValueError(f"{name}= is for CSV and TSV, and this is a {kind} file")
        return READERS.get(kind, Delimited)(path, kind, start, options, run)


def _open_readers(paths: Paths, options: Options, run: Run) -> list[Reader]:
    """Empty files are passed over. A partition is typed as a column of a text file would be."""
    files = expand(paths)
    readers = [_open_reader(path, options, run) for path, _ in files]
    if not any(reader.names for reader in readers):
        raise ValueError(f"cannot read {readers[-1].title}: it is empty")
    for key in dict.fromkeys(key for _, partition in files for key in partition):
        cells = pa.table({key: pa.array([partition.get(key) for _, partition in files], pa.string())})
        cells = cells if all(reader.textual for reader in readers) else typed(cells)
        for reader, value in zip(readers, cells[key], strict=True):
            reader.partition[key] = value
    return [reader for reader in readers if reader.names]


def _prefetched(windows: Iterator[Window]) -> Iterator[Window]:
    """Reads each window while the one before it is in use."""
    with ThreadPoolExecutor(1, "manyhot-reader") as reader:
        coming = reader.submit(next, windows, None)
        while (window := coming.result()) is not None:
            coming = reader.submit(next, windows, None)
            yield window


class Files(Source):
    """Files that a model reads a window at a time, as often as it needs."""

    def __init__(self, paths: Paths, options: Options | None = None, threads: int | None = None) -> None:
        self.options = options or Options()
        self._run = quiet(threads)
        self._readers = readers = _open_readers(paths, self.options, self._run)
        self.paths = [reader.path for reader in readers]
        self.title = readers[0].title
        self.textual = all(reader.textual for reader in readers)
        # A JSON file may lack a column that its neighbours have, but one that all lack is a mistake.
        self.omits_empty_columns = all(each.omits_empty_columns and each.default_label for each in readers)
        self.default_label = readers[0].default_label
        self.default_weight = next(filter(None, (reader.default_weight for reader in readers)), None)
        self.tag = next(filter(None, (reader.tag for reader in readers)), None)
        # The columns of the first file, and then any that only later ones or folders have.
        self._header = names = list(readers[0].names)
        for reader in (reader for reader in readers if reader.names != names):
            more = [name for name in reader.names if name not in names]
            names += [name for name in more if reader.omits_empty_columns or not matching(name, names)]
        names += [name for name in readers[0].partition if not matching(name, names)]
        super().__init__(names, readers[0].schema)
        self._lists = {self.resolve(name): mark for name, mark in (self.options.lists or {}).items()}
        self._keeps_empty_records = False
        # What holds for a column throughout the files. Each is found when it first matters.
        self.spellings: dict[str, Spelling] = {}
        self._date_orders: dict[str, str | None] = {}

    def _copy(self, **changes: object) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes, spellings=dict(self.spellings), _date_orders=dict(self._date_orders))
        return changed

    def without(self, names: Sequence[Name]) -> Self:
        dropped = set(map(self.resolve, names))
        # A struct that loses a field gives way to the others.
        losing = self.outer_columns(dropped)
        fields = {name: path for name, path in self.fields.items() if not {name, path[0]} & dropped}
        remains = {outer: [name for name in fields if fields[name][0] == outer] for outer in losing}
        kept = [name for outer in self.names for name in remains.get(outer, [outer])]
        return self._copy(names=kept, _places=dict.fromkeys(kept), fields=fields)

    def with_empty_records(self, label: str | None = None) -> Self:
        return self._copy(_keeps_empty_records=label is None or matching(label, self._header) is None)

    def one_by_one(self) -> list[Self]:
        return [self._copy(_readers=[reader]) for reader in self._readers]

    def find(self, name: Name) -> str | None:
        return super().find(name) or matching(str(name), self.names)

    def resolve(self, name: Name) -> str:
        if self.find(name) is None:
            # A header that is no header is the likelier cause, and reading on names it.
            next(self._tables(self._readers[0].names), None)
        return super().resolve(name)

    def _tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """The rows that the readers give, in tables of any length."""
        outer = self.outer_columns(columns)
        for reader in self._readers:
            with _naming(reader.title, self.options):
                for table in reader.select(outer, self._keeps_empty_records):
                    yield mapped(self.selected(table, columns), self._in_iso)

    def _in_iso(self, name: str, cells: Column) -> Column:
        if self.options.date_order is None or not is_text(plain_type(cells.type)):
            return cells
        dates = _core.dates_in_iso(alone(name, cells), self.options.date_order)
        return cells if dates is None else dates.cast(plain_type(cells.type))

    def _filtered(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        if self.options.where is None:
            return self._tables(columns)
        # DuckDB is slow to import.
        from manyhot._io.where import Where

        where = Where(self.options.where, self._header)
        needed = list(dict.fromkeys([*columns, *where.columns]))
        return (where.filter(table).select(columns) for table, _ in rebatched(self._tables(needed), needed))

    def verbatim(self, columns: Sequence[str]) -> Iterator[Window]:
        """Windows in which the cells of text files are still text."""
        if self.options.where is None:
            return _prefetched(rebatched(self._tables(columns), columns))
        # Every window comes back, however few rows it keeps, so that this thread can see Ctrl-C.
        return rebatched((table for table, _ in _prefetched(map(Window, self._filtered(columns)))), columns)

    def first_rows(self, columns: Sequence[str], count: int) -> pa.Table:
        return next(filter(len, self._filtered(columns) if columns else ()), pa.table({}))[:count]

    def _split(self, name: str, cells: Column) -> Column:
        """`Drama| War` as a list, in a column that `lists` names."""
        if (mark := self._lists.get(name)) is None or is_list(cells.type):
            return cells
        texts = pc.utf8_trim(plain(cells).cast(pa.large_string()), " " + mark * (len(mark) == 1))
        gap = " *" + "".join(f"\\x{{{ord(letter):x}}}" for letter in mark) + " *"
        return pc.split_pattern_regex(pc.if_else(pc.equal(texts, ""), None, texts), f"(?:{gap})+")

    def _date_order(self, name: str, first: Column) -> str | None:
        """That of dates like 01/02/2026. The files are read for it only if the first rows leave it open."""
        if name not in self._date_orders and is_text(plain_type(first.type)):
            needs_one, order = _core.date_order(alone(name, first))
            later = (_core.date_order(window)[1] for window in self.verbatim([name]))
            self._date_orders[name] = next(filter(None, later), None) if needs_one and not order else order
        return self._date_orders.get(name)

    def as_meant(self, table: pa.Table) -> pa.Table:
        """A window, with the meaning that the whole input gives to its cells."""
        table = mapped(table, self._split)
        undecided = [name for name in table.column_names if self.textual and name not in self.spellings]
        found = dict(zip(undecided, spellings([table.select(undecided)]), strict=True))
        self.spellings |= {name: kind for name, kind in found.items() if kind == Spelling.TEXT}
        # One cell of text anywhere makes fractions ids. Whole numbers are the same ids as their text.
        if suspects := [name for name, kind in found.items() if kind == Spelling.FRACTION]:
            widest = spellings((cells for cells, _ in self.verbatim(suspects)), self._run)
            self.spellings |= dict(zip(suspects, widest, strict=True))
        for at, field in enumerate(table.schema):
            if self.spellings.get(field.name) == Spelling.FRACTION:
                table = table.set_column(at, field.name, table[at].cast(pa.float64()))
            elif order := self._date_order(field.name, table[at]):
                # The text stays as it is, since it may serve as ids.
                table = table.set_column(at, field.with_metadata({"manyhot:date_order": order}), table[at])
        return table

    def windows(self, columns: Sequence[str]) -> Iterator[Window]:
        return (Window(self.as_meant(table), first) for table, first in self.verbatim(columns))

    def whole(self, columns: Sequence[str] | None = None) -> pa.Table:
        windows = self.verbatim(self.names if columns is None else columns)
        table = mapped(joined([table for table, _ in windows]), self._split)
        return typed(table, self._run) if self.textual else table


def read(
    paths: Paths,
    *,
    separator: str | None = None,
    header: bool | None = None,
    names: Sequence[str] | None = None,
    skip: int = 0,
    encoding: str = "utf-8",
    quote: str = '"',
    decimal: str = ".",
    where: str | None = None,
    format: str | None = None,
    drop: Sequence[str] = (),
    escape: str | None = None,
    lists: Mapping[str, str] | None = None,
    date_order: str | None = None,
    stream: bool = False,
) -> Any:
    """Reads files into a pyarrow table, without ever rounding or retyping an id.

    A column of a text file becomes integers if all its cells are plain whole numbers, floats if all
    are numbers and some have fractions, and otherwise stays text.

    Args:
        paths: A file, a folder with its subfolders and partitions, a glob, or a list of them.
        separator: By default the comma, tab, semicolon or bar that splits the first lines.
        header: Whether the first line holds names. By default it does, unless `names` is given,
            and a header that looks like data is refused.
        names: The names of the columns.
        skip: Lines to pass over at the top of each file.
        encoding: The text encoding.
        quote: The quote character, or "" for none.
        decimal: "," reads 1,5 as 1.5, and 1.200 as 1200.
        where: A DuckDB expression that the rows must meet, such as "Quantity > 0".
        format: "csv", "parquet", "arrow", "jsonl", "libffm", "libsvm" or "vw"; by default from the suffix.
        drop: Columns to leave out. `where` may still use them.
        escape: The character, such as a backslash, that makes the next one plain text.
        lists: For each column whose cells hold several items, what parts them, as {"genres": "|"}.
        date_order: "dmy" or "mdy" rewrites columns of dates like 01/02/2026 as ISO text.
        stream: Return, in place of a table, a handle that any model streams with these options.
    """
    options = Options(
        separator, header, names, skip, encoding, quote, decimal, where, format, escape, lists, date_order
    )
    files = Files(paths, options).without(checks.optional_names("drop", drop))
    return files if stream else files.marked(files.whole())
