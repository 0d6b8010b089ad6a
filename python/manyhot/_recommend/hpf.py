"""Hierarchical Poisson factorization."""

import numpy as np
import pyarrow as pa

from manyhot._base import checks
from manyhot._base.running import quiet
from manyhot._base.types import Duration, Floats, Ids, TableLike
from manyhot._recommend import predictive_check
from manyhot._recommend.base import Recommender
from manyhot._recommend.interactions import roles_of
from manyhot._recommend.ranking import ranked_table, request, top_by_factor
from manyhot._recommend.rules import ItemRule


class HPF(Recommender, kind="HPF"):
    """Hierarchical Poisson factorization, by variational inference.

    A saved model holds its users' histories, which it needs to filter seen items and to learn more.

    Args:
        factors: The number of tastes.
        hierarchical: False gives the flat variant, with no activity or popularity.
        counts: What is done to the summed values: "raw", "binary", "log" (log2(1 + y)), or "auto",
            which is log where their variance exceeds ten times their mean, and else raw. Unless it is "raw"
            or there is a `scale`, values unlike counts, such as cents, are first divided by a typical one.
        scale: Multiplies the values after that.
        iterations: None stops when the likelihood of a held-out hundredth of the pairs does.
        a: The shape of the prior of a user's tastes; below 1 it makes them sparse.
        a_prime: The shape of the prior of a user's activity.
        b_prime: Its mean.
        c: Like `a`, for an item's attributes.
        c_prime: The shape of the prior of an item's popularity.
        d_prime: Its mean.
        half_life: The age at which an event counts half, such as "30d"; `fit` then needs `time`. Given
            `time` alone, it is about the time that the later half of the events took; `half_life_` tells it.
            The total of the counts stays what it was.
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
        half_life: Duration | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.factors = factors
        self.hierarchical = hierarchical
        self.counts = counts
        self.scale = scale
        self.iterations = iterations
        self.a = a
        self.a_prime = a_prime
        self.b_prime = b_prime
        self.c = c
        self.c_prime = c_prime
        self.d_prime = d_prime
        self.half_life = half_life
        self.seed = seed
        self.threads = threads
        self.progress = progress

    def posterior(self) -> dict[str, Floats]:
        """The variational Gammas, in the order of `users_` and `items_`.

        The keys are `theta_shape`, `theta_rate`, `activity_rate`, `beta_shape`, `beta_rate` and
        `popularity_rate`.
        """
        return self._fitted.posterior(quiet(self.threads))

    def elbo(self) -> float:
        """The evidence lower bound on the training pairs. It never falls from one iteration to the next."""
        return self._fitted.elbo(quiet(self.threads))

    def log_likelihood(self, X: TableLike | None = None) -> float:
        """The log-likelihood of the whole matrix whose non-zero entries are `X`.

        By default they are the training pairs. The values are put on the model's scale, and pairs of
        unknown users or items are left out.
        """
        state = self._fitted
        return state.log_likelihood(
            quiet(self.threads), None if X is None else self._read(X, roles_of(state))
        )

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
        state = self._fitted
        replicates = checks.whole("replicates", replicates, 1, 10_000)
        with self._running("check", replicates, "replicates") as run:
            return predictive_check.check(state, replicates, run)

    def explore(
        self,
        users: Ids | TableLike | None = None,
        n: int = 10,
        include_seen: bool = False,
        allow: ItemRule | None = None,
        deny: ItemRule | None = None,
        *,
        seed: int | None = None,
    ) -> pa.Table:
        """Like `recommend`, but ranks by one draw from the posterior (Thompson sampling).

        Items and users that the model knows little about get their chance. Each call draws afresh,
        unless it is given a `seed`.
        """
        state = self._fitted
        seeds = np.random.SeedSequence(None if seed is None else checks.seed(seed)).generate_state(
            2, np.uint64
        )
        with self._running("explore", unit="users") as run:
            rows, owners = self._owners(state, users, run)
            ranked = state.explore(
                run, rows, request(state, n, include_seen, allow, deny, owners=owners), seeds.tolist()
            )
        return ranked_table(state, ranked, owners)

    @property
    def history_(self) -> pa.Table:
        """Each look that the stopping rule took: `iteration` and `held_out_log_likelihood`."""
        return pa.Table.from_pylist(
            self._fitted.summary()["scorer"]["checks"],
            pa.schema({"iteration": pa.int64(), "held_out_log_likelihood": pa.float64()}),
        )
