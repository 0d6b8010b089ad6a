"""Ids as users give them, and back in the type that they came in."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.types import Integers
from manyhot._io.frames import is_from
from manyhot._io.source import Window, alone
from manyhot._io.values import plain, to_column

# The position of an id that a model does not know.
UNSEEN = 2**32 - 1


def _has_ids_in_index(given: Any) -> bool:
    """Tells such as `value_counts()` from a column of a frame."""
    if not is_from(given, "pandas", "Series") or is_from(given.index, "pandas", "RangeIndex"):
        return False
    return given.name is None or given.index.name is not None


def as_ids(name: str, given: object) -> Window:
    """One id or several, as a column."""
    if isinstance(given, str | bytes | pa.Scalar) or not isinstance(given, Iterable):
        given = [given]
    elif len(getattr(given, "shape", ())) == 2:
        raise TypeError(f"{name} must be ids, not a table; pass one column of it")
    elif _has_ids_in_index(given):
        raise TypeError(
            f"{name} is a pandas Series whose ids could be its index or its values; "
            "pass its .index or its .tolist(), or for a history of items and counts its .to_dict()"
        )
    column = to_column(name, given if hasattr(given, "__array__") else list(given))
    if pa.types.is_boolean(column.type):
        raise TypeError(f"{name} is a mask of True and False; pass the ids that it picks, as in items_[mask]")
    return alone(name, column)


def sorted_ids(ids: _core.Ids) -> pa.Array:
    return ids.at(ids.order())


def ids_at(ids: _core.Ids, positions: Integers) -> pa.Array:
    values = ids.at(positions)
    return values if ids.given_type() is None else restored(ids, values)


def restored(ids: _core.Ids, values: pa.Array) -> pa.Array:
    """Values in the type that the ids were given in, if it holds them all exactly."""
    plain_type = ids.values().type
    kind = ids.given_type() or plain_type
    if values.type == kind:
        return values
    try:
        cast = plain(values).cast(plain_type)
        if not np.array_equal(_core.keys(alone("id", cast)), _core.keys(alone("id", values))):
            return values
        return (cast.dictionary_encode() if pa.types.is_dictionary(kind) else cast).cast(kind)
    except (pa.ArrowException, ValueError):
        return values
