"""Encoders on a cluster: each worker counts its rows, and the counts are merged in row order."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import ray

from manyhot import _core
from manyhot._base.running import quiet
from manyhot._base.types import Array
from manyhot._encode.base import Encoder
from manyhot._encode.holdout import Earlier, Groups
from manyhot._encode.training import training_header
from manyhot._io.inputs import Batch, Targets
from manyhot.ray._cluster import Cluster
from manyhot.ray._shards import Shard


class Task(NamedTuple):
    """All that a worker needs beside its shard."""

    # An encoder that is set up, and has counted nothing.
    blank: Encoder
    y: str | None
    weights: str | None
    threads: int
    # The columns to read.
    columns: list[str]

    def batches(self, shard: Shard) -> Iterator[Batch]:
        return Targets(shard, self.y, self.weights).batches(self.columns)


class FoldPlan(NamedTuple):
    """What every worker must know to put its rows in their folds."""

    # The column that sets the holdout, and its distinct times in each shard if it is by time.
    column: str | None
    times: list[bytes]
    has_copies: bool
    multiplicity: float


def _set_up(
    model: Encoder, shard: Shard, y: str | None, weights: str | None, classes: Array | None = None
) -> Encoder:
    blank, _ = model._blank(shard, Targets(shard, y, weights), quiet(1), classes)
    return model._swap_in(blank)


def _count(task: Task, shard: Shard) -> Encoder:
    encoder = copy.deepcopy(task.blank)
    for batch in task.batches(shard):
        encoder._fitted.learn(quiet(task.threads), batch)
    return encoder


def fit(
    model: Encoder, data: Shard, y: str | None, weights: str | None, cluster: Cluster
) -> tuple[Task, Encoder]:
    [blank] = cluster.map(_set_up, [(model._unfitted(), data, y, weights)])
    task = Task(blank, y, weights, cluster.threads, blank._fitted.inputs.used)
    total = copy.deepcopy(blank)
    for part in cluster.map(_count, ((task, shard) for shard in data.split(cluster.workers))):
        total.merge(part)
    if total._fitted.output_names() != blank._fitted.output_names():
        # The first rows lacked a class.
        [blank] = cluster.map(_set_up, [(model._unfitted(), data, y, weights, total.classes_)])
        task = task._replace(blank=blank)
    return task, total


def _distinct_times(shard: Shard, column: str, threads: int) -> list[bytes]:
    return [_core.distinct_times(quiet(threads), window) for window in shard.windows([column])]


def _sample_cells(task: Task, shard: Shard) -> list[bytes]:
    return [task.blank._fitted.sample_cells(quiet(task.threads), batch) for batch in task.batches(shard)]


def _plan_folds(task: Task, fitted: Encoder, data: Shard, cluster: Cluster) -> tuple[Task, FoldPlan]:
    """The task with the columns that decide the folds, and how they do."""
    state, holdout = fitted._fitted, fitted.holdout
    shards = data.split(cluster.workers)
    plan = FoldPlan(None, [], False, state.multiplicity)
    header = training_header(data, Targets(data, task.y, task.weights), fitted._settings())
    required, optional = state.training_columns(header)
    if isinstance(holdout, Earlier | Groups):
        column = data.resolve(holdout.column)
        timed = shards if isinstance(holdout, Earlier) else []
        parts = cluster.map(_distinct_times, ((shard, column, task.threads) for shard in timed))
        plan = plan._replace(column=column, times=[times for part in parts for times in part])
        return task._replace(columns=list(dict.fromkeys(required))), plan
    wide = task._replace(columns=required + optional)
    parts = cluster.map(_sample_cells, ((wide, shard) for shard in shards))
    has_copies = state.has_copies(quiet(), [sample for part in parts for sample in part])
    return wide if has_copies else task, plan._replace(has_copies=has_copies)


def _count_by_fold(task: Task, plan: FoldPlan, shard: Shard) -> bytes:
    run = quiet(task.threads)
    counts = _core.FoldCounts(run, task.blank._fitted, plan)
    for batch in task.batches(shard):
        counts.learn(run, batch)
    return counts.to_bytes()


def _encode(
    task: Task, shard: Shard, counted: Encoder | tuple[FoldPlan, bytes], keep: list[str]
) -> Iterator[pa.Table]:
    """`counted` is the counts by fold, or the fitted encoder if no labels are held out."""
    run = quiet(task.threads)
    if isinstance(counted, Encoder):
        transform = counted._fitted.transform
    else:
        counts = _core.FoldCounts(run, task.blank._fitted, counted[0])
        counts.merge(run, counted[1])
        transform = counts.transform
    parts = (transform(run, batch.window) for batch in task.batches(shard))
    for features, (kept, _) in zip(parts, shard.windows(keep or shard.names[:1]), strict=True):
        yield pa.table([*kept.select(keep).columns, *features], keep + task.blank._fitted.output_names())


def fit_transform(
    task: Task, fitted: Encoder, data: Shard, keep: list[str], cluster: Cluster
) -> "ray.data.Dataset":
    shards = data.split(cluster.workers)
    counted: Encoder | tuple[FoldPlan, bytes] = fitted
    if fitted.holdout is not None and fitted._fitted.uses_labels:
        task, plan = _plan_folds(task, fitted, data, cluster)
        total = _core.FoldCounts(quiet(), task.blank._fitted, plan)
        for counts in cluster.map(_count_by_fold, ((task, plan, shard) for shard in shards)):
            total.merge(quiet(), counts)
        total.check()
        counted = plan, total.to_bytes()
    shared = ray.put(counted)
    streams = cluster.start(_encode, ((task, shard, shared, keep) for shard in shards))
    return ray.data.from_arrow_refs([reference for stream in streams for reference in stream])
