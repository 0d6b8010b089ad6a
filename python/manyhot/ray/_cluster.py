"""The cluster, as one run uses it."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import ray

from manyhot._base import checks
from manyhot._base.running import MAX_THREADS

# How often a task is tried again after its process or node dies. More only delays a lasting fault.
RETRIES = 5
Result = TypeVar("Result")


@contextmanager
def own_errors() -> Iterator[None]:
    """Raises what a worker raised, and not Ray's wrapper of it."""
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error


def in_turn(waiting: list[ray.ObjectRef]) -> Iterator[Any]:
    """The results in order, fetched one at a time."""
    try:
        while waiting:
            yield ray.get(waiting.pop(0))
    except ray.exceptions.RayTaskError:
        # Ray would print each later failure as one that nobody handled.
        with suppress(ray.exceptions.RayError):
            ray.get(waiting)
        raise


def connect(address: str | None = None) -> None:
    if not ray.is_initialized():
        ray.init(address, logging_level=logging.WARNING, **({} if address else {"include_dashboard": False}))


def worker_nodes() -> list[str]:
    return [node["NodeID"] for node in ray.nodes() if node["Alive"] and "CPU" in node["Resources"]]


class Cluster:
    """Runs tasks that keep no state."""

    def __init__(self, workers: int | None, threads: int | None, address: str | None) -> None:
        workers = None if workers is None else checks.whole("workers", workers, 1, 10_000)
        connect(address)
        cpus = int(ray.cluster_resources().get("CPU", 0))
        self.workers = workers or max(1, len(worker_nodes()))
        self.threads = threads or min(max(1, cpus // self.workers), MAX_THREADS)
        self._placement = {"num_cpus": min(cpus, 1), "scheduling_strategy": "SPREAD"}

    def start(self, task: Callable[..., object], calls: Iterable[tuple[object, ...]]) -> list[ray.ObjectRef]:
        remote = ray.remote(task).options(max_retries=RETRIES, **self._placement)
        return [remote.remote(*arguments) for arguments in calls]

    def map(self, task: Callable[..., Result], calls: Iterable[tuple[object, ...]]) -> Iterator[Result]:
        return in_turn(self.start(task, calls))
