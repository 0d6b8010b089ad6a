"""Several recommenders as one."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from manyhot import _core
from manyhot._base.ensemble import Ensemble
from manyhot._base.running import quiet
from manyhot._base.types import Duration
from manyhot._recommend.base import Recommender
from manyhot._recommend.interactions import Roles


class BlendSources(NamedTuple):
    """What a blend was built from."""

    settings: dict[str, object]
    members: list[_core.Recommender]


class Blend(Ensemble[_core.Recommender, Recommender], Recommender, kind="Blend"):
    """One ranking from several recommenders, such as ALS and HPF under several seeds.

    Each model's scores are standardised for each user, and then averaged. Models that are already
    fitted on the same events can be used at once; `fit` trains a copy of each.

    Args:
        models: The recommenders.
        weights: One for each model; by default equal.
        half_life: Given by `fit` to each model that has none.
        seed: Added to each model's own seed by `fit`.
    """

    _member_kind = Recommender
    _member_words = "recommenders"
    # The blend of models that were given fitted, kept for as long as they stay the same.
    _given: tuple[BlendSources, _core.Recommender] | None = None

    def __init__(
        self,
        models: Sequence[Recommender],
        weights: Sequence[float] | None = None,
        *,
        half_life: Duration | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        super().__init__(models, weights, seed=seed, threads=threads, progress=progress)
        self.half_life = half_life

    def _needs_order(self) -> bool:
        return any(model._needs_order() for model in self._fresh_members())

    def _fresh_members(self) -> list[Recommender]:
        members = super()._fresh_members()
        return [model.set_params(half_life=model.half_life or self.half_life) for model in members]

    @property
    def _fitted(self) -> _core.Recommender:
        if self._state is not None:
            return self._state
        members = [model._fitted for model in self._members()]
        settings = self._settings()
        sources = BlendSources(settings.values(), members)
        given = self._given
        if given is None or given[0] != sources:
            given = self._given = sources, _core.combine(quiet(self.threads), settings, members)
        return given[1]

    def _made_of(self, trained: Sequence[Recommender], settings: _core.Settings) -> Self:
        state = _core.combine(quiet(self.threads), settings, [model._fitted for model in trained])
        self._trained = _holding(trained, state)
        return self._swap_in(state)

    def _fit_to(self, data: _core.Interactions, roles: Roles) -> Self:
        settings = self._settings()
        return self._made_of([model._fit_to(data, roles) for model in self._fresh_members()], settings)

    def _go_on_from(self, state: _core.Recommender) -> None:
        self._trained = _holding(self._members(), state)
        self._state = state

    @property
    def models_(self) -> list[Recommender]:
        """The fitted models."""
        return _holding(self._members(), self._fitted)


def _holding(models: Sequence[Recommender], blend: _core.Recommender) -> list[Recommender]:
    """Copies of the models that hold the blend's members, which a later fit of either leaves alone."""
    return [_copy_with(model, state) for model, state in zip(models, blend.members(), strict=True)]


def _copy_with(model: Recommender, state: _core.Recommender) -> Recommender:
    copy = model._unfitted()._swap_in(state)
    if isinstance(model, Blend) and isinstance(copy, Blend):
        copy._trained = _holding(model._members(), state)
    return copy
