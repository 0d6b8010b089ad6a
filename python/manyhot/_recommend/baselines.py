"""ALS, NMF and popularity."""

import json
import math

import numpy as np

from manyhot import _core
from manyhot._base import checks
from manyhot._base.archive import Array, Json
from manyhot._base.running import Run, advance, silenced
from manyhot._recommend.base import Recommender, factor_settings
from manyhot._recommend.interactions import Interactions
from manyhot._recommend.state import Factored, Factors, Previous, scaled, to_matrix


class Alternating(Recommender):
    """A model that updates the users with the items fixed, and then the other way round."""

    iterations: int

    def _settings(self) -> Json:
        return factor_settings(self) | {"iterations": checks.whole("iterations", self.iterations, 1)}

    def _start_range(self, settings: Json, pairs: _core.Pairs, data: Interactions) -> tuple[float, float]:
        raise NotImplementedError

    def _resolved(self, settings: Json, pairs: _core.Pairs, data: Interactions) -> Json:
        """The settings that depend on the data. They are kept as the record of the fit."""
        return {}

    def _step(
        self, settings: Json, own: _core.Matrix, others: _core.Matrix, pairs: _core.Pairs, run: Run
    ) -> None:
        raise NotImplementedError

    def _learn(
        self, settings: Json, data: Interactions, counts: str, previous: Previous | None
    ) -> tuple[Factors, list[Json]]:
        iterations = settings["iterations"] if previous is None else math.ceil(settings["iterations"] / 4)
        with self._running("fit", iterations, "iterations") as bar:
            run = silenced(bar)
            pairs = scaled(data.pairs, counts, settings, run)
            resolved = self._resolved(settings, pairs, data)
            by_item, limits = pairs.transposed(run), self._start_range(settings, pairs, data)
            users, items = (
                _core.Matrix.noise(run, ids.keys, settings["factors"], limits, settings["seed"] ^ side << 63)
                for side, ids in enumerate((data.users, data.items))
            )
            if previous is not None:
                users.place(previous.parameters.users, previous.users)
                items.place(previous.parameters.items, previous.items)
            for _ in range(iterations):
                self._step(settings | resolved, users, items, pairs, run)
                self._step(settings | resolved, items, users, by_item, run)
                advance(bar)
        return Factors(users, items), [resolved]


def _filled(rows: Array, factors: int, value: float, run: Run) -> _core.Matrix:
    return to_matrix(np.full((len(rows), factors), value), run)


class ALS(Alternating, kind="ALS"):
    """Gaussian factorization with confidence weights, by alternating least squares.

    Each pair is a 1 with the confidence 1 + `alpha`·y, and every other cell a 0 with the confidence 1.
    `counts`, `scale` and the arguments after them are as in `HPF`.

    Args:
        factors: The length of each vector.
        alpha: How much more a pair counts than an empty cell; 0 is unweighted factorization.
        l2: Shrinks the factors. "auto" grows with the confidence and the number of pairs; `l2_` tells it.
        iterations: Rounds of three conjugate-gradient steps for every user and item.
    """

    def __init__(
        self,
        factors: int = 64,
        alpha: float = 2.0,
        l2: float | str = "auto",
        iterations: int = 15,
        counts: str = "log",
        scale: float = 1.0,
        *,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.factors, self.alpha, self.l2, self.iterations = factors, alpha, l2, iterations
        self.counts, self.scale = counts, scale
        self.seed, self.threads, self.progress = seed, threads, progress

    def _settings(self) -> Json:
        return super()._settings() | {
            "alpha": checks.number("alpha", self.alpha, 0, 1e9),
            "l2": checks.number_or_auto("l2", self.l2, 0, 1e9),
        }

    def _resolved(self, settings: Json, pairs: _core.Pairs, data: Interactions) -> Json:
        if settings["l2"] != "auto":
            return {"l2": settings["l2"]}
        # l2 shrinks singular values, and those of noise are near the root of the pairs in a row.
        confidence = 1 + settings["alpha"] * pairs.moments()[0] / len(pairs)
        return {"l2": min(confidence * math.sqrt(len(pairs) / math.sqrt(math.prod(data.shape))), 1e9)}

    def _start_range(self, settings: Json, pairs: _core.Pairs, data: Interactions) -> tuple[float, float]:
        return -0.1, 0.1

    def _step(
        self,
        settings: Json,
        own: _core.Matrix,
        others: _core.Matrix,
        pairs: _core.Pairs,
        run: Run,
        steps: int = 3,
    ) -> None:
        own.als_step(
            run, others, pairs, json.dumps({"alpha": settings["alpha"], "l2": settings["l2"], "steps": steps})
        )

    def _fold_in(self, state: Factored, pairs: _core.Pairs, run: Run) -> _core.Matrix:
        settings, factors = state.settings | state.history[0], state.settings["factors"]
        users = _filled(pairs.row_sizes(), factors, 0, run)
        self._step(settings, users, state.parameters.items, state.scaled(pairs, run), run, steps=2 * factors)
        return users

    @property
    def l2_(self) -> float:
        """The `l2` that the fit used."""
        return self._fitted.history[0]["l2"]


class NMF(Alternating, kind="NMF"):
    """Non-negative matrix factorization under the KL loss: Poisson factorization with no prior.

    Its arguments are as in `HPF`.
    """

    def __init__(
        self,
        factors: int = 100,
        iterations: int = 100,
        counts: str = "auto",
        scale: float = 1.0,
        *,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.factors, self.iterations, self.counts, self.scale = factors, iterations, counts, scale
        self.seed, self.threads, self.progress = seed, threads, progress

    def _start_range(self, settings: Json, pairs: _core.Pairs, data: Interactions) -> tuple[float, float]:
        typical = math.sqrt(pairs.moments()[0] / math.prod(data.shape) / settings["factors"])
        return 0.5 * typical, 1.5 * typical

    def _step(
        self, settings: Json, own: _core.Matrix, others: _core.Matrix, pairs: _core.Pairs, run: Run
    ) -> None:
        own.nmf_step(run, others, pairs)

    def _fold_in(self, state: Factored, pairs: _core.Pairs, run: Run) -> _core.Matrix:
        users, pairs = _filled(pairs.row_sizes(), state.settings["factors"], 1, run), state.scaled(pairs, run)
        for _ in range(100):
            self._step(state.settings, users, state.parameters.items, pairs, run)
        return users


class Popularity(Recommender, kind="Popularity"):
    """Ranks items by their number of users, alike for everyone: the baseline to beat."""

    def __init__(self, *, seed: int = 0, threads: int | None = None, progress: bool | None = None) -> None:
        self.seed, self.threads, self.progress = seed, threads, progress

    def _settings(self) -> Json:
        return {"seed": checks.seed(self.seed)}

    def _learn(
        self, settings: Json, data: Interactions, counts: str, previous: Previous | None
    ) -> tuple[Factors, list[Json]]:
        with self._running("fit") as run:
            return Factors(
                _filled(data.pairs.row_sizes(), 1, 1, run), to_matrix(data.pairs.column_sizes()[:, None], run)
            ), []

    def _fold_in(self, state: Factored, pairs: _core.Pairs, run: Run) -> _core.Matrix:
        return _filled(pairs.row_sizes(), 1, 1, run)
