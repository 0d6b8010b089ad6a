"""What a model's best choices would have earned, from a log of decisions."""

import warnings
from typing import Any, NamedTuple, NoReturn, SupportsInt

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.running import Run, quiet
from manyhot._base.types import Array, Integers, Labels, TableLike
from manyhot._io.frames import open_source, reusable
from manyhot._io.inputs import Targets, given_classes
from manyhot._io.source import Converted, Source, Window
from manyhot._io.values import take_rows
from manyhot._predict.predictor import Predictor
from manyhot._selection.metrics import Metrics

_ROLES = ("decision", "chosen", "propensity")
# Each fit then has four fifths of the decisions. More folds would come nearer to a fit on all, at a fit each.
_FOLDS = 5
# In standard errors. A model that is merely too cautious has some on any log, so the bar is high.
_MOST_HINDSIGHT = 5.0


class ChoiceLog(NamedTuple):
    # For each row, the number of its decision.
    decisions: Integers
    # For each decision: its chosen row, with that row's propensity and label.
    rows: Integers
    propensities: Array
    labels: pa.ChunkedArray
    # The column of the labels, if they are in the log.
    label: str | None


def _read(source: Source, y: Labels, run: Run) -> ChoiceLog:
    if absent := [name for name in _ROLES if source.find(name) is None]:
        raise ValueError(
            f"{source.title} has no column '{absent[0]}'; a log of choices has a row for each candidate, "
            "with its `decision`, whether it was `chosen`, and the `propensity` of the chosen one"
        )
    targets = Targets(source, y)
    [batch] = targets.batches(_ROLES, whole=True)
    if batch.labels is None:
        raise ValueError("y must name the column of the rewards")
    table = batch.window.table
    if not len(table):
        raise ValueError(f"{source.title} has no rows to evaluate on")
    if table["decision"].null_count:
        raise ValueError("column 'decision' has a missing value; give each candidate the id of its decision")

    def refuse(row: SupportsInt, fault: str) -> NoReturn:
        raise ValueError(f"decision {table['decision'][int(row)].as_py()!r} {fault}")

    chosen = np.nan_to_num(_core.numbers(Window(table.select(["chosen"]))))
    for row in np.flatnonzero((chosen != 0) & (chosen != 1)):
        refuse(row, f"has {chosen[row]:g} in column 'chosen', which takes true or false, or 1 or 0")
    decisions, _ = _core.partition(run, Window(table.select(["decision"])))
    counts = np.bincount(decisions, chosen)
    for row in np.flatnonzero(counts[decisions] != 1):
        refuse(
            row, f"has {counts[decisions[row]]:.0f} chosen rows; each needs an id of its own, and exactly one"
        )

    rows = np.flatnonzero(chosen)
    rows = rows[np.argsort(decisions[rows])]
    propensities = _core.numbers(Window(table.select(["propensity"])))[rows]
    # Below this, a weight's square would overflow.
    for place in np.flatnonzero(~((propensities > 1e-100) & (propensities <= 1))):
        refuse(
            rows[place],
            f"has the propensity {propensities[place]:g} on its chosen row; it must be the chance with which "
            "that row was drawn, above 0 and at most 1",
        )
    labels = take_rows(batch.labels.table, rows).column(0)
    for place in np.flatnonzero(labels.is_null(nan_is_null=True)):
        refuse(rows[place], "has no label on its chosen row; give a no to one that earned nothing")
    return ChoiceLog(decisions, rows, propensities, labels, targets.label)


def _rewards(model: Predictor, log: ChoiceLog, source: Source, run: Run) -> Array:
    """The labels as a fitted model reads them: numbers, or 1 for its positive class."""
    state, name = model._fitted, log.label or "y"
    [batch] = Targets(open_source(pa.table({name: log.labels})), name).batches([name], whole=True)
    return _core.unscored(run, batch, state.loss, given_classes(state.classes()), source.textual)[1]


def _refuse_outcomes(features: pa.Table, log: ChoiceLog) -> None:
    """A column that only chosen rows have was filled after the choice, and would give it away."""
    is_other = np.ones(len(features), bool)
    is_other[log.rows] = False
    for name, column in zip(features.column_names, features.columns, strict=True):
        is_missing = column.is_null(nan_is_null=True).to_numpy()
        if is_other.any() and is_missing[is_other].all() and not is_missing.all():
            raise ValueError(
                f"column '{name}' has values only on chosen rows, so it was not known at the choice; drop it"
            )


def _cross_fitted(model: Any, log: ChoiceLog, source: Source) -> tuple[Predictor, Array]:
    """One of the copies; and each row's prediction by the copy that did not learn its decision."""
    if len(log.rows) < _FOLDS:
        raise ValueError(f"{len(log.rows)} decisions are too few to fit and judge a model on; log more")
    features = source.whole([name for name in source.names if name not in (*_ROLES, log.label)])
    _refuse_outcomes(features, log)
    predictions = np.empty(len(features))
    for fold in range(_FOLDS):
        is_held = log.decisions % _FOLDS == fold
        learned = np.flatnonzero(~is_held[log.rows])
        rows = Converted(take_rows(features, log.rows[learned]), source)
        copy = model._unfitted().fit(rows, log.labels.take(learned))
        copy._fitted.check_has_best()
        predictions[is_held] = copy._means(Converted(take_rows(features, np.flatnonzero(is_held)), source))
    return copy, predictions


def evaluate_choices(model: Predictor, log: TableLike, y: Labels = None) -> Metrics:
    """What a model would have earned by always taking its best candidate, from a log of other choices.

    It returns `value`, the doubly robust estimate of the mean reward of a decision, with its 95% interval
    from `low` to `high`; `logged`, what the log's own choices earned; the number of `decisions`; and
    `effective_decisions`, which is how many of equal weight would tell as much. A log that cannot support
    an estimate is refused.

    A fitted model must not have learned the log's rewards, or it is flattered. Pass an unfitted one to
    learn and judge on the same log: each fifth of the decisions is then answered by a fit on the others.

    Args:
        model: A model of two classes, whose reward is the positive one, or a regressor.
        log: A table or files with a row for each candidate: the model's columns, the id of its `decision`,
            and whether it was `chosen`. The `propensity` and the label are read from the chosen rows alone.
        y: The labels or their column; by default the column of `fit`.
    """
    if not isinstance(model, Predictor):
        raise TypeError(f"evaluate_choices takes a classifier or a regressor of manyhot, not {model!r}")
    run = quiet(model.threads)
    source = open_source(reusable(log), model.threads)
    is_fitted = model.__sklearn_is_fitted__()
    logged = _read(source, model._fitted.inputs.label if y is None and is_fitted else y, run)
    if is_fitted:
        model._fitted.check_has_best()
        predictions = model._means(source)
    else:
        model, predictions = _cross_fitted(model, logged, source)
    rewards = _rewards(model, logged, source, run)
    rows, are_classes = logged.rows.astype(np.uintp), not model._regresses()
    summary = _core.choice_summary(
        run, logged.decisions, predictions, rows, logged.propensities, rewards, are_classes
    )
    if summary.pop("hindsight") > _MOST_HINDSIGHT and is_fitted:
        warnings.warn(
            "the model foresees these rewards better than it expects to, as one does that has learned them. "
            "If it has, the value is too high: judge it on later decisions, or pass an unfitted model",
            stacklevel=2,
        )
    return summary
