"""Several click models as one."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from manyhot import _core
from manyhot._base import ensemble
from manyhot._base.archive import Array, Arrays, Json
from manyhot._base.running import Run, advance, quiet, silenced
from manyhot._clicks.scorer import Scorer
from manyhot._io.frames import reusable
from manyhot._io.inputs import Inputs
from manyhot._io.labels import Classes
from manyhot._io.source import Window


@dataclasses.dataclass(frozen=True)
class Members:
    settings: Json
    models: list[Any]

    def export(self, run: Run, compact: bool = False) -> tuple[Json, Arrays]:
        return {}, ensemble.save_members(self.models, compact=compact)

    def weighted(self) -> list[tuple[float, Any]]:
        return list(zip(ensemble.shares(self.settings, len(self.models)), self.models, strict=True))


class Average(Scorer[Members], kind="Average"):
    """The weighted mean of several click models' logits.

    Models that are already fitted can be used at once; `fit` trains a copy of each.

    Args:
        models: Click models with the same two classes. They may use different columns.
        weights: One for each model; by default equal.
        seed: Added to each model's own seed by `fit`.
    """

    def __init__(
        self,
        models: Sequence[Any],
        weights: Sequence[float] | None = None,
        *,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.models, self.weights = models, weights
        self.seed, self.threads, self.progress = seed, threads, progress

    def _settings(self) -> Json:
        return ensemble.settings(self.models, self.weights, self.seed, Scorer, "click models")

    @classmethod
    def _opened(cls, settings: Json, description: Json, arrays: Arrays) -> Self:
        return ensemble.opened(cls, settings, arrays)

    def _restore(self, description: Json, arrays: Arrays) -> Members:
        return Members(self._settings(), list(self.models))

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None or ensemble.all_fitted(self.models)

    @property
    def _fitted(self) -> Members:
        given = self._state is None and ensemble.all_fitted(self.models)
        return self._restore({}, {}) if given else super()._fitted

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, validation: Any = "auto") -> Self:
        """Fits a copy of each model, with the arguments of their own `fit`."""
        settings, X, validation = self._settings(), reusable(X), reusable(validation)
        fitted = [model.fit(X, y, sample_weight, validation) for model in ensemble.fresh_members(self)]
        return self._swap_in(Members(settings, fitted))

    def _view(self) -> tuple[Inputs, Classes]:
        views = [model._view() for model in self._fitted.models]
        (first, classes), run = views[0], quiet(self.threads)
        for _, others in views[1:]:
            classes.check_same(others.values, run)
        names = list(dict.fromkeys(name for inputs, _ in views for name in inputs.used))
        return dataclasses.replace(first, names=names, used=names), classes

    def _logits(self, window: Window, run: Run) -> Array:
        table, total = window[0].rename_columns(self._view()[0].used), np.zeros(window[0].num_rows)
        for share, model in self._fitted.weighted():
            total += share * model._logits(
                (table.select(model._view()[0].used), window[1]), silenced(run)
            ).astype(float)
        advance(run, len(total))
        return total

    def _score_one(self, row: dict[str, Any]) -> tuple[float, float]:
        logit = 0.0
        for share, model in self._fitted.weighted():
            logit += share * model._score_one(row)[0]
        return logit, float(_core.probabilities(np.array([logit]))[1])

    @property
    def models_(self) -> list[Any]:
        """The fitted models."""
        return list(self._fitted.models)
