"""Rows that a random split must keep together: the copies of one event, and the sums of one cell."""

import numpy as np
import pyarrow as pa

from manyhot._base.types import Array

# Rows of the same features that are more than this share of a table are many events, not copies of one.
_LARGEST_SHARE = 0.01
# Separate events of the same features differ in their labels nearly as often as any two rows do, and
# copies never. Below this ratio of the two, the features would have to explain most of the label.
_COPIES_DIFFER = 1 / 3


def _first_alike(table: pa.Table) -> Array:
    """For each row, the first with the same cells. DuckDB hashes lists and floats too."""
    import duckdb

    numbered = table.rename_columns([f"c{place}" for place in range(table.num_columns)])
    with duckdb.connect(config={"threads": 1}) as connection:
        hashes = pa.table(connection.from_arrow(numbered).select("hash(*columns(*))")).column(0)
    _, firsts, groups = np.unique(hashes.to_numpy(), return_index=True, return_inverse=True)
    return firsts[groups]


def _others(groups: Array) -> Array:
    """For each row, how many more its group has."""
    return np.bincount(groups)[groups] - 1


def leaders(features: pa.Table, labels: pa.Table, is_weighted: bool) -> Array:
    """For each row, the row whose side of a split it takes."""
    alone = np.arange(features.num_rows)
    cells = _first_alike(features)
    classes = _first_alike(labels)
    in_cell = _others(cells)
    alike = _others(_first_alike(pa.table([cells, classes], ["cell", "class"])))
    is_repeat = (in_cell > 0) & (in_cell <= max(1, _LARGEST_SHARE * len(alone)))
    if not is_repeat.any():
        return alone
    differ_in_cell = 1 - np.mean(alike[is_repeat] / in_cell[is_repeat])
    differ_at_all = 1 - np.mean(_others(classes)) / (len(alone) - 1)
    are_copies = differ_in_cell < _COPIES_DIFFER * differ_at_all
    are_sums = is_weighted and not alike.any()
    return np.where(is_repeat, cells, alone) if are_copies or are_sums else alone
