"""Predictions, for anything that gives each row a logit."""

from typing import Any, NamedTuple

import numpy as np

from manyhot import _core
from manyhot._base.estimator import Estimator
from manyhot._base.types import Array, PathLike
from manyhot._io.frames import open_source
from manyhot._io.inputs import locate, names_in, windows
from manyhot._io.labels import Targets
from manyhot._io.values import as_row, simplify


class Scored(NamedTuple):
    """Test rows as a model sees them. The labels are 0 and 1."""

    logits: Array
    labels: Array
    weights: Array


class Scorer(Estimator[_core.Classifier]):
    """The methods that every click model and `Average` have."""

    def decision_function(self, X: Any) -> Array:
        """Each row's score: the logit of the positive class."""
        state = self._fitted
        source = open_source(X, self.threads)
        with self._running("predict", source.rows) as run:
            parts = [state.logits(run, window) for window in windows(state.inputs, source, self)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def predict_proba(self, X: Any) -> Array:
        """Each row's probabilities of the two `classes_`; column 1 is the positive one."""
        return _core.probabilities(self.decision_function(X)).reshape(-1, 2)

    def predict(self, X: Any) -> Array:
        """Each row's more likely class."""
        positive = self.decision_function(X) > 0
        return self.classes_[positive.astype(np.intp)]

    def predict_one(self, row: dict[str, Any]) -> float:
        """The positive class's probability for one row, equal to `predict_proba`'s, with no frame built."""
        # Spelled out, since each Python call would add a tenth to its time.
        return (self._state or self._fitted).predict_one(row if type(row) is dict else as_row(row), simplify)

    def _scored(self, X: Any, y: Any = None, sample_weight: Any = None) -> Scored:
        state = self._fitted
        source = open_source(X, self.threads)
        targets = Targets(source, state.inputs.label if y is None else y, sample_weight)
        targets.require_labels(self)
        with self._running("evaluate", source.rows) as run:
            parts = [
                state.scored(run, batch) for batch in targets.batches(locate(state.inputs, source, self))
            ]
        scored = Scored(*map(np.concatenate, zip(*parts, strict=True)))
        if not scored.weights.any():
            raise ValueError(f"{source.title} has no rows to evaluate on")
        return scored

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy, as scikit-learn expects. For clicks, `manyhot.evaluate` tells more."""
        logits, labels, weights = self._scored(X, y, sample_weight)
        return float(np.average((logits > 0) == labels, weights=weights))

    def save(self, path: PathLike, *, compact: bool = False) -> None:
        """Writes the model for `manyhot.load`. If that fails, a file already there stays whole.

        A `compact` model predicts the same, but lacks the optimiser's state and so cannot learn more.
        """
        self._write(path, compact)

    @property
    def classes_(self) -> Array:
        """The two labels, sorted; the second is the positive one."""
        return self._fitted.classes().to_numpy(zero_copy_only=False, writable=True)

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted.inputs.names)

    @property
    def feature_names_in_(self) -> Array:
        return names_in(self._fitted.inputs)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier"
        tags.classifier_tags = ClassifierTags(multi_class=False, poor_score=True)
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags
