"""Shuffling rows that are sorted by their label, since a round learns neighbouring rows."""

import numpy as np
import ray

from manyhot import _core
from manyhot._base.types import Array
from manyhot._io.inputs import Targets
from manyhot._predict.base import SinglePredictor
from manyhot.ray._cluster import Cluster
from manyhot.ray._shards import Shard, in_order

# About so many labels, evenly spaced, are looked at. They hold enough of a class of one row in 10,000.
_SAMPLE = 1 << 18


def _labels(shard: Shard, y: str | None, step: int, are_numbers: bool) -> Array:
    read = _core.numbers if are_numbers else _core.keys
    batches = Targets(shard, y).batches(shard.names[:1])
    parts = [read(batch.labels)[::step] for batch in batches if batch.labels is not None]
    return np.concatenate(parts) if parts else np.empty(0)


def mixed(data: Shard, y: str | None, model: SinglePredictor, cluster: Cluster) -> Shard:
    """Other rows keep their order, so that the latest count most."""
    step = data.end // _SAMPLE + 1
    calls = ((shard, y, step, model._regresses()) for shard in data.split(cluster.workers))
    labels = np.concatenate(list(cluster.map(_labels, calls)))
    coded = labels if model._regresses() else labels == labels[:1]
    if not _core.are_sorted(model._settings(), coded.astype(np.float32)):
        return data
    rows = in_order(ray.data.from_arrow_refs([block.reference for block in data.blocks]))
    return data.with_blocks(rows.random_shuffle(seed=int(model.seed) % 2**32).to_arrow_refs(), cluster)
