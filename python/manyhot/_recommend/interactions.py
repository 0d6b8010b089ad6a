"""Reading events into summed pairs."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.running import Run
from manyhot._base.types import Ids, Name, TableLike
from manyhot._io.frames import is_scipy, open_source
from manyhot._io.source import Source, Window, shortened
from manyhot._recommend.ids import as_ids

# Those that every recommender takes. The rest are a Ranker's.
PAIR_ROLES = ("user", "item", "value", "time")


class Roles(NamedTuple):
    """The columns of the users, the items, the values, the times, the sessions and the kinds of event."""

    user: Name = "user"
    item: Name = "item"
    value: Name | None = None
    time: Name | None = None
    session: Name | None = None
    kind: Name | None = None

    def changed(self, *names: Name | None) -> "Roles":
        """With any of the names that are given, in the order of the fields."""
        return self._replace(
            **{role: name for role, name in zip(self._fields, names, strict=False) if name is not None}
        )

    def given(self) -> dict[str, Name]:
        """As arguments of `fit`."""
        return {role: name for role, name in self._asdict().items() if name is not None}

    def without_absent(self, source: Source, *roles: str) -> "Roles":
        """Without those of some roles whose columns `source` lacks."""
        return Roles(
            **{role: name for role, name in self.given().items() if role not in roles or source.find(name)}
        )

    def with_users_of(self, source: Source) -> "Roles":
        """The sessions stand for the users if none were named, and `source` has no such column."""
        if self.session is None or self.user != "user" or source.find(self.user):
            return self
        return self._replace(user=self.session)

    def of_pairs(self) -> "Roles":
        """Just the users, the items and the values, which is all that a matrix has."""
        return Roles(self.user, self.item, self.value)

    def in_source(self, source: Source) -> list[str]:
        """The columns of the users, the items and any values."""
        for role, name in zip(("user", "item"), self, strict=False):
            if name == role and source.find(name) is None:
                raise ValueError(
                    f"{source.title} has no column '{role}'; name one of {shortened(source.names)} in {role}="
                )
        names = [source.resolve(name) for name in (self.user, self.item, self.value) if name is not None]
        if len(set(names)) < len(names):
            raise ValueError(f"user, item and value must be different columns, not {names}")
        return names


class Aims(NamedTuple):
    """The kinds of event to aim for, and to avoid."""

    wanted: Ids | None = None
    unwanted: Ids | None = None

    def checked(self, roles: Roles) -> "Aims":
        if roles.kind is None and any(kinds is not None for kinds in self):
            raise ValueError("wanted and unwanted need the column of kinds; name it in kind=")
        return self

    def builder(self, is_first: bool = True) -> _core.InteractionsBuilder:
        """It keeps the events' order. Those of a first fit should have the kinds that are named."""
        wanted, unwanted = (
            None if kinds is None else as_ids(name, kinds) for name, kinds in self._asdict().items()
        )
        if wanted is not None and not len(wanted.table):
            raise ValueError("wanted is empty; name a kind, or leave it out")
        return _core.InteractionsBuilder.aiming_for(wanted, unwanted, is_first)


class Features(NamedTuple):
    """Tables that describe the users and the items."""

    users: TableLike | None = None
    items: TableLike | None = None

    def added_to(
        self, data: _core.Interactions, roles: Roles, run: Run, earlier: _core.Interactions | None = None
    ) -> _core.Interactions:
        """`earlier` has the features that these will be added to."""
        for role, given, name in (("user", self.users, roles.user), ("item", self.items, roles.item)):
            if given is None:
                continue
            source = open_source(given, run.threads)
            if (own := source.find(name)) is None:
                raise ValueError(
                    f"{role}_features needs the column of ids, {name!r}; it has {shortened(source.names)}"
                )
            others = [column for column in source.names if column != own]
            table = source.whole([own, *others])
            ids = data.users if role == "user" else data.items
            data = ids.with_features(run, Window(table), source.textual, earlier)
        return data


def roles_of(state: _core.Recommender) -> Roles:
    return Roles(**state.columns())


def _entries(matrix: Any) -> Source:
    entries = matrix.tocoo()
    ids = {"user": entries.row.astype(np.int64), "item": entries.col.astype(np.int64)}
    return open_source(ids | {"value": entries.data})


def open_events(data: TableLike | Source, roles: Roles, threads: int | None) -> tuple[Source, Roles]:
    """A scipy matrix is a table of its entries."""
    if not is_scipy(data):
        return open_source(data, threads), roles
    if roles.time is not None:
        raise ValueError("a matrix has no times; pass a table of events, or leave out time=")
    if roles.session is not None or roles.kind is not None:
        raise ValueError("a matrix has no sessions or kinds; pass a table of events")
    return _entries(data), Roles(value="value")


def read_interactions(
    data: TableLike | Source, roles: Roles, run: Run, events: _core.InteractionsBuilder | None = None
) -> _core.Interactions:
    """`events` gathers them. By default their order is not kept."""
    source, roles = open_events(data, roles, run.threads)
    events = events or _core.InteractionsBuilder()
    details = [
        None if name is None else source.resolve(name) for name in (roles.time, roles.session, roles.kind)
    ]
    is_anonymous = roles.session is not None and not source.find(roles.user)
    names = (roles.changed(roles.session) if is_anonymous else roles).in_source(source)
    for table, first in source.windows(list(dict.fromkeys([*names, *filter(None, details)]))):
        pairs = table.select(names)
        if is_anonymous:
            pairs = pairs.set_column(0, str(roles.user), pa.nulls(len(pairs), pa.int64()))
        columns = [None if name is None else Window(table.select([name]), first) for name in details]
        events.add(run, Window(pairs, first), columns)
    return events.finish(run, source.textual, getattr(data, "shape", None) if is_scipy(data) else None)


def read_in_order(
    data: TableLike | Source, roles: Roles, run: Run, state: _core.Recommender
) -> _core.Interactions:
    """Events to put to a fitted model: a history, or a test set."""
    return read_interactions(data, roles, run, _core.InteractionsBuilder.following(state.data))
