"""Anything that gives each row a score: a click model, a regressor, or one made of others."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.running import quiet
from manyhot._base.types import Array, Labels, PathLike, Row, TableLike, Weights
from manyhot._io.frames import in_memory, open_source
from manyhot._io.inputs import ColumnEstimator, Targets, locate
from manyhot._io.source import Source, Window, shortened
from manyhot._io.values import as_row, simplify


class Scored(NamedTuple):
    """Test rows as a model sees them. For clicks the scores are logits, and the labels 0 and 1."""

    scores: Array
    labels: Array
    weights: Array
    loss: str


class Predictor(ColumnEstimator[_core.Predictor]):
    _takes_sparse = True

    def _scores(self, X: TableLike) -> Array:
        state = self._fitted
        source = open_source(X, self.threads)
        with self._running("predict", source.rows) as run:
            parts = [state.scores(run, window) for window in self._windows(source)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _means(self, X: TableLike) -> Array:
        """Each row's probability of the positive class, or a regressor's prediction."""
        return _core.means(self._fitted.loss, self._scores(X))

    def predict_one(self, row: Row) -> float:
        """For one row, with no frame built: the positive class's probability, or a regressor's prediction."""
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
                return quick
        source = open_source(candidates, self.threads)
        used = state.inputs.used
        own = {name: found for name in used if (found := source.find(name))}
        if not own:
            raise ValueError(f"the candidates have none of the model's columns, which are {shortened(used)}")
        run = quiet(self.threads)
        parts = [
            state.predict_candidates(run, context, simplify, Window(table.rename_columns(list(own))))
            for table, _ in source.windows(list(own.values()))
        ]
        return np.concatenate(parts)

    def _state_after(self, source: Source, y: Labels, weights: Weights) -> _core.Predictor:
        """The model, with copies of any histories that have gone through some rows."""
        return self._fitted

    def _tested_on(
        self, X: TableLike, y: Labels, sample_weight: Weights
    ) -> tuple[_core.Predictor, Source, Targets]:
        """What scores test rows as it would have when they came; and those rows, with their labels."""
        source = open_source(X, self.threads)
        source = in_memory(source) if self._has_history() else source
        y = self._fitted.inputs.label if y is None else y
        targets = Targets(source, y, sample_weight)
        targets.require_labels(self)
        return self._state_after(source, y, sample_weight), source, targets

    def _scored(self, X: TableLike, y: Labels = None, sample_weight: Weights = None) -> Scored:
        state, source, targets = self._tested_on(X, y, sample_weight)
        with self._running("evaluate", source.rows) as run:
            parts = [
                state.scored(run, batch) for batch in targets.batches(locate(state.inputs, source, self))
            ]
        scores, labels, weights = map(np.concatenate, zip(*parts, strict=True))
        if not weights.any():
            raise ValueError(f"{source.title} has no rows to evaluate on")
        return Scored(scores, labels, weights, state.loss)

    def predict(self, X: TableLike) -> Array:
        """Each row's more likely class, or a regressor's prediction."""
        classes = self._classes()
        return self._means(X) if classes is None else classes[(self._scores(X) > 0).astype(np.intp)]

    def score(self, X: TableLike, y: Labels = None, sample_weight: Weights = None) -> float:
        """Accuracy, or a regressor's R², as scikit-learn expects. `manyhot.evaluate` tells more."""
        scored = self._scored(X, y, sample_weight)
        if not self._regresses():
            return float(np.average((scored.scores > 0) == scored.labels, weights=scored.weights))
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
            tags.classifier_tags = ClassifierTags(multi_class=False, poor_score=True)
        return tags
