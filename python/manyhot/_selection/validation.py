"""Training data with a part held out, on which the trials of `tune` are measured."""

from typing import Any, Protocol

import numpy as np

from manyhot import _core
from manyhot._base.running import quiet
from manyhot._base.types import Booleans, Floats, Name, TableLike
from manyhot._io.frames import in_memory, is_scipy, open_source
from manyhot._io.inputs import Batch, Targets
from manyhot._predict.average import Average
from manyhot._predict.machines import FFM, FM
from manyhot._predict.regressors import FFMRegressor, FMRegressor
from manyhot._recommend.base import Recommender
from manyhot._recommend.interactions import Roles, read_interactions
from manyhot._selection.metrics import summarise
from manyhot._selection.parts import FittablePredictor, Part, loss_of, time_column
from manyhot._selection.split import held_rows, split_interactions, split_rows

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


def _metric(model: FittablePredictor) -> str:
    if not model._regresses():
        return getattr(model, "metric", "log_loss")
    metric = _core.metric_of(loss_of(model))
    return "rmse" if metric == "mse" else metric


def _label_numbers(model: FittablePredictor, batch: Batch) -> Floats:
    """A regressor's labels, or a number for each class."""
    assert batch.labels is not None
    if model._regresses():
        return _core.numbers(batch.labels)
    return np.unique(_core.keys(batch.labels), return_inverse=True)[1].astype(float)


def _are_learnable(classes: Floats, held: Booleans) -> Booleans:
    """Whether the training part has each row's class. Of two, a model works out the one that it lacks."""
    return np.isin(classes, classes[~held]) | (classes.max() < 2)


class RowSplit:
    def __init__(
        self, model: FittablePredictor, rows: Part, share: float, time: Name | None, seed: int
    ) -> None:
        model._settings()
        self.metric = _metric(model)
        self._run = quiet(model.threads)
        source, targets = rows.X, Targets(*rows)
        targets.require_labels(model)
        features = [name for name in source.flat_names() if name not in (*targets.columns, source.tag)]
        batch, _ = targets.training_batches(features or source.names[:1], whole=True)
        labels = _label_numbers(model, batch)
        time = time_column(model) if time is None else time
        folds = _core.finest_folds(self._run, batch.window, labels) if time is None else None
        held = held_rows(source, share, time, seed, folds)
        measured = held if model._regresses() else held & _are_learnable(labels, held)
        if not measured.any():
            raise ValueError("the validation rows have only classes that the rest lack; split without time=")

        table = source.whole()
        self._train = rows.take(table, np.flatnonzero(~held))
        self._held = rows.take(table, np.flatnonzero(measured))
        self._all = rows

    def fit(self, model: FittablePredictor) -> None:
        self._train.fit(model, validation=self._held if isinstance(model, _STOPS_EARLY) else None)

    def measure(self, model: FittablePredictor) -> float:
        [metrics] = summarise(self._run, model._scored(*self._held))
        if metrics[self.metric] is None:
            raise ValueError("the validation rows have one class, so they have no AUC; use metric='log_loss'")
        return metrics[self.metric]

    def refit(self, model: FittablePredictor) -> None:
        self._all.fit(model)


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
        self._train = read_interactions(parts[0], roles, self._run, model._builder())
        self._held = read_interactions(
            parts[1], roles, self._run, _core.InteractionsBuilder.following(self._train)
        )

    def fit(self, model: Recommender) -> None:
        model._fit_to(self._train, self._roles)

    def measure(self, model: Recommender) -> float:
        [figures] = model._fitted.evaluate(self._run, self._held, _RANKING_LENGTH, False, None, None)
        return figures["summary"][self.metric]

    def refit(self, model: Recommender) -> None:
        model.fit(self._all, **self._roles.given())
