"""Fitting a recommender: the events are dealt to the workers by their users, and the core drives those."""

import dataclasses
import functools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import ray

from manyhot import _core
from manyhot._base.running import Run, quiet, silenced
from manyhot._io.source import Window
from manyhot._recommend.base import Recommender
from manyhot._recommend.interactions import Aims, Features, Roles, read_interactions
from manyhot.ray import _shards
from manyhot.ray._cluster import Cluster, in_turn
from manyhot.ray._shards import ClusterData, Shard
from manyhot.ray._workers import Workers


class PartSummary(NamedTuple):
    """What the driver needs of some rows."""

    ids: bytes
    # The distinct kinds of event, in parts.
    kinds: list[pa.Table]
    warnings: list[str]


class DealtLog(NamedTuple):
    # All the users and items, and no events.
    ids: _core.Interactions
    summaries: list[PartSummary]
    # For each worker, its piece of each part of the rows.
    pieces: list[tuple[ray.ObjectRef, ...]]


@dataclasses.dataclass
class RecommenderWorker:
    pieces: tuple[ray.ObjectRef, ...]
    catalogue: ray.ObjectRef
    run: Run

    @functools.cached_property
    def _shard(self) -> _core.RecommenderWorker:
        return _core.RecommenderWorker(self.run, ray.get(list(self.pieces)), ray.get(self.catalogue))

    def answer(self, shared: bytes, own: bytes) -> bytes:
        return self._shard.answer(self.run, shared, own)


def _deal_part(
    rows: Shard, roles: Roles, aims: Aims | None, workers: int, run: Run
) -> Iterator[PartSummary | bytes]:
    """Yields the summary, and then each worker's piece. With no `aims`, the order is not kept."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        log = read_interactions(rows, roles, run, None if aims is None else aims.builder(is_first=False))
    ids, *pieces = _core.pieces_of(run, log, workers)
    kinds = [] if roles.kind is None else rows.windows([rows.resolve(roles.kind)])
    distinct = [table.group_by(table.column_names, use_threads=False).aggregate([]) for table, _ in kinds]
    told = [f"{warning.message}, among rows {rows.start:,} to {rows.end - 1:,}" for warning in caught]
    yield PartSummary(ids, distinct, told)
    # Ray sends values into a task's generator, which a list would not take.
    yield from (piece for piece in pieces)


def _deal(table: Shard, roles: Roles, aims: Aims | None, cluster: Cluster, run: Run) -> DealtLog:
    calls = (
        (rows, roles, aims, cluster.workers, quiet(cluster.threads)) for rows in table.split(cluster.workers)
    )
    streams = cluster.start(_deal_part, calls)
    summaries = list(in_turn([next(stream) for stream in streams]))
    ids = _core.united(run, [summary.ids for summary in summaries])
    return DealtLog(ids, summaries, list(zip(*streams, strict=True)))


def fit(
    model: Recommender,
    data: ClusterData,
    roles: Roles,
    aims: Aims,
    features: Features,
    cluster: Cluster,
    checkpoint: Path | None,
    bar: Run,
) -> _core.Recommender:
    run = silenced(bar)
    opened = _shards.opened(data)
    roles = roles.with_users_of(opened.header)
    # This refuses a missing column of users or items with its cure.
    roles.in_source(opened.header)
    table = _shards.load(opened, cluster, list(roles.given().values()))
    is_in_order = model._needs_order() or roles.session is not None or roles.kind is not None
    log = _deal(table, roles, aims if is_in_order else None, cluster, run)
    if roles.session is not None and not len(log.ids.users):
        roles = roles._replace(user=roles.session)
        log = _deal(table, roles, aims, cluster, run)
    for message in (message for summary in log.summaries for message in summary.warnings):
        warnings.warn(message, stacklevel=3)
    if roles.kind is not None:
        kinds = [part for summary in log.summaries for part in summary.kinds]
        aims.builder().check_kinds_among(run, Window(pa.concat_tables(kinds, promote_options="permissive")))
    ids = features.added_to(log.ids, roles, run)
    catalogue = ray.put(ids.catalogue())

    def worker(number: int) -> RecommenderWorker:
        return RecommenderWorker(log.pieces[number], catalogue, quiet(cluster.threads))

    with Workers(cluster.workers, worker, checkpoint) as workers:
        return _core.fit_recommender_on(workers, bar, model._settings(), roles, ids)
