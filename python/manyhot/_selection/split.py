"""Training and test sets."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import quiet
from manyhot._base.types import Array, Booleans, Frame, Instant, Integers, Name, TableLike
from manyhot._io.frames import in_memory, is_scipy, kind_of, open_source, rows_like
from manyhot._io.source import Source, Window, alone
from manyhot._io.values import take_rows, to_column
from manyhot._recommend.ids import UNSEEN
from manyhot._recommend.interactions import Roles, open_events, read_interactions


def _periods(source: Source, time: Name) -> Integers:
    """Each row's rank among the distinct times."""
    return _core.periods(quiet(), Window(source.whole([source.resolve(time)])))


def _latest(times: Integers, share: float, time: Name | None) -> Booleans:
    """The latest rows, as near to `share` of them as whole periods allow."""
    later = len(times) - np.cumsum(np.bincount(times))[:-1]
    if not ((later > 0) & (later < len(times))).any():
        raise ValueError(
            f"column {time!r} has a single period, so it cannot be split by time; leave out time="
        )
    return times > np.argmin(np.where(later < len(times), np.abs(later - share * len(times)), np.inf))


def _at_or_after(source: Source, time: Name, at: Instant) -> Booleans:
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
    source: Source, share: float, time: Name | None, seed: int, folds: Integers | None = None
) -> Booleans:
    """Which rows of a table in memory are for testing. At random, the rows of each of `folds` go together."""
    rows = source.rows or 0
    if rows < 2:
        raise ValueError(f"{source.title} has {rows} row(s), too few to split")
    if time is not None:
        return _latest(_periods(source, time), share, time)
    places = np.random.default_rng(checks.seed(seed)).permutation(rows)
    if folds is not None:
        places = np.argsort(np.argsort(places[folds], kind="stable"))
    return places < min(max(round(share * rows), 1), rows - 1)


def _split_by(held: Booleans, X: TableLike, source: Source) -> tuple[Frame, Frame]:
    return rows_like(X, source, np.flatnonzero(~held)), rows_like(X, source, np.flatnonzero(held))


def split_rows(
    X: TableLike, test: float = 0.2, time: Name | None = None, *, seed: int = 0
) -> tuple[Frame, Frame]:
    """Splits a table into training and test rows, each in their order and in the kind of frame given.

    Args:
        X: A table, or the paths of files.
        test: The share of the rows to test on.
        time: A column. The test rows are then the latest, and a tie is never split.
        seed: Chooses the rows when there is no `time`.
    """
    source = in_memory(open_source(X))
    return _split_by(held_rows(source, checks.share("test", test), time, seed), X, source)


class PairedEvents(NamedTuple):
    """The rows that are interactions, in time order, and their (user, item) pairs, sorted by user."""

    # For each event.
    rows: Integers
    users: Integers
    values: Array
    times: Integers | None
    pairs: Integers
    # For each pair, its first event.
    firsts: Integers


def _paired_events(source: Source, roles: Roles, time: Name | None) -> PairedEvents:
    run = quiet()
    data = read_interactions(source, roles, run)
    if (count := data.pairs(run)) < 2:
        raise ValueError(f"{source.title} has {count} pair(s), too few to split")
    names = roles.in_source(source)
    table = source.whole(names)
    users = data.users.find(run, Window(table.select([0])))
    items = data.items.find(run, Window(table.select([1])))
    values = np.ones(len(table)) if roles.value is None else _core.numbers(alone(names[2], table.column(2)))
    rows = np.flatnonzero((users != UNSEEN) & (items != UNSEEN) & (values > 0))
    times = None
    if time is not None:
        periods = _periods(source, time)
        rows = rows[np.argsort(periods[rows], kind="stable")]
        times = periods[rows]
    keys = users[rows].astype(np.uint64) << np.uint64(32) | items[rows]
    _, firsts, pairs = np.unique(keys, return_index=True, return_inverse=True)
    return PairedEvents(rows, users[rows], values[rows], times, pairs, firsts)


def _last_pairs_of_each_user(events: PairedEvents, last: int) -> Booleans:
    """A user's first pair is never among them."""
    users = events.users[events.firsts]
    starts, ends = np.searchsorted(users, users), np.searchsorted(users, users, side="right")
    held = np.empty(len(users), bool)
    held[np.lexsort((events.firsts, users))] = np.arange(len(users)) >= np.maximum(ends - last, starts + 1)
    return held


def _before_first_test_event(is_test: Booleans, groups: Integers, times: Integers) -> Booleans:
    """Whether each event is earlier than all the test events of its group."""
    cuts = np.full(int(groups.max()) + 1, np.inf)
    np.minimum.at(cuts, groups[is_test], times[is_test])
    return times < cuts[groups]


def _with_sums(like: Any, source: Source, rows: Integers, name: str, sums: Array) -> Frame:
    """Some rows in the kind of frame of `like`, with `sums` in place of the column `name`."""
    if kind_of(like) == "pandas":
        part = like.iloc[rows].copy()
        part.isetitem(source.names.index(name), sums)
        return part
    if kind_of(like) == "polars":
        return like[rows].with_columns(**{name: sums})
    part = take_rows(source.whole(), rows).set_column(source.names.index(name), name, pa.array(sums))
    if not is_scipy(like):
        return part
    places = (part["user"].to_numpy(), part["item"].to_numpy())
    return type(like.tocoo())((sums, places), shape=like.shape).asformat(like.format)


def split_interactions(
    X: TableLike,
    user: Name | None = None,
    item: Name | None = None,
    value: Name | None = None,
    test: float = 0.2,
    time: Name | None = None,
    last: int | None = None,
    *,
    at: Instant | None = None,
    seed: int = 0,
) -> tuple[Frame, Frame]:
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
    source, roles = open_events(X, Roles().changed(user, item, value), None)
    source = in_memory(source)
    names = roles.in_source(source)
    if at is not None:
        if time is None or last is not None:
            raise ValueError("at= needs the column of times in time=, and no last=")
        return _split_by(_at_or_after(source, time, at), X, source)

    events = _paired_events(source, roles, time)
    if last is not None:
        is_test_pair = _last_pairs_of_each_user(events, checks.whole("last", last, 1))
    elif events.times is not None:
        is_test_pair = _latest(events.times[events.firsts], share, time)
    else:
        is_test_pair = np.random.default_rng(checks.seed(seed)).random(len(events.firsts)) < share
    is_test = is_test_pair[events.pairs]

    # Training must not hold what came after its user's, or anyone's, first test event.
    if events.times is None:
        is_train = ~is_test
    elif last is None:
        is_train = _before_first_test_event(is_test, np.zeros_like(events.users), events.times)
    else:
        is_train = _before_first_test_event(is_test, events.users, np.arange(len(is_test)))

    def part(is_in_part: Booleans) -> Frame:
        if roles.value is None:
            return rows_like(X, source, np.sort(events.rows[is_in_part]))
        sums: Array = np.bincount(events.pairs, events.values * is_in_part)
        if pa.types.is_integer(source.whole(names[2:]).schema.types[0]):
            sums = sums.astype(np.int64)
        pairs = np.flatnonzero(is_in_part[events.firsts])
        rows = events.rows[events.firsts[pairs]]
        order = np.argsort(rows)
        return _with_sums(X, source, rows[order], names[2], sums[pairs[order]])

    return part(is_train), part(is_test)
