"""A log replayed period by period, with a model that knows only what it would have known then."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import Run, advance, quiet, running
from manyhot._base.types import (
    Column,
    Duration,
    Exposure,
    Frame,
    Instant,
    Integers,
    Labels,
    Name,
    Names,
    TableLike,
    Values,
    Weights,
)
from manyhot._io.frames import open_source
from manyhot._io.source import Converted, Source, alone
from manyhot._io.values import plain_type, to_column
from manyhot._recommend.base import Recommender
from manyhot._selection.metrics import Metrics
from manyhot._selection.parts import FittablePredictor, Part, SortedLog, time_column
from manyhot._selection.replay import Player, PredictorPlayer, RecommenderPlayer
from manyhot._selection.tables import in_kind_of
from manyhot._selection.watch import Watched, Watcher

Model: TypeAlias = FittablePredictor | Recommender
# The core counts time in billionths of a second, or of the column's own unit.
_TICKS = 10**9
_MAX_INT64 = 2**63 - 1


class Period(NamedTuple):
    """One that has rows. They are counted in order of time."""

    # In ticks.
    start: int
    # How many rows its update may know.
    known: int
    first: int
    end: int


class Plan(NamedTuple):
    order: Integers
    periods: list[Period]
    starts: pa.Array


def _starts(ticks: Sequence[int], kind: pa.DataType, are_dates: bool) -> pa.Array:
    """As timestamps in the column's own zone, or as numbers."""
    if are_dates:
        zone = getattr(kind, "tz", None)
        unit = pa.duration("us") if pa.types.is_duration(kind) else pa.timestamp("us", zone)
        return pa.array([min(tick // 1000, _MAX_INT64) for tick in ticks], unit)
    are_whole = all(tick % _TICKS == 0 and abs(tick // _TICKS) <= _MAX_INT64 for tick in ticks)
    return pa.array([tick // _TICKS if are_whole else tick / _TICKS for tick in ticks])


class TimedLog(NamedTuple):
    # The columns that the model sees.
    columns: Converted
    times: Column
    # None if the times were given apart from the log.
    time_name: str | None


def _read(source: Source, model: object, time: Name | Values | None, drop: Names | None) -> TimedLog:
    dropped = set(map(source.resolve, checks.optional_names("drop", drop)))
    name = source.resolve(time) if checks.is_name(time) else None
    # A stream can be read only once, so a dropped column of times is read with the rest.
    table = source.whole([each for each in source.flat_names() if each == name or each not in dropped])
    kept = Converted(table.drop_columns([name] if name in dropped else []), source)
    if time is None:
        if (own := time_column(model)) is None:
            raise TypeError(f"{model!r} has no column of times of its own; name one in time=")
        name = kept.resolve(own)
    times = to_column("time", time) if name is None else table[name]
    if len(times) != len(table):
        raise ValueError(f"time has {len(times)} values, and {source.title} has {len(table)} rows")
    if not len(table):
        raise ValueError(f"{source.title} has no rows to replay")
    return TimedLog(kept, times, name)


def _plan(log: TimedLog, start: Instant, every: Duration, delay: Duration, threads: int | None) -> Plan:
    if start is None:
        raise TypeError("start must be the time at which the test begins, not None")
    first = alone(
        "start", to_column("start", np.array([start]) if isinstance(start, np.generic) else [start])
    )
    spans: dict[str, object] = {"every": every, "delay": delay}
    order, fields, are_dates = _core.replay_plan(
        quiet(threads), alone(log.time_name or "time", log.times), first, spans
    )
    periods = list(map(Period._make, fields))
    return Plan(
        order, periods, _starts([each.start for each in periods], plain_type(log.times.type), are_dates)
    )


def _replay(
    player: Player, learns_on: bool, rows: SortedLog, plan: Plan, watcher: Watcher | None, run: Run
) -> list[Metrics]:
    learned = 0
    effects = []
    for place, period in enumerate(plan.periods):
        try:
            if period.known > learned > 0 and learns_on:
                player.learn(rows, learned, period.known)
            elif period.known > learned:
                player.fit(rows, period.known)
            learned = period.known
            player.test(rows, period.first, period.end)
            effects.append(
                {} if watcher is None else watcher.effects(rows.between(period.first, period.end).X)
            )
        except ValueError as error:
            [start] = plan.starts.slice(place, 1).cast(pa.string())
            raise type(error)(f"{error} (at the backtest's period from {start})") from error
        advance(run)
    return [figures | watched for figures, watched in zip(player.figures(), effects, strict=True)]


def _table(starts: pa.Array, periods: Sequence[Metrics]) -> pa.Table:
    names = dict.fromkeys(["rows", *(name for figures in periods for name in figures)])
    columns = {name: pa.array([figures.get(name) for figures in periods]) for name in names}
    # A figure that no period can give is still a number.
    typed = {
        name: each.cast(pa.float64()) if each.type == pa.null() else each for name, each in columns.items()
    }
    return pa.table({"start": starts} | typed)


def weight_column(periods: pa.Table) -> str:
    """The column by which the periods count in a mean over them."""
    return next(name for name in ("weight", "users", "rows") if name in periods.column_names)


def figures_of(periods: pa.Table) -> list[str]:
    return [name for name in periods.column_names if name not in ("start", "rows")]


def main_figure(periods: pa.Table) -> str:
    """The deviance of counts, or else the first figure."""
    figures = figures_of(periods)
    return "poisson_deviance" if "poisson_deviance" in figures else figures[0]


def backtest(
    model: Model,
    log: TableLike,
    y: Labels = None,
    time: Name | Values | None = None,
    *,
    start: Instant,
    every: Duration,
    delay: Duration = 0,
    sample_weight: Weights = None,
    exposure: Exposure = None,
    drop: Names | None = None,
    watch: Watched = None,
    n: int = 20,
    include_seen: bool = False,
    **fit_arguments: object,
) -> Frame:
    """Replays a log, and measures a model on each period as stale as it would have been in use.

    A copy of the model is fitted on the rows older than `start` less `delay`. Before each later period it
    learns the rows that have become that old: by `partial_fit`, or else by a refit. It then predicts the
    period's rows as `predict` would, so a chain's history counts them for each other without their labels.

    Returns a table with a row for each period that has rows: its `start`, its `rows`, the figures of
    `evaluate`, and their total `weight` if the rows are weighted. It is a pandas or polars frame if `log` is
    one. Rows of a class that the model has yet to meet are left out of the figures, with a warning.

    Args:
        model: A classifier, a regressor, a chain, an average or a recommender. Only its settings count, and
            it is left as it is.
        log: A table or files, in any order. It is held in memory.
        y: The labels or their column. Not for a recommender.
        time: The column of timestamps, dates or numbers, or each row's time. By default it is the model's
            own, or that of its chain's history. The model sees that column as in any `fit`, unless `drop`
            names it; a recommender gets it as the `time` of its `fit`.
        start: Where the first period begins: a date or a timestamp, which with no zone is in UTC; or a number
            if the times are numbers.
        every: The length of a period, like "1h" or "1d", a timedelta, or a number. A day is always 24 hours.
        delay: How late the labels arrive, or a recommender's events.
        sample_weight: Each row's weight, or their column.
        exposure: For the Poisson loss: each row's exposure, or their column.
        drop: Columns that the model must not see.
        watch: Values whose effects to record, as in `{"site": ["news", "shop"]}`. Each adds a column like
            `site=news`: that column's part in `explain` at the period's first row. `plot.effects` draws them.
        n: For a recommender, the length of each ranking.
        include_seen: For a recommender, as in `evaluate`.
        fit_arguments: Further arguments of the model's `fit`, such as a recommender's `user` and `item`.

    Example:
        >>> import manyhot as mh
        >>> log = {"day": sorted([*range(10)] * 100), "site": ["a", "b"] * 500, "click": [0, 1] * 500}
        >>> periods = mh.backtest(mh.FTRL(), log, "click", time="day", start=6, every=2)
        >>> periods.select(["start", "rows", "accuracy"]).to_pydict()
        {'start': [6, 8], 'rows': [200, 200], 'accuracy': [1.0, 1.0]}
    """
    if not isinstance(model, Model):
        raise TypeError(f"backtest takes a classifier, a regressor, a chain or a recommender, not {model!r}")
    model._settings()
    copy = model._unfitted(progress=False)
    timed = _read(open_source(log, model.threads), model, time, drop)
    plan = _plan(timed, start, every, delay, model.threads)

    given = Part(timed.columns, y, sample_weight, exposure)
    player: Player
    if not isinstance(copy, Recommender):
        player = PredictorPlayer(copy, given, fit_arguments)
    elif any(targets is not None for targets in given[1:]):
        raise TypeError("y, sample_weight and exposure are for models of rows; a recommender takes value=")
    else:
        roles = {"time": timed.time_name} if timed.time_name in timed.columns.names else {}
        player = RecommenderPlayer(copy, roles | fit_arguments, n, include_seen)
    watcher = None if watch is None else Watcher(copy, watch, timed.columns)

    rows = SortedLog(given, timed.columns.table, plan.order, plan.periods[0].known)
    with running(model.threads, model.progress, "backtest", len(plan.periods), "periods") as run:
        figures = _replay(player, hasattr(copy, "partial_fit"), rows, plan, watcher, run)
    return in_kind_of(_table(plan.starts, figures), log)
