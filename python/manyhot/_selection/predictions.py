"""Another library's predictions, scored as a model's are."""

import contextlib
import numbers
import warnings
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias, TypeGuard

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.running import Run
from manyhot._base.types import Array, SupportsArray
from manyhot._io.inputs import Batch, Targets, given_classes
from manyhot._io.source import shortened
from manyhot._predict.predictor import Scored

# For each test row: a number, the positive class's probability, or a probability for each class.
Predictions: TypeAlias = Sequence[float] | Sequence[Sequence[float]] | SupportsArray


class Judged(NamedTuple):
    """Scored rows, and the classes that their labels stand for."""

    scored: Scored
    classes: pa.Array | None


def are_predictions(value: object) -> TypeGuard[Predictions]:
    if isinstance(value, list | tuple):
        return all(isinstance(first, numbers.Real | list | tuple | np.ndarray) for first in value[:1])
    return hasattr(value, "__array__")


def _as_matrix(predictions: Predictions, rows: int) -> Array:
    try:
        found = np.asarray(predictions, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"the predictions must be numbers or probabilities, as many for each row, and no classes: {error}"
        ) from None
    if found.ndim not in (1, 2) or len(found) != rows or not found.size:
        raise ValueError(f"the predictions have the shape {found.shape}, and there are {rows} test rows")
    return np.ascontiguousarray(found.reshape(rows, -1))


def _likely_loss(columns: int, batch: Batch) -> str:
    """One column beside labels of more than two numbers can only be a regressor's."""
    assert batch.labels is not None
    with contextlib.suppress(TypeError, ValueError):
        labels = _core.numbers(batch.labels)
        if columns == 1 and len(np.unique(labels[np.isfinite(labels)])) > 2:
            return "squared"
    return "logistic"


def _check_columns(columns: int, classes: pa.Array | None, are_given: bool) -> None:
    if classes is None:
        if columns > 1:
            raise ValueError(f"the predictions have {columns} columns, and a regressor's have one")
        return
    names = classes.to_pylist()
    counts = f"the predictions have {columns} column(s), and there are {len(names)} classes"
    listed = shortened(list(map(str, names)))
    if columns > len(names) and not are_given:
        raise ValueError(f"{counts} in the test rows: {listed}; name each column's class in classes=")
    if max(columns, 2) != len(names):
        raise ValueError(f"{counts}: {listed}; pass a probability for each, as predict_proba gives them")


def _warn_if_exposure_is_included(run: Run, as_rates: Scored, as_counts: Scored) -> None:
    if _core.loss(run, as_counts) < _core.loss(run, as_rates):
        warnings.warn(
            "the predictions are taken as rates for an exposure of 1, but fit the labels better as they are; "
            "if they include each row's exposure, divide them by it",
            stacklevel=2,
        )


def judge_predictions(
    run: Run, predictions: Predictions, targets: Targets, loss: str | None, classes: object = None
) -> Judged:
    """With no `loss`, the predictions and the labels tell it. With no `classes`, the labels do."""
    source = targets.source
    if not targets.has_labels:
        raise ValueError("with predictions in place of a model, y must name the labels' column")
    [batch] = targets.batches(source.names[:1], whole=True)
    if not batch.window.table.num_rows:
        raise ValueError(f"{source.title} has no rows to evaluate on")
    matrix = _as_matrix(predictions, batch.window.table.num_rows)
    columns = matrix.shape[1]
    loss = loss or _likely_loss(columns, batch)
    offsets, labels, weights, found = _core.unscored(run, batch, loss, given_classes(classes), source.textual)
    if not weights.any():
        raise ValueError(f"{source.title} has no rows to evaluate on")
    _check_columns(columns, found, are_given=classes is not None)
    scored = Scored(_core.scores_of(loss, matrix.ravel(), columns), labels, weights, loss)
    if not offsets.any():
        return Judged(scored, found)
    exposed = scored._replace(scores=scored.scores + offsets)
    _warn_if_exposure_is_included(run, exposed, scored)
    return Judged(exposed, found)
