"""Rankings, and the tables made of them."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.archive import Array
from manyhot._base.running import Run, silenced
from manyhot._io.values import take
from manyhot._recommend.ids import UNSEEN
from manyhot._recommend.state import Factored, to_matrix

NONE = np.empty(0, np.uint32)


class Ranked(NamedTuple):
    """The length of each ranking; then their items and scores, one ranking after another."""

    lengths: Array
    items: Array
    scores: Array

    def owners(self) -> Array:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def ranks(self) -> Array:
        starts = np.cumsum(self.lengths, dtype=np.int64) - self.lengths
        return np.arange(1, len(self.items) + 1) - np.repeat(starts, self.lengths)

    def table(self, state: Factored, owners: Any, names: tuple[str, str] = ("user", "item")) -> pa.Table:
        columns = [take(owners, self.owners()), state.data.items.at(self.items), self.scores, self.ranks()]
        return pa.table(columns, [*names, "score", "rank"])


class Request:
    """How many items to rank, and which may be."""

    def __init__(self, state: Factored, n: int, allow: Any, deny: Any, run: Run) -> None:
        self._state, self._n, self._run = state, checks.whole("n", n, 1, 2**62), run
        self._allowed = None if allow is None else state.data.items.known("allow", allow, run)
        self._denied = NONE if deny is None else state.data.items.known("deny", deny, run)

    def _rank(
        self, queries: _core.Matrix, rows: Array, seen: _core.Pairs | None, items: _core.Matrix | None
    ) -> Ranked:
        if items is None and self._allowed is None:
            catalogue = self._state.catalogue
        else:
            catalogue = _core.Catalogue(silenced(self._run), items or self._state.matrices[1], self._allowed)
        return Ranked(*catalogue.top_n(self._run, queries, rows, self._n, (seen, self._denied)))

    def rank(
        self, queries: _core.Matrix, rows: Array, seen: _core.Pairs | None, items: _core.Matrix | None = None
    ) -> Ranked:
        """Ranks for the given rows of `queries`. A row that is UNSEEN gets the most popular items."""
        unknown = rows == UNSEEN
        ranked = self._rank(queries, rows[~unknown], seen, items)
        if not unknown.any():
            return ranked
        warnings.warn(f"{unknown.sum():,} unknown user(s) got the most popular items", stacklevel=4)
        anyone = to_matrix(np.ones((1, 1)), self._run)
        popular = self._rank(anyone, np.zeros(unknown.sum(), np.uint32), None, self._state.popularity)
        lengths = np.empty(len(rows), np.uint32)
        lengths[~unknown], lengths[unknown] = ranked.lengths, popular.lengths
        filled = np.repeat(unknown, lengths)
        merged = Ranked(lengths, np.empty(len(filled), np.uint32), np.empty(len(filled), np.float32))
        for whole, known, fallback in zip(merged[1:], ranked[1:], popular[1:], strict=True):
            whole[~filled], whole[filled] = known, fallback
        return merged


def top_by_factor(state: Factored, n: int, run: Run) -> pa.Table:
    factors = np.arange(state.matrices[1].shape()[1], dtype=np.uint32)
    ranked = Request(state, n, None, None, run).rank(to_matrix(np.eye(len(factors)), run), factors, None)
    return ranked.table(state, pa.array(factors, pa.int64()), ("factor", "item"))
