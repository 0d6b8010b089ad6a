"""Scheduling a predictor's rounds: workers learn shards from common weights, and the core merges them."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import ray

from manyhot import _core
from manyhot._base.running import Run, advance, quiet, silenced
from manyhot._base.types import PathLike
from manyhot._io.inputs import Batch, Targets
from manyhot._io.source import WINDOW
from manyhot._predict.base import SinglePredictor
from manyhot._predict.validation import Choice
from manyhot.ray._checkpoint import Checkpoint
from manyhot.ray._cluster import Cluster
from manyhot.ray._shards import Shard

# An epoch has this many rounds: more come closer to one machine, and send the weights more often.
ROUNDS = 8
# But a worker's part of a round is worth its traffic, and fits its memory, only within these sizes.
MIN_ROWS = 2_000
MAX_ROWS = 4_000_000
# Well over the classes that a model takes, so a search for them may end here.
_MOST_LABELS = 1_000


class TargetNames(NamedTuple):
    """The columns that are no features."""

    y: str | None
    sample_weight: str | None
    exposure: str | None


@dataclasses.dataclass(frozen=True)
class Task:
    # A model that is set up, and has learned nothing.
    blank: SinglePredictor
    targets: TargetNames
    threads: int

    def batches(self, shard: Shard) -> Iterator[Batch]:
        columns = [shard.resolve(name) for name in self.blank._fitted.inputs.used]
        return Targets(shard, *self.targets).batches(columns)

    def worker(self, start: bytes, share: float) -> _core.PredictorWorker:
        return _core.PredictorWorker(quiet(self.threads), self.blank._fitted, start, share)

    def loaded_worker(self, start: bytes, share: float, shard: Shard) -> _core.PredictorWorker:
        worker = self.worker(start, share)
        for batch in self.batches(shard):
            worker.add(quiet(self.threads), batch)
        return worker


def _first_rows(shard: Shard, y: str | None) -> dict[int, int]:
    """For the key of each label, the row at which it first comes; or for enough of them to be refused."""
    firsts: dict[int, int] = {}
    for batch in Targets(shard, y).batches(shard.names[:1]):
        assert batch.labels is not None
        keys, rows = np.unique(_core.keys(batch.labels), return_index=True)
        earliest = np.argsort(rows)[:_MOST_LABELS]
        found = zip(keys[earliest].tolist(), (batch.labels.first_row + rows[earliest]).tolist(), strict=True)
        firsts = dict(found) | firsts
        if len(firsts) >= _MOST_LABELS:
            break
    return firsts


def _late_classes(data: Shard, y: str | None, cluster: Cluster) -> list[int]:
    """The first row of each class that the first window lacks. Every worker must know all from the start."""
    firsts: dict[int, int] = {}
    for found in cluster.map(_first_rows, ((shard, y) for shard in data.split(cluster.workers))):
        firsts = found | firsts
    return sorted(row for row in firsts.values() if row >= WINDOW)


def _set_up(model: SinglePredictor, data: Shard, targets: TargetNames, late: list[int]) -> SinglePredictor:
    blank, batches = model._blank(data, Targets(data, *targets), quiet(1))
    # One window tells the scale of the weights, but only all the rows tell the share of each class.
    is_balanced = getattr(model, "class_weight", None) == "balanced"
    for batch in itertools.islice(batches, None if is_balanced else 1):
        blank.preview(quiet(1), batch)
    task = Task(model._swap_in(blank), targets, threads=1)
    for row in () if is_balanced else late:
        blank.preview(quiet(1), next(task.batches(data.part(row, row + 1))))
    return model


def _scan(task: Task, shard: Shard, share: float, start: bytes) -> bytes:
    worker = task.worker(start, share)
    for batch in task.batches(shard):
        worker.scan(quiet(task.threads), batch)
    return worker.scanned(quiet(task.threads))


def _learn(task: Task, shard: Shard, share: float, start: bytes, number: int) -> bytes:
    return task.loaded_worker(start, share, shard).learn(quiet(task.threads), number)


def _validate(task: Task, shard: Shard, share: float, weights: bytes) -> bytes:
    return task.loaded_worker(weights, share, shard).validate(quiet(task.threads))


def _rounds(model: SinglePredictor, data: Shard, workers: int, epoch: int) -> list[list[Shard]]:
    """For each round of an epoch, each worker's shard."""
    each = data.end / workers
    parts = data.split(max(1, min(ROUNDS, int(each // MIN_ROWS)), math.ceil(each / MAX_ROWS)))
    if getattr(model, "shuffle", False):
        parts = [parts[place] for place in np.random.default_rng([model.seed, epoch]).permutation(len(parts))]
    return [part.split(workers) for part in parts]


def fit(
    model: SinglePredictor,
    data: Shard,
    targets: TargetNames,
    validation: Choice,
    held: Shard | None,
    cluster: Cluster,
    path: PathLike | None,
    bar: Run,
) -> _core.Predictor:
    run = silenced(bar)
    may_have_late = model._takes_many_classes() and data.end > WINDOW
    late = _late_classes(data, targets.y, cluster) if may_have_late else []
    [blank] = cluster.map(_set_up, [(model._unfitted(), data, targets, late)])
    task = ray.put(Task(blank, targets, cluster.threads))
    driver = _core.PredictorDriver(blank._fitted, data.end, validation, cluster.workers)
    share = driver.status.held_share
    start = ray.put(driver.weights(run))

    @functools.cache
    def scans() -> list[bytes]:
        return list(
            cluster.map(_scan, ((task, shard, share, start) for shard in data.split(cluster.workers)))
        )

    checkpoint = Checkpoint(path, driver)
    if not checkpoint.resume(run) and driver.status.needs_scan:
        driver.merge_scans(run, scans())
    if not driver.status.keeps_scans:
        scans.cache_clear()

    held_share = share if held is None else 1.0
    held_shards = (held or data).split(cluster.workers) if held_share else []
    shared = ray.put(driver.weights(run))
    while not driver.status.is_done:
        rounds = _rounds(model, data, cluster.workers, driver.status.epochs_done)
        shards = rounds[driver.status.rounds_done]
        rows_before = driver.status.epochs_done * data.end
        calls = ((task, shard, share, shared, rows_before + shard.start) for shard in shards)
        driver.end_round(run, list(cluster.map(_learn, calls)), shards[-1].end - shards[0].start)
        ends_epoch = driver.status.rounds_done == len(rounds)
        if ends_epoch and driver.status.keeps_scans:
            driver.finish_rounds(run, scans())
        shared = ray.put(driver.weights(run))
        advance(bar)
        if ends_epoch:
            losses = cluster.map(_validate, ((task, shard, held_share, shared) for shard in held_shards))
            driver.end_epoch(run, list(losses))
        checkpoint.save()
    checkpoint.finish()
    return driver.model()
