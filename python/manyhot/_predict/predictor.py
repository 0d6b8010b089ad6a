"""Anything that gives each row a score: a click model, a regressor, or one made of others."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.running import quiet
from manyhot._base.types import Array, Exposure, Integers, Labels, PathLike, Row, TableLike, Weights
from manyhot._io.frames import in_memory, open_source
from manyhot._io.inputs import ColumnEstimator, Targets, exposure_as_in_fit, locate
from manyhot._io.source import Source, Window, shortened
from manyhot._io.values import as_row, simplify


class Scored(NamedTuple):
    """Test rows as a model sees them.

    The scores are flat, row after row, and include any exposure. A class is its place among `classes_`.
    """

    scores: Array
    labels: Array
    weights: Array
    loss: str


def likeliest(scores: Array) -> Integers:
    """The place of each row's likeliest class."""
    return (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)


class Predictor(ColumnEstimator[_core.Predictor]):
    _takes_sparse = True

    def _by_row(self, state: _core.Predictor, parts: Sequence[Array]) -> Array:
        """One number for each row, or with more than two classes a column for each."""
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return joined if (outputs := state.outputs) == 1 else joined.reshape(-1, outputs)

    def _scores(self, X: TableLike) -> Array:
        state = self._fitted
        source = open_source(X, self.threads)
        with self._running("predict", source.rows) as run:
            return self._by_row(state, [state.scores(run, window) for window in self._windows(source)])

    def _means(self, X: TableLike, exposure: Exposure = None) -> Array:
        """A regressor's predictions; or the positive class's probability, or that of each of many."""
        state = self._fitted
        source = open_source(X, self.threads)
        with self._running("predict", source.rows) as run:
            batches = self._exposed_windows(source, exposure)
            return self._by_row(state, [state.predictions(run, batch) for batch in batches])

    def _quantiles(self, X: TableLike, levels: Sequence[float], exposure: Exposure) -> Array:
        state = self._fitted
        if isinstance(levels, str) or not isinstance(levels, Iterable):
            raise TypeError(f"levels must be a list of shares, such as [0.1, 0.5, 0.9], not {levels!r}")
        shares = list(levels)
        source = open_source(X, self.threads)
        with self._running("predict", source.rows) as run:
            parts = [state.quantiles(run, batch, shares) for batch in self._exposed_windows(source, exposure)]
        return np.concatenate(parts).reshape(-1, len(shares))

    def predict_one(self, row: Row) -> float | list[float]:
        """For one row, with no frame built: the positive class's probability, or a regressor's prediction.

        With more than two classes it is a list, with the probability of each of `classes_`.
        """
        # Spelled out, since each Python call would add a tenth to its time.
        return (self._state or self._fitted).predict_one(row if type(row) is dict else as_row(row), simplify)

    def predict_candidates(self, context: Row, candidates: TableLike) -> Array:
        """What `predict_one` gives for each of some rows that share a context, whose work is done once.

        Args:
            context: The values that all the rows share, by column.
            candidates: A table of the other columns. Where both have a column, the candidates' counts.
        """
        state = self._fitted
        context = context if type(context) is dict else as_row(context)
        if type(candidates) is pa.Table:
            quick = state.predict_candidates(None, context, simplify, Window(candidates))
            if quick is not None:
                return self._by_row(state, [quick])
        run = quiet(self.threads)
        parts = [
            state.predict_candidates(run, context, simplify, Window(table))
            for table in self._candidate_tables(state, candidates)
        ]
        return self._by_row(state, parts)

    def _candidate_tables(self, state: _core.Predictor, candidates: TableLike) -> Iterator[pa.Table]:
        """Those of the model's columns that the candidates have, a window at a time."""
        source = open_source(candidates, self.threads)
        used = state.inputs.used
        own = {name: found for name in used if (found := source.find(name))}
        if not own:
            raise ValueError(f"the candidates have none of the model's columns, which are {shortened(used)}")
        return (table.rename_columns(list(own)) for table, _ in source.windows(list(own.values())))

    def _state_after(self, source: Source, y: Labels, weights: Weights) -> _core.Predictor:
        """The model, with copies of any histories that have gone through some rows."""
        return self._fitted

    def _tested_on(
        self, X: TableLike, y: Labels, sample_weight: Weights, exposure: Exposure = None
    ) -> tuple[_core.Predictor, Source, Targets]:
        """What scores test rows as it would have when they came; and those rows, with their labels."""
        source = open_source(X, self.threads)
        source = in_memory(source) if self._has_history() else source
        inputs = self._fitted.inputs
        y = inputs.label if y is None else y
        targets = Targets(source, y, sample_weight, exposure_as_in_fit(inputs, source, exposure))
        targets.require_labels(self)
        return self._state_after(source, y, sample_weight), source, targets

    def _scored(
        self, X: TableLike, y: Labels = None, sample_weight: Weights = None, exposure: Exposure = None
    ) -> Scored:
        state, source, targets = self._tested_on(X, y, sample_weight, exposure)
        with self._running("evaluate", source.rows) as run:
            parts = [
                state.scored(run, batch) for batch in targets.batches(locate(state.inputs, source, self))
            ]
        scores, labels, weights = map(np.concatenate, zip(*parts, strict=True))
        if not weights.any():
            raise ValueError(f"{source.title} has no rows to evaluate on")
        return Scored(scores, labels, weights, state.loss)

    def predict(self, X: TableLike, *, exposure: Exposure = None) -> Array:
        """Each row's likeliest class, or a regressor's prediction.

        Under Poisson loss that is for each row's `exposure`, an array or a column's name; and without
        one it is the rate, for an exposure of 1.
        """
        classes = self._classes()
        if classes is None or exposure is not None:
            return self._means(X, exposure)
        return classes[likeliest(self._scores(X))]

    def score(
        self, X: TableLike, y: Labels = None, sample_weight: Weights = None, *, exposure: Exposure = None
    ) -> float:
        """Accuracy, or a regressor's R², as scikit-learn expects. `manyhot.evaluate` tells more."""
        scored = self._scored(X, y, sample_weight, exposure)
        if not self._regresses():
            places = likeliest(self._by_row(self._fitted, [scored.scores]))
            return float(np.average(places == scored.labels, weights=scored.weights))
        [(summary, _, _)] = _core.summarise(quiet(self.threads), scored, None, None)
        return dict(summary)["r2"] or 0.0

    def save(self, path: PathLike, *, compact: bool = False) -> None:
        """Writes the model for `manyhot.load`. If that fails, a file already there stays whole.

        A `compact` model predicts the same, but lacks the optimiser's state and so cannot learn more.
        """
        self._write(path, compact)

    def _classes(self) -> Array | None:
        classes = self._fitted.classes()
        return None if classes is None else classes.to_numpy(zero_copy_only=False, writable=True)

    def _regresses(self) -> bool:
        return False

    def _takes_many_classes(self) -> bool:
        return False

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, RegressorTags

        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = self._takes_sparse
        if self._regresses():
            tags.estimator_type = "regressor"
            tags.regressor_tags = RegressorTags(poor_score=True)
            tags.target_tags.positive_only = _core.refuses_negative_labels(getattr(self, "loss", None))
        else:
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_class=self._takes_many_classes(), poor_score=True)
        return tags
