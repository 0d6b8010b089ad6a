"""Click models on a cluster: workers learn shards from a common state, and are combined in rounds."""

import copy
import dataclasses
import math
from typing import Any

import numpy as np
import ray

from manyhot import _core
from manyhot._base.archive import Array, Arrays, Json
from manyhot._base.estimator import from_bytes
from manyhot._base.running import Run, advance, quiet, silenced
from manyhot._base.writing import PathLike
from manyhot._clicks import stopping
from manyhot._clicks.base import ClickModel
from manyhot._clicks.state import Learned, new_core
from manyhot._io.labels import Targets
from manyhot.ray._checkpoint import Checkpoint
from manyhot.ray._cluster import Cluster
from manyhot.ray._combining import Coordinates, View, combined, steps
from manyhot.ray._shards import Shard

# An epoch has at least this many rounds, as long as each worker's part of one is within these sizes.
ROUNDS, MIN_ROWS, MAX_ROWS = 8, 2_000, 4_000_000


@dataclasses.dataclass(frozen=True)
class Task:
    # A model that is set up, and has learned nothing.
    blank: bytes
    y: str | None
    weights: str | None
    threads: int

    def rows(
        self, state: Learned, core: _core.Clicks, shard: Shard, share: float, counting: bool = False
    ) -> _core.Training:
        training, run = _core.Training(core, counting), quiet(self.threads)
        for batch in Targets(shard, self.y, self.weights).batches(
            [shard.resolve(name) for name in state.inputs.used]
        ):
            (training.add if counting else training.add_known)(run, state.labelled(batch, run), share)
        return training

    def opened(self) -> Learned:
        return from_bytes(self.blank)._fitted


def _set_up(model: ClickModel, shard: Shard, y: str | None, weights: str | None) -> bytes:
    return model._swap_in(model._begin(shard, Targets(shard, y, weights), quiet(1))[0])._to_bytes()


def _counting(layout: Json) -> Json:
    """The same model, with a `min_count` that no value reaches."""
    layout = copy.deepcopy(layout)
    layout["family"]["machine"]["min_count"] = 2**32 - 1
    return layout


def _counters(rows_seen: int, passes: int) -> Arrays:
    return {"counters": np.array([rows_seen, passes, 0], np.uint64)}


def _count(task: Task, shard: Shard, share: float) -> Arrays:
    state, run = task.opened(), quiet(task.threads)
    core = new_core(_counting(state.layout), run, state.core.state(run, False) | _counters(shard.start, 0))
    task.rows(state, core, shard, share, counting=True)
    return core.state(run, False)


def _learn(
    task: Task, shard: Shard, share: float, start: Arrays, number: int
) -> tuple[Coordinates, tuple[float, float]]:
    state, run = task.opened(), quiet(task.threads)
    core, view = new_core(state.layout, run, start | _counters(0, number)), View(state.layout)
    loss = task.rows(state, core, shard, share).epoch(run)
    return steps(view.read(start), view.read(core.state(run, False))), loss


def _validate(task: Task, shard: Shard, share: float, weights: Arrays) -> tuple[float, float]:
    state, run = task.opened(), quiet(task.threads)
    return task.rows(state, new_core(state.layout, run, weights), shard, share).validate(run, False)[:2]


def _starting_state(
    task: Task, state: Learned, data: Shard, share: float, cluster: Cluster, run: Run
) -> Arrays:
    """For FM and FFM, the values are counted first, so that all workers have the same slots."""
    if "machine" in state.layout["family"]:
        for counts in cluster.map(_count, ((task, shard, share) for shard in data.split(cluster.workers))):
            state.core.absorb_counts(run, new_core(_counting(state.layout), run, counts))
        _core.Training(state.core, False).settle(run)
    return state.core.state(run, False)


def _without_rare_counts(arrays: Arrays) -> Arrays:
    """Workers meet no new values, so they need not be sent these."""
    return {
        name: array[:0] if name.endswith((".rare_keys", ".rare_counts")) else array
        for name, array in arrays.items()
    }


def _rounds(data: Shard, workers: int, settings: Json, epoch: int) -> list[Shard]:
    each = data.end / workers
    rounds = data.split(max(1, min(ROUNDS, int(each // MIN_ROWS)), math.ceil(each / MAX_ROWS)))
    order = np.random.default_rng([settings["seed"], epoch]).permutation(len(rounds))
    return [rounds[place] for place in order] if settings["shuffle"] else rounds


def fit(
    model: ClickModel,
    data: Shard,
    targets: tuple[Any, Any],
    held: Shard | float,
    cluster: Cluster,
    path: PathLike | None,
    bar: Run,
) -> Learned:
    settings, run = model._settings(), silenced(bar)
    [blank] = cluster.map(_set_up, [(model._unfitted(), data, *targets)])
    task = Task(blank, *targets, cluster.threads)
    state, (share, checked) = (
        task.opened(),
        (0.0, (held, 1.0)) if isinstance(held, Shard) else (held, (data, held)),
    )
    checkpoint = Checkpoint(
        path,
        {
            "layout": state.layout,
            "settings": settings,
            "rows": data.end,
            "workers": cluster.workers,
            "share": share,
        },
    )
    fresh: Json = {"round": 0, "loss": [0.0, 0.0], "epochs": []}
    progress, saved = checkpoint.load() or (fresh, _starting_state(task, state, data, share, cluster, run))
    best = {name.removeprefix("best."): saved.pop(name) for name in list(saved) if name.startswith("best.")}
    view, stopper = View(state.layout), stopping.Stopper(settings)
    for train, validation in progress["epochs"]:
        stopper.record(train, validation)

    while len(stopper.history) < settings["epochs"] and not stopper.is_done():
        rounds = _rounds(data, cluster.workers, settings, len(stopper.history))
        shared, part = ray.put(_without_rare_counts(saved)), rounds[progress["round"]]
        calls = (
            (task, shard, share, shared, len(stopper.history) * data.end + shard.start)
            for shard in part.split(cluster.workers)
        )
        changes, losses = zip(*cluster.map(_learn, calls), strict=True)
        saved = view.write(saved, combined(view.read(saved), list(changes), view.rate, view.width(saved)))
        saved |= {"steps": saved["steps"] + np.uint64(part.end - part.start)} if "steps" in saved else {}
        progress |= {"round": progress["round"] + 1, "loss": _sum([progress["loss"], *losses])}
        advance(bar)
        if progress["round"] == len(rounds):
            shared, shards = (
                ray.put(_without_rare_counts(saved)),
                checked[0].split(cluster.workers) if checked[1] else [],
            )
            total, weight = _sum(
                [(0.0, 0.0), *cluster.map(_validate, ((task, shard, checked[1], shared) for shard in shards))]
            )
            best = saved if stopper.record(progress["loss"], (total, weight, None)) else best
            progress = {
                "round": 0,
                "loss": [0.0, 0.0],
                "epochs": [*progress["epochs"], (progress["loss"], (total, weight, None))],
            }
        checkpoint.save(progress, saved | {f"best.{name}": array for name, array in best.items()})

    totals = _counters(data.end, len(stopper.history)) | {"loss": np.array(progress["epochs"][0][0])}
    state.core, state.history, state.best_epoch = (
        new_core(state.layout, run, (best or saved) | totals),
        stopper.history,
        stopper.best_epoch,
    )
    checkpoint.finish()
    return state


def _sum(losses: list[Any]) -> list[float]:
    total: Array = np.sum(losses, axis=0)
    return total.tolist()
