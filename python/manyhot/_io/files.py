"""Files, globs and lists of them, streamed."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from manyhot._base import checks
from manyhot._base.running import quiet
from manyhot._base.types import Name
from manyhot._io import compute as pc
from manyhot._io.dates import in_iso, settled_order, with_orders
from manyhot._io.formats import open_reader
from manyhot._io.options import Options
from manyhot._io.paths import Part, Paths, expand
from manyhot._io.reader import EmptyFileError, Reader
from manyhot._io.source import Source, Window, joined, matching, rebatched
from manyhot._io.spelling import Spelling, spellings, spellings_in, typed
from manyhot._io.values import Column, is_list, mapped, plain, take_rows
from manyhot._io.where import Where


class OpenPart(NamedTuple):
    reader: Reader
    partition: Mapping[str, pa.Scalar]

    @property
    def path(self) -> str:
        return self.reader.path


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, pa.ArrowException) as error:
        kind = type(error) if isinstance(error, PermissionError | FileNotFoundError) else ValueError
        raise kind(f"cannot read '{path}': {error}") from error


def _ahead(windows: Iterator[Window]) -> Iterator[Window]:
    """Reads each window while the one before it is in use."""
    with ThreadPoolExecutor(1, "manyhot-reader") as reader:
        coming = reader.submit(next, windows, None)
        while (window := coming.result()) is not None:
            coming = reader.submit(next, windows, None)
            yield window


def _partitions(parts: Sequence[Part], textual: bool) -> list[dict[str, pa.Scalar]]:
    """Each part's values, typed as a column of a text file would be."""
    names = list(dict.fromkeys(name for part in parts for name in part.partition))
    columns = [pa.array([part.partition.get(name) for part in parts], pa.string()) for name in names]
    if names and not textual:
        columns = list(map(typed, columns, spellings(pa.table(columns, names))))
    return [
        {name: column[place] for name, column in zip(names, columns, strict=True)}
        for place in range(len(parts))
    ]


def _split(cells: Column, mark: str) -> Column:
    """`Drama| War` as a list."""
    if is_list(cells.type):
        return cells
    texts = pc.utf8_trim(plain(cells).cast(pa.large_string()), " " + mark * (len(mark) == 1))
    gap = " *" + "".join(f"\\x{{{ord(letter):x}}}" for letter in mark) + " *"
    return pc.split_pattern_regex(pc.if_else(pc.equal(texts, ""), None, texts), f"(?:{gap})+")


class Files(Source):
    """Files that a model reads a window at a time, as often as it needs."""

    def __init__(self, paths: Paths, options: Options | None = None, threads: int | None = None) -> None:
        self.options = options or Options()
        self._run = quiet(threads)
        self._parts = self._opened(expand(paths))
        readers = [part.reader for part in self._parts]
        self.title = f"'{self.paths[0]}'"
        self.textual = all(reader.textual for reader in readers)
        # A JSON file may lack a column that its neighbours have, but one that all lack is a mistake.
        self.omits_empty_columns = all(reader.omits_empty_columns and reader.label for reader in readers)
        self.default_label = readers[0].label
        self.default_weight = next((reader.weight for reader in readers if reader.weight), None)
        self.tag = next((reader.tag for reader in readers if reader.tag), None)
        self._header = self._all_names()
        # For a text column, whether it is a number with fractions throughout; absent until that matters.
        self._fractional: dict[str, bool] = {}
        self._date_orders: dict[str, str | None] = {}
        super().__init__(self._header, readers[0].schema)
        self._lists = {self.resolve(name): mark for name, mark in (self.options.lists or {}).items()}

    def _opened(self, parts: list[Part]) -> list[OpenPart]:
        readers: dict[int, Reader] = {}
        for place, part in enumerate(parts):
            with _naming(part.path):
                try:
                    readers[place] = open_reader(part.path, self.options, self._run)
                except EmptyFileError:
                    if not readers and place + 1 == len(parts):
                        raise
        partitions = _partitions(parts, all(reader.textual for reader in readers.values()))
        return [OpenPart(reader, partitions[place]) for place, reader in readers.items()]

    def _all_names(self) -> list[str]:
        """Those of the first file, and then any that only later ones or folders have."""
        names = list(self._parts[0].reader.names)
        for part in self._parts:
            more = (
                [name for name in part.reader.names if name not in names]
                if part.reader.names != names
                else []
            )
            names += [name for name in more if part.reader.omits_empty_columns or not matching(name, names)]
        return names + [name for name in self._parts[0].partition if not matching(name, names)]

    @property
    def paths(self) -> list[str]:
        return [part.path for part in self._parts]

    def __repr__(self) -> str:
        return f"<{len(self._parts)} file(s) from {self.title}, to be streamed>"

    def _changed(self, parts: list[OpenPart], names: list[str]) -> "Files":
        changed = copy.copy(self)
        changed._parts = parts
        changed._fractional = dict(self._fractional)
        changed._date_orders = dict(self._date_orders)
        Source.__init__(changed, names)
        changed.fields = self.fields
        return changed

    def without(self, names: Sequence[Name]) -> "Files":
        dropped = set(map(self.resolve, names))
        fields = {name: path for name, path in self.fields.items() if not {name, path[0]} & dropped}
        # A struct that loses a field gives way to the others.
        remains = {
            outer: [name for name, path in fields.items() if path[0] == outer]
            for outer in self.outer_columns(list(dropped))
        }
        changed = self._changed(
            self._parts, [kept for name in self.names for kept in remains.get(name, [name])]
        )
        changed.fields = fields
        return changed

    def _copied(self) -> "Files":
        """The same files, with readers of their own."""
        return self._changed(
            [part._replace(reader=copy.copy(part.reader)) for part in self._parts], self.names
        )

    def absolute(self) -> "Files":
        copied = self._copied()
        for part in copied._parts:
            part.reader.path = os.path.abspath(part.path)
        return copied

    def with_empty_records(self, label: str | None = None) -> "Files":
        copied = self._copied()
        for part in copied._parts:
            part.reader.keeps_empty_records = label is None or matching(label, self._header) is None
        return copied

    def first_rows(self, columns: Sequence[str], count: int) -> pa.Table:
        tables = (table[:count] for table in self._kept(columns) if table.num_rows)
        return next(tables, pa.table({})) if columns else pa.table({})

    def one_by_one(self) -> list["Files"]:
        return [self._changed([part], self.names) for part in self._parts]

    def find(self, name: str | int) -> str | None:
        return super().find(name) or matching(str(name), self.names)

    def resolve(self, name: str | int) -> str:
        if self.find(name) is None:
            # A header that is no header is the likelier cause, and reading on names it.
            next(self._tables(self._parts[0].reader.names), None)
        return super().resolve(name)

    def _own_name(self, part: OpenPart, name: str) -> str | None:
        """What a file calls a column; None if its folder gives that."""
        reader = part.reader
        is_exact = reader.omits_empty_columns and any(
            known != name and matching(name, [known]) for known in self._header
        )
        own = name if name in reader.names else None if is_exact else matching(name, reader.names)
        if own is None and name not in part.partition and not reader.omits_empty_columns:
            raise ValueError(
                f"it has no column '{name}', which another of the files has; leave that out with drop="
            )
        return own or (None if name in part.partition else name)

    def _tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        outer = self.outer_columns(columns)
        for part in self._parts:
            with _naming(part.path):
                own = {name: self._own_name(part, name) for name in outer}
                for table in part.reader.tables(list(filter(None, own.values())) or part.reader.names[:1]):
                    cells = [
                        pa.repeat(part.partition[name], len(table)) if found is None else table[found]
                        for name, found in own.items()
                    ]
                    table = self.selected(pa.table(cells, outer), columns)
                    yield in_iso(table, self.options.date_order) if self.options.date_order else table

    def _kept(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        if self.options.where is None:
            yield from self._tables(columns)
            return
        where = Where(self.options.where, self._header)
        needed = list(dict.fromkeys([*columns, *where.columns]))
        for table, _ in rebatched(
            self._tables(needed), pa.table(dict.fromkeys(needed, pa.array([], pa.string())))
        ):
            kept = np.flatnonzero(where(table).fill_null(False).to_numpy(zero_copy_only=False))
            yield take_rows(table.select(columns), kept)

    def verbatim(self, columns: Sequence[str]) -> Iterator[Window]:
        """Windows in which the cells of text files are still text."""
        empty = pa.table(dict.fromkeys(columns, pa.array([], pa.string())))
        if self.options.where is None:
            return _ahead(rebatched(self._kept(columns), empty))
        # Every window comes back, however few rows it keeps, so that this thread can see Ctrl-C.
        return rebatched((table for table, _ in _ahead(map(Window, self._kept(columns)))), empty)

    def _with_lists(self, table: pa.Table) -> pa.Table:
        return mapped(
            table, lambda name, cells: _split(cells, self._lists[name]) if name in self._lists else cells
        )

    def settle(self, widest: Mapping[str, int]) -> None:
        """Takes each column's widest spelling from a caller who has seen all the cells."""
        self._fractional |= {name: kind == Spelling.FRACTION for name, kind in widest.items()}

    def as_meant(self, table: pa.Table) -> pa.Table:
        """A window, with the meaning that the whole input gives to its cells."""
        table = self._with_lists(table)
        for name in (name for name in table.column_names if name not in self._date_orders):
            self._date_orders[name] = settled_order(table[name], self._cells(name))
        return with_orders(self._with_fractions(table) if self.textual else table, self._date_orders)

    def _cells(self, name: str) -> Iterator[Column]:
        for table, _ in self.verbatim([name]):
            yield table[name]

    def _with_fractions(self, table: pa.Table) -> pa.Table:
        """Casts what `read` makes floats. Whole numbers are the same ids as their text."""
        undecided = [name for name in table.column_names if name not in self._fractional]
        kinds = dict(zip(undecided, spellings(table.select(undecided)), strict=True))
        self._fractional |= {name: False for name, kind in kinds.items() if kind == Spelling.TEXT}
        suspects = [name for name, kind in kinds.items() if kind == Spelling.FRACTION]
        if suspects:
            # One cell of text anywhere makes the column ids, so only the whole input can tell.
            widest = spellings_in((window for window, _ in self.verbatim(suspects)), self._run)
            self.settle(dict(zip(suspects, widest, strict=True)))
        return mapped(
            table, lambda name, cells: cells.cast(pa.float64()) if self._fractional.get(name) else cells
        )

    def windows(self, columns: Sequence[str]) -> Iterator[Window]:
        return (Window(self.as_meant(table), first) for table, first in self.verbatim(columns))

    def whole(self, columns: Sequence[str] | None = None) -> pa.Table:
        windows = self.verbatim(self.names if columns is None else columns)
        table = self._with_lists(joined([table for table, _ in windows]))
        if not self.textual:
            return table
        return pa.table(list(map(typed, table.columns, spellings_in([table], self._run))), table.column_names)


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
        format, separator, header, names, skip, encoding, quote, decimal, where, escape, lists, date_order
    )
    files = Files(paths, options)
    files = files.without(checks.optional_names("drop", drop))
    return files if stream else files.marked(files.whole())
