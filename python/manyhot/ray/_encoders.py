"""Encoders on a cluster: each worker counts its rows, and the counts are merged in row order."""

import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import ray

from manyhot import _core
from manyhot._base.running import quiet
from manyhot._encode.base import Encoder
from manyhot._encode.holdout import Earlier, other_columns, split_off
from manyhot._io.labels import Batch, Targets
from manyhot._io.source import Window, alone
from manyhot._io.values import wrapped
from manyhot.ray._cluster import Cluster
from manyhot.ray._shards import Shard


@dataclasses.dataclass(frozen=True)
class Task:
    """All that a worker needs beside its shard."""

    # An encoder that is set up, and has counted nothing.
    blank: Encoder
    y: str | None
    weights: str | None
    threads: int
    # The column that sets the holdout, and its distinct times in each shard if it is by time.
    column: str | None = None
    times: list[bytes] = dataclasses.field(default_factory=list)
    # The columns in which rows agree that share a fold, if some rows are copies.
    cell: list[str] | None = None

    def batches(self, shard: Shard) -> Iterator[tuple[Batch, Window | None]]:
        """Each with its holdout's column."""
        used = self.blank._fitted.inputs.used
        needed = self.cell or (used if self.column in (None, *used) else [*used, str(self.column)])
        for batch in Targets(shard, self.y, self.weights).batches(needed):
            own, column = split_off(batch, used, self.column)
            if self.cell:
                cells = _core.Encoder.cells(quiet(self.threads), batch.window)
                column = alone("cell", wrapped(cells), batch.window.first_row)
            yield own, column

    def fold_counts(self) -> _core.FoldCounts:
        return _core.FoldCounts(quiet(self.threads), self.blank._fitted, self.times)


def _set_up(model: Encoder, shard: Shard, y: str | None, weights: str | None) -> Encoder:
    blank, _ = model._blank(shard, Targets(shard, y, weights), quiet(1))
    return model._swap_in(blank)


def _count(task: Task, shard: Shard) -> Encoder:
    encoder = copy.deepcopy(task.blank)
    for batch, _ in task.batches(shard):
        encoder._fitted.learn(quiet(task.threads), batch)
    return encoder


def fit(
    model: Encoder, data: Shard, y: str | None, weights: str | None, cluster: Cluster
) -> tuple[Task, Encoder]:
    [blank] = cluster.map(_set_up, [(model._unfitted(), data, y, weights)])
    task = Task(blank, y, weights, cluster.threads)
    total = copy.deepcopy(blank)
    for part in cluster.map(_count, ((task, shard) for shard in data.split(cluster.workers))):
        total.merge(part)
    return task, total


def _distinct_times(shard: Shard, column: str, threads: int) -> list[bytes]:
    return [_core.distinct_times(quiet(threads), window) for window in shard.windows([column])]


def _count_by_fold(task: Task, shard: Shard) -> bytes:
    counts = task.fold_counts()
    for batch, column in task.batches(shard):
        counts.learn(quiet(task.threads), batch, column)
    return counts.to_bytes()


def _encode(task: Task, shard: Shard, counted: Encoder | bytes, keep: list[str]) -> Iterator[pa.Table]:
    """`counted` is the counts by fold, or the fitted encoder if no labels are held out."""
    run = quiet(task.threads)
    if isinstance(counted, bytes):
        counts = task.fold_counts()
        counts.absorb(run, counted)
        parts = (counts.transform(run, batch.window, column) for batch, column in task.batches(shard))
    else:
        parts = (counted._fitted.transform(run, batch.window) for batch, _ in task.batches(shard))
    for features, (kept, _) in zip(parts, shard.windows(keep or shard.names[:1]), strict=True):
        yield pa.table([*kept.select(keep).columns, *features], keep + task.blank._fitted.output_names())


def _sample_cells(task: Task, shard: Shard, cell: list[str]) -> list[bytes]:
    batches = Targets(shard, task.y, task.weights).batches(cell)
    return [task.blank._fitted.sample_cells(quiet(task.threads), batch) for batch in batches]


def _minding_copies(task: Task, fitted: Encoder, data: Shard, cluster: Cluster) -> Task:
    inputs = fitted._fitted.inputs
    cell = inputs.used + other_columns(inputs.names, inputs.used)
    parts = cluster.map(_sample_cells, ((task, shard, cell) for shard in data.split(cluster.workers)))
    has_copies = fitted._fitted.has_copies(quiet(), [sample for part in parts for sample in part])
    return dataclasses.replace(task, cell=cell if has_copies else None)


def _with_holdout(task: Task, fitted: Encoder, data: Shard, cluster: Cluster) -> Task:
    name = task.blank._fitted.holdout_column
    if name is None:
        return _minding_copies(task, fitted, data, cluster)
    column = data.resolve(name)
    shards = data.split(cluster.workers) if isinstance(task.blank.holdout, Earlier) else []
    parts = cluster.map(_distinct_times, ((shard, column, task.threads) for shard in shards))
    return dataclasses.replace(task, column=column, times=[times for part in parts for times in part])


def fit_transform(task: Task, fitted: Encoder, data: Shard, keep: list[str], cluster: Cluster) -> Any:
    shards = data.split(cluster.workers)
    counted: Encoder | bytes = fitted
    if fitted.holdout is not None and fitted._fitted.uses_labels:
        task = _with_holdout(task, fitted, data, cluster)
        total = task.fold_counts()
        for counts in cluster.map(_count_by_fold, ((task, shard) for shard in shards)):
            total.absorb(quiet(), counts)
        total.check()
        counted = total.to_bytes()
    shared = ray.put(counted)
    streams = cluster.start(_encode, ((task, shard, shared, keep) for shard in shards))
    return ray.data.from_arrow_refs([reference for stream in streams for reference in stream])
