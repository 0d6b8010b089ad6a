"""Training data with a part held out, on which the trials of `tune` are measured."""

from typing import Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.running import quiet
from manyhot._base.types import Integers, Labels, Name, TableLike, Weights
from manyhot._chain import Chain
from manyhot._encode.encoders import HistoryEncoder
from manyhot._encode.holdout import Earlier
from manyhot._io.frames import in_memory, is_from, is_scipy, open_source
from manyhot._io.inputs import Targets
from manyhot._io.source import Source
from manyhot._io.values import take, take_rows, to_column
from manyhot._predict.average import Average
from manyhot._predict.base import SinglePredictor
from manyhot._predict.machines import FFM, FM
from manyhot._predict.regressors import FFMRegressor, FMRegressor
from manyhot._recommend.base import Recommender
from manyhot._recommend.interactions import Roles, read_interactions
from manyhot._selection.metrics import summarise
from manyhot._selection.split import held_rows, split_interactions, split_rows

TunablePredictor: TypeAlias = SinglePredictor | Average | Chain

_STOPS_EARLY = FM | FFM | FMRegressor | FFMRegressor | Average
# The default of `evaluate`.
_RANKING_LENGTH = 20


class ValidationSplit(Protocol):
    """Each kind of split takes the models of its own family."""

    metric: str

    def fit(self, model: Any) -> None:
        """Fits on the training part."""

    def measure(self, model: Any) -> float:
        """The metric on the part that is held out."""

    def refit(self, model: Any) -> None:
        """Fits on both parts."""


def _time_column(model: TunablePredictor) -> Name | None:
    """The column by which a chain's encoders tell the earlier rows, if they do."""
    for encoder in model.encoders if isinstance(model, Chain) else ():
        if isinstance(encoder, HistoryEncoder):
            return encoder.time
        if isinstance(holdout := getattr(encoder, "holdout", None), Earlier):
            return holdout.column
    return None


def _metric(model: TunablePredictor) -> str:
    if not model._regresses():
        return getattr(model, "metric", "log_loss")
    regressor = model.model if isinstance(model, Chain) else model
    metric = _core.metric_of(str(regressor.get_params()["loss"]))
    return "rmse" if metric == "mse" else metric


def _finest_folds(model: TunablePredictor, source: Source, targets: Targets) -> Integers | None:
    features = [name for name in source.flat_names() if name not in (*targets.columns, source.tag)]
    if not features:
        return None
    batch, _ = targets.training_batches(features, whole=True)
    assert batch.labels is not None
    if model._regresses():
        labels = _core.numbers(batch.labels)
    else:
        keys = _core.keys(batch.labels)
        labels = (keys == keys[0]).astype(float)
    return _core.finest_folds(quiet(model.threads), batch.window, labels)


def _taken(values: Any, rows: Integers) -> Labels:
    """Some of the labels or the weights. A Series keeps its name, which tells that it was a column of X."""
    if values is None or isinstance(values, str):
        return values
    if is_from(values, "pandas", "Series"):
        return values.iloc[rows]
    return values[rows] if is_from(values, "polars", "Series") else take(to_column("y", values), rows)


class RowSplit:
    def __init__(
        self,
        model: TunablePredictor,
        X: TableLike,
        y: Labels,
        weights: Weights,
        share: float,
        time: Name | None,
        seed: int,
    ) -> None:
        model._settings()
        self.metric = _metric(model)
        self._run = quiet(model.threads)
        source = in_memory(open_source(X, model.threads))
        targets = Targets(source, y, weights)
        targets.require_labels(model)
        time = _time_column(model) if time is None else time
        folds = _finest_folds(model, source, targets) if time is None else None
        held = held_rows(source, share, time, seed, folds)

        def fit_arguments(table: pa.Table, rows: Integers) -> tuple[Source, Labels, Weights]:
            part = open_source(take_rows(table, rows))
            # Its columns keep the meanings that their format gives them.
            part.read_like(source)
            return part, _taken(y, rows), _taken(weights, rows)

        table = source.whole()
        self._train = fit_arguments(table, np.flatnonzero(~held))
        self._held = fit_arguments(table, np.flatnonzero(held))
        self._all = (source, y, weights)

    def fit(self, model: TunablePredictor) -> None:
        model.fit(*self._train, validation=self._held if isinstance(model, _STOPS_EARLY) else None)

    def measure(self, model: TunablePredictor) -> float:
        [metrics] = summarise(self._run, model._scored(*self._held))
        if metrics[self.metric] is None:
            raise ValueError("the validation rows have one class, so they have no AUC; use metric='log_loss'")
        return metrics[self.metric]

    def refit(self, model: TunablePredictor) -> None:
        model.fit(*self._all, validation=None)


class InteractionSplit:
    metric = "normalized_precision"

    def __init__(self, model: Recommender, X: TableLike, roles: Roles, share: float, seed: int) -> None:
        events: Any = X if is_scipy(X) else in_memory(open_source(X, model.threads))
        self._all = events
        self._roles = roles
        self._run = quiet(model.threads)
        if roles.time is None:
            parts = split_interactions(self._all, roles.user, roles.item, roles.value, share, seed=seed)
        else:
            # Events must keep their own times, so repeats are not summed.
            parts = split_rows(self._all, share, roles.time)
        self._train, self._held = (read_interactions(part, roles, self._run) for part in parts)

    def fit(self, model: Recommender) -> None:
        model._fit_to(self._train, self._roles)

    def measure(self, model: Recommender) -> float:
        return model._fitted.evaluate(self._run, self._held, _RANKING_LENGTH, include_seen=False)[self.metric]

    def refit(self, model: Recommender) -> None:
        model.fit(self._all, **self._roles._asdict())
