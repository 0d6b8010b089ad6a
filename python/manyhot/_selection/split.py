"""Training and test sets."""

from typing import Any

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import quiet
from manyhot._base.types import Array, Name
from manyhot._io.frames import in_memory, is_scipy, kind_of, open_source, rows_like
from manyhot._io.source import Source, Window, alone
from manyhot._io.values import take_rows, to_column
from manyhot._recommend.ids import UNSEEN
from manyhot._recommend.interactions import Roles, open_events, read_interactions


def _periods(source: Source, time: Name) -> Array:
    return _core.periods(quiet(), Window(source.whole([source.resolve(time)])))


def _latest(times: Array, share: float, time: Name) -> Array:
    """The latest rows, as near to `share` of them as whole periods allow."""
    later = len(times) - np.cumsum(np.bincount(times))[:-1]
    if not ((later > 0) & (later < len(times))).any():
        raise ValueError(
            f"column {time!r} has a single period, so it cannot be split by time; leave out time="
        )
    return times > np.argmin(np.where(later < len(times), np.abs(later - share * len(times)), np.inf))


def _from_on(source: Source, time: Name, at: Any) -> Array:
    times, are_dates = _core.moments(quiet(), Window(source.whole([source.resolve(time)])))
    [cut], is_date = _core.moments(quiet(), alone("at", to_column("at", [at])))
    if is_date != are_dates:
        raise ValueError(
            f"at must be {'a date' if are_dates else 'a number'}, as column {time!r} holds, not {at!r}"
        )
    later = times >= cut
    if later.all() or not later.any():
        raise ValueError(
            f"no row of column {time!r} is {'before' if later.all() else 'as late as'} at={at!r}"
        )
    return later


def held_rows(
    source: Source, share: float, time: Name | None, seed: int, leaders: Array | None = None
) -> Array:
    """Which rows of a table in memory are for testing. At random, each goes with its row in `leaders`."""
    rows = source.rows or 0
    if rows < 2:
        raise ValueError(f"{source.title} has {rows} row(s), too few to split")
    if time is not None:
        return _latest(_periods(source, time), share, time)
    places = np.random.default_rng(checks.seed(seed)).permutation(rows)
    if leaders is not None:
        places = np.argsort(np.argsort(places[leaders], kind="stable"))
    return places < min(max(round(share * rows), 1), rows - 1)


def split_rows(X: Any, test: float = 0.2, time: Name | None = None, *, seed: int = 0) -> tuple[Any, Any]:
    """Splits a table into training and test rows, each in their order and in the kind of frame given.

    Args:
        X: A table, or the paths of files.
        test: The share of the rows to test on.
        time: A column. The test rows are then the latest, and a tie is never split.
        seed: Chooses the rows when there is no `time`.
    """
    source = in_memory(open_source(X))
    held = held_rows(source, checks.share("test", test), time, seed)
    return rows_like(X, source, np.flatnonzero(~held)), rows_like(X, source, np.flatnonzero(held))


def _last_of_each(users: Array, order: Array, last: int) -> Array:
    """Each user's last pairs, but never their first. The pairs are sorted by user."""
    by_time = np.lexsort((order, users))
    ends = np.searchsorted(users, users, side="right")
    starts = np.searchsorted(users, users)
    held = np.empty(len(users), bool)
    held[by_time] = np.arange(len(users)) >= np.maximum(ends - last, starts + 1)
    return held


def split_interactions(
    X: Any,
    user: Name | None = None,
    item: Name | None = None,
    value: Name | None = None,
    test: float = 0.2,
    time: Name | None = None,
    last: int | None = None,
    *,
    at: Any = None,
    seed: int = 0,
) -> tuple[Any, Any]:
    """Splits events into training and test sets by (user, item) pair, so that no pair is in both.

    With `value`, each part has one row for each pair: its first, holding the sum of its values.
    Without, a pair's rows all go to one part. Rows that are no interaction are dropped, and so
    are repeats of a training pair that come after a cut in time.

    With `at` it is a plain cut instead: every row stays as it is, and re-buys are in the test set.

    Args:
        X: A table, the paths of files, or a scipy matrix.
        user: The column of users; by default "user".
        item: The column of items; by default "item".
        value: The column of counts.
        test: The share of the pairs to test on.
        time: A column. The test pairs are then those that first occur latest.
        last: Test on each user's last so many items instead, by `time` or else by row order.
        at: A date, or a number if `time` holds numbers. The test rows are those at that time or later.
        seed: Chooses the pairs when there is neither `time` nor `last`.
    """
    share = checks.share("test", test)
    run = quiet()
    source, roles = open_events(X, Roles().changed(user, item, value), None)
    source = in_memory(source)
    names = roles.in_source(source)
    if at is not None:
        if time is None or last is not None:
            raise ValueError("at= needs the column of times in time=, and no last=")
        later = _from_on(source, time, at)
        return rows_like(X, source, np.flatnonzero(~later)), rows_like(X, source, np.flatnonzero(later))
    data = read_interactions(source, roles, run)
    if data.pairs < 2:
        raise ValueError(f"{source.title} has {data.pairs} pair(s), too few to split")
    table = source.whole(names)
    users = data.users.find(run, Window(table.select([0])))
    items = data.items.find(run, Window(table.select([1])))
    values = _core.numbers(alone(names[2], table.column(2))) if names[2:] else np.ones(table.num_rows)
    rows = np.flatnonzero((users != UNSEEN) & (items != UNSEEN) & (values > 0))
    times = None if time is None else _periods(source, time)
    rows = rows if times is None else rows[np.argsort(times[rows], kind="stable")]
    _, firsts, pair_of = np.unique(
        users[rows].astype(np.uint64) << np.uint64(32) | items[rows], return_index=True, return_inverse=True
    )
    if last is not None:
        held = _last_of_each(users[rows[firsts]], firsts, checks.whole("last", last, 1))
    elif times is not None and time is not None:
        held = _latest(times[rows[firsts]], share, time)
    else:
        held = np.random.default_rng(checks.seed(seed)).random(len(firsts)) < share
    kept = np.ones(len(rows), bool)
    if times is not None:
        # Training must not hold what came after its user's, or anyone's, first test pair.
        groups = users[rows] if last is not None else np.zeros(len(rows), np.int8)
        order = times[rows] if last is None else np.arange(len(rows))
        cuts = np.full(int(groups.max()) + 1, np.inf)
        np.minimum.at(cuts, groups[firsts[held]], order[firsts[held]])
        kept = held[pair_of] | (order < cuts[groups])
    if not names[2:]:
        return tuple(
            rows_like(X, source, np.sort(rows[kept & (held[pair_of] == side)])) for side in (False, True)
        )
    sums = np.bincount(pair_of, values[rows] * kept)
    sums = sums.astype(np.int64) if pa.types.is_integer(table.schema.types[2]) else sums
    parts = (np.flatnonzero(held == side) for side in (False, True))
    ordered = (pairs[np.argsort(rows[firsts[pairs]])] for pairs in parts)
    return tuple(_summed(X, source, rows[firsts[pairs]], names[2], sums[pairs]) for pairs in ordered)


def _summed(like: Any, source: Source, rows: Array, name: str, sums: Array) -> Any:
    if kind_of(like) == "pandas":
        part = like.iloc[rows].copy()
        part.isetitem(source.names.index(name), sums)
        return part
    if kind_of(like) == "polars":
        return like[rows].with_columns(**{name: sums})
    part = take_rows(source.whole(), rows).set_column(source.names.index(name), name, pa.array(sums))
    if is_scipy(like):
        entries = type(like.tocoo())(
            (sums, (part["user"].to_numpy(), part["item"].to_numpy())), shape=like.shape
        )
        return entries.asformat(like.format)
    return part
