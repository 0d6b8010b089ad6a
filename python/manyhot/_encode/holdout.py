"""Which other rows a training row's label statistics come from."""

import dataclasses
import numbers
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.archive import Array
from manyhot._base.running import Run, silenced
from manyhot._io.ordering import periods
from manyhot._io.source import Window
from manyhot._io.values import alone

DEFAULT_FOLDS = 5
MAX_FOLDS = 1000
_LEAVE_ONE_OUT = "leave-one-out is refused, since its prior gives the label away; use a few folds"


@dataclasses.dataclass(frozen=True)
class Earlier:
    """Label statistics come from rows with a strictly smaller value in `column`."""

    column: str | int


@dataclasses.dataclass(frozen=True)
class Groups:
    """Label statistics come from other folds, and rows that agree in `column` share a fold."""

    column: str | int
    folds: int = DEFAULT_FOLDS


class Folds(NamedTuple):
    of: Array
    number: int
    ordered: bool


def is_splitter(holdout: Any) -> bool:
    return hasattr(holdout, "split") and hasattr(holdout, "get_n_splits")


def describe(holdout: Any) -> Any:
    """The holdout, checked, as JSON. A splitter is code, so only its number of folds is kept."""
    if isinstance(holdout, Earlier):
        return {"earlier": checks.names("the column of Earlier", [holdout.column])[0]}
    if isinstance(holdout, Groups):
        column = checks.names("the column of Groups", [holdout.column])[0]
        return {"groups": column, "folds": checks.whole("folds", holdout.folds, 2, MAX_FOLDS)}
    if is_splitter(holdout):
        return min(max(int(getattr(holdout, "n_splits", DEFAULT_FOLDS)), 2), MAX_FOLDS)
    if isinstance(holdout, numbers.Integral) and int(holdout) > MAX_FOLDS:
        raise ValueError(f"holdout may be up to {MAX_FOLDS} folds, not {holdout}; {_LEAVE_ONE_OUT}")
    if holdout is None or isinstance(holdout, numbers.Integral):
        return None if holdout is None else checks.whole("holdout", holdout, 2, MAX_FOLDS)
    raise TypeError(
        f"holdout must be a number of folds, a splitter, Earlier, Groups or None, not {holdout!r}"
    )


def from_description(described: Any) -> Any:
    if not isinstance(described, dict):
        return described
    return (
        Earlier(described["earlier"])
        if "earlier" in described
        else Groups(described["groups"], described["folds"])
    )


def hashed_folds(holdout: Groups | int, window: Window, seed: int, run: Run) -> Array:
    """Folds that need no other rows. For `Groups`, the window holds its column alone."""
    if isinstance(holdout, Groups):
        return _core.fold_by_key(silenced(run), window, holdout.folds, seed)
    return _core.fold_by_row(silenced(run), window[1], window[0].num_rows, holdout, seed)


def check_folds(holdout: Any, rows: int, occupied: int) -> None:
    if isinstance(holdout, Earlier) and occupied < 2:
        raise ValueError(
            f"column '{holdout.column}' has a single period, so no row has earlier ones; use holdout=5"
        )
    if isinstance(holdout, Groups) and occupied < 2:
        raise ValueError(
            f"all the groups of column '{holdout.column}' fell in one fold; it needs more groups"
        )
    if isinstance(holdout, numbers.Integral) and int(holdout) >= max(rows, DEFAULT_FOLDS + 1):
        raise ValueError(f"holdout={holdout} on {rows} rows: {_LEAVE_ONE_OUT}")


def assign(
    holdout: Any, table: pa.Table, column: str | None, labels: Array, seed: int, run: Run
) -> Folds | None:
    if holdout is None:
        return None
    if is_splitter(holdout):
        return _from_splitter(holdout, labels)
    if isinstance(holdout, Earlier):
        folds = Folds(*periods(str(column), table[column]), ordered=True)
        check_folds(holdout, table.num_rows, folds.number)
        return folds
    of = hashed_folds(holdout, (table, 0) if column is None else alone(column, table[column]), seed, run)
    check_folds(holdout, table.num_rows, 1 + int(of.min() < of.max()))
    return Folds(of, holdout.folds if isinstance(holdout, Groups) else int(holdout), ordered=False)


def _from_splitter(splitter: Any, labels: Array) -> Folds:
    rows = len(labels)
    name, placeholder, of = type(splitter).__name__, np.empty((rows, 0)), np.full(rows, -1)
    if "Group" in name:
        raise ValueError(f"holdout={name} needs groups; use manyhot.Groups(column)")
    number = splitter.get_n_splits(placeholder, labels)
    if number >= rows or number > MAX_FOLDS:
        raise ValueError(f"holdout={name} makes {number} folds of {rows} rows: {_LEAVE_ONE_OUT}")
    sound = True
    for fold, (train, test) in enumerate(splitter.split(placeholder, labels)):
        sound &= len(train) + len(test) == rows and bool((of[test] == -1).all())
        of[test] = fold
    if not sound or of.min() < 0:
        raise ValueError(
            f"holdout={name} must put each row in exactly one test fold; for time, "
            "use manyhot.Earlier(column)"
        )
    return Folds(of.astype(np.uint32), int(of.max()) + 1, ordered=False)
