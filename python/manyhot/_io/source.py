"""Any input as named columns that arrive a window of rows at a time."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from manyhot._base.checks import is_name
from manyhot._base.types import Name
from manyhot._io import compute as pc
from manyhot._io.values import Column, Values, is_list, plain, to_column, usable

# The core learns and shuffles this many rows as one step, so streams are cut at the same places.
WINDOW = 1 << 18
MAX_COLUMNS = 100_000
# Keys of a schema's metadata.
_WEIGHT = b"manyhot:weight"
_TAG = b"manyhot:tag"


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


def _field_paths(fields: Iterable[pa.Field], above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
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

    def __init__(self, names: Sequence[str], types: Iterable[pa.Field] | None = None) -> None:
        self.names = list(names)
        # The fields of structs are columns too, named like `user.country`.
        self.fields = {".".join(path): path for path in _field_paths(types or ())}
        if len(names) > MAX_COLUMNS:
            raise ValueError(
                f"{self.title} has {len(names)} columns, and the most is {MAX_COLUMNS}; pass a sparse matrix"
            )
        self._known = collections.Counter(self.names)
        for name in (name for name, count in self._known.items() if count > 1):
            raise ValueError(f"two columns of {self.title} are named '{name}'; rename or drop one")

    def read_like(self, other: "Source") -> None:
        """Takes on the meanings that another's format gives to columns."""
        self.default_label = other.default_label
        self.default_weight = other.default_weight
        self.tag = other.tag

    def marked(self, table: pa.Table) -> pa.Table:
        """A table of its rows that says which columns are the weights and the tags, and so no features."""
        marks = {key: name for key, name in ((_WEIGHT, self.default_weight), (_TAG, self.tag)) if name}
        return table.replace_schema_metadata(marks) if marks else table

    def read_marks(self, schema: pa.Schema) -> None:
        marks = schema.metadata or {}
        self.default_weight, self.tag = (
            self.find(marks[key].decode()) if key in marks else None for key in (_WEIGHT, _TAG)
        )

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
        within = collections.defaultdict(list)
        for name, path in self.fields.items():
            within[path[0]].append(name)
        return [flat for name in self.names for flat in within.get(name, [name])]

    def outer_columns(self, columns: Sequence[str]) -> list[str]:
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
        if str(name) in self._known or str(name) in self.fields:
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

    def may_lack(self, names: Sequence[str]) -> bool:
        """Whether those of a model's columns that it does not name are just empty. It must name one."""
        return self.omits_empty_columns and any(map(self.find, names))

    def resolve_all(self, names: Sequence[str]) -> list[str]:
        return list(names) if self.may_lack(names) else list(map(self.resolve, names))

    def whole(self, columns: Sequence[str] | None = None) -> pa.Table:
        return joined([table for table, _ in self.windows(self.names if columns is None else columns)])


class Columns(Source):
    """Columns in memory, each converted only if it is used."""

    def __init__(
        self,
        names: Sequence[str],
        rows: int,
        column: Callable[[int], Values],
        first_row: int = 0,
        types: Iterable[pa.Field] | None = None,
    ) -> None:
        super().__init__(names, types)
        self.rows = rows
        self._column = column
        self._first_row = first_row
        self._positions = {name: position for position, name in enumerate(names)}

    def windows(self, columns: Sequence[str]) -> Iterator[Window]:
        outer = self.outer_columns(columns) if self.fields else list(columns)
        table = pa.table([to_column(name, self._column(self._positions[name])) for name in outer], outer)
        yield Window(self.selected(table, columns) if self.fields else table, self._first_row)

    def first_rows(self, columns: Sequence[str], count: int) -> pa.Table:
        cells = {}
        for name in filter(self._positions.__contains__, columns):
            # A column that cannot be read may never be asked for.
            with contextlib.suppress(ValueError, TypeError):
                values = self._column(self._positions[name])
                cells[name] = to_column(name, (values.iloc if hasattr(values, "iloc") else values)[:count])
        return pa.table(cells)


class Stream(Source):
    """Batches that can be read once."""

    title = "the stream"

    def __init__(self, schema: pa.Schema, batches: Iterable[pa.Table]) -> None:
        super().__init__(schema.names, schema)
        self._schema = schema
        self._batches = batches

    def windows(self, columns: Sequence[str]) -> Iterator[Window]:
        tables = (self.selected(table, columns) for table in self._batches)
        return rebatched(tables, self.selected(self._schema.empty_table(), columns))


def _as_text(column: Column) -> Column:
    return plain(column).cast(pa.large_list(pa.large_string()) if is_list(column.type) else pa.large_string())


def _joined_column(name: str, parts: list[Column]) -> Column:
    """Where no type holds the values of all the parts, text does, and keeps each one's identity."""
    for attempt in (lambda part: part, plain, _as_text):
        try:
            tables = [pa.table([attempt(part)], [name]) for part in parts]
            return pa.concat_tables(tables, promote_options="permissive").column(0)
        except pa.ArrowException:
            continue
    kinds = shortened(list(dict.fromkeys(str(part.type) for part in parts)))
    raise TypeError(
        f"the parts of the input differ in the type of column '{name}' ({kinds}); cast them alike"
    )


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    names = tables[0].column_names
    return pa.table([_joined_column(name, [table[name] for table in tables]) for name in names], names)


def as_one(windows: Iterable[Window]) -> Iterator[Window]:
    yield Window(joined([table for table, _ in windows]))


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
