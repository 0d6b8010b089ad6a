"""The figures of a model that scores rows: overall or by segment, and beside another model's."""

import numbers
import os
from typing import Any

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import Run, quiet
from manyhot._io.frames import in_memory, is_paths, open_source
from manyhot._io.labels import Targets
from manyhot._io.source import Source, Stream, Window
from manyhot._io.values import take_rows
from manyhot._predict.predictor import Predictor, Scored

_LOSS_NAMES = {"logistic": "log_loss", "squared": "mse", "poisson": "poisson_deviance"}
_MAX_SEGMENTS = 1_000_000


def are_scores(given: Any) -> bool:
    is_listed = isinstance(given, list | tuple) and all(isinstance(item, numbers.Real) for item in given[:1])
    return is_listed or hasattr(given, "__array__")


def _are_labels(test: Any) -> bool:
    """Whether it is one column, and no table or list of files."""
    if isinstance(test, list | tuple):
        return not any(
            isinstance(item, dict) or (is_paths(item) and os.path.exists(item)) for item in test[:1]
        )
    return isinstance(test, pa.Array | pa.ChunkedArray) or len(getattr(test, "shape", ())) == 1


def _predictions_as_scores(given: Any, like: Scored) -> Scored:
    """Another library's predictions, for the rows and the labels of `like`."""
    means = np.asarray(given, np.float64)
    means = means[:, 1] if means.ndim == 2 and means.shape[1] == 2 and like.link == "logistic" else means
    if means.shape != like.labels.shape:
        raise ValueError(
            f"the predictions have the shape {means.shape}, and there are {len(like.labels)} test rows"
        )
    low, high = {"logistic": (0, 1), "squared": (-1e30, 1e30), "poisson": (0, 1e30)}[like.link]
    for row in np.flatnonzero(~((low <= means) & (means <= high)))[:1]:
        cure = "; pass probabilities, not logits" if like.link == "logistic" else ""
        raise ValueError(
            f"the prediction for row {row} is {means[row]}, and must be from {low} to {high}{cure}"
        )
    with np.errstate(divide="ignore"):
        if like.link == "logistic":
            means = np.log(means) - np.log1p(-means)
        return like._replace(scores=np.log(means) if like.link == "poisson" else np.ascontiguousarray(means))


def _labels_alone(source: Source, y: Any, weights: Any, run: Run) -> Scored:
    targets = Targets(source, y, weights)
    if not targets.has_labels:
        raise ValueError("with probabilities in place of a model, y must name the labels' column")
    batch, _ = targets.training_batches(source.names[:1], whole=True)
    labels, weights = _core.binary_labels(run, batch, source.textual)
    return Scored(np.empty(0), labels, weights if len(weights) else np.ones(len(labels)), "logistic")


def _figures(summary: dict[str, Any], comparison: dict[str, Any] | None, scored: Scored) -> dict[str, Any]:
    figures = dict(summary)
    names = {"loss": _LOSS_NAMES[scored.link]} | ({"auc": "auc"} if scored.link == "logistic" else {})
    for key, name in names.items() if comparison else ():
        difference = (comparison or {})[key] or {}
        for part, suffix in (("estimate", ""), ("low", "_low"), ("high", "_high")):
            figures[f"{name}_difference{suffix}"] = difference.get(part)
    # A segment whose rows all have the weight 0 has no figures.
    return {name: None if value != value else value for name, value in figures.items()}


def _by_segment(keys: pa.Table, scored: Scored, against: Scored | None, run: Run) -> pa.Table:
    segments, sizes = _core.partition(run, Window(keys))
    if len(sizes) > _MAX_SEGMENTS:
        raise ValueError(
            f"by={keys.column_names} makes {len(sizes):,} segments, and the most is {_MAX_SEGMENTS:,}"
        )
    judged = _core.summarise(run, scored, against, segments)
    figures = pa.Table.from_pylist([_figures(summary, comparison, scored) for summary, comparison in judged])
    keys = take_rows(keys, np.unique(segments, return_index=True)[1])
    numeric = [
        column.cast(pa.float64()) if pa.types.is_null(column.type) else column for column in figures.columns
    ]
    table = pa.table([*keys.columns, *numeric], keys.column_names + figures.column_names)
    return take_rows(table, np.argsort(-sizes, kind="stable"))


def judge(model: Any, test: Any, y: Any, weights: Any, by: Any, against: Any, negative_rate: float) -> Any:
    run = quiet(getattr(model, "threads", None))
    if not isinstance(model, Predictor) and y is None and _are_labels(test):
        test, y = {"y": test}, "y"
    source = open_source(test, run.threads)
    if isinstance(source, Stream) and (by is not None or against is not None):
        source = in_memory(source)
    if isinstance(model, Predictor):
        y = model._fitted.inputs.label if y is None else y
        scored = model._scored(source, y, weights)
    else:
        y = against._fitted.inputs.label if y is None and isinstance(against, Predictor) else y
        scored = _predictions_as_scores(model, _labels_alone(source, y, weights, run))
    other: Scored | None
    if isinstance(against, Predictor):
        other = against._scored(source, y, weights)
    elif against is None or are_scores(against):
        other = None if against is None else _predictions_as_scores(against, scored)
    else:
        raise TypeError(f"against must be a model of manyhot or its predictions, not {against!r}")
    if negative_rate != 1:
        if scored.link != "logistic":
            raise TypeError("negative_rate is for click models; a regressor takes sample_weight=")
        stands_for = np.where(scored.labels == 0, 1 / checks.share("negative_rate", negative_rate), 1)
        scored = scored._replace(weights=scored.weights * stands_for)
    if by is None:
        [(summary, comparison)] = _core.summarise(run, scored, other, None)
        return _figures(summary, comparison, scored)
    return _by_segment(source.whole(list(map(source.resolve, checks.names("by", by)))), scored, other, run)
