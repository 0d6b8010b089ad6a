"""Scheduling a click model's rounds: workers learn shards from common weights, and the core merges them."""

import dataclasses
import itertools
import math

import numpy as np
import ray

from manyhot import _core
from manyhot._base.running import Run, advance, quiet, silenced
from manyhot._base.types import PathLike
from manyhot._io.labels import Targets
from manyhot._io.source import WINDOW
from manyhot._predict.base import OnlineLearner
from manyhot._predict.validation import Choice
from manyhot.ray._checkpoint import Checkpoint
from manyhot.ray._cluster import Cluster
from manyhot.ray._shards import Shard

# An epoch has at least this many rounds, as long as each worker's part of one is within these sizes.
ROUNDS = 8
MIN_ROWS = 2_000
MAX_ROWS = 4_000_000


@dataclasses.dataclass(frozen=True)
class Task:
    # A model that is set up, and has learned nothing.
    blank: OnlineLearner
    y: str | None
    weights: str | None
    threads: int

    def filled(self, rows: _core.ClickShard, shard: Shard) -> _core.ClickShard:
        columns = [shard.resolve(name) for name in self.blank._fitted.inputs.used]
        for batch in Targets(shard, self.y, self.weights).batches(columns):
            rows.add(quiet(self.threads), batch)
        return rows

    def starting_from(self, start: bytes, shard: Shard, share: float) -> _core.ClickShard:
        return self.filled(_core.ClickShard(quiet(self.threads), self.blank._fitted, start, share), shard)


def _set_up(model: OnlineLearner, shard: Shard, y: str | None, weights: str | None) -> OnlineLearner:
    blank, batches = model._blank(shard, Targets(shard, y, weights), quiet(1))
    # One window tells the scale of the weights, but only all the rows tell the share of each class.
    is_balanced = getattr(model, "class_weight", None) == "balanced"
    for batch in itertools.islice(batches, None if is_balanced else 1):
        blank.preview(quiet(1), batch)
    return model._swap_in(blank)


def _count(task: Task, shard: Shard, share: float) -> bytes:
    return task.filled(_core.ClickShard.counting(task.blank._fitted, shard.start, share), shard).counts()


def _learn(task: Task, shard: Shard, share: float, start: bytes, number: int) -> bytes:
    return task.starting_from(start, shard, share).learn(quiet(task.threads), number)


def _validate(task: Task, shard: Shard, share: float, weights: bytes) -> bytes:
    return task.starting_from(weights, shard, share).validate(quiet(task.threads))


def _rounds(
    model: OnlineLearner, data: Shard, workers: int, epoch: int, starts_alone: bool
) -> list[list[Shard]]:
    """For each round of an epoch, each worker's shard."""
    alone = min(WINDOW, data.end) if starts_alone else 0
    each = (data.end - alone) / workers
    parts = data.part(alone, data.end).split(
        max(1, min(ROUNDS, int(each // MIN_ROWS)), math.ceil(each / MAX_ROWS))
    )
    if getattr(model, "shuffle", False):
        parts = [parts[place] for place in np.random.default_rng([model.seed, epoch]).permutation(len(parts))]
    shared = [part.split(workers) for part in parts]
    return [[data.part(0, alone)], *shared] if starts_alone else shared


def fit(
    model: OnlineLearner,
    data: Shard,
    y: str | None,
    weights: str | None,
    validation: Choice,
    held: Shard | None,
    cluster: Cluster,
    path: PathLike | None,
    bar: Run,
) -> _core.Predictor:
    run = silenced(bar)
    [blank] = cluster.map(_set_up, [(model._unfitted(), data, y, weights)])
    task = ray.put(Task(blank, y, weights, cluster.threads))
    rounds = _core.ClickRounds(blank._fitted, data.end, validation, cluster.workers)
    checkpoint = Checkpoint(path, rounds)
    if not checkpoint.resume(run) and rounds.needs_counts():
        for counts in cluster.map(
            _count, ((task, shard, rounds.share) for shard in data.split(cluster.workers))
        ):
            rounds.absorb_counts(run, counts)

    held_share = rounds.share if held is None else 1.0
    held_shards = (held or data).split(cluster.workers) if held_share else []
    shared = ray.put(rounds.weights(run))
    while not rounds.is_done():
        parts = _rounds(model, data, cluster.workers, rounds.epochs_done(), rounds.starts_alone())
        shards = parts[rounds.rounds_done()]
        rows_before = rounds.epochs_done() * data.end
        calls = ((task, shard, rounds.share, shared, rows_before + shard.start) for shard in shards)
        rounds.end_round(run, list(cluster.map(_learn, calls)), shards[-1].end - shards[0].start)
        shared = ray.put(rounds.weights(run))
        advance(bar)
        if rounds.rounds_done() == len(parts):
            losses = cluster.map(_validate, ((task, shard, held_share, shared) for shard in held_shards))
            rounds.end_epoch(run, list(losses))
        checkpoint.save()
    checkpoint.finish()
    return rounds.finish()
