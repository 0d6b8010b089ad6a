"""The cluster, as one run uses it."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import ray

from manyhot._base import checks
from manyhot._base.running import MAX_THREADS

# How often a task or a round is tried again after its process or node dies. More only delays a lasting fault.
RETRIES = 5
Result = TypeVar("Result")


@contextmanager
def own_errors() -> Iterator[None]:
    """Raises what a worker raised, and not Ray's wrapper of it."""
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error


def connect(address: str | None = None) -> None:
    if not ray.is_initialized():
        ray.init(address, logging_level=logging.WARNING, **({} if address else {"include_dashboard": False}))


class Cluster:
    def __init__(self, workers: int | None, threads: int | None, address: str | None) -> None:
        workers = None if workers is None else checks.whole("workers", workers, 1, 10_000)
        connect(address)
        cpus = int(ray.cluster_resources().get("CPU", 0))
        self.workers = workers or max(
            1, sum(node["Alive"] and "CPU" in node["Resources"] for node in ray.nodes())
        )
        self.threads = threads or min(max(1, cpus // self.workers), MAX_THREADS)
        # Workers run side by side, so they reserve a CPU only where there is one for each.
        self.placement = {"num_cpus": int(self.workers <= cpus), "scheduling_strategy": "SPREAD"}

    def start(self, task: Callable[..., object], calls: Iterable[tuple[object, ...]]) -> list[ray.ObjectRef]:
        remote = ray.remote(task).options(max_retries=RETRIES, **self.placement)
        return [remote.remote(*arguments) for arguments in calls]

    def map(self, task: Callable[..., Result], calls: Iterable[tuple[object, ...]]) -> Iterator[Result]:
        """The results in order, fetched one at a time."""
        waiting = self.start(task, calls)
        while waiting:
            yield ray.get(waiting.pop(0))
