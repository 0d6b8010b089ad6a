"""Predictions, for anything that gives each row a logit, or a score for each class."""

from manyhot import _core
from manyhot._base.types import Array, TableLike
from manyhot._predict.predictor import Predictor


class Classifier(Predictor):
    """The methods that every click model, `Average` and `Chain` have."""

    def _expect_classes(self) -> None:
        if self._regresses():
            raise TypeError(f"{self!r} ends in a regressor, which has no classes; call predict")

    def decision_function(self, X: TableLike) -> Array:
        """Each row's score: the logit of the positive class, or with more than two a column for each."""
        self._expect_classes()
        return self._scores(X)

    def predict_proba(self, X: TableLike) -> Array:
        """Each row's probability of each of `classes_`. Of two, column 1 is the positive one."""
        self._expect_classes()
        if self._fitted.outputs > 1:
            return self._means(X)
        return _core.probabilities(self._scores(X)).reshape(-1, 2)

    @property
    def classes_(self) -> Array:
        """The labels, sorted. Of two, the second is the positive one."""
        if (classes := self._classes()) is None:
            raise AttributeError("a regressor has no classes_")
        return classes
