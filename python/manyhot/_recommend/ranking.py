"""Requests for rankings, and the tables made of them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import Run
from manyhot._io.source import Window
from manyhot._io.values import take
from manyhot._recommend.ids import as_ids, ids_at


class Request(NamedTuple):
    """How many items to rank, and which may be."""

    n: int
    include_seen: bool
    allow: Window | None
    deny: Window | None


def length(n: object) -> int:
    return checks.whole("n", n, 1, 2**62)


def request(n: object, include_seen: object, allow: object, deny: object) -> Request:
    return Request(
        length(n),
        checks.flag("include_seen", include_seen),
        None if allow is None else as_ids("allow", allow),
        None if deny is None else as_ids("deny", deny),
    )


def ranked_table(
    state: _core.Recommender, ranked: _core.Ranked, owners: pa.Array, owner: str = "user", item: str = "item"
) -> pa.Table:
    lengths = ranked.lengths
    starts = np.cumsum(lengths, dtype=np.int64) - lengths
    return pa.table(
        {
            owner: take(owners, np.repeat(np.arange(len(lengths)), lengths)),
            item: ids_at(state.data.items, ranked.items),
            "score": ranked.scores,
            "rank": np.arange(1, len(ranked.items) + 1) - np.repeat(starts, lengths),
        }
    )


def top_by_factor(state: _core.Recommender, n: int, run: Run) -> pa.Table:
    ranked = state.top_by_factor(run, length(n))
    return ranked_table(state, ranked, pa.array(np.arange(len(ranked.lengths))), owner="factor")
