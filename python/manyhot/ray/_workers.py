"""The workers of one fit. The core is their driver, and calls `send` and `reply`."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, Self

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from manyhot.ray._cluster import worker_nodes

_LOSSES = (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError, ray.exceptions.OutOfMemoryError)
# In seconds. Between two waits, the core looks for Ctrl-C.
_WAIT = 0.1


class Worker(Protocol):
    def answer(self, shared: bytes, own: bytes) -> bytes:
        """The reply to a request that has a part for all the workers, and one for this one."""


class _Actor:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def answer(self, shared: bytes, own: bytes) -> bytes:
        return self._worker.answer(shared, own)


class Workers:
    """`make` gives the worker of each number. If one is lost, all are made again for the next request."""

    def __init__(self, count: int, make: Callable[[int], Worker], checkpoint: Path | None) -> None:
        self.count = count
        self.checkpoint = checkpoint
        self._make = make
        self._actors: list[ray.actor.ActorHandle] = []
        self._replies: dict[int, ray.ObjectRef] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def _start(self) -> None:
        # They reserve no CPU, since they may wait for tasks that read a lost node's rows again.
        # But Ray puts an actor that reserves nothing at all on a random node, so they ask for a byte.
        actor = ray.remote(num_cpus=0, memory=1)(_Actor)
        for number, node in zip(range(self.count), itertools.cycle(worker_nodes() or [None])):
            place = None if node is None else NodeAffinitySchedulingStrategy(node, soft=True)
            self._actors.append(actor.options(scheduling_strategy=place).remote(self._make(number)))

    def _stop(self) -> None:
        self._replies.clear()
        while self._actors:
            ray.kill(self._actors.pop())

    def send(self, shared: bytes, own: list[tuple[int, bytes]]) -> None:
        if not self._actors:
            self._start()
        stored = ray.put(shared)
        self._replies = {number: self._actors[number].answer.remote(stored, part) for number, part in own}

    def reply(self, number: int) -> bytes | None:
        """None if it has not come yet."""
        ready, _ = ray.wait([self._replies[number]], timeout=_WAIT, fetch_local=False)
        try:
            return ray.get(self._replies.pop(number)) if ready else None
        except _LOSSES as error:
            self._stop()
            raise ConnectionAbortedError(f"the cluster keeps losing workers: {error}") from error
