"""Predictions as tables, with the names that the command line and a cluster give their columns."""

from collections.abc import Sequence

import pyarrow as pa

from manyhot._base.types import Array, TableLike
from manyhot._predict.classifier import Classifier
from manyhot._predict.predictor import Predictor


def _named(prefix: str, endings: Sequence[object], matrix: Array) -> pa.Table:
    return pa.table(list(matrix.T.copy()), [f"{prefix}:{ending}" for ending in endings])


def check_exposure(model: Predictor, exposure: str | None) -> None:
    """Refuses it before any row is read."""
    if exposure is None:
        return
    if not isinstance(exposure, str):
        raise TypeError("exposure must be the name of a column here")
    if model._fitted.loss != "poisson":
        raise ValueError(f"only a regressor with Poisson loss takes an exposure, and this is {model!r}")


def probabilities(model: Classifier, rows: TableLike) -> pa.Table:
    """The second class's `probability`, or with more classes a column like `probability:cat` for each."""
    chances = model.predict_proba(rows)
    if len(model.classes_) == 2:
        return pa.table({"probability": chances[:, 1]})
    return _named("probability", model.classes_.tolist(), chances)


def quantiles(model: Predictor, rows: TableLike, levels: Sequence[float], exposure: str | None) -> pa.Table:
    """A column like `quantile:0.9` for each level."""
    return _named("quantile", levels, model._quantiles(rows, levels, exposure))
