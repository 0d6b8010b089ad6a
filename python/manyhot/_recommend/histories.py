"""The forms that a history for `recommend_for`, or for `recent=`, may take."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from manyhot import _core
from manyhot._base.running import Run, silenced
from manyhot._base.types import Ids, TableLike, Values
from manyhot._io.frames import is_scipy, open_source
from manyhot._io.source import Source, shortened
from manyhot._recommend.files import names_files
from manyhot._recommend.ids import as_ids
from manyhot._recommend.interactions import Roles, read_in_order, roles_of

# One user's items, or a dict from item to value; or a table of events.
History: TypeAlias = Ids | TableLike


class HistoryEvents(NamedTuple):
    events: TableLike | Source
    roles: Roles
    # Whether they are of one user, who has no id.
    anonymous: bool


def _of_one_user(columns: dict[str, Values], rows: int) -> HistoryEvents:
    """The columns are named after their roles."""
    roles = Roles(**{role: role for role in columns})
    return HistoryEvents(columns | {"user": np.zeros(rows, np.int8)}, roles, anonymous=True)


def _of_table(source: Source, roles: Roles) -> HistoryEvents:
    # Any other column may be an absent one under another name, whose times or kinds would then be ignored.
    named = [name for name in roles if name is not None]
    absent = [name for name in named if not source.find(name)]
    if absent and set(source.names) - set(map(source.find, named)):
        raise ValueError(
            f"the history lacks {shortened(absent)} among {shortened(source.names)}; "
            "name its columns as in fit, or to do without those, drop the other columns"
        )
    roles = roles.without_absent(source, "value", "kind", "time", "session")
    if roles.user not in absent:
        return HistoryEvents(source, roles, anonymous=False)
    names = {role: name for role, name in roles._asdict().items() if role != "user" and name is not None}
    table = source.whole(list(map(source.resolve, names.values())))
    return _of_one_user(dict(zip(names, table.columns, strict=True)), len(table))


def _as_events(name: str, history: Any, roles: Roles) -> HistoryEvents:
    if is_scipy(history):
        return HistoryEvents(history, roles.of_pairs(), anonymous=False)
    is_columns = isinstance(history, Mapping) and hasattr(history.get(roles.item), "__len__")
    is_table = isinstance(history, Source) or hasattr(history, "column_names") or hasattr(history, "columns")
    if is_columns or is_table:
        return _of_table(open_source(history), roles)
    items = as_ids(name, history).table.column(0)
    values = {"value": list(history.values())} if isinstance(history, Mapping) else {}
    return _of_one_user({"item": items, **values}, len(items))


def read_history(
    name: str, history: History, state: _core.Recommender, run: Run
) -> tuple[_core.Interactions, bool]:
    """The events, and whether they are of one user who has no id. `name` is that of the argument."""
    given = open_source(history, run.threads) if names_files(history, state.data.items) else history
    events, roles, anonymous = _as_events(name, given, roles_of(state))
    return read_in_order(events, roles, silenced(run), state), anonymous
