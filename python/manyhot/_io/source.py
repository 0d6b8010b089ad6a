"""An input as named columns that arrive a window of rows at a time, and which of its text is numbers."""

import contextlib
import copy
import enum
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import pyarrow as pa

from manyhot import _core
from manyhot._base.checks import is_name
from manyhot._base.running import Run, quiet
from manyhot._base.types import Array, Column, Name
from manyhot._io import compute as pc
from manyhot._io.values import is_list, plain, to_column, usable

# The core learns and shuffles this many rows as one step, so streams are cut at the same places.
WINDOW = 1 << 18
MAX_COLUMNS = 100_000
Types = Iterable[pa.Field]
ColumnAt = Callable[[int], Sequence[object] | Array]
# The keys of a schema's metadata that name the columns of weights and of tags.
MARKS = (b"manyhot:weight", b"manyhot:tag")
# What stands for a missing number, in small letters.
MISSING_WORDS = _core.MISSING_WORDS
# The core's `Spelling`: no cell, 7, 7.0, 7.5, or other text. A column is of the last kind among its cells.
Spelling = enum.IntEnum("Spelling", ["EMPTY", "WHOLE", "NUMBER", "FRACTION", "TEXT"], start=0)


class Window(NamedTuple):
    """Some rows, and the number of the first of them."""

    table: pa.Table
    first_row: int = 0


def alone(name: str, column: Column, first_row: int = 0) -> Window:
    """One column, as the core takes it."""
    return Window(pa.table([column], [name]), first_row)


def folded(name: str) -> str:
    return name.strip().casefold()


def matching(name: str, names: Sequence[str]) -> str | None:
    """The one of `names` that is `name`, but perhaps for letter case and spaces around it."""
    alike = [name] if name in names else [known for known in names if folded(known) == folded(name)]
    return alike[0] if len(alike) == 1 else None


def without_index(names: Sequence[str]) -> list[str]:
    """Leaves out the columns in which pandas saves an index that has no name."""
    return [name for name in names if not name.startswith("__index_level_")]


def _field_paths(fields: Types, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The way to each value within structs."""
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _field_paths(field.type, (*above, field.name))
        elif above:
            yield (*above, field.name)


def shortened(values: Sequence[object], most: int = 12) -> str:
    return ", ".join(repr(value)[:60] for value in values[:most]) + (", ..." if len(values) > most else "")


class Source:
    """A table in memory is a stream of one window."""

    rows: int | None = None
    title = "the table"
    # False for an array, whose columns have only positions.
    named = True
    # Whether its cells were text in a file, so that numbers among them have yet to be cast.
    textual = False
    # Whether a column that it does not name is one with no values.
    omits_empty_columns = False
    # That of a sparse matrix.
    width: int | None = None
    # The columns that the format gives a meaning.
    default_label: str | None = None
    default_weight: str | None = None
    tag: str | None = None

    def __init__(self, names: Sequence[str], types: Types = ()) -> None:
        self.names = list(names)
        # The fields of structs are columns too, named like `user.country`.
        self.fields = {".".join(path): path for path in _field_paths(types)}
        if len(names) > MAX_COLUMNS:
            raise ValueError(f"{self.title} has over {MAX_COLUMNS} columns; pass a sparse matrix")
        self._places = {name: place for place, name in enumerate(names)}
        for name in (name for place, name in enumerate(names) if self._places[name] != place):
            raise ValueError(f"two columns of {self.title} are named '{name}'; rename or drop one")

    def read_like(self, other: "Source") -> None:
        """Takes on the meanings that another's format gives to columns."""
        self.default_label = other.default_label
        self.default_weight = other.default_weight
        self.tag = other.tag

    def marked(self, table: pa.Table) -> pa.Table:
        """A table of its rows that says which columns are the weights and the tags, and so no features."""
        marks = {key: name for key, name in zip(MARKS, (self.default_weight, self.tag), strict=True) if name}
        return table.replace_schema_metadata(marks) if marks else table

    def with_empty_records(self, label: str | None = None) -> "Source":
        """The same, where each record is owed an answer: a CSV's line of separators alone is then one.

        It is none in a file with the `label` column, since every record there has a label.
        """
        return self

    def first_rows(self, columns: Sequence[str], count: int) -> pa.Table:
        """A look at the first rows, of those of the columns that can spare one."""
        return pa.table({})

    def flat_names(self) -> list[str]:
        """The columns, with its fields in place of each struct."""
        within = ([name for name in self.fields if self.fields[name][0] == outer] for outer in self.names)
        return [name for outer, names in zip(self.names, within, strict=True) for name in names or [outer]]

    def outer_columns(self, columns: Iterable[str]) -> list[str]:
        """The columns that are, or that hold, those given."""
        return list(dict.fromkeys(self.fields[name][0] if name in self.fields else name for name in columns))

    def selected(self, table: pa.Table, columns: Sequence[str]) -> pa.Table:
        for name in set(self.outer_columns(columns)).difference(table.column_names):
            raise ValueError(f"a batch has no column '{name}'; every batch needs the same columns")
        paths = (self.fields.get(name, (name,)) for name in columns)
        cells = (pc.struct_field(table[outer], inner) if inner else table[outer] for outer, *inner in paths)
        return pa.table(list(map(usable, cells)), list(columns))

    def windows(self, columns: Sequence[str]) -> Iterator[Window]:
        """At least one window, which may be empty."""
        raise NotImplementedError

    def find(self, name: Name) -> str | None:
        if str(name) in self._places or str(name) in self.fields:
            return str(name)
        return self.names[name] if not isinstance(name, str) and 0 <= name < len(self.names) else None

    def resolve(self, name: Name) -> str:
        """The column that a name or a position stands for."""
        if type(name) is str and name in self._places:
            return name
        if not is_name(name):
            raise TypeError(f"expected a column name, not {name!r}")
        if (found := self.find(name)) is None:
            alike = matching(str(name), self.names)
            hint = f"did you mean '{alike}'?" if alike else f"its columns are {shortened(self.names)}"
            raise ValueError(f"{self.title} has no column {name!r}; {hint}")
        return found

    def may_lack(self, names: Sequence[str]) -> bool:
        """Whether those of a model's columns that it does not name are just empty. It must name one."""
        return self.omits_empty_columns and any(map(self.find, names))

    def resolve_all(self, names: Sequence[str]) -> list[str]:
        return list(names) if self.may_lack(names) else list(map(self.resolve, names))

    def whole(self, columns: Sequence[str] | None = None) -> pa.Table:
        return joined([table for table, _ in self.windows(self.names if columns is None else columns)])


class Columns(Source):
    """Columns in memory, each converted only if it is used."""

    def __init__(self, names: Sequence[str], rows: int, column: ColumnAt, types: Types = ()):
        super().__init__(names, types)
        self.rows = rows
        self._column = column

    def windows(self, columns: Sequence[str]) -> Iterator[Window]:
        outer = self.outer_columns(columns)
        table = pa.table([to_column(name, self._column(self._places[name])) for name in outer], outer)
        yield Window(self.selected(table, columns) if self.fields else table)

    def first_rows(self, columns: Sequence[str], count: int) -> pa.Table:
        cells = {}
        for name in filter(self._places.__contains__, columns):
            # A column that cannot be read may never be asked for.
            with contextlib.suppress(ValueError, TypeError):
                values = self._column(self._places[name])
                cells[name] = to_column(name, getattr(values, "iloc", values)[:count])
        return pa.table(cells)


class Converted(Source):
    """Columns of another source that are Arrow already, so that a few rows cost little to hand over."""

    def __init__(self, table: pa.Table, like: Source) -> None:
        super().__init__(table.column_names, table.schema)
        self.table, self.rows = table, table.num_rows
        self.named, self.width = like.named, like.width
        self.read_like(like)

    def slice(self, first: int, end: int) -> Self:
        part = copy.copy(self)
        part.table, part.rows = self.table.slice(first, end - first), end - first
        return part

    def windows(self, columns: Sequence[str]) -> Iterator[Window]:
        yield Window(self.selected(self.table, columns) if self.fields else self.table.select(columns))

    def first_rows(self, columns: Sequence[str], count: int) -> pa.Table:
        return self.table.select(list(filter(self._places.__contains__, columns))).slice(0, count)


class Stream(Source):
    """Batches that can be read once."""

    title = "the stream"

    def __init__(self, schema: pa.Schema, batches: Iterable[pa.Table]) -> None:
        super().__init__(schema.names, schema)
        self._batches = itertools.chain([schema.empty_table()], batches)

    def windows(self, columns: Sequence[str]) -> Iterator[Window]:
        return rebatched((self.selected(table, columns) for table in self._batches), columns)


def _joined_column(name: str, parts: list[Column]) -> Column:
    """Where no type holds the values of all the parts, text does, and keeps each one's identity."""
    texts = (pa.large_list(pa.large_string()) if is_list(part.type) else pa.large_string() for part in parts)
    for attempt in (parts, map(plain, parts), map(pa.ChunkedArray.cast, map(plain, parts), texts)):
        with contextlib.suppress(pa.ArrowException):
            tables = [pa.table([part], [name]) for part in attempt]
            return pa.concat_tables(tables, promote_options="permissive").column(0)
    kinds = shortened(list(dict.fromkeys(str(part.type) for part in parts)))
    raise TypeError(f"the parts of the input differ in the type of '{name}' ({kinds}); cast them alike")


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    names = tables[0].column_names
    return pa.table([_joined_column(name, [table[name] for table in tables]) for name in names], names)


def rebatched(tables: Iterable[pa.Table], columns: Sequence[str]) -> Iterator[Window]:
    """Windows of exactly WINDOW rows, and then the rest. No tables give one empty window of `columns`."""
    waiting: list[pa.Table] = []
    count = first = 0
    for table in tables:
        waiting.append(table)
        count += table.num_rows
        while count >= WINDOW:
            table = joined(waiting)
            waiting = [table.slice(WINDOW)]
            count -= WINDOW
            yield Window(table.slice(0, WINDOW), first)
            first += WINDOW
    if count or not first:
        yield Window(joined(waiting or [pa.table(dict.fromkeys(columns, pa.nulls(0, pa.string())))]), first)


def spellings(tables: Iterable[pa.Table], run: Run | None = None) -> list[Spelling]:
    """Those of the columns that one or more tables share."""
    text_types = _core.TextTypes()
    *_, kinds = (text_types.add(run or quiet(1), Window(table)) for table in tables)
    return list(map(Spelling, kinds))


def typed(table: pa.Table, run: Run | None = None) -> pa.Table:
    """Text columns as integers if all their cells are plain whole numbers; as floats with fractions."""
    columns = table.columns
    for place, spelling in enumerate(spellings([table], run)):
        # Whole numbers past 64 bits keep their digits as text.
        with contextlib.suppress(pa.ArrowInvalid):
            if spelling in (Spelling.WHOLE, Spelling.FRACTION):
                columns[place] = columns[place].cast("int64" if spelling == Spelling.WHOLE else "float64")
    return pa.table(columns, table.column_names)
