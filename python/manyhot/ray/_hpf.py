"""HPF on a cluster, exactly: each worker has some users, and all meet over the items."""

import itertools
from typing import Any

import numpy as np
import ray

from manyhot import _core
from manyhot._base.archive import Array, Arrays, Json
from manyhot._base.running import Run, advance, quiet, silenced
from manyhot._base.writing import PathLike
from manyhot._recommend import inference
from manyhot._recommend.hpf import HPF
from manyhot._recommend.ids import Ids
from manyhot._recommend.inference import CHECK_EVERY, Posterior, export_side, restore_side
from manyhot._recommend.interactions import Interactions, Roles, read_interactions
from manyhot._recommend.state import Factored, choose_counts, scaled
from manyhot.ray._checkpoint import Checkpoint
from manyhot.ray._cluster import RETRIES, Cluster
from manyhot.ray._shards import Shard


def _side(settings: Json, side: int, keys: Array, saved: Arrays | None, run: Run) -> _core.Gammas:
    return (
        inference.start(settings, side, keys, run)
        if saved is None
        else restore_side(inference.priors(settings)[side], saved, run)
    )


class HpfWorker:
    def __init__(
        self, settings: Json, pairs: Arrays, keys: tuple[Array, Array], users: Arrays | None, threads: int
    ) -> None:
        self._settings, self._keys, self._run = settings, keys, quiet(threads)
        self._all = _core.Pairs(pairs, (len(keys[0]), len(keys[1])))
        self._users = _side(settings, 0, keys[0], users, self._run)
        self._holding: bool | None = None

    def iterate(self, items: Arrays | None, holding: bool) -> tuple[Array, list[float]]:
        """This worker's part of the items' new shapes, and the sums of its users' factors."""
        run = self._run
        if holding != self._holding:
            share = inference.HELD_SHARE * holding
            self._pairs, self._held = self._all.hold_out(run, self._keys, share, self._settings["seed"])
            self._by_item, self._holding = self._pairs.transposed(run), holding
        side = _side(self._settings, 1, self._keys[1], items, run)
        side.update_shapes(run, self._users, self._by_item)
        self._users.update(run, side, self._pairs)
        return side.shapes(run) - np.float32(self._settings["c"]), self._users.totals()

    def finish_round(self, items: Arrays) -> tuple[Arrays, float]:
        posterior = Posterior(self._users, _side(self._settings, 1, self._keys[1], items, self._run))
        watched = self._held if self._holding else self._pairs
        return export_side(self._users, self._run), inference.held_out_likelihood(
            posterior, watched, self._run
        )


def _user_shards(pairs: Arrays, workers: int) -> list[tuple[slice, Arrays]]:
    """Ranges of users with about as many pairs each."""
    starts, shards = pairs["pairs.starts"], []
    cuts = {
        0,
        len(starts) - 1,
        *np.searchsorted(starts, np.arange(1, workers) * int(starts[-1]) // workers).tolist(),
    }
    for first, end in itertools.pairwise(sorted(cuts)):
        entries = {name: pairs[name][starts[first] : starts[end]] for name in ("pairs.items", "pairs.values")}
        shards.append(
            (slice(first, end), entries | {"pairs.starts": starts[first : end + 1] - starts[first]})
        )
    return shards


class Team:
    """The workers, and the posterior after the last whole round, from which they can be rebuilt."""

    def __init__(
        self, settings: Json, data: Interactions, pairs: _core.Pairs, cluster: Cluster, bar: Run
    ) -> None:
        self._settings, self._data, self._cluster, self._bar = settings, data, cluster, bar
        self._shards = [
            (users, ray.put(part)) for users, part in _user_shards(pairs.state(), cluster.workers)
        ]
        self._workers: list[Any] = []
        self.state: Arrays = {}

    def _saved(self, prefix: str) -> Arrays | None:
        return {
            name.removeprefix(prefix): array for name, array in self.state.items() if name.startswith(prefix)
        } or None

    def _hire(self) -> None:
        worker, theta, factors = (
            ray.remote(HpfWorker).options(**self._cluster.placement),
            self._saved("theta."),
            self._settings["factors"],
        )
        for users, pairs in self._shards:
            own = theta and theta | {
                "shapes": theta["shapes"][users.start * factors : users.stop * factors],
                "row_rates": theta["row_rates"][users],
            }
            keys = self._data.users.keys[users], self._data.items.keys
            self._workers.append(worker.remote(self._settings, pairs, keys, own, self._cluster.threads))

    def dismiss(self) -> None:
        while self._workers:
            ray.kill(self._workers.pop())

    def _attempt(self, iterations: int, holding: bool) -> float:
        run, items = silenced(self._bar), self._saved("beta.")
        for _ in range(iterations):
            shared = ray.put(items)
            parts = [worker.iterate.remote(shared, holding) for worker in self._workers]
            rates = _side(self._settings, 1, self._data.items.keys, items, run).next_row_rates()
            shapes, totals = np.float32(self._settings["c"]), 0.0
            for part, sums in map(ray.get, parts):
                shapes, totals = shapes + part, totals + np.array(sums)
            items = {"shapes": np.asarray(shapes), "row_rates": rates, "factor_rates": np.asarray(totals)}
            advance(self._bar)
        shared = ray.put(items)
        users, likelihoods = zip(
            *ray.get([worker.finish_round.remote(shared) for worker in self._workers]), strict=True
        )
        theta = users[0] | {
            name: np.concatenate([part[name] for part in users]) for name in ("shapes", "row_rates")
        }
        self.state = {
            f"{side}.{name}": array
            for side, arrays in (("theta", theta), ("beta", items or {}))
            for name, array in arrays.items()
        }
        return sum(likelihoods)

    def round(self, iterations: int, holding: bool) -> float:
        """Runs some iterations, and returns the log-likelihood of the held-out pairs after them."""
        for retries_left in reversed(range(RETRIES + 1)):
            try:
                if not self._workers:
                    self._hire()
                return self._attempt(iterations, holding)
            except (
                ray.exceptions.RayActorError,
                ray.exceptions.ObjectLostError,
                ray.exceptions.OutOfMemoryError,
            ):
                self.dismiss()
                if not retries_left:
                    raise
        raise AssertionError("the last attempt returns or raises")


def _read(shard: Shard, roles: Roles, threads: int) -> tuple[Any, Any, Arrays, int]:
    data = read_interactions(shard, roles, quiet(threads))
    return (
        (data.users.values, data.users.given_type),
        (data.items.values, data.items.given_type),
        data.pairs.state(),
        data.rows,
    )


def _gather(data: Shard, roles: Roles, cluster: Cluster) -> Interactions:
    def parts() -> Any:
        for users, items, pairs, rows in cluster.map(
            _read, ((shard, roles, cluster.threads) for shard in data.split(cluster.workers))
        ):
            yield Interactions(
                Ids(*users), Ids(*items), _core.Pairs(pairs, (len(users[0]), len(items[0]))), rows
            )

    waiting = list(parts())
    # Merging in pairs touches each event only log(workers) times.
    while len(waiting) > 1:
        waiting = [
            a.plus(b, quiet())[0] if b else a for a, b in itertools.zip_longest(waiting[::2], waiting[1::2])
        ]
    return waiting[0].checked()


def fit(
    model: HPF, table: Shard, roles: Roles, cluster: Cluster, path: PathLike | None, bar: Run
) -> Factored:
    settings, run, data = model._settings(), silenced(bar), _gather(table, roles, cluster)
    counts = choose_counts(settings["counts"], data.pairs)
    pairs = scaled(data.pairs, counts, settings, run)
    watched = len(inference.split_for_stopping(data, pairs, settings["seed"], run)[1])
    checkpoint = Checkpoint(
        path, {"settings": settings, "shape": list(data.shape), "sums": list(data.pairs.moments())}
    )
    team = Team(settings, data, pairs, cluster, bar)
    # `last` is the final iteration, once that is known.
    progress, team.state = checkpoint.load() or (
        {"done": 0, "last": settings["iterations"], "history": []},
        {},
    )
    try:
        while progress["done"] != progress["last"]:
            stopping = progress["last"] is None
            iterations = CHECK_EVERY if stopping else min(CHECK_EVERY, progress["last"] - progress["done"])
            likelihood = team.round(iterations, holding=stopping and watched < len(pairs))
            progress["done"] += iterations
            if stopping and inference.should_stop(
                progress["history"], progress["done"], likelihood / watched
            ):
                progress["last"] = progress["done"] + inference.LAST_ITERATIONS
            checkpoint.save(progress, team.state)
    finally:
        team.dismiss()
    posterior = model._restore_parameters(settings, data, team.state)
    checkpoint.finish()
    return Factored(settings, roles, data, counts, posterior, progress["history"], model.threads)
