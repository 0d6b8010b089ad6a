"""Several click models as one."""

from collections.abc import Sequence
from typing import Any, Self

from manyhot import _core
from manyhot._base.ensemble import Ensemble
from manyhot._base.types import Exposure, Labels, TableLike, Weights
from manyhot._io.frames import reusable
from manyhot._io.source import Source
from manyhot._predict.choosing import Chooser
from manyhot._predict.classifier import Classifier
from manyhot._predict.validation import ValidationData, choice_of, held_of


class Average(Ensemble[_core.Predictor, Any], Classifier, Chooser, kind="Average"):
    """The weighted mean of several click models' logits, or with more than two classes of their scores.

    Models that are already fitted can be used at once; `fit` trains a copy of each.

    Args:
        models: Click models with the same classes. They may use different columns.
        weights: One for each model; by default equal.
        seed: Added to each model's own seed by `fit`.
    """

    _member_kind = Classifier
    _member_words = "click models"

    def _settings(self) -> _core.Settings:
        settings = super()._settings()
        if any(model._regresses() for model in self.models):
            raise TypeError(f"models must be click models, and no regressors: {self.models!r}")
        return settings

    def _takes_many_classes(self) -> bool:
        models = self.models if isinstance(self.models, Sequence) else []
        return all(isinstance(model, Classifier) and model._takes_many_classes() for model in models)

    @property
    def _fitted(self) -> _core.Predictor:
        # Built for each call, since a member may have learned more.
        return self._combined([model._fitted for model in self._members()])

    def _state_after(self, source: Source, y: Labels, weights: Weights) -> _core.Predictor:
        return self._combined([model._state_after(source, y, weights) for model in self._members()])

    def fit(
        self,
        X: TableLike,
        y: Labels = None,
        sample_weight: Weights = None,
        validation: ValidationData = "auto",
        *,
        exposure: Exposure = None,
    ) -> Self:
        """Fits a copy of each model, with the arguments of their own `fit`."""
        settings = self._settings()
        X = reusable(X)
        if choice_of(validation) == "given":
            held = held_of(validation)
            validation = held._replace(X=reusable(held.X))
        members = [
            model.fit(X, y, sample_weight, validation, exposure=exposure) for model in self._fresh_members()
        ]
        return self._made_of(members, settings)

    @property
    def models_(self) -> list[Any]:
        """The fitted models."""
        return list(self._members())
