"""Predictions, for anything that gives each row a logit."""

from typing import Any, TypeVar

import numpy as np

from manyhot import _core
from manyhot._base.archive import Array
from manyhot._base.estimator import Estimator, Fitted, write
from manyhot._base.running import Run
from manyhot._base.writing import PathLike
from manyhot._io.frames import open_source
from manyhot._io.inputs import Inputs
from manyhot._io.labels import Classes, Targets
from manyhot._io.source import Window
from manyhot._io.values import as_row

State = TypeVar("State", bound=Fitted)


class Scorer(Estimator[State]):
    """The methods that every click model and `Average` have."""

    def _view(self) -> tuple[Inputs, Classes]:
        raise NotImplementedError

    def _logits(self, window: Window, run: Run) -> Array:
        """The logits of rows that hold the columns used, in their order."""
        raise NotImplementedError

    def _score_one(self, row: dict[str, Any]) -> tuple[float, float]:
        raise NotImplementedError

    def decision_function(self, X: Any) -> Array:
        """Each row's score: the logit of the positive class."""
        inputs, source = self._view()[0], open_source(X, self.threads)
        with self._running("predict", source.rows) as run:
            return np.concatenate(
                [self._logits(window, run) for window in inputs.windows(source, self)], dtype=np.float64
            )

    def predict_proba(self, X: Any) -> Array:
        """Each row's probabilities of the two `classes_`; column 1 is the positive one."""
        return _core.probabilities(self.decision_function(X)).reshape(-1, 2)

    def predict(self, X: Any) -> Array:
        """Each row's more likely class."""
        positive = self.decision_function(X) > 0
        return self.classes_[positive.astype(np.intp)]

    def predict_one(self, row: dict[str, Any]) -> float:
        """The positive class's probability for one row, equal to `predict_proba`'s, with no frame built."""
        return self._score_one(row if type(row) is dict else as_row(row))[1]

    def _scored(self, X: Any, y: Any = None, sample_weight: Any = None) -> tuple[Array, Array, Array]:
        """The logits, the labels as 0 and 1, and the weights of a test set."""
        (inputs, classes), source = self._view(), open_source(X, self.threads)
        targets = Targets(source, inputs.label if y is None else y, sample_weight)
        targets.require_labels(self)
        parts = []
        with self._running("evaluate", source.rows) as run:
            for window, given, weights in targets.batches(inputs.locate(source, self)):
                assert given is not None
                encoded = classes.encode(given, run)
                parts.append(
                    (self._logits(window, run), encoded, weights if len(weights) else np.ones(len(encoded)))
                )
        logits, labels, weights = map(np.concatenate, zip(*parts, strict=True))
        if not weights.any():
            raise ValueError(f"{source.title} has no rows to evaluate on")
        return logits.astype(np.float64), labels, weights

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy, as scikit-learn expects. For clicks, `manyhot.evaluate` tells more."""
        logits, labels, weights = self._scored(X, y, sample_weight)
        return float(np.average((logits > 0) == labels, weights=weights))

    def save(self, path: PathLike, *, compact: bool = False) -> None:
        """Writes the model for `manyhot.load`. If that fails, a file already there stays whole.

        A `compact` model predicts the same, but lacks the optimiser's state and so cannot learn more.
        """
        write(path, self._to_bytes(compact=compact))

    @property
    def classes_(self) -> Array:
        """The two labels, sorted; the second is the positive one."""
        return self._view()[1].to_numpy()

    @property
    def n_features_in_(self) -> int:
        return len(self._view()[0].names)

    @property
    def feature_names_in_(self) -> Array:
        return self._view()[0].names_in()

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = (
            "classifier",
            ClassifierTags(multi_class=False, poor_score=True),
        )
        tags.target_tags.required = tags.input_tags.sparse = True
        return tags
