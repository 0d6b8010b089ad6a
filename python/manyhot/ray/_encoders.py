"""Encoders on a cluster: each worker counts its rows, and the counts are merged in row order."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from manyhot import _core
from manyhot._base.archive import Arrays
from manyhot._base.running import Run, quiet
from manyhot._encode import holdout as holdouts
from manyhot._encode.base import Encoder
from manyhot._io import compute as pc
from manyhot._io.labels import Batch, Targets
from manyhot._io.ordering import as_times
from manyhot._io.source import joined
from manyhot._io.values import alone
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
    by_fold: bool = False
    # The distinct times, for `Earlier`.
    times: Any = None

    def core(self, saved: Arrays | None = None) -> _core.Encoder:
        return _core.Encoder(quiet(self.threads), self.blank._fitted.plan.for_core(self.by_fold), saved)

    def batches(self, shard: Shard, run: Run) -> Iterator[Batch]:
        """The shard's batches, with the folds as one more column if they are tallied by."""
        used, holdout = self.blank._fitted.inputs.used, self.blank.holdout
        column = [shard.resolve(holdout.column)] if self.by_fold and hasattr(holdout, "column") else []
        for batch in Targets(shard, self.y, self.weights).batches(list(dict.fromkeys(used + column))):
            table, first = batch.window
            if self.times is not None:
                folds = pc.index_in(as_times(column[0], table[column[0]]).cast(self.times.type), self.times)
            elif self.by_fold:
                window = alone(column[0], table[column[0]], first) if column else batch.window
                folds = pa.array(holdouts.hashed_folds(holdout, window, self.blank.seed, run))
            yield (
                batch._replace(window=(table.select(used).append_column("", folds), first))
                if self.by_fold
                else batch
            )


def _set_up(model: Encoder, shard: Shard, y: str | None, weights: str | None) -> Encoder:
    return model._swap_in(model._begin(shard, Targets(shard, y, weights), quiet(1))[0])


def _count(task: Task, shard: Shard) -> Arrays:
    core, run = task.core(), quiet(task.threads)
    for batch in task.batches(shard, run):
        core.learn(run, batch.window, task.blank._fitted.targets(batch, run))
    return core.state()


def _merged(task: Task, data: Shard, cluster: Cluster) -> _core.Encoder:
    total = task.core()
    for counts in cluster.map(_count, ((task, shard) for shard in data.split(cluster.workers))):
        total.absorb(quiet(), task.core(counts))
    return total


def fit(
    model: Encoder, data: Shard, y: str | None, weights: str | None, cluster: Cluster
) -> tuple[Task, Any]:
    [blank] = cluster.map(_set_up, [(model._unfitted(), data, y, weights)])
    task = Task(blank, y, weights, cluster.threads)
    return task, dataclasses.replace(blank._fitted, core=_merged(task, data, cluster))


def _distinct_times(shard: Shard, column: str) -> pa.Table:
    return joined(
        [
            pa.table({"time": pc.unique(as_times(column, table.column(0)))})
            for table, _ in shard.windows([column])
        ]
    )


def _encode(task: Task, shard: Shard, counts: Arrays, folds: int, keep: list[str]) -> Iterator[pa.Table]:
    core, run = task.core(counts), quiet(task.threads)
    held = core.hold_out(run, folds, task.times is not None) if task.by_fold else None
    for batch, (kept, _) in zip(
        task.batches(shard, run), shard.windows(keep or shard.names[:1]), strict=True
    ):
        features = core.transform(run, batch.window, held)
        yield pa.table([*kept.select(keep).columns, *features], keep + task.blank._fitted.plan.names)


def fit_transform(task: Task, core: _core.Encoder, data: Shard, keep: list[str], cluster: Cluster) -> Any:
    holdout, shards, folds = task.blank.holdout, data.split(cluster.workers), 0
    if holdout is not None and task.blank._fitted.plan.uses_labels():
        task, folds = dataclasses.replace(task, by_fold=True), getattr(holdout, "folds", holdout)
        if isinstance(holdout, holdouts.Earlier):
            parts = cluster.map(_distinct_times, ((shard, data.resolve(holdout.column)) for shard in shards))
            task = dataclasses.replace(task, times=pc.unique(joined(list(parts)).column(0)).sort())
            folds = len(task.times)
        core = _merged(task, data, cluster)
    counts = core.state()
    if task.by_fold:
        holdouts.check_folds(
            holdout, data.end, np.size(counts[f"node.{len(task.blank._fitted.inputs.used)}.keys"])
        )
    shared = ray.put(counts)
    streams = cluster.start(_encode, ((task, shard, shared, folds, keep) for shard in shards))
    return ray.data.from_arrow_refs([reference for stream in streams for reference in stream])
