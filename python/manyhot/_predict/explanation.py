"""A model's scores, split into their terms."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.running import Run, silenced
from manyhot._base.types import Floats, Integers, Label
from manyhot._io.source import Window
from manyhot._predict.classes import place_of
from manyhot._predict.predictor import likeliest


class Explanation:
    """For each row, the terms of one class's score: that of `label`, or else the row's likeliest."""

    def __init__(self, state: _core.Predictor, label: Label | None) -> None:
        self._state = state
        self._classes = state.classes()
        self._names = ["(bias)", *state.layout().terms]
        self._place = None if label is None else place_of(self._classes, label)

    def _pieces(self, windows: Iterable[Window]) -> Iterator[Window]:
        """The terms of all a piece's classes take as much memory as those of one class for its window."""
        for table, first in windows:
            step = len(table) // self._state.outputs + 1
            yield from (
                Window(table.slice(row, step), first + row) for row in range(0, len(table) or 1, step)
            )

    def _terms(self, run: Run, piece: Window) -> Floats:
        """By row, output and term."""
        return self._state.explain(run, piece, None).reshape(-1, self._state.outputs, len(self._names))

    def _outputs(self, run: Run, piece: Window) -> Integers:
        """Which of each row's scores is explained."""
        outputs = self._state.outputs
        if outputs > 1 and self._place is None:
            return likeliest(self._state.scores(silenced(run), piece).reshape(-1, outputs))
        return np.full(len(piece.table), self._place if outputs > 1 else 0)

    def _mean_terms(self, run: Run, windows: Iterable[Window]) -> Floats:
        """By output and term."""
        sums, rows = np.zeros((self._state.outputs, len(self._names))), 0
        for piece in self._pieces(windows):
            sums += self._terms(run, piece).sum(axis=0)
            rows += len(piece.table)
        if not rows:
            raise ValueError("center has no rows; pass some that are typical")
        return sums / rows

    def table(self, run: Run, windows: Iterable[Window], center: Iterable[Window] | None) -> pa.Table:
        chosen, parts = [], []
        for piece in self._pieces(windows):
            chosen.append(self._outputs(run, piece))
            parts.append(self._terms(run, piece)[np.arange(len(piece.table)), chosen[-1]])
        outputs, terms = np.concatenate(chosen), np.concatenate(parts)
        del parts
        if center is not None:
            means = self._mean_terms(silenced(run), center)
            # The bias takes over what the other terms give up.
            means[:, 0] -= means.sum(axis=1)
            terms -= means[outputs]
        if self._state.outputs == 1 and self._place == 0:
            # The one score of two classes is the second's.
            terms = -terms
        table = pa.table(list(np.ascontiguousarray(terms.T)), self._names)
        if self._classes is None or self._state.outputs == 1 or self._place is not None:
            return table
        return table.add_column(0, "(class)", self._classes.take(outputs))
