"""Pictures of a model. Each function draws on the axes given, or on new ones, and returns them.

Needs the extra `plot`.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import UnionType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.types import Array, Exposure, Floats, Label, Labels, TableLike
from manyhot._io.frames import open_source
from manyhot._io.inputs import windows
from manyhot._io.values import take_rows
from manyhot._predict.base import SinglePredictor
from manyhot._predict.classes import place_of
from manyhot._predict.effects import BlockModel
from manyhot._predict.machines import FFM
from manyhot._predict.predictor import Predictor, likeliest
from manyhot._predict.regressors import FFMRegressor
from manyhot._recommend.base import Recommender
from manyhot._recommend.hpf import HPF
from manyhot._selection.backtest import figures_of, main_figure, weight_column
from manyhot._selection.drift import drift as measure_drift
from manyhot._selection.evaluate import evaluate
from manyhot._selection.importance import importance as measure_importance
from manyhot._selection.watch import MARK

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "backtest",
    "blocks",
    "calibration",
    "drift",
    "effects",
    "explanation",
    "field_pairs",
    "importance",
    "learning_curve",
    "precision_by_activity",
    "predictions",
    "predictive_check",
    "roc",
]

# Enough for a mean or a spread that is right to the eye. Each row holds a number for every term.
_SAMPLE_ROWS = 10_000
# More than a picture has pixels across.
_CURVE_POINTS = 2000
# As many as there are default colours.
_MAX_CLASSES = 10
# More would overlap where the numbers are long, as salaries are.
_TICKS = 5
# A backtest's line is a mean over this share of its periods: smooth, yet a bad week of a year still shows.
_SMOOTHED_SHARE = 1 / 30
# The share of a backtest's last rows that a wrong clock may have dated far ahead.
_STRAY_SHARE = 0.01


def _expect(model: object, kind: type | UnionType, what: str) -> None:
    if not isinstance(model, kind):
        raise TypeError(f"this plot is for {what}, not {model!r}")


def _axes(ax: Axes | None, title: str, x: str, y: str) -> Axes:
    ax = ax or checks.extra("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    ax.set(title=title, xlabel=x, ylabel=y)
    return ax


def _cut(name: str, length: int) -> str:
    return name if len(name) <= length else f"{name[: length - 1]}…"


def learning_curve(model: SinglePredictor | HPF, ax: Axes | None = None) -> Axes:
    """A classifier's or a regressor's loss by epoch, or HPF's held-out log-likelihood by iteration."""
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


class Curve(NamedTuple):
    """Test rows by rising prediction. For a class, a label is 1 where the row has it."""

    name: str
    predicted: Floats
    labels: Floats

    @classmethod
    def of(cls, name: str, predicted: Floats, labels: Array) -> Curve:
        order = np.argsort(predicted, kind="stable")
        return cls(name, predicted[order], labels[order].astype(float))


def _class_title(label: object) -> str:
    return f"class {_cut(str(label), 30)}"


def _legend(ax: Axes, place: str) -> None:
    for text in ax.legend(loc=place, fontsize=8).get_texts():
        # Else a name with two dollar signs would be a formula.
        text.set_parse_math(False)


def _commonest(labels: Floats) -> list[int]:
    """The places of the classes to draw, in their order."""
    places, counts = np.unique(labels.astype(int), return_counts=True)
    return sorted(places[np.argsort(-counts, kind="stable")[:_MAX_CLASSES]].tolist())


def _curves(
    model: Predictor, test: TableLike, y: Labels, label: Label | None = None, exposure: Exposure = None
) -> list[Curve]:
    """One curve; or with more than two classes, one for `label`, or else for each of the commonest."""
    classes, outputs = model._fitted.classes(), model._fitted.outputs
    named = None if label is None else place_of(classes, label)
    scored = model._scored(test, y, None, exposure)
    counted = scored.weights > 0
    means, labels = (
        _core.means(scored.loss, scored.scores, outputs).reshape(-1, outputs)[counted],
        scored.labels[counted],
    )
    if classes is None or (outputs == 1 and named is None):
        return [Curve.of(type(model).__name__, means[:, 0], labels)]
    chances = means if outputs > 1 else np.hstack([1 - means, means])
    return [
        Curve.of(_class_title(classes[place].as_py()), chances[:, place], labels == place)
        for place in (_commonest(labels) if named is None else [named])
    ]


def _bin_means(curve: Curve, bins: int) -> tuple[Floats, Floats]:
    """The mean prediction and the mean label, in bins of about equal size."""
    rows = len(curve.labels)
    # A bin starts at the first of any tied predictions.
    starts = np.unique(np.searchsorted(curve.predicted, curve.predicted[np.arange(bins) * rows // bins]))
    sizes = np.diff(starts, append=rows)
    return np.add.reduceat(curve.predicted, starts) / sizes, np.add.reduceat(curve.labels, starts) / sizes


def _diagonal(ax: Axes, low: float, high: float, name: str) -> None:
    ax.plot([low, high], [low, high], color="grey", linestyle=":", label=name)
    ax.locator_params(axis="x", nbins=_TICKS)


def calibration(
    model: Predictor,
    test: TableLike,
    y: Labels = None,
    bins: int = 10,
    ax: Axes | None = None,
    *,
    label: Label | None = None,
    exposure: Exposure = None,
) -> Axes:
    """The real rate, or a regressor's mean label, against the predicted one, in bins of about equal size.

    More than two classes get a line each: the ten commonest, or the one that `label` names.
    """
    _expect(model, Predictor, "classifiers and regressors")
    bins = checks.whole("bins", bins, 1, 10_000)
    curves = _curves(model, test, y, label, exposure)
    means = [_bin_means(curve, bins) for curve in curves]
    names = (
        ("mean prediction", "mean label")
        if model._regresses()
        else ("predicted probability", "observed rate")
    )
    ax = _axes(ax, "Calibration", *names)
    _diagonal(ax, np.hstack(means).min(), np.hstack(means).max(), "perfect")
    for curve, points in zip(curves, means, strict=True):
        ax.plot(*points, marker="o", label=curve.name)
    _legend(ax, "upper left")
    return ax


def predictions(
    model: Predictor, test: TableLike, y: Labels = None, ax: Axes | None = None, *, exposure: Exposure = None
) -> Axes:
    """A regressor's labels against its predictions, with a dot for each of up to 10,000 rows."""
    if not isinstance(model, Predictor) or not model._regresses():
        raise TypeError(f"this plot is for regressors, not {model!r}")
    [curve] = _curves(model, test, y, exposure=exposure)
    shown = np.linspace(0, len(curve.labels) - 1, min(len(curve.labels), _SAMPLE_ROWS)).astype(int)
    ax = _axes(ax, "Labels against predictions", "prediction", "label")
    _diagonal(ax, curve.predicted[0], curve.predicted[-1], "perfect")
    # The more dots, the fainter each, so that crowds show their density.
    opacity = min(1.0, 20 / len(shown) ** 0.5)
    ax.scatter(curve.predicted[shown], curve.labels[shown], s=8, alpha=opacity, linewidths=0)
    _legend(ax, "upper left")
    return ax


def _roc_points(curve: Curve) -> tuple[Floats, Floats]:
    """The false and the true positive rates, at each distinct prediction."""
    predicted, labels = curve.predicted[::-1], curve.labels[::-1]
    if labels.min() == labels.max():
        raise ValueError("the test rows have one class, or lack the one named, so they have no ROC curve")
    ends = np.flatnonzero(np.diff(predicted, append=-1))
    false, true = (np.append(0, np.cumsum(kind)[ends]) / kind.sum() for kind in (1 - labels, labels))
    return false, true


def roc(
    model: Predictor, test: TableLike, y: Labels = None, ax: Axes | None = None, *, label: Label | None = None
) -> Axes:
    """The share of positives found against the share of negatives taken for positives.

    More than two classes get a curve each, against the rest, as in `calibration`.
    """
    if not isinstance(model, Predictor) or model._regresses():
        raise TypeError(f"this plot is for classifiers, not {model!r}")
    curves = [(curve.name, *_roc_points(curve)) for curve in _curves(model, test, y, label)]
    ax = _axes(ax, "ROC", "false positive rate", "true positive rate")
    _diagonal(ax, 0, 1, "chance")
    for name, false, true in curves:
        shown = np.linspace(0, len(true) - 1, min(len(true), _CURVE_POINTS)).astype(int)
        ax.plot(false[shown], true[shown], label=f"{name}, AUC {np.trapezoid(true, false):.3f}")
    _legend(ax, "lower right")
    return ax


def blocks(model: BlockModel, n: int = 20, ax: Axes | None = None) -> Axes:
    """The `n` columns and crosses with the most evidence, for the effects models."""
    _expect(model, BlockModel, "Effects, BoostedEffects and their regressors")
    strongest = model.blocks_.slice(0, checks.whole("n", n, 1)).to_pydict()
    ax = _axes(ax, "What the model found", "gain (log Bayes factor)", "")
    # First, so that the margins are worked out on this scale.
    ax.set_xscale("symlog")
    _named_bars(ax, strongest["block"], strongest["gain"])
    return ax


def _named_bars(ax: Axes, names: list[str], lengths: list[float], label: str | None = None) -> None:
    ax.barh(range(len(names)), lengths, label=label)
    ax.set_yticks(range(len(names)), [_cut(name, 40) for name in names], fontsize=8, parse_math=False)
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
            "this plot takes what manyhot.importance returned, or a classifier or regressor and X"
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


def _rounded(score: float) -> str:
    """To three digits; but an amount such as a salary is written out."""
    return f"{score:,.0f}" if 100 <= abs(score) < 1e12 else f"{score:.3g}"


def explanation(
    model: Predictor,
    X: TableLike,
    center: TableLike | None = None,
    row: int = 0,
    n: int = 15,
    ax: Axes | None = None,
    *,
    label: Label | None = None,
) -> Axes:
    """The `n` parts that take one row's score furthest from the mean score of `center`, by default of `X`.

    With more than two classes, the score is that of `label`: by default the row's likeliest class.
    """
    if not isinstance(model, Predictor) or not hasattr(model, "explain"):
        raise TypeError(f"this plot is for models that have explain, not {model!r}")
    table = open_source(X).whole()
    one = table.slice(checks.whole("row", row, 0, table.num_rows - 1), 1)
    if label is None and (classes := model._fitted.classes()) is not None and len(classes) > 2:
        label = classes[likeliest(model._scores(one))[0]].as_py()
    center = table.slice(0, _SAMPLE_ROWS) if center is None else center
    [parts] = model.explain(one, center=center, label=label).to_pylist()
    usual = parts.pop("(bias)")
    names = sorted(parts, key=lambda name: -abs(parts[name]))[: checks.whole("n", n, 1)]
    scale = "log rate" if model._fitted.loss == "poisson" else "score"
    ax = _axes(ax, "", f"added to the mean {scale}, {_rounded(usual)}", "")
    ax.locator_params(axis="x", nbins=_TICKS)
    whose = "" if label is None else f"\nfor {_class_title(label)}"
    ax.set_title(f"Why row {row} scores {_rounded(usual + sum(parts.values()))}{whose}", parse_math=False)
    _named_bars(ax, names, [parts[name] for name in names])
    ax.axvline(0, color="grey")
    return ax


def _periods(found: object) -> pa.Table:
    table = open_source(found).whole()
    if not {"start", "rows"} <= set(table.column_names):
        raise TypeError("this plot takes what manyhot.backtest returned")
    return table


def _over_time(ax: Axes, periods: pa.Table) -> Array:
    """The periods' starts. The axis leaves out a few rows that would take most of it."""
    starts, rows = periods["start"].to_numpy(), periods["rows"].to_numpy()
    last = starts[np.searchsorted(np.cumsum(rows), (1 - _STRAY_SHARE) * rows.sum())]
    if starts[0] < last and starts[-1] - last > last - starts[0]:
        starts = starts[starts - last <= last - starts[0]]
    if starts.dtype.kind == "M":
        dates = checks.extra("matplotlib.dates", "plot")
        zone = getattr(periods.schema.field("start").type, "tz", None)
        ticks = dates.AutoDateLocator(tz=zone)
        ax.xaxis.set(major_locator=ticks, major_formatter=dates.ConciseDateFormatter(ticks, tz=zone))
    return starts / np.timedelta64(1, "s") if starts.dtype.kind == "m" else starts


def _moving_mean(values: Floats, weights: Floats, width: int) -> Floats:
    """It passes over periods that have no value."""
    weights = np.where(np.isnan(values), 0, weights)
    sums, totals = (
        np.convolve(each, np.ones(width), "same") for each in (np.nan_to_num(values) * weights, weights)
    )
    return np.divide(sums, totals, out=np.full(len(sums), np.nan), where=totals > 0)


def backtest(
    found: TableLike | Mapping[str, TableLike], figure: str | None = None, ax: Axes | None = None
) -> Axes:
    """A figure by period of `manyhot.backtest`, by default its loss; with a moving mean if they are many.

    Args:
        found: What `backtest` returned; or several of those, in a dict by the models' names.
        figure: The column to draw, such as "calibration".
    """
    named = found if isinstance(found, Mapping) and "start" not in found else {"model": found}
    tables = {str(name): _periods(each) for name, each in named.items()}
    for table in tables.values():
        choices = [*figures_of(table), "rows"]
        figure = checks.choice("figure", main_figure(table) if figure is None else figure, choices)
    ax = _axes(ax, "Backtest", "start of the period", str(figure).replace("_", " "))
    for name, table in tables.items():
        starts = _over_time(ax, table)
        values, weights = (
            table[column].to_numpy().astype(float)[: len(starts)] for column in (figure, weight_column(table))
        )
        width = int(len(starts) * _SMOOTHED_SHARE) | 1
        [line] = ax.plot(
            starts, _moving_mean(values, weights, width), marker="." if width == 1 else "", label=name
        )
        if width > 1:
            ax.plot(starts, values, color=line.get_color(), alpha=0.2, linewidth=0.5)
    if named is found:
        _legend(ax, "best")
    return ax


def effects(found: TableLike, ax: Axes | None = None) -> Axes:
    """How the effects of some values moved, from what `manyhot.backtest` returned for `watch=`."""
    table = _periods(found)
    watched = [name for name in table.column_names if MARK in name]
    if not watched:
        raise ValueError("this backtest recorded no effect; run it with watch={'column': ['value']}")
    ax = _axes(ax, "Effects over time", "start of the period", "added to the score")
    starts = _over_time(ax, table)
    ax.axhline(0, color="grey", linestyle=":")
    for name in watched:
        ax.plot(starts, table[name].to_numpy()[: len(starts)], label=_cut(name, 40))
    _legend(ax, "best")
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
        range(len(names)), [_cut(name, 24) for name in names], rotation=90, fontsize=size, parse_math=False
    )
    ax.set_yticks(range(len(names)), [_cut(name, 24) for name in names], fontsize=size, parse_math=False)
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
