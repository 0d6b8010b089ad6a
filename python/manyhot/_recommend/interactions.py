"""Reading events into summed pairs."""

from typing import Any, NamedTuple

import numpy as np

from manyhot import _core
from manyhot._base.running import Run
from manyhot._base.types import Name
from manyhot._io.frames import is_scipy, open_source
from manyhot._io.source import Source, shortened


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


def roles_of(state: _core.Recommender) -> Roles:
    return Roles(**state.roles())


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


def read_interactions(data: Any, roles: Roles, run: Run) -> _core.Interactions:
    source, roles = open_events(data, roles, run.threads)
    events = _core.Events()
    for window in source.windows(roles.in_source(source)):
        events.add(run, window)
    return events.finish(run, source.textual, data.shape if is_scipy(data) else None)
