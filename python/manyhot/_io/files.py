"""Files, globs and lists of them, streamed."""

import copy
import glob
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from manyhot._base import checks
from manyhot._base.running import quiet
from manyhot._base.types import Name, PathLike
from manyhot._io import sparse
from manyhot._io.delimited import Delimited
from manyhot._io.formats import Reader, SparseText, open_reader
from manyhot._io.options import Options
from manyhot._io.source import Source, Window, joined, matching, rebatched, selected
from manyhot._io.spelling import Spelling, spellings, typed
from manyhot._io.where import Where

Paths = PathLike | Sequence[PathLike]


def expand(paths: Paths) -> list[str]:
    found = []
    for given in paths if isinstance(paths, list | tuple) else [paths]:
        if not isinstance(given, str | os.PathLike):
            raise TypeError(f"expected a path, a glob or a list of them, not {type(given).__name__}")
        path = os.path.expanduser(given)
        if os.path.isfile(path):
            found.append(path)
            continue
        if os.path.exists(path) and not os.path.isdir(path):
            raise ValueError(f"'{path}' is a pipe or a device; save it to a file, or pass an Arrow stream")
        pattern = os.path.join(glob.escape(path), "[!_]*") if os.path.isdir(path) else path
        matches = sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
        if not matches:
            raise FileNotFoundError(
                f"no file matches '{path}'"
                if glob.has_magic(pattern)
                else f"the file '{path}' does not exist"
            )
        found += matches
    return found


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


class Files(Source):
    """Files that a model reads a window at a time, as often as it needs."""

    def __init__(self, paths: Paths, options: Options | None = None, threads: int | None = None) -> None:
        self.paths = expand(paths)
        self.options = options or Options()
        self._threads = threads
        self.title = f"'{self.paths[0]}'"
        first = self._open(self.paths[0])
        self._header = first.names
        self.textual = isinstance(first, Delimited)
        self.default_label = sparse.LABEL if isinstance(first, SparseText) else None
        # For a text column, whether it is a number with fractions throughout; absent until that matters.
        self._fractional: dict[str, bool] = {}
        super().__init__(first.names)

    def __repr__(self) -> str:
        return f"<{len(self.paths)} file(s) from {self.title}, to be streamed>"

    def _changed(self, paths: list[str], names: list[str]) -> "Files":
        changed = copy.copy(self)
        changed.paths = paths
        changed._fractional = dict(self._fractional)
        Source.__init__(changed, names)
        return changed

    def without(self, names: Sequence[Name]) -> "Files":
        dropped = set(map(self.resolve, names))
        return self._changed(self.paths, [name for name in self.names if name not in dropped])

    def absolute(self) -> "Files":
        return self._changed(list(map(os.path.abspath, self.paths)), self.names)

    def one_by_one(self) -> list["Files"]:
        return [self._changed([path], self.names) for path in self.paths]

    def _open(self, path: str) -> Reader:
        with _naming(path):
            return open_reader(path, self.options, quiet(self._threads))

    def find(self, name: str | int) -> str | None:
        return super().find(name) or matching(str(name), self.names)

    def resolve(self, name: str | int) -> str:
        if self.find(name) is None:
            # A header that is no header is the likelier cause, and reading on names it.
            next(self._tables(self._header), None)
        return super().resolve(name)

    def _tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        for path in self.paths:
            reader = self._open(path)
            with _naming(path):
                matches = [matching(name, reader.names) for name in columns]
                if None in matches:
                    raise ValueError(
                        f"it has no column '{columns[matches.index(None)]}', which {self.title} has"
                    )
                for table in reader.tables([match for match in matches if match]):
                    yield selected(table.rename_columns(columns), columns)

    def verbatim(self, columns: Sequence[str]) -> Iterator[Window]:
        """Windows in which the cells of text files are still text."""
        empty = pa.table(dict.fromkeys(columns, pa.array([], pa.string())))
        if self.options.where is None:
            return _ahead(rebatched(self._tables(columns), empty))
        where = Where(self.options.where, self._header, self.textual)
        needed = list(dict.fromkeys([*columns, *where.columns]))
        unfiltered = rebatched(
            self._tables(needed), pa.table(dict.fromkeys(needed, pa.array([], pa.string())))
        )
        # Every window comes back, however few rows it keeps, so that this thread can see Ctrl-C.
        filtered = _ahead(Window(where(table).select(columns)) for table, _ in unfiltered)
        return rebatched((table for table, _ in filtered), empty)

    def with_fractions(self, table: pa.Table) -> pa.Table:
        """Casts the columns that `read` makes floats. Whole numbers are the same ids as their text."""
        if not self.textual:
            return table
        undecided = [name for name in table.column_names if name not in self._fractional]
        kinds = dict(zip(undecided, spellings(table.select(undecided)), strict=True))
        self._fractional |= {name: False for name, kind in kinds.items() if kind == Spelling.TEXT}
        suspects = [name for name, kind in kinds.items() if kind == Spelling.FRACTION]
        if suspects:
            # One cell of text anywhere makes the column ids, so only the whole input can tell.
            widest = [Spelling.EMPTY] * len(suspects)
            for window, _ in self.verbatim(suspects):
                widest = list(map(max, widest, spellings(window)))
            self._fractional |= {
                name: kind == Spelling.FRACTION for name, kind in zip(suspects, widest, strict=True)
            }
        cast = [
            table[name].cast(pa.float64()) if self._fractional.get(name) else table[name]
            for name in table.column_names
        ]
        return pa.table(cast, table.column_names)

    def windows(self, columns: Sequence[str]) -> Iterator[Window]:
        return (Window(self.with_fractions(table), first) for table, first in self.verbatim(columns))

    def whole(self, columns: Sequence[str] | None = None) -> pa.Table:
        table = joined([table for table, _ in self.verbatim(self.names if columns is None else columns)])
        return pa.table(list(map(typed, table.columns)), table.column_names) if self.textual else table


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
    stream: bool = False,
) -> Any:
    """Reads files into a pyarrow table, without ever rounding or retyping an id.

    A column of a text file becomes integers if all its cells are plain whole numbers, floats if all
    are numbers and some have fractions, and otherwise stays text.

    Args:
        paths: A file, a folder, a glob, or a list of them.
        separator: By default the comma, tab, semicolon or bar that splits the first lines.
        header: Whether the first line holds names. By default it does, unless `names` is given,
            and a header that looks like data is refused.
        names: The names of the columns.
        skip: Lines to pass over at the top of each file.
        encoding: The text encoding.
        quote: The quote character, or "" for none.
        decimal: "," reads 1,5 as 1.5.
        where: A DuckDB expression that the rows must meet, such as "Quantity > 0".
        format: "csv", "parquet", "arrow", "jsonl", "libffm" or "libsvm"; by default from the suffix.
        drop: Columns to leave out. `where` may still use them.
        stream: Return, in place of a table, a handle that any model streams with these options.
    """
    files = Files(paths, Options(format, separator, header, names, skip, encoding, quote, decimal, where))
    files = files.without(checks.optional_names("drop", drop))
    return files if stream else files.whole()
