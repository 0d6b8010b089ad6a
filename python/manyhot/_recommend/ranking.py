"""Requests for rankings, and the tables made of them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import Run
from manyhot._io.source import Window, alone
from manyhot._io.values import take
from manyhot._recommend.ids import ids_at
from manyhot._recommend.interactions import Roles, roles_of
from manyhot._recommend.rules import Rule, rule_of


class Request(NamedTuple):
    """How many items to rank, and which may be."""

    n: int
    include_seen: bool
    allow: Rule | None
    deny: Rule | None
    at_most: tuple[str, int] | None
    # The id of each user that is ranked for.
    owners: Window | None


def length(n: object) -> int:
    return checks.whole("n", n, 1, 2**62)


def _cap(at_most: object) -> tuple[str, int] | None:
    match at_most:
        case None:
            return None
        case (str(column), most):
            return column, checks.whole("the number in at_most", most, 1)
    raise TypeError(
        f"at_most must be a column of item_features and a number, like ('brand', 2), not {at_most!r}"
    )


def request(
    state: _core.Recommender,
    n: object,
    include_seen: object,
    allow: object = None,
    deny: object = None,
    at_most: object = None,
    owners: pa.Array | None = None,
) -> Request:
    has_rules = allow is not None or deny is not None
    roles = roles_of(state) if has_rules else Roles()
    return Request(
        length(n),
        checks.flag("include_seen", include_seen),
        rule_of("allow", allow, roles, state.data.items),
        rule_of("deny", deny, roles, state.data.items),
        _cap(at_most),
        alone("users", owners) if has_rules and owners is not None else None,
    )


def ranked_table(
    state: _core.Recommender,
    ranked: "_core._Ranked",
    owners: pa.Array,
    owner: str = "user",
    item: str = "item",
    among: _core.Ids | None = None,
) -> pa.Table:
    """A row for each ranked id, which is an item unless they are `among` others."""
    lengths, items, scores = ranked
    places = np.arange(len(lengths)).repeat(lengths)
    starts = lengths.cumsum(dtype=np.int64) - lengths
    columns = [
        take(owners, places),
        ids_at(state.data.items if among is None else among, items),
        pa.array(scores),
        pa.array(np.arange(1, len(items) + 1) - starts[places]),
    ]
    return pa.Table.from_arrays(columns, [owner, item, "score", "rank"])


def top_by_factor(state: _core.Recommender, n: int, run: Run) -> pa.Table:
    ranked = state.top_by_factor(run, length(n))
    return ranked_table(state, ranked, pa.array(np.arange(len(ranked[0]))), owner="factor")
