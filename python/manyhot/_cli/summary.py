"""What there is to tell of a model, as names and values."""

from collections.abc import Mapping

from manyhot import _core
from manyhot._base.running import quiet
from manyhot._cli.models import Model
from manyhot._encode.base import Encoder
from manyhot._predict.base import SinglePredictor
from manyhot._predict.effects import BlockModel
from manyhot._recommend.base import Recommender

Facts = dict[str, object]
# Of the largest variance. A block with no drift keeps a trace of fading, in case it begins to.
_NOTABLE_SHARE = 0.1


def _column(column: "_core.ColumnSpec") -> str:
    counted = {"binned": f"{len(column.edges) + 1} bins", "fields": f"{column.fields} fields"}
    return f"{column.name} ({counted.get(column.kind, column.kind)})"


def _fading_most(model: BlockModel) -> list[str]:
    """The blocks that fade, each with the lifetime that moves it most; those that move most come first."""
    blocks = model._fitted.blocks()
    variances = [block["variance"] for block in blocks]
    variances += [fading["variance"] for block in blocks for fading in block["lifetimes"]]
    least = _NOTABLE_SHARE * max(variances, default=0)
    strongest = [
        (max(block["lifetimes"], key=lambda fading: fading["variance"]), block["block"])
        for block in blocks
        if any(fading["variance"] > least for fading in block["lifetimes"])
    ]
    strongest.sort(key=lambda pair: -pair[0]["variance"])
    return [f"{name} (lifetime {shown(fading['lifetime'])})" for fading, name in strongest]


def describe(model: Model) -> Facts:
    facts: Facts = {"model": repr(model), "rows_seen": getattr(model, "rows_seen_", None)}
    if isinstance(model, Recommender):
        data = model._fitted.data
        facts |= {
            "users": len(data.users),
            "items": len(data.items),
            "pairs": data.pairs(quiet()),
            "counts": model.counts_,
        }
    elif isinstance(model, Encoder):
        facts |= {"columns": model._fitted.inputs.used, "features": model._fitted.output_names()}
    else:
        inputs, classes = model._fitted.inputs, model._classes()
        facts |= {
            "label": inputs.label,
            "weight": inputs.weight,
            "exposure": inputs.exposure,
            "classes": None if classes is None else classes.tolist(),
        }
    if isinstance(model, SinglePredictor):
        history = model.history_.to_pylist()
        kept = history[(model.best_epoch_ or 0) - 1] if history else {}
        facts["columns"] = list(map(_column, model._fitted.columns()))
        facts |= {"epochs_run": len(history), "best_epoch": model.best_epoch_}
        facts |= {name: value for name, value in kept.items() if name != "epoch"}
    if isinstance(model, BlockModel):
        facts["strongest_blocks"] = model.blocks_["block"].to_pylist()[:10]
        facts["fading_most"] = _fading_most(model)[:10] or None
    facts["flags"] = [f"{name}={value!r}" for name, value in (model._flags or {}).items()] or None
    return {name: value for name, value in facts.items() if value is not None}


def shown(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(shown, value))
    if not isinstance(value, float):
        return str(value)
    # An amount such as a salary is written out.
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.5g}"


def as_lines(facts: Mapping[str, object]) -> str:
    width = max(map(len, facts))
    lines = []
    for name, value in facts.items():
        rows = value if isinstance(value, list) and value and isinstance(value[0], dict) else None
        texts = (
            ["  ".join(f"{key} {shown(cell)}" for key, cell in row.items()) for row in rows]
            if rows
            else [shown(value)]
        )
        lines += [f"{'' if place else name:{width}}  {text}" for place, text in enumerate(texts)]
    return "\n".join(lines)
