"""The items that `allow` and `deny` name: for everyone, or user by user."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.running import quiet
from manyhot._base.types import Column, Ids, TableLike
from manyhot._io.frames import is_scipy, open_source
from manyhot._io.source import Source, Window, alone, folded, shortened
from manyhot._recommend.files import column_of, names_files
from manyhot._recommend.ids import UNSEEN, as_ids
from manyhot._recommend.interactions import Roles

# What `allow` and `deny` take: items, a dict from user to items, or a table or file of either.
ItemRule: TypeAlias = Ids | TableLike


class Rule(NamedTuple):
    items: Window
    # The user of each item, unless they are for everyone.
    users: Window | None = None


def _of_table(name: str, table: object, roles: Roles) -> Rule:
    source = open_source(table)
    for user, item in [(roles.user, roles.item), ("user", "item")]:
        if source.find(user) and source.find(item):
            pairs = source.whole([source.resolve(user), source.resolve(item)])
            return Rule(alone(name, pairs.column(1)), alone(name, pairs.column(0)))
    raise TypeError(
        f"{name} is a table of {shortened(source.names)}; for rules by user it needs the columns "
        f"{roles.user!r} and {roles.item!r}, and for items alone pass one column of it"
    )


def table_in(files: Source, roles: Roles) -> pa.Table:
    """The items of a rule's files, and then their users if they have any."""
    item = column_of(files, "item", roles.item)
    user = files.find(roles.user) or files.find("user")
    for name in () if user else files.names:
        if name != item and folded(name).startswith(("user", folded(str(roles.user)))):
            raise ValueError(
                f"{files.title} has the column {name!r}; name it {roles.user!r} if it holds users, or drop it"
            )
    return files.whole([item] if user is None else [item, user])


def check_spelling(title: str, items: Column, known: _core.Ids) -> None:
    """Unknown items are ignored, so one that a file has padded would slip through a rule."""
    is_known = known.find(quiet(1), alone("items", items)) != UNSEEN
    unknown = [item for item in items.filter(~is_known).to_pylist() if isinstance(item, str)]
    # Beside known items, one with leading zeros may well be another.
    bare = [item.strip() if is_known.any() else item.strip().lstrip("0") for item in unknown]
    for place in np.flatnonzero(known.find(quiet(1), as_ids("items", bare)) != UNSEEN)[:1]:
        raise ValueError(
            f"{title} has the item {unknown[place]!r} where the model has {bare[place]!r}; "
            "write the ids alike"
        )


def _of_files(name: str, paths: object, roles: Roles, known: _core.Ids) -> Rule:
    files = open_source(paths)
    table = table_in(files, roles)
    check_spelling(files.title, table.column(0), known)
    return Rule(*(alone(name, column) for column in table.columns))


def _of_lists(name: str, lists: Mapping[object, object]) -> Rule:
    if any(isinstance(items, str | bytes) or not isinstance(items, Iterable) for items in lists.values()):
        raise TypeError(
            f"{name} is a dict, so it must map each user to a list of items; or pass a list of items"
        )
    listed = {
        user: items if isinstance(items, list) else as_ids(name, items).table[0].to_pylist()
        for user, items in lists.items()
    }
    items = as_ids(name, [item for items in listed.values() for item in items])
    return Rule(items, as_ids(name, [user for user, items in listed.items() for _ in items]))


def rule_of(name: str, given: object, roles: Roles, items: _core.Ids) -> Rule | None:
    if given is None:
        return None
    if isinstance(given, Source) or names_files(given, items):
        return _of_files(name, given, roles, items)
    if is_scipy(given):
        raise TypeError(f"{name} is a matrix; pass a table of users and items, or a list of items")
    if isinstance(given, Mapping):
        are_columns = bool(given.keys() & {roles.user, roles.item, "user", "item"})
        return _of_table(name, given, roles) if are_columns else _of_lists(name, given)
    return _of_table(name, given, roles) if hasattr(given, "columns") else Rule(as_ids(name, given))
