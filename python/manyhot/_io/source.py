"""Any input as named columns that arrive a window of rows at a time."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from manyhot._base.checks import is_name
from manyhot._base.types import Name
from manyhot._io.values import usable

# The core learns and shuffles this many rows as one step, so streams are cut at the same places.
WINDOW = 1 << 18
MAX_COLUMNS = 100_000


class Window(NamedTuple):
    """Some rows, and the number of the first of them."""

    table: pa.Table
    first_row: int = 0


def alone(name: str, column: pa.Array | pa.ChunkedArray, first_row: int = 0) -> Window:
    """One column, as the core takes it."""
    return Window(pa.table([column], [name]), first_row)


def folded(name: str) -> str:
    return name.strip().casefold()


def matching(name: str, names: Sequence[str]) -> str | None:
    """The one of `names` that is `name`, but perhaps for letter case and spaces around it."""
    alike = [name] if name in names else [known for known in names if folded(known) == folded(name)]
    return alike[0] if len(alike) == 1 else None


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
    default_label: str | None = None

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        if len(names) > MAX_COLUMNS:
            raise ValueError(
                f"{self.title} has {len(names)} columns, and the most is {MAX_COLUMNS}; pass a sparse matrix"
            )
        self._known = collections.Counter(self.names)
        for name in (name for name, count in self._known.items() if count > 1):
            raise ValueError(f"two columns of {self.title} are named '{name}'; rename or drop one")

    def windows(self, columns: Sequence[str]) -> Iterator[Window]:
        """At least one window, which may be empty."""
        raise NotImplementedError

    def find(self, name: Name) -> str | None:
        if str(name) in self._known:
            return str(name)
        return self.names[name] if not isinstance(name, str) and 0 <= name < len(self.names) else None

    def resolve(self, name: Name) -> str:
        """The column that a name or a position stands for."""
        if not is_name(name):
            raise TypeError(f"expected a column name, not {name!r}")
        found = self.find(name)
        if found is None:
            alike = [known for known in self.names if folded(known) == folded(str(name))]
            hint = f"did you mean '{alike[0]}'?" if alike else f"its columns are {shortened(self.names)}"
            raise ValueError(f"{self.title} has no column {name!r}; {hint}")
        return found

    def whole(self, columns: Sequence[str] | None = None) -> pa.Table:
        return joined([table for table, _ in self.windows(self.names if columns is None else columns)])


class Columns(Source):
    """Columns in memory, each converted only if it is used."""

    def __init__(
        self, names: Sequence[str], rows: int, column: Callable[[int], pa.ChunkedArray], first_row: int = 0
    ) -> None:
        super().__init__(names)
        self.rows = rows
        self._column = column
        self._first_row = first_row
        self._positions = {name: position for position, name in enumerate(names)}

    def windows(self, columns: Sequence[str]) -> Iterator[Window]:
        yield Window(
            pa.table([self._column(self._positions[name]) for name in columns], list(columns)),
            self._first_row,
        )


class Stream(Source):
    """Batches that can be read once."""

    title = "the stream"

    def __init__(self, schema: pa.Schema, batches: Iterable[pa.Table]) -> None:
        super().__init__(schema.names)
        self._schema = schema
        self._batches = batches

    def windows(self, columns: Sequence[str]) -> Iterator[Window]:
        tables = (selected(table, columns) for table in self._batches)
        return rebatched(tables, selected(self._schema.empty_table(), columns))


def selected(table: pa.Table, columns: Sequence[str]) -> pa.Table:
    for name in set(columns).difference(table.column_names):
        raise ValueError(f"a batch has no column '{name}'; every batch needs the same columns")
    return pa.table([usable(table[name]) for name in columns], list(columns))


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise TypeError(f"the parts of the input differ in type ({error}); cast them alike") from error


def rebatched(tables: Iterable[pa.Table], empty: pa.Table) -> Iterator[Window]:
    """Windows of exactly WINDOW rows, and then the rest."""
    waiting: list[pa.Table] = []
    count = first = 0
    for table in tables:
        waiting.append(table)
        count += table.num_rows
        while count >= WINDOW:
            table = joined(waiting)
            waiting = [table.slice(WINDOW)]
            count = count - WINDOW
            yield Window(table.slice(0, WINDOW), first)
            first += WINDOW
    if count or not first:
        yield Window(joined(waiting or [empty]), first)
