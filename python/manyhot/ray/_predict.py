"""Fitting a predictor: the core drives the rounds, and each worker reads the rows that it is asked for."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from manyhot import _core
from manyhot._base.running import Run, quiet
from manyhot._io.inputs import Batch, Targets
from manyhot._io.source import WINDOW
from manyhot._predict.base import SinglePredictor
from manyhot._predict.validation import Choice
from manyhot.ray._cluster import Cluster
from manyhot.ray._shards import Shard
from manyhot.ray._workers import Workers

# Well over the classes that a model takes, so a search for them may end here.
_MOST_LABELS = 1_000


class TargetNames(NamedTuple):
    """The columns that are no features."""

    y: str | None
    sample_weight: str | None
    exposure: str | None

    def batches(self, rows: Shard, blank: _core.Predictor) -> Iterator[Batch]:
        return Targets(rows, *self).batches([rows.resolve(name) for name in blank.inputs.used])


@dataclasses.dataclass
class PredictorWorker:
    # A model that is set up, and has learned nothing.
    blank: SinglePredictor
    targets: TargetNames
    train: Shard
    held: Shard | None
    run: Run

    def answer(self, shared: bytes, own: bytes) -> bytes:
        task = _core.PredictorWorker(self.run, self.blank._fitted, shared, own)
        is_held, start, end = task.rows()
        table = self.held if self.held is not None and is_held else self.train
        for batch in self.targets.batches(table.part(start, end), self.blank._fitted):
            task.add(self.run, batch)
        return task.reply(self.run)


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
    for row in () if is_balanced else late:
        blank.preview(quiet(1), next(targets.batches(data.part(row, row + 1), blank)))
    return model._swap_in(blank)


def fit(
    model: SinglePredictor,
    data: Shard,
    targets: TargetNames,
    validation: Choice,
    held: Shard | None,
    cluster: Cluster,
    path: Path | None,
    bar: Run,
) -> _core.Predictor:
    may_have_late = model._takes_many_classes() and data.end > WINDOW
    late = _late_classes(data, targets.y, cluster) if may_have_late else []
    [blank] = cluster.map(_set_up, [(model._unfitted(), data, targets, late)])
    worker = PredictorWorker(blank, targets, data, held, quiet(cluster.threads))
    rows = data.end, None if held is None else held.end
    with Workers(cluster.workers, lambda _: worker, path) as workers:
        return _core.fit_predictor_on(workers, bar, blank._fitted, rows, validation)
