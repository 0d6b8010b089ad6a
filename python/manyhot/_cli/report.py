"""One self-contained HTML page about a model."""

import base64
import functools
import io
from collections.abc import Callable, Iterable, Iterator
from html import escape
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from manyhot import FFM, FTRL, HPF, drift, importance, plot
from manyhot._base import checks
from manyhot._base.running import quiet
from manyhot._cli.summary import describe, shown
from manyhot._io.inputs import Targets, locate, windows
from manyhot._io.source import Source
from manyhot._predict.base import SinglePredictor
from manyhot._predict.effects import BlockModel
from manyhot._predict.predictor import Predictor
from manyhot._recommend.base import Recommender
from manyhot._recommend.ranking import top_by_factor
from manyhot._selection.metrics import Metrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A function of `manyhot.plot` that lacks only its `ax`.
Drawing = Callable[..., "Axes"]
_SAMPLE_ROWS = 10_000
_TOP = 25
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse } img { width: 34rem; max-width: 100% }
td, th { text-align: left; vertical-align: top; padding: .2rem 1rem .2rem 0; border-bottom: 1px solid #ddd }
"""


class TargetColumns(NamedTuple):
    """Those that the command named. The others are as in `fit`."""

    label: str | None
    weight: str | None
    exposure: str | None


def _table(title: str, header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    head = "".join(f"<th>{escape(name)}</th>" for name in header)
    body = "".join(
        "<tr>" + "".join(f"<td>{escape(shown(cell))}</td>" for cell in row) + "</tr>" for row in rows
    )
    return f"<h2>{escape(title)}</h2><table><tr>{head}</tr>{body}</table>"


def _picture(draw: Drawing) -> str:
    figure = checks.extra("matplotlib.figure", "plot").Figure(figsize=(6, 4.6), layout="constrained")
    png = io.BytesIO()
    ax = draw(ax=figure.subplots())
    figure.savefig(png, format="png", dpi=130)
    encoded = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="{escape(ax.get_title())}" src="data:image/png;base64,{encoded}">'


def _drawings(
    model: Predictor | Recommender, test: Source, named: TargetColumns, metrics: Metrics
) -> Iterator[Drawing]:
    if isinstance(model, SinglePredictor | HPF) and model.history_.num_rows > 1:
        yield functools.partial(plot.learning_curve, model)
    if isinstance(model, Recommender):
        yield functools.partial(plot.precision_by_activity, model, test, metrics["n"])
    else:
        yield functools.partial(plot.calibration, model, test, named.label, exposure=named.exposure)
        # Counts are mostly 0 or 1, so their dots would show little.
        if model._fitted.loss == "squared":
            yield functools.partial(plot.predictions, model, test, named.label)
        if metrics.get("auc") is not None:
            yield functools.partial(plot.roc, model, test, named.label)
    if isinstance(model, BlockModel):
        yield functools.partial(plot.blocks, model)
    if isinstance(model, FFM):
        yield functools.partial(plot.field_pairs, model, test)
    if isinstance(model, HPF):
        check = model.check(replicates=5)
        yield from (functools.partial(plot.predictive_check, check, of) for of in check)


def _strongest(model: Predictor | Recommender, test: Source) -> str:
    if isinstance(model, Recommender) and model._fitted.has_factors(quiet()):
        state = model._fitted
        top = top_by_factor(state, 8, quiet()).to_pylist()
        weight = np.abs(model.user_factors_.sum(axis=0) * model.item_factors_.sum(axis=0))
        rows = (
            (factor, [str(row["item"]) for row in top if row["factor"] == factor])
            for factor in np.argsort(-weight)[:_TOP].tolist()
        )
        return _table("The largest factors", ["factor", "top items"], rows)
    if isinstance(model, Recommender):
        popular = model.items_[
            np.argsort(-model._fitted.data.items.degrees(quiet()).astype(int))[:_TOP]
        ].tolist()
        alike = ((item, model.similar_items([item], 5)["similar"].to_pylist()) for item in popular)
        return _table("The most popular items", ["item", "similar items"], alike)
    if not isinstance(model, SinglePredictor):
        return ""
    if isinstance(model, BlockModel):
        return _listed("The strongest blocks", model.blocks_)
    inputs = model._fitted.inputs
    sample = next(windows(inputs, test, model)).table.slice(0, _SAMPLE_ROWS).rename_columns(inputs.used)
    if isinstance(model, FTRL):
        return _listed("The largest weights", model.weights(sample))
    parts = model.explain(sample)
    spreads = sorted(
        zip((float(np.std(part.to_numpy())) for part in parts.columns), parts.column_names, strict=True),
        reverse=True,
    )
    return _table("What moves the score most", ["standard deviation", "column or pair"], spreads[:_TOP])


def _listed(title: str, table: pa.Table) -> str:
    return _table(title, table.column_names, (row.values() for row in table.slice(0, _TOP).to_pylist()))


def _highest_row(model: Predictor, sample: pa.Table) -> int:
    """That of the largest prediction, or of the surest of more than two classes."""
    return int(model._means(sample).reshape(len(sample), -1).max(axis=1).argmax())


def _diagnosis(
    model: Predictor | Recommender, test: Source, named: TargetColumns, before: Source | None
) -> Iterator[str]:
    if not isinstance(model, Recommender):
        inputs = model._fitted.inputs
        targets = Targets(test, named.label or inputs.label, named.weight, named.exposure or inputs.exposure)
        first = next(test.windows([*locate(inputs, test, model), *targets.columns])).table
        sample = first.slice(0, 5 * _SAMPLE_ROWS).rename_columns([*inputs.used, *targets.columns])
        found = importance(
            model, sample, targets.label, sample_weight=targets.weight, exposure=targets.exposure
        )
        yield _listed("Importance", found)
        yield _picture(functools.partial(plot.importance, found))
        if isinstance(getattr(model, "model_", model), SinglePredictor):
            yield _picture(
                functools.partial(plot.explanation, model, sample, row=_highest_row(model, sample))
            )
    if before is not None:
        changes = drift(before, test)
        yield _listed(f"Drift since {before.title}", changes)
        yield _picture(functools.partial(plot.drift, changes))


def page(
    model: Predictor | Recommender,
    test: Source,
    named: TargetColumns,
    metrics: Metrics,
    before: Source | None = None,
) -> str:
    title = escape(f"{type(model).__name__} on {test.title}")
    figures = ((name, value) for name, value in metrics.items() if not isinstance(value, list))
    classes, segments = metrics.get("by_class"), metrics.get("segments")
    return "\n".join(
        [
            f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>',
            f"<style>{_STYLE}</style><h1>{title}</h1>",
            _table("Metrics", ["metric", "value"], figures),
            _table("The classes", classes[0], (row.values() for row in classes)) if classes else "",
            _listed("The largest segments", pa.Table.from_pylist(segments[:_TOP])) if segments else "",
            "<h2>Pictures</h2>",
            *map(_picture, _drawings(model, test, named, metrics)),
            _strongest(model, test),
            *_diagnosis(model, test, named, before),
            _table("The model", ["", ""], describe(model).items()),
            "</html>",
        ]
    )
