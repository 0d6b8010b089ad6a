"""Which other rows a training row's label statistics come from."""

import contextlib
import dataclasses
from types import SimpleNamespace
from typing import Any

import numpy as np

from manyhot._base.types import Array
from manyhot._io.labels import Batch, Targets
from manyhot._io.source import Source, Stream, Window, alone

DEFAULT_FOLDS = 5
MAX_FOLDS = 1000
# Rows that agree in so many more columns are as good as equal, and a wide table is not read whole.
_MAX_OTHER_COLUMNS = 32


@dataclasses.dataclass(frozen=True)
class Earlier:
    """Label statistics come from rows with a strictly smaller value in `column`.

    Args:
        column: The times.
        counts: Whether counts come from those rows too. Otherwise they include later ones.
        prior: The mean label for the first rows, which have no earlier ones; by default 0.5 for two classes,
            and 0 for real values.
    """

    column: str | int
    counts: bool = False
    prior: float | None = None

    def __repr__(self) -> str:
        shown = [
            field.name for field in dataclasses.fields(self) if getattr(self, field.name) is not field.default
        ]
        return f"Earlier({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"


@dataclasses.dataclass(frozen=True)
class Groups:
    """Label statistics come from other folds, and rows that agree in `column` share a fold."""

    column: str | int
    folds: int = DEFAULT_FOLDS


def is_splitter(holdout: Any) -> bool:
    return hasattr(holdout, "split") and hasattr(holdout, "get_n_splits")


def as_argument(holdout: Any) -> object:
    """The holdout as the core takes it. A splitter is code, so only its number of folds is kept."""
    if isinstance(holdout, Earlier):
        return SimpleNamespace(earlier=holdout.column, counts=holdout.counts, prior=holdout.prior)
    if isinstance(holdout, Groups):
        return SimpleNamespace(groups=holdout.column, folds=holdout.folds)
    if is_splitter(holdout):
        return min(max(int(getattr(holdout, "n_splits", DEFAULT_FOLDS)), 2), MAX_FOLDS)
    return holdout


def from_saved(saved: object) -> object:
    if not isinstance(saved, dict):
        return saved
    if "earlier" in saved:
        return Earlier(saved["earlier"], saved["counts"], saved["prior"])
    return Groups(saved["groups"], saved["folds"])


def other_columns(features: list[str], used: list[str]) -> list[str]:
    """The columns that an encoder does not use, but that tell copies of a row from rows that are alike."""
    return [name for name in features if name not in used][:_MAX_OTHER_COLUMNS]


def whole_batch(source: Source, targets: Targets, needed: list[str], others: list[str]) -> Batch:
    """All the rows of the `needed` columns, and then of the `others` that can be read."""
    try:
        return targets.training_batches(list(dict.fromkeys(needed + others)), whole=True)[0]
    except (ValueError, TypeError):
        if not others or isinstance(source, Stream):
            raise
    readable = []
    for name in others:
        with contextlib.suppress(ValueError, TypeError):
            source.whole([name])
            readable.append(name)
    return targets.training_batches(list(dict.fromkeys(needed + readable)), whole=True)[0]


def split_off(batch: Batch, used: list[str], column: str | None) -> tuple[Batch, Window | None]:
    """A batch of just these columns, and the column that sets its holdout."""
    table, first_row = batch.window
    apart = None if column is None else alone(column, table[column], first_row)
    return batch._replace(window=Window(table.select(used), first_row)), apart


def folds_of(splitter: Any, labels: Array) -> Array:
    """Each row's fold."""
    rows = len(labels)
    name = type(splitter).__name__
    placeholder = np.empty((rows, 0))
    of = np.full(rows, -1)
    if "Group" in name:
        raise ValueError(f"holdout={name} needs groups; use manyhot.Groups(column)")
    number = splitter.get_n_splits(placeholder, labels)
    if number >= rows or number > MAX_FOLDS:
        raise ValueError(
            f"holdout={name} makes {number} folds of {rows} rows: leave-one-out is refused, "
            "since its prior gives the label away; use a few folds"
        )
    sound = True
    for fold, (train, test) in enumerate(splitter.split(placeholder, labels)):
        sound &= len(train) + len(test) == rows and bool((of[test] == -1).all())
        of[test] = fold
    if not sound or of.min() < 0:
        raise ValueError(
            f"holdout={name} must put each row in exactly one test fold; for time, "
            "use manyhot.Earlier(column)"
        )
    return of.astype(np.uint32)
