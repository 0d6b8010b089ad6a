"""Which columns a model leans on, and which have changed."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import advance, silenced
from manyhot._base.types import Array
from manyhot._io import compute as pc
from manyhot._io.frames import kind_of, open_source
from manyhot._io.inputs import locate
from manyhot._io.source import Window, alone, shortened
from manyhot._io.values import is_list, plain, take
from manyhot._predict.predictor import Predictor, Scored

# The parts that a column's rows are compared in. Finer ones would differ by chance alone.
_BINS = 20
_COMMON_VALUES = 100
_MISSING_KEY = 0


def _in_kind_of(table: pa.Table, *given: object) -> Any:
    """As a pandas or polars frame, if what was given is one."""
    kinds = list(map(kind_of, given))
    if "pandas" in kinds:
        return table.to_pandas()
    if "polars" in kinds:
        import polars

        return polars.from_arrow(table)
    return table


def importance(
    model: Any, X: Any, y: Any = None, *, sample_weight: Any = None, repeats: int = 3, seed: int = 0
) -> Any:
    """How much a model's loss grows when each column is shuffled, on rows that it has not seen.

    Returns a table of `column`, `importance` and its standard deviation over the repeats, `std`, largest
    first: a pandas or polars frame if `X` is one. Columns that stand in for each other share the credit.

    Args:
        model: A fitted click model, regressor or chain.
        X: A table or files with the columns of `fit`. It is held in memory.
        y: The labels or their column; by default the column of `fit`.
        sample_weight: Each row's weight, or their column.
        repeats: How often each column is shuffled.
        seed: Sets the shuffles.
    """
    if not isinstance(model, Predictor):
        raise TypeError(f"importance takes a click model, a regressor or a chain, not {model!r}")
    repeats = checks.whole("repeats", repeats, 1, 1000)
    random = np.random.default_rng(checks.seed(seed))
    state, source, targets = model._tested_on(X, y, sample_weight)
    batch, _ = targets.training_batches(locate(state.inputs, source, model), whole=True)
    table = batch.window.table
    growth = np.empty((table.num_columns, repeats))
    with model._running("importance", growth.size, "shuffles") as bar:
        run = silenced(bar)
        scored = Scored(*state.scored(run, batch), state.link)
        if not scored.weights.any():
            raise ValueError(f"{source.title} has no rows to evaluate on")
        loss = _core.loss(run, scored)
        for repeat in range(repeats):
            order = random.permutation(table.num_rows)
            for place, name in enumerate(table.column_names):
                shuffled = table.set_column(place, name, take(table.column(place), order))
                scores = state.scores(run, Window(shuffled))
                growth[place, repeat] = _core.loss(run, scored._replace(scores=scores)) - loss
                advance(bar)
    found = pa.table(
        {"column": state.inputs.used, "importance": growth.mean(axis=1), "std": growth.std(axis=1)}
    )
    return _in_kind_of(found.take(np.argsort(-growth.mean(axis=1), kind="stable")), X)


class Change(NamedTuple):
    unseen: float
    shift: float
    missing_before: float
    missing_after: float


def _items(column: Any) -> Any:
    """The values of a column, or the items of its lists, or the keys of its maps."""
    if pa.types.is_map(column.type):
        column = column.cast(pa.list_(pa.struct([column.type.key_field, column.type.item_field])))
    column = plain(column)
    column = pc.list_flatten(column) if is_list(column.type) else column
    if pa.types.is_struct(column.type):
        return pc.struct_field(column, [max(column.type.get_field_index("index"), 0)])
    return column


def _distance(before: Array, after: Array) -> float:
    """The total variation between two lists of bins: the share of rows that would have to move."""
    count = max(before.max(), after.max()) + 1
    shares = [np.bincount(bins, minlength=count) / len(bins) for bins in (before, after)]
    return min(float(np.abs(shares[0] - shares[1]).sum() / 2), 1.0)


def _change_in_numbers(before: Array, after: Array) -> Change:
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
        float(unseen), _distance(*bins), float(np.isnan(before).mean()), float(np.isnan(after).mean())
    )


def _change_in_ids(before: Array, after: Array) -> Change:
    keys, values = np.unique(np.concatenate([before, after]), return_inverse=True)
    sides = np.split(values, [len(before)])
    shares = [np.bincount(side, minlength=len(keys)) / len(side) for side in sides]
    rows = (shares[0] + shares[1]) * min(len(before), len(after))
    common = np.argsort(-rows, kind="stable")[:_COMMON_VALUES]
    # A value needs some rows to tell of a shift. The rest are pooled.
    common = common[rows[common] >= min(20, min(len(before), len(after)) / 10)]
    bins = np.zeros(len(keys), np.intp)
    bins[common] = np.arange(1, len(common) + 1)
    return Change(
        float(shares[1][(shares[0] == 0) & (keys != _MISSING_KEY)].sum()),
        _distance(*(bins[side] for side in sides)),
        float(np.mean(before == _MISSING_KEY)),
        float(np.mean(after == _MISSING_KEY)),
    )


def _change(name: str, before: Any, after: Any) -> Change:
    sides = [alone(name, items if len(items) else pa.nulls(1)) for items in (_items(before), _items(after))]
    kinds = [side.table.column(0).type for side in sides]
    if not all(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind) for kind in kinds
    ):
        return _change_in_ids(*map(_core.keys, sides))
    numbers = list(map(_core.numbers, sides))
    as_numbers = _change_in_numbers(*numbers)
    are_reals = [
        not pa.types.is_integer(kind) and ((side % 1 > 0) | (abs(side) >= 2**24)).any()
        for kind, side in zip(kinds, numbers, strict=True)
    ]
    if any(are_reals):
        return as_numbers
    # Whole numbers may be ids or quantities, so the larger shift counts.
    as_ids = _change_in_ids(*map(_core.keys, sides))
    return as_ids._replace(shift=max(as_ids.shift, as_numbers.shift))


def _change_to_nothing(name: str, before: Any) -> Change:
    missing = _change(name, before, before).missing_before
    return Change(unseen=0.0, shift=1 - missing, missing_before=missing, missing_after=1.0)


def drift(before: Any, after: Any) -> Any:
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
        _change(name, old[name], new[name]) if name in shared else _change_to_nothing(name, old[name])
        for name in names
    ]
    found = pa.table(
        {"column": names} | dict(zip(Change._fields, map(list, zip(*changes, strict=True)), strict=True))
    )
    order = np.argsort([-max(change.shift, change.unseen) for change in changes], kind="stable")
    return _in_kind_of(found.take(order), before, after)
