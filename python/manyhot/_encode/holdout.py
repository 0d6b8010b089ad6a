"""Which other rows a training row's label statistics come from."""

import dataclasses
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from manyhot._base.types import Array, Integers, Name
from manyhot._io.inputs import Batch

DEFAULT_FOLDS = 5
# The core refuses more, as they come too close to leave-one-out.
MAX_FOLDS = 1000


@dataclasses.dataclass(frozen=True)
class Earlier:
    """Label statistics come from rows with a strictly smaller value in `column`.

    Args:
        column: The times.
        counts: Whether counts come from those rows too. Otherwise they include later ones.
        prior: The mean label for the first rows, which have no earlier ones; by default 0.5 for two classes,
            and 0 for real values.
    """

    column: Name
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

    column: Name
    folds: int = DEFAULT_FOLDS


@runtime_checkable
class Splitter(Protocol):
    """A cross-validator of scikit-learn."""

    def split(self, X: Array, y: Array, /) -> Iterable[tuple[Integers, Integers]]: ...
    def get_n_splits(self, X: Array, y: Array, /) -> int: ...


Holdout: TypeAlias = int | Splitter | Earlier | Groups | None


def as_argument(holdout: Holdout) -> object:
    """The holdout as the core takes it. A splitter is code, so only its number of folds is kept."""
    if isinstance(holdout, Earlier):
        return SimpleNamespace(earlier=holdout.column, counts=holdout.counts, prior=holdout.prior)
    if isinstance(holdout, Groups):
        return SimpleNamespace(groups=holdout.column, folds=holdout.folds)
    if isinstance(holdout, Splitter):
        return min(max(int(getattr(holdout, "n_splits", DEFAULT_FOLDS)), 2), MAX_FOLDS)
    return holdout


def from_saved(saved: Holdout | dict[str, Any]) -> Holdout:
    if not isinstance(saved, dict):
        return saved
    if "earlier" in saved:
        return Earlier(saved["earlier"], saved["counts"], saved["prior"])
    return Groups(saved["groups"], saved["folds"])


def splitter_folds(splitter: Holdout, batch: Batch) -> NDArray[np.uint32] | None:
    """Each row's fold, if the holdout is a splitter and there are labels to hold out."""
    if not isinstance(splitter, Splitter) or batch.labels is None:
        return None
    labels = batch.labels.table.column(0).to_numpy()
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
