"""Pictures of a model. Each function draws on the axes given, or on new ones, and returns them.

Needs the extra `plot`.
"""

from __future__ import annotations

from types import UnionType
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import quiet
from manyhot._base.types import Floats, Labels, TableLike
from manyhot._io.frames import open_source
from manyhot._io.inputs import windows
from manyhot._io.values import take_rows
from manyhot._predict.base import SinglePredictor
from manyhot._predict.classifier import Classifier
from manyhot._predict.effects import BlockModel
from manyhot._predict.machines import FFM
from manyhot._predict.predictor import Predictor, Scored
from manyhot._predict.regressors import FFMRegressor
from manyhot._recommend.base import Recommender
from manyhot._recommend.hpf import HPF
from manyhot._selection.drift import drift as measure_drift
from manyhot._selection.evaluate import evaluate
from manyhot._selection.importance import importance as measure_importance
from manyhot._selection.metrics import summarise

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "blocks",
    "calibration",
    "drift",
    "explanation",
    "field_pairs",
    "importance",
    "learning_curve",
    "precision_by_activity",
    "predictive_check",
    "roc",
]

# Enough for a mean or a spread that is right to the eye. Each row holds a number for every term.
_SAMPLE_ROWS = 10_000
# More than a picture has pixels across.
_CURVE_POINTS = 2000


def _expect(model: object, kind: type | UnionType, what: str) -> None:
    if not isinstance(model, kind):
        raise TypeError(f"this plot is for {what}, not {model!r}")


def _axes(ax: Axes | None, title: str, x: str, y: str) -> Axes:
    ax = ax or checks.extra("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    ax.set(title=title, xlabel=x, ylabel=y)
    return ax


def learning_curve(model: SinglePredictor | HPF, ax: Axes | None = None) -> Axes:
    """A click model's or a regressor's loss by epoch, or HPF's held-out log-likelihood by iteration."""
    _expect(model, SinglePredictor | HPF, "FTRL, FM, FFM and HPF")
    history = model.history_.to_pydict()
    if isinstance(model, HPF):
        ax = _axes(ax, "Learning curve", "iteration", "held-out log-likelihood")
        ax.plot(history["iteration"], history["held_out_log_likelihood"], marker="o")
        return ax
    ax = _axes(ax, "Learning curve", "epoch", "loss" if model._regresses() else "log loss")
    ax.plot(history["epoch"], history["train_loss"], marker="o", label="training")
    if model.best_epoch_:
        ax.plot(history["epoch"], history["validation_loss"], marker="o", label="validation")
        ax.axvline(model.best_epoch_, color="grey", linestyle=":", label="epoch kept")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend()
    return ax


def _scored(model: Classifier, test: TableLike, y: Labels) -> Scored:
    """The test rows, all with the same weight."""
    if not isinstance(model, Classifier) or model._regresses():
        raise TypeError(f"this plot is for click models, not {model!r}")
    scored = model._scored(test, y)
    return scored._replace(weights=np.ones_like(scored.weights))


def _by_probability(scored: Scored) -> tuple[Floats, Floats]:
    """The probabilities in rising order, and their labels."""
    order = np.argsort(scored.scores, kind="stable")
    return _core.means(scored.loss, scored.scores[order]), scored.labels[order].astype(float)


def calibration(
    model: Classifier, test: TableLike, y: Labels = None, bins: int = 10, ax: Axes | None = None
) -> Axes:
    """The real rate against the predicted one, in bins of about equal size."""
    scores, labels = _by_probability(_scored(model, test, y))
    # A bin starts at the first of any tied scores.
    starts = np.unique(
        np.searchsorted(
            scores, scores[np.arange(checks.whole("bins", bins, 1, 10_000)) * len(scores) // bins]
        )
    )
    predicted, observed = (
        np.add.reduceat(values, starts) / np.diff(starts, append=len(scores)) for values in (scores, labels)
    )
    ax = _axes(ax, "Calibration", "predicted probability", "observed rate")
    ends = [min(predicted.min(), observed.min()), max(predicted.max(), observed.max())]
    ax.plot(ends, ends, color="grey", linestyle=":", label="perfect")
    ax.plot(predicted, observed, marker="o", label=type(model).__name__)
    ax.legend()
    return ax


def roc(model: Classifier, test: TableLike, y: Labels = None, ax: Axes | None = None) -> Axes:
    """The share of positives found against the share of negatives taken for positives."""
    scored = _scored(model, test, y)
    area = summarise(quiet(model.threads), scored)[0]["auc"]
    if area is None:
        raise ValueError("the test rows have one class, so they have no ROC curve")
    scores, labels = (values[::-1] for values in _by_probability(scored))
    ends = np.flatnonzero(np.diff(scores, append=-1))
    false, true = (np.append(0, np.cumsum(kind)[ends]) / kind.sum() for kind in (1 - labels, labels))
    shown = np.linspace(0, len(ends), min(len(ends) + 1, _CURVE_POINTS)).astype(int)
    ax = _axes(ax, "ROC", "false positive rate", "true positive rate")
    ax.plot([0, 1], [0, 1], color="grey", linestyle=":", label="chance")
    ax.plot(false[shown], true[shown], label=f"{type(model).__name__}, AUC {area:.3f}")
    ax.legend(loc="lower right")
    return ax


def blocks(model: BlockModel, n: int = 20, ax: Axes | None = None) -> Axes:
    """The `n` columns and crosses with the most evidence, for `Effects` and `BoostedEffects`."""
    _expect(model, BlockModel, "Effects and BoostedEffects")
    strongest = model.blocks_.slice(0, checks.whole("n", n, 1)).to_pydict()
    ax = _axes(ax, "What the model found", "gain (log Bayes factor)", "")
    _named_bars(ax, strongest["block"], strongest["gain"])
    ax.set_xscale("symlog")
    return ax


def _named_bars(ax: Axes, names: list[str], lengths: list[float], label: str | None = None) -> None:
    ax.barh(range(len(names)), lengths, label=label)
    ax.set_yticks(range(len(names)), [name[:40] for name in names], fontsize=8, parse_math=False)
    ax.invert_yaxis()


def importance(
    found: TableLike | Predictor,
    X: TableLike | None = None,
    y: Labels = None,
    n: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """The `n` columns that matter most, from what `manyhot.importance` returned, or from its arguments."""
    if isinstance(found, Predictor) and X is not None:
        found = measure_importance(found, X, y)
    elif isinstance(found, Predictor) or X is not None:
        raise TypeError(
            "this plot takes what manyhot.importance returned, or a click model or regressor and X"
        )
    largest = open_source(found).whole().slice(0, checks.whole("n", n, 1)).to_pydict()
    ax = _axes(ax, "Importance", "growth of the loss when the column is shuffled", "")
    _named_bars(ax, largest["column"], largest["importance"])
    ax.errorbar(
        largest["importance"], range(len(largest["std"])), xerr=largest["std"], fmt="none", color="black"
    )
    return ax


def drift(found: TableLike, after: TableLike | None = None, n: int = 20, ax: Axes | None = None) -> Axes:
    """The `n` columns that changed most, from what `manyhot.drift` returned, or from its arguments."""
    table = open_source(found if after is None else measure_drift(found, after)).whole()
    if not {"column", "shift", "unseen"} <= set(table.column_names):
        raise TypeError("this plot takes what manyhot.drift returned, or the two tables to compare")
    change = np.maximum(table["shift"].to_numpy(), table["unseen"].to_numpy())
    largest = take_rows(table, np.argsort(-change, kind="stable")[: checks.whole("n", n, 1)]).to_pydict()
    ax = _axes(ax, "Drift", "share of the rows", "")
    _named_bars(ax, largest["column"], largest["shift"], label="shift")
    ax.plot(largest["unseen"], range(len(largest["unseen"])), "o", color="black", label="unseen values")
    ax.legend()
    return ax


def explanation(
    model: Predictor,
    X: TableLike,
    center: TableLike | None = None,
    row: int = 0,
    n: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """The `n` parts that take one row's score furthest from the mean score of `center`, by default of `X`."""
    if not isinstance(model, Predictor) or not hasattr(model, "explain"):
        raise TypeError(f"this plot is for models that have explain, not {model!r}")
    table = open_source(X).whole()
    one = table.slice(checks.whole("row", row, 0, table.num_rows - 1), 1)
    [parts] = model.explain(
        one, center=table.slice(0, _SAMPLE_ROWS) if center is None else center
    ).to_pylist()
    usual = parts.pop("(bias)")
    names = sorted(parts, key=lambda name: -abs(parts[name]))[: checks.whole("n", n, 1)]
    ax = _axes(
        ax,
        f"Why row {row} scores {usual + sum(parts.values()):.3g}",
        f"added to the mean score, {usual:.3g}",
        "",
    )
    _named_bars(ax, names, [parts[name] for name in names])
    ax.axvline(0, color="grey")
    return ax


def field_pairs(model: FFM | FFMRegressor, X: TableLike, ax: Axes | None = None) -> Axes:
    """How much each pair of FFM's fields moves the score: its standard deviation over `X`'s first rows."""
    _expect(model, FFM | FFMRegressor, "FFM")
    inputs = model._fitted.inputs
    names = model._fitted.layout().fields
    sample = (
        next(windows(inputs, open_source(X), model)).table.slice(0, _SAMPLE_ROWS).rename_columns(inputs.used)
    )
    strength = np.full((len(names), len(names)), np.nan)
    pairs = np.triu_indices(len(names), 1)
    strength[pairs] = strength[pairs[::-1]] = [
        np.std(pair.to_numpy()) for pair in model.explain(sample).columns[1 + len(names) :]
    ]
    ax = _axes(ax, "Strength of field pairs", "", "")
    ax.figure.colorbar(ax.imshow(strength, vmin=0), ax=ax, label="standard deviation of the pair's score")
    size = min(9, 200 / len(names))
    ax.set_xticks(
        range(len(names)), [name[:24] for name in names], rotation=90, fontsize=size, parse_math=False
    )
    ax.set_yticks(range(len(names)), [name[:24] for name in names], fontsize=size, parse_math=False)
    return ax


def predictive_check(
    check: HPF | dict[str, pa.Table], of: str = "user_activity", ax: Axes | None = None
) -> Axes:
    """The observed distribution against the replicates', on log axes.

    Args:
        check: What `HPF.check` returned, or the model itself.
        of: "user_activity" or "item_popularity".
    """
    _expect(check, HPF | dict, "HPF or the result of its check()")
    by_user = checks.choice("of", of, ("user_activity", "item_popularity")) == "user_activity"
    table = (check.check() if isinstance(check, HPF) else check)[of].slice(1)
    size, observed, mean, low, high = (
        table[name].to_numpy() for name in ("from", "observed", "replicated", "low", "high")
    )
    names = ("items a user has", "users") if by_user else ("users an item has", "items")
    ax = _axes(ax, "Posterior predictive check", f"{names[0]} (start of bin)", names[1])
    ax.fill_between(
        size, np.maximum(low, 0.5), np.maximum(high, 0.5), alpha=0.3, label="range of the replicates"
    )
    ax.plot(size[mean >= 0.5], mean[mean >= 0.5], label="replicated")
    ax.plot(size[observed > 0], observed[observed > 0], "o", color="black", label="observed")
    ax.set(xscale="log", yscale="log", ylim=(0.5, None))
    ax.legend()
    return ax


def precision_by_activity(model: Recommender, test: TableLike, n: int = 20, ax: Axes | None = None) -> Axes:
    """Normalised precision for users with few and with many training pairs."""
    _expect(model, Recommender, "recommenders")
    groups = evaluate(model, test, n=n)["by_activity"]
    ax = _axes(ax, "Precision by user activity", "training pairs of a user", f"normalised precision at {n}")
    ax.bar(
        [f"{group['from']}–{group['to']}" for group in groups],
        [group["normalized_precision"] for group in groups],
    )
    return ax
