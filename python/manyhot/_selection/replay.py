"""What a backtest asks of each family: to fit, to learn on, and to be measured on a period."""

import itertools
import warnings
from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import quiet
from manyhot._chain import Chain
from manyhot._io.inputs import Batch, Targets, locate
from manyhot._io.source import Window, alone
from manyhot._io.values import take_rows
from manyhot._predict.predictor import Scored
from manyhot._recommend.base import Recommender
from manyhot._selection.evaluate import evaluate
from manyhot._selection.metrics import Metrics, summarise
from manyhot._selection.parts import FittablePredictor, Part, SortedLog, loss_of


class Player(Protocol):
    def fit(self, log: SortedLog, end: int) -> None:
        """Learns from scratch."""

    def learn(self, log: SortedLog, first: int, end: int) -> None:
        """Learns on, if the model has `partial_fit`."""

    def test(self, log: SortedLog, first: int, end: int) -> None:
        """Predicts a period's rows, and learns nothing."""

    def figures(self) -> list[Metrics]:
        """Those of each period that was tested."""


def _cut(batch: Batch, cut: Callable[[pa.Table], pa.Table]) -> Batch:
    return Batch._make(part and Window(cut(part.table)) for part in batch)


class PredictorPlayer:
    # The rows after the first fit, as the core takes them. Handing over a few by the public calls, which
    # check the settings and find the columns each time, would take longer than learning them.
    _later: Batch
    _checked: _core.CheckedBatch

    def __init__(self, model: FittablePredictor, log: Part, arguments: Mapping[str, object]) -> None:
        self._model, self._arguments = model, arguments
        self._run = quiet(model.threads)
        self._periods: list[Scored] = []
        self._outputs: list[int] = []
        self._left_out = 0
        # Faults in the targets are named before any work, and by their rows in the log as it was given.
        targets = Targets(*log)
        targets.require_labels(model)
        batch = next(targets.batches(log.X.names[:1], whole=True))
        loss = checks.choice("loss", loss_of(model), _core.losses())
        *_, classes = _core.unscored(self._run, batch, loss, None, False)
        self._classes_in_log = 0 if classes is None else len(classes)

    def fit(self, log: SortedLog, end: int) -> None:
        fit: Callable[..., object] = self._model.fit
        rows = log.up_to(end)
        fit(rows.X, rows.y, rows.weights, exposure=rows.exposure, **self._arguments)
        columns = locate(self._model._fitted.inputs, log.later.X, self._model)
        self._later = next(Targets(*log.later).batches(columns))
        self._checked = _core.CheckedBatch(self._run, self._later)

    def learn(self, log: SortedLog, first: int, end: int) -> None:
        if isinstance(self._model, Chain):
            rows = log.between(first, end)
            self._model.partial_fit(rows.X, rows.y, rows.weights, exposure=rows.exposure)
        else:
            self._model._fitted.update(self._run, self._checked.part(first - log.fitted, end - log.fitted))

    def _of_known_classes(self, state: _core.Predictor, first: int, end: int) -> Batch | _core.CheckedBatch:
        """A model has no probability for a class that it has yet to meet."""
        if max(state.outputs, 2) >= self._classes_in_log:
            return self._checked.part(first, end)
        batch = _cut(self._later, lambda table: table.slice(first, end - first))
        assert batch.labels is not None
        is_known = np.isin(_core.keys(batch.labels), _core.keys(alone("classes", state.classes())))
        self._left_out += int(np.count_nonzero(~is_known))
        return _cut(batch, lambda table: take_rows(table, np.flatnonzero(is_known)))

    def test(self, log: SortedLog, first: int, end: int) -> None:
        # Not as `evaluate` does it, where a history goes through the labels of the test rows.
        state = self._model._fitted
        batch = self._of_known_classes(state, first - log.fitted, end - log.fitted)
        self._periods.append(Scored(*state.scored(self._run, batch), state.loss))
        self._outputs.append(state.outputs)

    def _summarised(self, periods: list[Scored]) -> list[Metrics]:
        """In one call, for periods with the same classes."""
        filled = [period for period in periods if len(period.labels)]
        if not filled:
            return [{"rows": 0} for _ in periods]
        scores, labels, weights, losses = zip(*filled, strict=True)
        joined = Scored(np.concatenate(scores), np.concatenate(labels), np.concatenate(weights), losses[0])
        segments = np.repeat(np.arange(len(filled), dtype=np.uint32), list(map(len, labels)))
        found = iter(summarise(self._run, joined, None, segments))
        return [next(found) if len(period.labels) else {"rows": 0} for period in periods]

    def figures(self) -> list[Metrics]:
        if self._left_out:
            message = f"{self._left_out:,} row(s) of a class that the model had not met yet are in no figure"
            warnings.warn(message, stacklevel=4)
        runs = itertools.groupby(zip(self._outputs, self._periods, strict=True), lambda pair: pair[0])
        figures = [each for _, run in runs for each in self._summarised([period for _, period in run])]
        if any((period.weights != 1).any() for period in self._periods):
            for each, period in zip(figures, self._periods, strict=True):
                each["weight"] = float(period.weights.sum())
        return figures


class RecommenderPlayer:
    def __init__(
        self, model: Recommender, arguments: Mapping[str, object], n: int, include_seen: bool
    ) -> None:
        self._model, self._arguments = model, arguments
        self._n, self._include_seen = checks.whole("n", n, 1), checks.flag("include_seen", include_seen)
        self._figures: list[Metrics] = []

    def fit(self, log: SortedLog, end: int) -> None:
        fit: Callable[..., object] = self._model.fit
        fit(log.up_to(end).X, **self._arguments)

    def learn(self, log: SortedLog, first: int, end: int) -> None:
        self._model.partial_fit(log.between(first, end).X)

    def test(self, log: SortedLog, first: int, end: int) -> None:
        try:
            found = evaluate(
                self._model, log.between(first, end).X, n=self._n, include_seen=self._include_seen
            )
        except ValueError as error:
            # A short period may well hold only new users, or only repeats.
            if "nothing to evaluate" not in str(error):
                raise
            found = {"users": 0}
        plain = {name: figure for name, figure in found.items() if not isinstance(figure, list)}
        self._figures.append(plain | {"rows": end - first})

    def figures(self) -> list[Metrics]:
        return self._figures
