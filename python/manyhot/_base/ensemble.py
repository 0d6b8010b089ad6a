"""What `Average` and `Blend` share: their members and weights."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from manyhot import _core
from manyhot._base import checks
from manyhot._base.estimator import Core, Estimator, opened

# Attributes that a pickle holds as a model file, or that are worked out again.
_DERIVED = ("_state", "_trained", "_trained_settings", "_given")


class Ensemble(Estimator[Core]):
    _member_kind: ClassVar[type]
    _member_words: ClassVar[str]
    # The copies that `fit` trained. Without them, `models` are used if they are fitted.
    _trained: Sequence[Any] | None = None

    def __init__(
        self,
        models: Sequence[Any],
        weights: Sequence[float] | None = None,
        *,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.models = models
        self.weights = weights
        self.seed = seed
        self.threads = threads
        self.progress = progress

    def _arguments(self) -> dict[str, object]:
        return {"weights": self.weights, "seed": self.seed}

    def _settings(self) -> _core.Settings:
        models = self.models if isinstance(self.models, Sequence) else []
        if not models or not all(isinstance(model, self._member_kind) for model in models):
            raise TypeError(f"models must be a list of one or more {self._member_words}, not {self.models!r}")
        settings = super()._settings()
        settings.check_members(len(models))
        return settings

    def __sklearn_is_fitted__(self) -> bool:
        return self._trained is not None or (
            isinstance(self.models, Sequence)
            and all(isinstance(model, Estimator) and model.__sklearn_is_fitted__() for model in self.models)
        )

    def _members(self) -> Sequence[Any]:
        if not self.__sklearn_is_fitted__():
            raise self._not_fitted()
        return self._trained or self.models

    def _fresh_members(self) -> list[Any]:
        """Unfitted copies of the members, with the ensemble's seed added to theirs."""
        shared = {
            name: getattr(self, name) for name in ("threads", "progress") if getattr(self, name) is not None
        }
        seeds = [(checks.seed(model.seed) + checks.seed(self.seed)) % 2**64 for model in self.models]
        return [model._unfitted(seed=seed, **shared) for model, seed in zip(self.models, seeds, strict=True)]

    def _made_of(self, trained: Sequence[Any], settings: _core.Settings) -> Self:
        raise NotImplementedError

    @classmethod
    def _opened(cls, saved: _core.Saved) -> Self:
        members = list(map(opened, saved.members()))
        owner = cls(members, **saved.settings())
        if owner.seed:
            # The members' seeds include the ensemble's, which the next fit will add again.
            owner.models = [model._unfitted(seed=(model.seed - owner.seed) % 2**64) for model in members]
        return owner._made_of(members, owner._settings())

    def __getstate__(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if name not in _DERIVED}
        return given | ({} if self._trained is None else {"_state": self._to_bytes()})
