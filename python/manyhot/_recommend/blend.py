"""Several recommenders as one."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from manyhot import _core
from manyhot._base import ensemble
from manyhot._base.archive import Array, Arrays, Json
from manyhot._base.running import Run, quiet
from manyhot._recommend.base import Recommender
from manyhot._recommend.interactions import Interactions, Roles
from manyhot._recommend.state import Factored, to_matrix, to_numpy


class Standardised:
    """A model's scores, brought for each user to mean 0 and variance 1 over the items."""

    def __init__(self, model: Recommender, run: Run) -> None:
        self.model, items = model, to_numpy(model._fitted.matrices[1], run)
        self.items = items - items.mean(axis=0, dtype=np.float64).astype(np.float32)
        # einsum, unlike a BLAS product, gives the same bits whatever the threads and the batch.
        self._covariance = np.einsum("ij,ik->jk", *[self.items.astype(np.float64)] * 2) / len(items)

    def scale(self, users: Array) -> Array:
        variances = np.einsum(
            "uk,uk->u", np.einsum("uj,jk->uk", users.astype(np.float64), self._covariance), users
        )
        return (users / np.sqrt(np.where(variances > 1e-60, variances, np.inf))[:, None]).astype(np.float32)

    @functools.cached_property
    def users(self) -> Array:
        return self.scale(to_numpy(self.model._fitted.matrices[0], quiet(self.model.threads)))


class Members:
    """The blend is a factor model too: its factors are the members', side by side."""

    def __init__(self, parts: list[Standardised], shares: list[float]) -> None:
        self.parts, self.shares = parts, shares
        self.models = [part.model for part in parts]

    def weighted(self, users: Sequence[Array], run: Run) -> _core.Matrix:
        return to_matrix(
            np.hstack([share * part for share, part in zip(self.shares, users, strict=True)]), run
        )

    def matrices(self, run: Run) -> tuple[_core.Matrix, _core.Matrix]:
        return self.weighted([part.users for part in self.parts], run), to_matrix(
            np.hstack([part.items for part in self.parts]), run
        )


class Blended(Factored):
    def export(self, run: Run) -> tuple[Json, Arrays]:
        return {}, ensemble.save_members(self.parameters.models)


class Blend(Recommender, kind="Blend"):
    """One ranking from several recommenders, such as ALS and HPF under several seeds.

    Each model's scores are standardised for each user, and then averaged. Models that are already
    fitted on the same events can be used at once; `fit` trains a copy of each.

    Args:
        models: The recommenders.
        weights: One for each model; by default equal.
        seed: Added to each model's own seed by `fit`.
    """

    # The blend of models that were given fitted, with what it was built from.
    _given: tuple[list[Any], Factored] | None = None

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
        return ensemble.settings(self.models, self.weights, self.seed, Recommender, "recommenders")

    @classmethod
    def _opened(cls, settings: Json, description: Json, arrays: Arrays) -> Self:
        return ensemble.opened(cls, settings, arrays)

    def _restore(self, description: Json, arrays: Arrays) -> Factored:
        return self._blended(list(map(_snapshot, self.models)))

    def _blended(self, models: list[Recommender], parts: list[Standardised] | None = None) -> Factored:
        settings, first = self._settings(), models[0]._fitted
        for data in (model._fitted.data for model in models):
            if not (
                np.array_equal(data.users.keys, first.data.users.keys)
                and np.array_equal(data.items.keys, first.data.items.keys)
            ):
                raise ValueError("the models were fitted on different users or items; call fit on the Blend")
        parts = parts or [Standardised(model, quiet(self.threads)) for model in models]
        members = Members(parts, ensemble.shares(settings, len(models)))
        return Blended(settings, first.roles, first.data, first.counts, members, [], self.threads)

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None or ensemble.all_fitted(self.models)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_given"}

    @property
    def _fitted(self) -> Factored:
        if self._state is not None or not ensemble.all_fitted(self.models):
            return super()._fitted
        settings, given = self._settings(), self._given
        states = [model._fitted for model in self.models]
        if given is None or given[1].settings != settings or list(map(id, given[0])) != list(map(id, states)):
            given = self._given = states, self._restore({}, {})
        return given[1]

    def _fit_to(self, data: Interactions, roles: Roles) -> Self:
        return self._swap_in(
            self._blended([model._fit_to(data, roles) for model in ensemble.fresh_members(self)])
        )

    def _extend(self, new: Interactions) -> Self:
        self._state = self._blended(
            [_snapshot(model)._extend(new) for model in self._fitted.parameters.models]
        )
        return self

    def _fold_in(self, state: Factored, pairs: _core.Pairs, run: Run) -> _core.Matrix:
        parts = state.parameters.parts
        folded = [
            part.scale(to_numpy(part.model._fold_in(part.model._fitted, pairs, run), run)) for part in parts
        ]
        return state.parameters.weighted(folded, run)

    @property
    def models_(self) -> list[Any]:
        """The fitted models."""
        return list(map(_snapshot, self._fitted.parameters.models))


def _snapshot(model: Recommender) -> Recommender:
    """A model with the same state, which a later fit of either leaves alone."""
    return model._unfitted()._swap_in(model._fitted)
