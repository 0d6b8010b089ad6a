"""Splitting rows into the groups that agree in some columns."""

import functools
from collections.abc import Iterator

import numpy as np

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import quiet
from manyhot._base.types import Array, Names, TableLike
from manyhot._io.frames import open_source
from manyhot._io.source import Window


class Partition:
    """The groups of a table. Iterating gives the row numbers of each.

    Attributes:
        ids: The group of each row; groups are numbered from 0 in order of first appearance.
        sizes: The number of rows in each group.
    """

    def __init__(self, ids: Array, sizes: Array) -> None:
        self.ids = ids
        self.sizes = sizes

    @functools.cached_property
    def _rows(self) -> tuple[Array, Array]:
        rows = _core.rows_by_group(self.ids.view(np.uint32), len(self)).view(np.int32)
        return rows, np.cumsum(self.sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, group: int) -> Array:
        rows, ends = self._rows
        return rows[ends[group] - self.sizes[group] : ends[group]]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"<Partition of {len(self.ids)} rows into {len(self)} groups>"


def partition(X: TableLike, by: Names, *, threads: int | None = None) -> Partition:
    """Groups the rows whose values agree in the columns `by`. Different values never share a group.

    Example:
        >>> import manyhot as mh
        >>> groups = mh.partition({"site": ["a", "b", "a"]}, "site")
        >>> groups.ids.tolist(), [rows.tolist() for rows in groups]
        ([0, 1, 0], [[0, 2], [1]])
    """
    source = open_source(X, threads)
    table = source.whole([source.resolve(name) for name in checks.names("by", by)])
    ids, sizes = _core.partition(quiet(threads), Window(table))
    return Partition(ids.view(np.int32), sizes)
