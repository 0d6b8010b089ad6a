"""Reading events into summed pairs."""

import dataclasses
import warnings
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.archive import Array
from manyhot._base.checks import Name
from manyhot._base.running import Run
from manyhot._io.frames import is_scipy, open_source
from manyhot._io.source import Source, joined, shortened
from manyhot._io.spelling import typed
from manyhot._io.values import plain, take
from manyhot._recommend.ids import UNSEEN, Ids


class Roles(NamedTuple):
    """The columns of the users, the items and the values."""

    user: Name = "user"
    item: Name = "item"
    value: Name | None = None

    def changed(self, user: Name | None, item: Name | None, value: Name | None) -> "Roles":
        return Roles(
            self.user if user is None else user,
            self.item if item is None else item,
            self.value if value is None else value,
        )

    def in_source(self, source: Source) -> list[str]:
        for role, name in zip(("user", "item"), self, strict=False):
            if name == role and source.find(name) is None:
                raise ValueError(
                    f"{source.title} has no column '{role}'; name one of {shortened(source.names)} in {role}="
                )
        names = [source.resolve(name) for name in self if name is not None]
        if len(set(names)) < len(names):
            raise ValueError(f"user, item and value must be different columns, not {names}")
        return names


@dataclasses.dataclass(frozen=True)
class Interactions:
    users: Ids
    items: Ids
    pairs: _core.Pairs
    # The rows that were read.
    rows: int

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    def checked(self) -> "Interactions":
        if not len(self.pairs):
            raise ValueError("there are no rows to fit on: none has a user, an item and a value above 0")
        return self

    def moved(self, users: Array, items: Array, shape: tuple[int, int], run: Run) -> _core.Pairs:
        return _core.Pairs.merged(run, [(self.pairs, users, items)], shape)

    def plus(self, other: "Interactions", run: Run) -> tuple["Interactions", Array, Array]:
        """The events of both, and where these users and these items went."""
        users, old_users, new_users = self.users.extended(other.users, run)
        items, old_items, new_items = self.items.extended(other.items, run)
        parts = [(self.pairs, old_users, old_items), (other.pairs, new_users, new_items)]
        pairs = _core.Pairs.merged(run, parts, (len(users), len(items)))
        return Interactions(users, items, pairs, self.rows + other.rows), old_users, old_items


def open_events(data: Any, roles: Roles, threads: int | None) -> tuple[Source, Roles]:
    """A scipy matrix is a table of its entries."""
    if not is_scipy(data):
        return open_source(data, threads), roles
    entries = data.tocoo()
    columns = {
        "user": entries.row.astype(np.int64),
        "item": entries.col.astype(np.int64),
        "value": entries.data,
    }
    return open_source(columns), Roles(value="value")


def read_interactions(data: Any, roles: Roles, run: Run) -> Interactions:
    source, roles = open_events(data, roles, run[0])
    names, events, rows = roles.in_source(source), _core.Events(), 0
    firsts: tuple[list[pa.Table], ...] = ([], [])
    for table, first in source.windows(names):
        for side, new in enumerate(events.add(run, (table, first))):
            firsts[side].append(pa.table({"id": take(table.column(side), new)}))
        rows += table.num_rows
    if events.anonymous():
        warnings.warn(
            f"{events.anonymous():,} rows with no '{names[0]}' or no '{names[1]}' were dropped", stacklevel=4
        )
    sides = []
    for side, (parts, active) in enumerate(zip(firsts, events.active(), strict=True)):
        column = joined(parts).column(0)
        if is_scipy(data):
            # Every row and column of a matrix is an id, even one with no entries.
            sides.append(
                (Ids(pa.array(np.arange(data.shape[side])), pa.int64()), column.to_numpy().astype(np.uint32))
            )
            continue
        values = plain(column).filter(active).combine_chunks()
        values = typed(values) if source.textual else values
        ids, places = Ids.sorting(values, values.type if source.textual else column.type)
        positions = np.full(len(active), UNSEEN, np.uint32)
        positions[active] = places
        sides.append((ids, positions))
    (users, user_places), (items, item_places) = sides
    return Interactions(
        users, items, events.drain(run, user_places, item_places, (len(users), len(items))), rows
    )
