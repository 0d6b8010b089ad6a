"""A fitted recommender. It never changes: `partial_fit` builds the next one."""

import dataclasses
import functools
from typing import Any, NamedTuple, Protocol

import numpy as np

from manyhot import _core
from manyhot._base.archive import Array, Arrays, Json
from manyhot._base.running import Run, quiet, silenced
from manyhot._recommend.interactions import Interactions, Roles


def to_numpy(matrix: _core.Matrix, run: Run) -> Array:
    return matrix.values(silenced(run)).reshape(matrix.shape())


def to_matrix(values: Array, run: Run) -> _core.Matrix:
    return _core.Matrix(silenced(run), np.ascontiguousarray(values, np.float32).reshape(-1), values.shape[1])


class Parameters(Protocol):
    """What a kind of model learns, from which the scores follow."""

    def matrices(self, run: Run) -> tuple[_core.Matrix, _core.Matrix]: ...

    def export(self, run: Run) -> Arrays: ...


class Factors(NamedTuple):
    users: _core.Matrix
    items: _core.Matrix

    def matrices(self, run: Run) -> tuple[_core.Matrix, _core.Matrix]:
        return self

    def export(self, run: Run) -> Arrays:
        return {"user_factors": self.users.values(run), "item_factors": self.items.values(run)}


class Previous(NamedTuple):
    """The last fit's parameters, and where its users and items now are."""

    parameters: Any
    users: Array
    items: Array


@dataclasses.dataclass(frozen=True)
class Factored:
    settings: Json
    roles: Roles
    data: Interactions
    # "raw", "binary" or "log", fixed at the first fit.
    counts: str
    parameters: Any
    history: list[Json]
    threads: int | None

    def scaled(self, pairs: _core.Pairs, run: Run) -> _core.Pairs:
        return scaled(pairs, self.counts, self.settings, run)

    @functools.cached_property
    def matrices(self) -> tuple[_core.Matrix, _core.Matrix]:
        return self.parameters.matrices(quiet(self.threads))

    @functools.cached_property
    def catalogue(self) -> _core.Catalogue:
        return _core.Catalogue(quiet(self.threads), self.matrices[1], None)

    @functools.cached_property
    def directions(self) -> tuple[_core.Matrix, _core.Catalogue]:
        """The items' factors at unit length."""
        run = quiet(self.threads)
        items = to_numpy(self.matrices[1], run)
        lengths = np.sqrt(np.square(items, dtype=np.float64).sum(axis=1, keepdims=True))
        matrix = to_matrix(items / np.maximum(lengths, 1e-30), run)
        return matrix, _core.Catalogue(run, matrix, None)

    @functools.cached_property
    def popularity(self) -> _core.Matrix:
        return to_matrix(self.data.pairs.column_sizes()[:, None], quiet(self.threads))

    def export(self, run: Run) -> tuple[Json, Arrays]:
        description = {
            "roles": self.roles._asdict(),
            "rows": self.data.rows,
            "counts": self.counts,
            "history": self.history,
        }
        ids = self.data.users.export("users") | self.data.items.export("items")
        return description, ids | self.data.pairs.state() | self.parameters.export(run)


def scaled(pairs: _core.Pairs, counts: str, settings: Json, run: Run) -> _core.Pairs:
    return pairs.rescaled(silenced(run), counts, settings.get("scale", 1.0))


def choose_counts(counts: str, pairs: _core.Pairs) -> str:
    """Takes logarithms where the values are far more spread than a Poisson's."""
    if counts != "auto":
        return counts
    mean, mean_square = (total / len(pairs) for total in pairs.moments())
    return "log" if mean_square - mean**2 > 10 * mean else "raw"
