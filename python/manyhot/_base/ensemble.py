"""What the models that are made of others share."""

from collections.abc import Sequence
from typing import Any, ClassVar, Generic, Self, TypedDict, TypeVar

from manyhot import _core
from manyhot._base import checks
from manyhot._base.estimator import Core, Estimator, opened

Member = TypeVar("Member", bound=Estimator[Any])
# The parameters that hold other models.
_MEMBERS = ("models", "encoders", "model")
# Attributes that a pickle holds as a model file, or that are worked out again.
_DERIVED = ("_state", "_trained", "_trained_settings", "_given")


class Runtime(TypedDict):
    threads: int | None
    progress: bool | None


class Composite(Estimator[Core], Generic[Core, Member]):
    # The copies that `fit` trained, and the settings that it had.
    _trained: Sequence[Member] | None = None
    _trained_settings: _core.Settings | None = None

    def _arguments(self) -> dict[str, object]:
        return {name: value for name, value in super()._arguments().items() if name not in _MEMBERS}

    def __sklearn_is_fitted__(self) -> bool:
        return self._trained is not None

    def _members(self) -> Sequence[Member]:
        if self._trained is None:
            raise self._not_fitted()
        return self._trained

    def _made_of(self, trained: Sequence[Member], settings: _core.Settings) -> Self:
        vars(self).update(_trained=trained, _trained_settings=settings)
        vars(self).pop("_trials", None)
        return self

    def _combined(self, members: Sequence[Core | _core.Encoder]) -> Core:
        return _core.combine(None, self._trained_settings or self._settings(), members)

    def _runtime_of(self, member: Member) -> Runtime:
        """Its own threads and progress, or else the member's."""
        return {
            "threads": member.threads if self.threads is None else self.threads,
            "progress": member.progress if self.progress is None else self.progress,
        }

    def _members_of(self, state: Core, given: Sequence[Member]) -> list[Member]:
        """The members of a model that the core has fitted from those `given`."""
        pairs = zip(_core.Saved(state, {}, []).members(), given, strict=True)
        return [opened(saved).set_params(**self._runtime_of(member)) for saved, member in pairs]

    def _unseeded(self, member: Member) -> Member:
        """An unfitted copy of a trained member, without the seed that the next fit will add again."""
        return member._unfitted(seed=(member.seed - self.seed) % 2**64)

    def __getstate__(self) -> dict[str, object]:
        given = {name: value for name, value in vars(self).items() if name not in _DERIVED}
        return given | ({} if self._trained is None else {"_state": self._to_bytes()})


class Ensemble(Composite[Core, Member]):
    """An `Average` or a `Blend`. Until it is fitted itself, it uses its `models` if they are."""

    _member_kind: ClassVar[type]
    _member_words: ClassVar[str]

    def __init__(
        self,
        models: Sequence[Member],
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

    def _settings(self) -> _core.Settings:
        models = self.models if isinstance(self.models, Sequence) else []
        if not models or not all(isinstance(model, self._member_kind) for model in models):
            raise TypeError(f"models must be a list of one or more {self._member_words}, not {self.models!r}")
        settings = super()._settings()
        settings.check_members(len(models))
        return settings

    def _settings_tree(self) -> _core.Settings:
        return self._settings().with_members([model._settings_tree() for model in self.models])

    def __sklearn_is_fitted__(self) -> bool:
        return self._trained is not None or (
            isinstance(self.models, Sequence)
            and all(isinstance(model, Estimator) and model.__sklearn_is_fitted__() for model in self.models)
        )

    def _members(self) -> Sequence[Member]:
        if not self.__sklearn_is_fitted__():
            raise self._not_fitted()
        return self._trained or self.models

    def _fresh_members(self) -> list[Member]:
        """Unfitted copies of the members, with the ensemble's seed added to theirs."""
        seed = checks.seed(self.seed)
        return [
            model._unfitted(seed=(checks.seed(model.seed) + seed) % 2**64, **self._runtime_of(model))
            for model in self.models
        ]

    @classmethod
    def _opened(cls, saved: _core.Saved) -> Self:
        members = list(map(opened, saved.members()))
        owner = cls(members, **saved.settings())
        if owner.seed:
            owner.models = list(map(owner._unseeded, members))
        return owner._made_of(members, owner._settings())
