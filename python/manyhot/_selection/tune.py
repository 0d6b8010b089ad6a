"""Choosing a model's settings on a validation split of its training data."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import Run, advance, quiet, running
from manyhot._base.types import Array, Name, Trial
from manyhot._encode.encoders import HistoryEncoder
from manyhot._encode.holdout import Earlier
from manyhot._io.frames import in_memory, is_from, is_scipy, open_source
from manyhot._io.labels import Targets
from manyhot._io.source import Source
from manyhot._io.values import take, take_rows, to_column
from manyhot._predict.average import Average
from manyhot._predict.machines import FFM, FM
from manyhot._predict.predictor import Predictor
from manyhot._predict.regressors import FFMRegressor, FMRegressor
from manyhot._recommend.base import Recommender
from manyhot._recommend.blend import Blend
from manyhot._recommend.interactions import Roles, read_interactions
from manyhot._selection.repeats import leaders
from manyhot._selection.search import SPACES, Params, Space, search
from manyhot._selection.split import held_rows, split_interactions, split_rows

_STOPS_EARLY = FM | FFM | FMRegressor | FFMRegressor | Average
_WEIGHTS = [0.0, 0.25, 0.5, 1.0, 2.0, 4.0]


def _time_of(model: object) -> Name | None:
    """The column by which a chain's encoders tell the earlier rows, if they do."""
    for encoder in getattr(model, "encoders", ()):
        if isinstance(encoder, HistoryEncoder):
            return encoder.time
        if isinstance(getattr(encoder, "holdout", None), Earlier):
            return encoder.holdout.column
    return None


def _leaders(source: Source, targets: Targets, is_weighted: bool) -> Array | None:
    features = [name for name in source.flat_names() if name not in (*targets.columns, source.tag)]
    if not features:
        return None
    batch, _ = targets.training_batches(features, whole=True)
    assert batch.labels is not None
    return leaders(batch.window.table, batch.labels.table, is_weighted)


def _part_of(given: Any, rows: Array) -> Any:
    """Some of the labels or the weights. A Series keeps its name, which tells that it was a column of X."""
    if given is None or isinstance(given, str):
        return given
    if is_from(given, "pandas", "Series"):
        return given.iloc[rows]
    return given[rows] if is_from(given, "polars", "Series") else take(to_column("y", given), rows)


class ClickTask:
    def __init__(
        self, model: Any, X: Any, y: Any, weights: Any, share: float, time: Name | None, seed: int
    ) -> None:
        model._settings()
        self._source = in_memory(open_source(X, model.threads))
        self._given = (y, weights)
        targets = Targets(self._source, y, weights)
        targets.require_labels(model)
        time = _time_of(model) if time is None else time
        is_weighted = weights is not None or targets.weight is not None
        together = _leaders(self._source, targets, is_weighted) if time is None else None
        held = held_rows(self._source, share, time, seed, together)
        table = self._source.whole()
        self._train = self._part(table, np.flatnonzero(~held))
        self._test = self._part(table, np.flatnonzero(held))
        self.metric = getattr(model, "metric", "log_loss")
        if model._regresses():
            is_poisson = getattr(model, "model", model).loss == "poisson"
            self.metric = "poisson_deviance" if is_poisson else "rmse"
        self._run = quiet(model.threads)
        self.sign = -1 if self.metric == "auc" else 1

    def _part(self, table: pa.Table, rows: Array) -> tuple[Any, ...]:
        """The arguments of `fit` for some rows, whose columns keep the meanings that their format gives."""
        part = open_source(take_rows(table, rows))
        part.read_like(self._source)
        return part, *(_part_of(given, rows) for given in self._given)

    def fit(self, model: Any) -> Any:
        return model.fit(*self._train, validation=self._test if isinstance(model, _STOPS_EARLY) else None)

    def measure(self, model: Any) -> float:
        [(summary, _)] = _core.summarise(self._run, model._scored(*self._test), None, None)
        figure = summary[self.metric]
        if figure is None:
            raise ValueError("the validation rows have one class, so they have no AUC; use metric='log_loss'")
        return figure

    def settled(self, model: Any) -> Params:
        """The settings that a fit itself chose."""
        return {"epochs": model.best_epoch_} if getattr(model, "best_epoch_", None) else {}

    def refit(self, model: Any) -> Any:
        return model.fit(self._source, *self._given, validation=None)


class RankingTask:
    metric = "normalized_precision"
    sign = -1

    def __init__(self, model: Any, X: Any, roles: Roles, share: float, seed: int) -> None:
        X = X if is_scipy(X) else in_memory(open_source(X, model.threads))
        self._run = quiet(model.threads)
        if roles.time is None:
            parts = split_interactions(X, roles.user, roles.item, roles.value, share, seed=seed)
        else:
            # Events must keep their own times, so repeats are not summed.
            parts = split_rows(X, share, roles.time)
        self._train, self._test = (read_interactions(part, roles, self._run) for part in parts)
        self._X = X
        self._roles = roles

    def fit(self, model: Any) -> Any:
        return model._fit_to(self._train, self._roles)

    def measure(self, model: Any) -> float:
        return model._fitted.evaluate(self._run, self._test, 20, False)[self.metric]

    def settled(self, model: Any) -> Params:
        return {}

    def refit(self, model: Any) -> Any:
        return model.fit(self._X, **self._roles._asdict())


class Tuner:
    def __init__(self, task: ClickTask | RankingTask, trials: int, seed: int, bar: Run) -> None:
        self._task = task
        self._trials = trials
        self._seed = seed
        self._bar = bar

    def _records(self, results: list[tuple[Params, float]], name: str) -> list[Trial]:
        return [
            {
                "model": name,
                "settings": json.dumps(settings, sort_keys=True, default=str),
                self._task.metric: self._task.sign * loss,
            }
            for settings, loss in results
        ]

    def single(self, model: Any, space: Space | None) -> tuple[Params, list[Trial]]:
        space = SPACES.get(model._kind.removesuffix("Regressor"), {}) if space is None else space
        model._unfitted(**space)
        chosen: dict[str, Params] = {}

        def loss_of(settings: Params) -> float:
            fitted = self._task.fit(model._unfitted(**settings, progress=False))
            chosen[repr(settings)] = self._task.settled(fitted)
            advance(self._bar)
            return self._task.sign * self._task.measure(fitted)

        results = search(
            {name: model.get_params()[name] for name in space}, space, self._trials, self._seed, loss_of
        )
        best = results[0][0]
        return best | chosen[repr(best)], self._records(results, model._kind)

    def several(self, model: Any) -> tuple[Params, list[Trial]]:
        """Tunes each member, and then their weights. Members that differ only by seed are tuned as one."""
        model._settings()
        groups: dict[str, int] = {}
        group_of = [
            groups.setdefault(
                json.dumps(
                    [
                        member._kind,
                        member._settings().values() | {"seed": 0},
                        repr(getattr(member, "models", 0)),
                    ]
                ),
                len(groups),
            )
            for member in model.models
        ]
        tuned = [self.tune(model.models[group_of.index(group)], None) for group in range(len(groups))]
        members = [
            member._unfitted(**tuned[group][0]) for member, group in zip(model.models, group_of, strict=True)
        ]
        fresh = model._unfitted(models=members, progress=False)._fresh_members()
        fitted = [self._task.fit(member) for member in fresh]

        def spread(settings: Params) -> list[float]:
            return [settings[str(group)] / group_of.count(group) for group in group_of]

        def loss_of(settings: Params) -> float:
            advance(self._bar)
            return self._task.sign * self._task.measure(type(model)(fitted, spread(settings)))

        # Only the ratios matter, so the first group keeps the weight 1.
        space = {str(group): _WEIGHTS if group else [1.0] for group in range(len(groups))}
        results = search(dict.fromkeys(space, 1.0), space, self._trials, self._seed, loss_of)
        records = self._records(
            [({"weights": spread(settings)}, loss) for settings, loss in results], model._kind
        )
        return {"models": members, "weights": spread(results[0][0])}, records + [
            record for _, trials in tuned for record in trials
        ]

    def tune(self, model: Any, space: Space | None) -> tuple[Params, list[Trial]]:
        return (
            self.several(model)
            if isinstance(model, Average | Blend) and space is None
            else self.single(model, space)
        )


def tune(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    user: Name | None = None,
    item: Name | None = None,
    value: Name | None = None,
    sample_weight: Any = None,
    validation: float = 0.2,
    time: Name | None = None,
    trials: int = 20,
    space: Space | None = None,
    seed: int = 0,
) -> Any:
    """Searches a model's settings on a validation split, and returns the best, refitted on all of `X`.

    Click models are judged by their `metric`, regressors by their loss, and recommenders by normalised
    precision at 20. For an `Average` or a `Blend`, each member is tuned, and then their weights. The result
    has `trials_`. Needs the extra `tune`.

    Args:
        model: The model to start from. It is not changed.
        X: The training data.
        y: For a click model, as in its `fit`; and so is `sample_weight`.
        user: For a recommender, as in its `fit`; and so are `item` and `value`.
        validation: The share of the rows or pairs to judge on.
        time: A column, to judge on the latest of them. A recommender is fitted with it too.
            For a chain it is by default that of a `HistoryEncoder` or of `Earlier`. With none the split is
            at random, but a row's copies stay on one side, and so do the summed rows of the same features.
        trials: The settings to try for each model.
        space: For each parameter to search, a list of values or a scipy distribution.
        seed: Sets the split and the search.
    """
    checks.extra("sklearn.model_selection", "tune")
    share = checks.share("validation", validation)
    trials = checks.whole("trials", trials, 1)
    seed = checks.seed(seed)
    task: ClickTask | RankingTask
    if isinstance(model, Predictor) and user is item is value is None:
        task = ClickTask(model, X, y, sample_weight, share, time, seed)
    elif isinstance(model, Recommender) and y is sample_weight is None:
        task = RankingTask(model, X, Roles().changed(user, item, value, time), share, seed)
    else:
        raise TypeError(
            "tune takes a click model with y and sample_weight=, or a recommender with user=, item= and "
            f"value=, not {model!r} with these arguments"
        )
    with running(model.threads, model.progress, "tune", unit="trials") as bar:
        settings, records = Tuner(task, trials, seed, bar).tune(model, space)
    best = task.refit(model._unfitted(**settings))
    best._trials = records
    return best
