"""Predictions, for anything that gives each row a logit."""

from manyhot import _core
from manyhot._base.types import Array, TableLike
from manyhot._predict.predictor import Predictor


class Classifier(Predictor):
    """The methods that every click model, `Average` and `Chain` have."""

    def decision_function(self, X: TableLike) -> Array:
        """Each row's score: the logit of the positive class."""
        if self._regresses():
            raise TypeError(f"{self!r} ends in a regressor, which has no classes; call predict")
        return self._scores(X)

    def predict_proba(self, X: TableLike) -> Array:
        """Each row's probabilities of the two `classes_`; column 1 is the positive one."""
        return _core.probabilities(self.decision_function(X)).reshape(-1, 2)

    @property
    def classes_(self) -> Array:
        """The two labels, sorted; the second is the positive one."""
        if (classes := self._classes()) is None:
            raise AttributeError("a regressor has no classes_")
        return classes
