"""What there is to tell of a model, as names and values."""

from typing import Any

from manyhot._base.archive import Json
from manyhot._clicks.base import ClickModel
from manyhot._encode.base import Encoder
from manyhot._recommend.base import Recommender


def _kind(kind: Any) -> str:
    if isinstance(kind, str):
        return kind
    return f"{len(kind['binned']) + 1} bins" if "binned" in kind else f"{kind['fields']} fields"


def describe(model: Any) -> Json:
    facts: Json = {"model": repr(model), "rows_seen": getattr(model, "rows_seen_", None)}
    if isinstance(model, Recommender):
        data = model._fitted.data
        facts |= {
            "users": len(data.users),
            "items": len(data.items),
            "pairs": len(data.pairs),
            "counts": model.counts_,
        }
    elif isinstance(model, Encoder):
        facts |= {"columns": model._fitted.inputs.used, "features": model._fitted.plan.names}
    else:
        facts |= {"label": model._view()[0].label, "classes": model.classes_.tolist()}
    if isinstance(model, ClickModel):
        history = model._fitted.history
        kept = history[(model.best_epoch_ or 0) - 1] if history else {}
        facts |= {
            "columns": [
                f"{column['name']} ({_kind(column['kind'])})" for column in model._fitted.layout["columns"]
            ]
        }
        facts |= {"epochs_run": len(history), "best_epoch": model.best_epoch_} | {
            name: kept[name] for name in kept if name != "epoch"
        }
    return {name: value for name, value in facts.items() if value is not None}


def shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(shown, value))
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def as_lines(facts: Json) -> str:
    width, lines = max(map(len, facts)), []
    for name, value in facts.items():
        rows = value if isinstance(value, list) and value and isinstance(value[0], dict) else None
        texts = (
            ["  ".join(f"{key} {shown(cell)}" for key, cell in row.items()) for row in rows]
            if rows
            else [shown(value)]
        )
        lines += [f"{'' if place else name:{width}}  {text}" for place, text in enumerate(texts)]
    return "\n".join(lines)
