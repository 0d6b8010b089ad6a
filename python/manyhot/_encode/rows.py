"""Rows in memory with their labels and weights, and the events that summed rows stand for."""

from typing import NamedTuple

import numpy as np

from manyhot import _core
from manyhot._base.running import quiet
from manyhot._base.types import Array
from manyhot._io.frames import open_source
from manyhot._io.labels import Labels, Targets
from manyhot._io.source import Source
from manyhot._io.values import take, take_rows, to_column

# More events are thinned to about so many, which is plenty to learn what a mean says.
_MAX_EVENTS = 1 << 20


class Rows(NamedTuple):
    """The first arguments of `fit`."""

    source: Source
    y: Labels
    weights: Labels

    def take(self, rows: Array) -> "Rows":
        source = open_source(take_rows(self.source.whole(), rows))
        source.read_like(self.source)
        y, weights = (
            given if given is None or isinstance(given, str) else take(to_column("y", np.ravel(given)), rows)
            for given in (self.y, self.weights)
        )
        return Rows(source, y, weights)

    def where(self, is_kept: Array) -> "Rows":
        return self if is_kept.all() else self.take(np.flatnonzero(is_kept))

    def are_negatives_weighted_back(self, encoder: _core.Encoder) -> bool:
        """Whether each class has one weight, and that of the negatives makes them a clear majority."""
        batch = next(Targets(*self).batches(encoder.inputs.used, whole=True))
        if batch.weights is None or not encoder.uses_labels:
            return False
        weights, labels = _core.numbers(batch.weights), encoder.labels(quiet(), batch)
        negative, positive = weights[labels == 0], weights[labels == 1]
        if len(np.unique(negative)) != 1 or len(np.unique(positive)) != 1:
            return False
        # Balanced class weights give each class half.
        return bool(negative[0] >= 1.5 * positive[0] > 0 and negative.sum() > 1.5 * positive.sum())

    def events(self, columns: list[str], seed: int) -> Array | None:
        """The row of each event, if each label of a group has one row, with its count as the weight."""
        batch = next(Targets(*self).batches(columns, whole=True))
        if batch.weights is None or batch.labels is None:
            return None
        counts = _core.numbers(batch.weights)
        if (counts % 1).any():
            return None
        groups, sizes = _core.partition(quiet(), batch.window)
        pairs = np.unique(np.column_stack([groups, _core.keys(batch.labels)]), axis=0)
        # Weights by class have just two values.
        if len(pairs) < len(counts) or len(sizes) == len(counts) or len(np.unique(counts)) <= 2:
            return None
        random = np.random.default_rng(seed)
        kept = random.binomial(counts.astype(np.int64), min(1, _MAX_EVENTS / counts.sum()))
        return random.permutation(np.repeat(np.arange(len(counts)), kept))
