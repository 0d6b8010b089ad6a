"""The users or the items of a model, in the type that they came in."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.archive import Array, Arrays, load_values, read_type, save_values, type_bytes
from manyhot._base.running import Run, quiet, silenced
from manyhot._io import compute as pc
from manyhot._io.frames import is_from
from manyhot._io.values import alone, plain, to_column

UNSEEN = 2**32 - 1


def _has_ids_in_index(given: Any) -> bool:
    """Tells such as `value_counts()` from a column of a frame."""
    if not is_from(given, "pandas", "Series") or is_from(given.index, "pandas", "RangeIndex"):
        return False
    return given.name is None or given.index.name is not None


def as_ids(name: str, given: Any) -> Any:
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
    return to_column(name, given if hasattr(given, "__array__") else list(given))


class Ids:
    """Sorted, distinct ids."""

    def __init__(self, values: pa.Array, given_type: pa.DataType) -> None:
        self.values, self.given_type = values, given_type

    @classmethod
    def sorting(cls, values: pa.Array, given_type: pa.DataType) -> tuple["Ids", Array]:
        """The ids of distinct values, and where each value went."""
        order = pc.sort_indices(values).to_numpy()
        positions = np.empty(len(order), np.uint32)
        positions[order] = np.arange(len(order), dtype=np.uint32)
        return cls(values.take(order), given_type), positions

    def __len__(self) -> int:
        return len(self.values)

    @functools.cached_property
    def keys(self) -> Array:
        return _core.keys(alone("id", self.values))

    @functools.cached_property
    def _index(self) -> _core.Ids:
        return _core.Ids(quiet(1), alone("id", self.values))

    def find(self, name: str, column: Any, run: Run, first_row: int = 0) -> Array:
        """The position of each value, or UNSEEN."""
        return self._index.find(silenced(run), alone(name, column, first_row))

    def known(self, name: str, given: Any, run: Run) -> Array:
        """The sorted positions of those of the given ids that are here."""
        found = self.find(name, as_ids(name, given), run)
        return np.unique(found[found != UNSEEN])

    def at(self, positions: Array) -> pa.Array:
        return self.restored(self.values.take(positions))

    def restored(self, values: Any) -> Any:
        """Values in the type that the ids were given in, if it holds them all exactly."""
        kind = self.given_type
        if values.type == kind:
            return values
        try:
            cast = plain(values).cast(self.values.type)
            if not np.array_equal(_core.keys(alone("id", cast)), _core.keys(alone("id", values))):
                return values
            return (cast.dictionary_encode() if pa.types.is_dictionary(kind) else cast).cast(kind)
        except (pa.ArrowException, ValueError):
            return values

    def extended(self, other: "Ids", run: Run) -> tuple["Ids", Array, Array]:
        """These ids and the other's together, and where each of the two went."""
        found = self.find("id", other.values, run)
        new = plain(self.restored(other.values.filter(found == UNSEEN)))
        if new.type == self.values.type or not len(new):
            values, kind = (
                pa.concat_arrays([self.values, new] if len(new) else [self.values]),
                self.given_type,
            )
        else:
            kind = (
                pa.int64()
                if all(pa.types.is_signed_integer(part.type) for part in (self.values, new))
                else pa.large_string()
            )
            values = pa.concat_arrays([self.values.cast(kind), new.cast(kind)])
            if not np.array_equal(_core.keys(alone("id", values))[: len(self)], self.keys):
                raise TypeError(
                    f"the new ids are {new.type}, and the model's are {self.values.type}; cast them alike"
                )
        ids, positions = Ids.sorting(values, kind)
        return ids, positions[: len(self)], ids.find("id", other.values, run)

    def to_numpy(self) -> Array:
        return self.values.to_numpy(zero_copy_only=False, writable=True)

    def export(self, name: str) -> Arrays:
        return save_values(name, self.values) | {f"{name}.given_type": type_bytes(self.given_type)}

    @classmethod
    def restore(cls, name: str, arrays: Arrays) -> "Ids":
        return cls(load_values(name, arrays), read_type(arrays[f"{name}.given_type"]))
