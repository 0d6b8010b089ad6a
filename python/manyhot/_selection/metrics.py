"""The metrics of a model that scores rows: overall or by segment, and beside another model's."""

import numbers
import os
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import Run, quiet
from manyhot._base.types import Integers, Labels, Names, SupportsArray, TableLike, Values, Weights
from manyhot._io.frames import in_memory, is_paths, open_source
from manyhot._io.inputs import Targets
from manyhot._io.source import Source, Stream, Window
from manyhot._io.values import take_rows
from manyhot._predict.predictor import Predictor, Scored

# Metrics by name. Most are floats; some are counts, None, or a list of more metrics.
Metrics: TypeAlias = dict[str, Any]
# Each test row's probability or predicted value, from any library.
Predictions: TypeAlias = Sequence[float] | SupportsArray

# Each segment becomes a dict of Python objects, so more would take gigabytes.
_MAX_SEGMENTS = 1_000_000


def are_predictions(value: object) -> TypeGuard[Predictions]:
    is_listed = isinstance(value, list | tuple) and all(isinstance(item, numbers.Real) for item in value[:1])
    return is_listed or hasattr(value, "__array__")


def _are_labels(test: object) -> TypeGuard[Values]:
    """Whether it is one column, and no table or list of files."""
    if isinstance(test, list | tuple):
        return not any(
            isinstance(item, dict) or (is_paths(item) and os.path.exists(item)) for item in test[:1]
        )
    return isinstance(test, pa.Array | pa.ChunkedArray) or len(getattr(test, "shape", ())) == 1


def _unscored(source: Source, y: Labels, weights: Weights, run: Run) -> Scored:
    """The labels and weights of the test rows, where no model says how to read them."""
    targets = Targets(source, y, weights)
    if not targets.has_labels:
        raise ValueError("with probabilities in place of a model, y must name the labels' column")
    batch, _ = targets.training_batches(source.names[:1], whole=True)
    labels, by_row = _core.binary_labels(run, batch, source.textual)
    return Scored(np.empty(0), labels, by_row if len(by_row) else np.ones(len(labels)), "logistic")


def _with_predictions(rows: Scored, predictions: Predictions) -> Scored:
    means = np.asarray(predictions, np.float64)
    if rows.loss == "logistic" and means.shape[1:] == (2,):
        means = means[:, 1]
    if means.shape != rows.labels.shape:
        raise ValueError(
            f"the predictions have the shape {means.shape}, and there are {len(rows.labels)} test rows"
        )
    return rows._replace(scores=_core.scores_of(rows.loss, np.ascontiguousarray(means)))


def _with_negatives_upweighted(rows: Scored, negative_rate: float) -> Scored:
    if rows.loss != "logistic":
        raise TypeError("negative_rate is for click models; a regressor takes sample_weight=")
    factors = np.where(rows.labels == 0, 1 / checks.share("negative_rate", negative_rate), 1)
    return rows._replace(weights=rows.weights * factors)


def summarise(
    run: Run, scored: Scored, baseline: Scored | None = None, segments: Integers | None = None
) -> list[Metrics]:
    """The metrics of each segment, or else of all the rows."""
    # A segment whose rows all have the weight 0 gives NaN.
    return [
        {name: None if value != value else value for name, value in [*summary, ("rows", rows), *gaps]}
        for summary, rows, gaps in _core.summarise(run, scored, baseline, segments)
    ]


def _by_segment(run: Run, scored: Scored, baseline: Scored | None, keys: pa.Table) -> pa.Table:
    segments, sizes = _core.partition(run, Window(keys))
    if len(sizes) > _MAX_SEGMENTS:
        raise ValueError(
            f"by={keys.column_names} makes {len(sizes):,} segments, and the most is {_MAX_SEGMENTS:,}"
        )
    metrics = pa.Table.from_pylist(summarise(run, scored, baseline, segments))
    keys = take_rows(keys, np.unique(segments, return_index=True)[1])
    numeric = [
        column.cast(pa.float64()) if pa.types.is_null(column.type) else column for column in metrics.columns
    ]
    table = pa.table([*keys.columns, *numeric], keys.column_names + metrics.column_names)
    return take_rows(table, np.argsort(-sizes, kind="stable"))


def evaluate_predictor(
    model: Predictor | Predictions,
    test: TableLike,
    y: Labels,
    weights: Weights,
    by: Names | None,
    against: Predictor | Predictions | None,
    negative_rate: float,
) -> Metrics | pa.Table:
    run = quiet(getattr(model, "threads", None))
    if y is None and not isinstance(model, Predictor) and _are_labels(test):
        test, y = {"y": test}, "y"
    if y is None:
        y = next(
            (each._fitted.inputs.label for each in (model, against) if isinstance(each, Predictor)), None
        )
    source = open_source(test, run.threads)
    if isinstance(source, Stream) and (by is not None or against is not None):
        source = in_memory(source)

    if isinstance(model, Predictor):
        scored = model._scored(source, y, weights)
    else:
        scored = _with_predictions(_unscored(source, y, weights, run), model)
    if against is None:
        baseline = None
    elif isinstance(against, Predictor):
        baseline = against._scored(source, y, weights)
    elif are_predictions(against):
        baseline = _with_predictions(scored, against)
    else:
        raise TypeError(f"against must be a model of manyhot or its predictions, not {against!r}")
    if negative_rate != 1:
        scored = _with_negatives_upweighted(scored, negative_rate)

    if by is None:
        return summarise(run, scored, baseline)[0]
    keys = source.whole([source.resolve(name) for name in checks.names("by", by)])
    return _by_segment(run, scored, baseline, keys)
