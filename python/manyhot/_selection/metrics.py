"""The metrics of a model that scores rows: overall or by segment, and beside another model's."""

import dataclasses
import os
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import Run, quiet
from manyhot._base.types import Exposure, Integers, Labels, Names, TableLike, Values, Weights
from manyhot._io.frames import in_memory, is_paths, open_source
from manyhot._io.inputs import Targets, exposure_as_in_fit
from manyhot._io.source import Source, Stream
from manyhot._predict.predictor import Predictor, Scored
from manyhot._selection.predictions import Judged, Predictions, are_predictions, judge_predictions
from manyhot._selection.segments import Segments

# Metrics by name. Most are floats; some are counts, None, or a list of more metrics.
Metrics: TypeAlias = dict[str, Any]


def _are_labels(test: object) -> TypeGuard[Values]:
    """Whether it is one column, and no table or list of files."""
    if isinstance(test, list | tuple):
        return not any(
            isinstance(item, dict) or (is_paths(item) and os.path.exists(item)) for item in test[:1]
        )
    return isinstance(test, pa.Array | pa.ChunkedArray) or len(getattr(test, "shape", ())) == 1


@dataclasses.dataclass
class TestRows:
    """The rows on which a model and its rival are measured."""

    run: Run
    source: Source
    y: Labels
    weights: Weights
    exposure: Exposure
    classes: Values | None
    # Those of the two that are models of manyhot. What a call leaves out is as in their `fit`.
    models: list[Predictor]

    def judge(self, side: Predictor | Predictions, loss: str | None) -> Judged:
        if not isinstance(side, Predictor):
            return self._measured_by(loss, self._of_predictions(side, loss))
        if side._regresses() == (loss == "logistic"):
            raise TypeError(
                f"{side!r} cannot be measured by the {loss} loss; "
                "compare classifiers with classifiers, and regressors with regressors"
            )
        return self._measured_by(loss, self._of_model(side))

    def _of_model(self, model: Predictor) -> Judged:
        # A model of the squared loss may meet a rival that takes an exposure.
        takers = [each for each in self.models if each._fitted.loss == "poisson"]
        exposure = self.exposure if model in takers or not takers else None
        return Judged(model._scored(self.source, self.y, self.weights, exposure), model._fitted.classes())

    def _of_predictions(self, predictions: Predictions, loss: str | None) -> Judged:
        exposure, classes = self.exposure, self.classes
        for model in self.models:
            exposure = exposure_as_in_fit(model._fitted.inputs, self.source, exposure)
            classes = model._fitted.classes() if classes is None else classes
        if exposure is not None and loss != "logistic":
            loss = "poisson"
        targets = Targets(self.source, self.y, self.weights, exposure)
        return judge_predictions(self.run, predictions, targets, loss, classes)

    def _measured_by(self, loss: str | None, judged: Judged) -> Judged:
        """A regressor's predictions may be measured by another loss than its own."""
        scored = judged.scored
        if loss in (None, scored.loss):
            return judged
        means = _core.means(scored.loss, scored.scores, 1)
        found = judge_predictions(self.run, means, Targets(self.source, self.y), loss)
        return Judged(found.scored._replace(weights=scored.weights), None)


def _with_negatives_upweighted(judged: Judged, negative_rate: float) -> Scored:
    rows, classes = judged
    if classes is None or len(classes) > 2:
        raise TypeError("negative_rate is for two classes; for other labels, pass sample_weight=")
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


def by_class(run: Run, scored: Scored, classes: pa.Array) -> list[Metrics]:
    """The metrics of each of more than two classes, against all the rest."""
    figures = _core.by_class(run, scored)
    return [{"class": name} | own for name, own in zip(classes.to_pylist(), figures, strict=True)]


def evaluate_predictor(
    model: Predictor | Predictions,
    test: TableLike,
    y: Labels,
    weights: Weights,
    *,
    exposure: Exposure,
    by: Names | None,
    against: Predictor | Predictions | None,
    loss: str | None,
    classes: Values | None,
    negative_rate: float,
) -> Metrics | pa.Table:
    if not (against is None or isinstance(against, Predictor) or are_predictions(against)):
        raise TypeError(f"against must be a model of manyhot or its predictions, not {against!r}")
    if classes is not None and not any(map(are_predictions, (model, against))):
        raise TypeError("classes names the columns of another library's probabilities; a model knows its own")
    run = quiet(getattr(model, "threads", None))
    models = [each for each in (model, against) if isinstance(each, Predictor)]
    if y is None and not isinstance(model, Predictor) and _are_labels(test):
        test, y = {"y": test}, "y"
    if y is None and models:
        y = models[0]._fitted.inputs.label
    source = open_source(test, run.threads)
    if isinstance(source, Stream) and any(given is not None for given in (by, against, loss, exposure)):
        source = in_memory(source)
    if loss is not None:
        checks.choice("loss", loss, _core.losses())
    elif models:
        loss = models[0]._fitted.loss
    elif classes is not None:
        loss = "logistic"

    rows = TestRows(run, source, y, weights, exposure, classes, models)
    judged = rows.judge(model, loss)
    baseline = None if against is None else rows.judge(against, judged.scored.loss).scored
    scored = judged.scored if negative_rate == 1 else _with_negatives_upweighted(judged, negative_rate)

    if by is not None:
        segments = Segments.of(source, by, run)
        return segments.table(summarise(run, scored, baseline, segments.of_rows), range(len(segments.sizes)))
    [metrics] = summarise(run, scored, baseline)
    if judged.classes is not None and len(judged.classes) > 2:
        metrics["by_class"] = by_class(run, scored, judged.classes)
    return metrics
