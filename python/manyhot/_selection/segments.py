"""The segments of a test set, and a table of their metrics."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import Run
from manyhot._base.types import Integers, Names
from manyhot._io.source import Source, Window
from manyhot._io.values import take_rows

# Each segment becomes a dict of Python objects, so more would take gigabytes.
_MAX_SEGMENTS = 1_000_000


class Segments(NamedTuple):
    # Each row's values of the columns that tell the segments apart, and the number of its segment.
    keys: pa.Table
    of_rows: Integers
    sizes: Integers

    @classmethod
    def of(cls, source: Source, by: Names, run: Run) -> Self:
        keys = source.whole([source.resolve(name) for name in checks.names("by", by)])
        of_rows, sizes = _core.partition(run, Window(keys))
        if len(sizes) > _MAX_SEGMENTS:
            raise ValueError(
                f"by={keys.column_names} makes {len(sizes):,} segments, and the most is {_MAX_SEGMENTS:,}"
            )
        return cls(keys, of_rows, sizes)

    def table(self, figures: Sequence[Mapping[str, object]], numbers: Sequence[int]) -> pa.Table:
        """A row for each of some segments, given by their numbers, the largest first."""
        metrics = pa.Table.from_pylist(figures)
        keys = take_rows(self.keys, np.unique(self.of_rows, return_index=True)[1][list(numbers)])
        numeric = [
            column.cast(pa.float64()) if pa.types.is_null(column.type) else column
            for column in metrics.columns
        ]
        table = pa.table([*keys.columns, *numeric], keys.column_names + metrics.column_names)
        return take_rows(table, np.argsort(-self.sizes[list(numbers)], kind="stable"))
