"""Scheduling HPF's rounds: each worker keeps some users, and all meet over the items."""

import itertools

import ray

from manyhot import _core
from manyhot._base.running import Run, advance, quiet, silenced
from manyhot._base.types import PathLike
from manyhot._recommend.hpf import HPF
from manyhot._recommend.interactions import Roles, read_interactions
from manyhot.ray._checkpoint import Checkpoint
from manyhot.ray._cluster import RETRIES, Cluster
from manyhot.ray._shards import Shard

_LOSSES = (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError, ray.exceptions.OutOfMemoryError)


class HpfWorker:
    def __init__(self, model: HPF, shard: bytes, threads: int) -> None:
        self._run = quiet(threads)
        self._shard = _core.HpfShard(self._run, model._settings(), shard)

    def iterate(self, items: bytes) -> bytes:
        return self._shard.iterate(self._run, items)

    def finish_round(self, items: bytes) -> bytes:
        return self._shard.finish_round(self._run, items)


class HpfWorkers:
    """The workers. If one dies, all are rebuilt from the last whole round."""

    def __init__(self, model: HPF, rounds: _core.HpfRounds, cluster: Cluster, bar: Run) -> None:
        self._model = model._unfitted()
        self._rounds = rounds
        self._cluster = cluster
        self._bar = bar
        self._workers: list[ray.actor.ActorHandle] = []

    def _start(self) -> None:
        worker = ray.remote(HpfWorker).options(**self._cluster.placement)
        for number in range(self._rounds.workers()):
            shard = ray.put(self._rounds.shard(number))
            self._workers.append(worker.remote(self._model, shard, self._cluster.threads))

    def stop(self) -> None:
        while self._workers:
            ray.kill(self._workers.pop())

    def _ask_all(self, method: str) -> list[bytes]:
        items = ray.put(self._rounds.items())
        return ray.get([getattr(worker, method).remote(items) for worker in self._workers])

    def _try_round(self) -> None:
        if not self._workers:
            self._start()
        for _ in range(self._rounds.start_round()):
            self._rounds.end_iteration(silenced(self._bar), self._ask_all("iterate"))
            advance(self._bar)
        self._rounds.end_round(silenced(self._bar), self._ask_all("finish_round"))

    def round(self) -> None:
        for _ in range(RETRIES):
            try:
                return self._try_round()
            except _LOSSES:
                self.stop()
        return self._try_round()


def _read(shard: Shard, roles: Roles, threads: int) -> bytes:
    return read_interactions(shard, roles, quiet(threads)).to_bytes()


def _gather(data: Shard, roles: Roles, cluster: Cluster, run: Run) -> _core.Interactions:
    calls = ((shard, roles, cluster.threads) for shard in data.split(cluster.workers))
    waiting = list(map(_core.Interactions, cluster.map(_read, calls)))
    # Merging in pairs touches each event only log(workers) times.
    while len(waiting) > 1:
        pairs = itertools.zip_longest(waiting[::2], waiting[1::2])
        waiting = [first.plus(run, second) if second else first for first, second in pairs]
    return waiting[0]


def fit(
    model: HPF, table: Shard, roles: Roles, cluster: Cluster, path: PathLike | None, bar: Run
) -> _core.Recommender:
    run = silenced(bar)
    rounds = _core.HpfRounds(run, model._settings(), _gather(table, roles, cluster, run), cluster.workers)
    checkpoint = Checkpoint(path, rounds)
    checkpoint.resume(run)
    workers = HpfWorkers(model, rounds, cluster, bar)
    try:
        while rounds.start_round():
            workers.round()
            checkpoint.save()
    finally:
        workers.stop()
    checkpoint.finish()
    return rounds.finish(roles)
