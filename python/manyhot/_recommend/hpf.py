"""Hierarchical Poisson factorization."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.archive import Array, Arrays, Json
from manyhot._base.running import Run, quiet, silenced
from manyhot._recommend import inference, predictive_check
from manyhot._recommend.base import Recommender, factor_settings
from manyhot._recommend.ids import UNSEEN
from manyhot._recommend.interactions import Interactions
from manyhot._recommend.ranking import Request, top_by_factor
from manyhot._recommend.state import Factored, Previous, scaled

_PRIORS = ("a", "a_prime", "b_prime", "c", "c_prime", "d_prime")


class HPF(Recommender, kind="HPF"):
    """Hierarchical Poisson factorization, by variational inference.

    A saved model holds its users' histories, which it needs to filter seen items and to learn more.

    Args:
        factors: The number of tastes.
        hierarchical: False gives the flat variant, with no activity or popularity.
        counts: What is done to the summed values: "raw", "binary", "log" (log2(1 + y)), or "auto",
            which is log where their variance exceeds ten times their mean, and else raw.
        scale: Multiplies the values after that.
        iterations: None stops when the likelihood of a held-out hundredth of the pairs does.
        a: The shape of the prior of a user's tastes; below 1 it makes them sparse.
        a_prime: The shape of the prior of a user's activity.
        b_prime: Its mean.
        c: Like `a`, for an item's attributes.
        c_prime: The shape of the prior of an item's popularity.
        d_prime: Its mean.
        seed: Sets the starting noise and the held-out pairs.
        threads: By default the CPUs that the process may use. Results do not depend on it.
        progress: Whether to show a bar; by default on a terminal or in a notebook.

    Example:
        >>> import manyhot as mh
        >>> plays = {"user": ["ann", "ann", "bo"], "item": ["jazz", "soul", "jazz"]}
        >>> mh.HPF(factors=2).fit(plays).recommend("bo")["item"].to_pylist()
        ['soul']
    """

    def __init__(
        self,
        factors: int = 100,
        hierarchical: bool = True,
        counts: str = "auto",
        scale: float = 1.0,
        iterations: int | None = None,
        a: float = 0.3,
        a_prime: float = 0.3,
        b_prime: float = 1.0,
        c: float = 0.3,
        c_prime: float = 0.3,
        d_prime: float = 1.0,
        *,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.factors, self.hierarchical, self.counts, self.scale = factors, hierarchical, counts, scale
        self.iterations, self.a, self.a_prime, self.b_prime = iterations, a, a_prime, b_prime
        self.c, self.c_prime, self.d_prime = c, c_prime, d_prime
        self.seed, self.threads, self.progress = seed, threads, progress

    def _settings(self) -> Json:
        return factor_settings(self) | {
            "hierarchical": checks.flag("hierarchical", self.hierarchical),
            "iterations": None if self.iterations is None else checks.whole("iterations", self.iterations, 1),
            # Below this, exp(digamma) of a shape is too small for the kernel's floats.
            **{
                name: checks.number(name, getattr(self, name), 0.03 if name in "ac" else 1e-6, 1e6)
                for name in _PRIORS
            },
        }

    def _learn(
        self, settings: Json, data: Interactions, counts: str, previous: Previous | None
    ) -> tuple[inference.Posterior, list[Json]]:
        with self._running("fit", None if previous else settings["iterations"], "iterations") as run:
            return inference.infer(
                settings, data, lambda: scaled(data.pairs, counts, settings, run), previous, run
            )

    def _fold_in(self, state: Factored, pairs: _core.Pairs, run: Run) -> _core.Matrix:
        return inference.fold_in(state.settings, state.parameters, state.scaled(pairs, run), run)

    def _restore_parameters(self, settings: Json, data: Interactions, arrays: Arrays) -> inference.Posterior:
        sides = zip(inference.priors(settings), ("theta.", "beta."), strict=True)
        posterior = inference.Posterior(
            *(inference.restore_side(prior, arrays, quiet(), name) for prior, name in sides)
        )
        if any(len(side.totals()) != settings["factors"] for side in posterior):
            raise ValueError("it is damaged: its posterior does not fit its settings")
        return posterior

    def posterior(self) -> dict[str, Array]:
        """The variational Gammas, in the order of `users_` and `items_`.

        The keys are `theta_shape`, `theta_rate`, `activity_rate`, `beta_shape`, `beta_rate` and
        `popularity_rate`.
        """
        state, arrays = self._fitted, {}
        for side, name, level in zip(
            state.parameters, ("theta", "beta"), ("activity", "popularity"), strict=True
        ):
            rows, factors = side.rates()
            arrays[f"{name}_shape"] = side.shapes(quiet(self.threads)).reshape(len(rows), -1)
            arrays[f"{name}_rate"] = rows[:, None] + np.array(factors, np.float32)
            arrays[f"{level}_rate"] = side.activity_rates()
        return arrays

    def elbo(self) -> float:
        """The evidence lower bound on the training pairs. It never falls from one iteration to the next."""
        state, run = self._fitted, quiet(self.threads)
        return _core.elbo(
            run, state.parameters.users, state.parameters.items, state.scaled(state.data.pairs, run)
        )

    def log_likelihood(self, X: Any = None) -> float:
        """The log-likelihood of the whole matrix whose non-zero entries are `X`.

        By default they are the training pairs. The values are put on the model's scale, and pairs of
        unknown users or items are left out.
        """
        state, run = self._fitted, quiet(self.threads)
        (users, items), pairs = state.matrices, state.data.pairs
        if X is not None:
            data = self._read(X, state.roles)
            places = (
                state.data.users.find("user", data.users.values, run),
                state.data.items.find("item", data.items.values, run),
            )
            pairs = data.moved(*places, state.data.shape, run)
        expected = math.fsum(a * b for a, b in zip(users.totals(run), items.totals(run), strict=True))
        return users.poisson_terms(run, items, state.scaled(pairs, run))[0] - expected

    def top_items(self, n: int = 10) -> pa.Table:
        """The items that weigh most in each factor: `factor`, `item`, `score` and `rank`."""
        return top_by_factor(self._fitted, n, quiet(self.threads))

    def check(self, replicates: int = 20) -> dict[str, pa.Table]:
        """Compares the training data with data sets drawn from the posterior.

        Returns the tables `user_activity` (users by their number of distinct items) and
        `item_popularity` (items by their number of users). Each row is a bin `from`, `to`, with the
        `observed` number in it, and the mean (`replicated`), `low` and `high` of the replicates'.
        Where the observed numbers lie far outside that range, HPF does not explain the data.
        """
        state, replicates = self._fitted, checks.whole("replicates", replicates, 1, 10_000)
        with self._running("check", replicates, "replicates") as run:
            return predictive_check.check(state, replicates, run)

    def explore(
        self,
        users: Any = None,
        n: int = 10,
        include_seen: bool = False,
        allow: Any = None,
        deny: Any = None,
        *,
        seed: int | None = None,
    ) -> pa.Table:
        """Like `recommend`, but ranks by one draw from the posterior (Thompson sampling).

        Items and users that the model knows little about get their chance. Each call draws afresh,
        unless it is given a `seed`.
        """
        state = self._fitted
        seeds = (
            np.random.SeedSequence(None if seed is None else checks.seed(seed))
            .generate_state(2, np.uint64)
            .tolist()
        )
        with self._running("explore", unit="users") as run:
            rows, owners = self._owners(state, users, run)
            request, drawn = Request(state, n, allow, deny, run), np.unique(rows[rows != UNSEEN])
            tastes = _core.Matrix.noise(run, state.data.users.keys, state.settings["factors"], (0, 0), 0)
            tastes.place(state.parameters.users.draw(run, drawn, seeds[0]), drawn)
            items = state.parameters.items.draw(
                silenced(run), np.arange(state.data.shape[1], dtype=np.uint32), seeds[1]
            )
            seen = None if checks.flag("include_seen", include_seen) else state.data.pairs
            return request.rank(tastes, rows, seen, items).table(state, owners)

    @property
    def history_(self) -> pa.Table:
        """Each look that the stopping rule took: `iteration` and `held_out_log_likelihood`."""
        return pa.Table.from_pylist(
            self._fitted.history,
            pa.schema({"iteration": pa.int64(), "held_out_log_likelihood": pa.float64()}),
        )
