"""How the distribution of each column has changed between two tables."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.types import Column, Floats, Frame, Integers, TableLike
from manyhot._io import compute as pc
from manyhot._io.frames import open_source
from manyhot._io.source import alone, shortened
from manyhot._io.values import is_list, plain
from manyhot._selection.tables import in_kind_of

# The bins that quantities and ids are compared in. More would differ by chance alone.
_BINS = 20
_COMMON_VALUES = 100
# A rarer id shares one bin with all the others, unless it has a tenth of a small table's rows.
_MIN_ROWS_A_VALUE = 20
# From here on every 32-bit float is whole, so that being whole no longer suggests an id.
_MAX_EXACT_FLOAT32 = 2**24
_MISSING_KEY = 0


class Change(NamedTuple):
    unseen: float
    shift: float
    missing_before: float
    missing_after: float


def _items(column: Column) -> Column:
    """The values of a column, or the items of its lists, or the keys of its maps."""
    if pa.types.is_map(column.type):
        column = column.cast(pa.list_(pa.struct([column.type.key_field, column.type.item_field])))
    column = plain(column)
    column = pc.list_flatten(column) if is_list(column.type) else column
    if pa.types.is_struct(column.type):
        return pc.struct_field(column, [max(column.type.get_field_index("index"), 0)])
    return column


def _total_variation(before: Integers, after: Integers) -> float:
    """The share of the rows that would have to change bins for the two to match."""
    count = max(before.max(), after.max()) + 1
    shares = [np.bincount(bins, minlength=count) / len(bins) for bins in (before, after)]
    return min(float(np.abs(shares[0] - shares[1]).sum() / 2), 1.0)


def _change_in_numbers(before: Floats, after: Floats) -> Change:
    known = before[np.isfinite(before)]
    edges = np.unique(np.quantile(known, np.linspace(0, 1, _BINS + 1)[1:-1])) if len(known) else np.zeros(1)
    # An edge that many rows share is a bin of its own, so that a move to either side of it shows.
    shared = edges[[np.mean(known == edge) >= 1 / _BINS for edge in edges]] if len(known) else edges
    edges = np.union1d(edges, np.nextafter(shared, -np.inf))
    bins = [
        np.where(np.isnan(numbers), 0, 1 + np.searchsorted(edges, numbers)) for numbers in (before, after)
    ]
    unseen = np.mean((after < known.min(initial=np.inf)) | (after > known.max(initial=-np.inf)))
    return Change(
        float(unseen), _total_variation(*bins), float(np.isnan(before).mean()), float(np.isnan(after).mean())
    )


def _change_in_ids(before: Integers, after: Integers) -> Change:
    keys, values = np.unique(np.concatenate([before, after]), return_inverse=True)
    sides = np.split(values, [len(before)])
    shares = [np.bincount(side, minlength=len(keys)) / len(side) for side in sides]
    rows = (shares[0] + shares[1]) * min(len(before), len(after))
    common = np.argsort(-rows, kind="stable")[:_COMMON_VALUES]
    common = common[rows[common] >= min(_MIN_ROWS_A_VALUE, min(len(before), len(after)) / 10)]
    bins = np.zeros(len(keys), np.intp)
    bins[common] = np.arange(1, len(common) + 1)
    return Change(
        float(shares[1][(shares[0] == 0) & (keys != _MISSING_KEY)].sum()),
        _total_variation(*(bins[side] for side in sides)),
        float(np.mean(before == _MISSING_KEY)),
        float(np.mean(after == _MISSING_KEY)),
    )


def _change(name: str, before: Column, after: Column) -> Change:
    sides = [alone(name, items if len(items) else pa.nulls(1)) for items in (_items(before), _items(after))]
    kinds = [side.table.column(0).type for side in sides]
    if not all(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind) for kind in kinds
    ):
        return _change_in_ids(*map(_core.keys, sides))
    numbers = list(map(_core.numbers, sides))
    as_numbers = _change_in_numbers(*numbers)
    are_quantities = [
        not pa.types.is_integer(kind) and ((side % 1 > 0) | (abs(side) >= _MAX_EXACT_FLOAT32)).any()
        for kind, side in zip(kinds, numbers, strict=True)
    ]
    if any(are_quantities):
        return as_numbers
    # Whole numbers may be ids or quantities, so the larger shift counts.
    as_ids = _change_in_ids(*map(_core.keys, sides))
    return as_ids._replace(shift=max(as_ids.shift, as_numbers.shift))


def _change_in_dropped_column(name: str, before: Column) -> Change:
    missing = _change(name, before, before).missing_before
    return Change(unseen=0.0, shift=1 - missing, missing_before=missing, missing_after=1.0)


def drift(before: TableLike, after: TableLike) -> Frame:
    """How each column of a table has changed in a later one: a row for each `column`, largest change first.

    `unseen` is the share of the later rows whose value the earlier ones lack, or whose quantity is outside
    their range. `shift` goes from 0 to 1: the share of the rows that would have to change for the two
    distributions to match, over the 100 most common values or 20 quantile bins. `missing_before` and
    `missing_after` are shares too. A column that has gone is missing in every row.
    The result is a pandas or polars frame if a table is one.

    Args:
        before: A table or files, such as the training rows. It is held in memory.
        after: Likewise, such as today's rows.
    """
    earlier = open_source(before)
    later = open_source(after)
    names = [name for name in earlier.flat_names() if name != earlier.tag]
    shared = [name for name in names if later.find(name)]
    if not shared:
        raise ValueError(
            f"the two have no column in common: {shortened(earlier.names)} and {shortened(later.names)}"
        )
    old = earlier.whole(names)
    new = later.whole(list(map(later.resolve, shared))).rename_columns(shared)
    for title, table in (("before", old), ("after", new)):
        if not table.num_rows:
            raise ValueError(f"{title} has no rows to compare")
    changes = [
        _change(name, old[name], new[name]) if name in shared else _change_in_dropped_column(name, old[name])
        for name in names
    ]
    found = pa.table(
        {"column": names} | dict(zip(Change._fields, map(list, zip(*changes, strict=True)), strict=True))
    )
    order = np.argsort([-max(change.shift, change.unseen) for change in changes], kind="stable")
    return in_kind_of(found.take(order), before, after)
