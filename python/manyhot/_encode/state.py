"""A fitted encoder."""

import dataclasses
import json
from typing import Any, NamedTuple

import numpy as np

from manyhot import _core
from manyhot._base.archive import Array, Arrays, Json, save_values
from manyhot._base.running import Run
from manyhot._io.inputs import Inputs
from manyhot._io.labels import Batch, Classes, numbers_within
from manyhot._io.values import is_text, plain_type

MAX_LABEL = 1e100


class Plan(NamedTuple):
    """The features to make."""

    names: list[str]
    # Each feature's statistic, and its block or, for a hierarchy, its blocks.
    outputs: list[list[Any]]
    unique: list[str]
    smoothing: float | None = 0.0
    midpoint: float = 0.0

    def columns(self) -> list[str]:
        blocks = [blocks[-1] if stat == "hierarchy" else blocks for stat, blocks in self.outputs]
        return list(dict.fromkeys(name for block in [*blocks, self.unique] for name in block))

    def uses_labels(self) -> bool:
        return any(stat in ("mean", "hierarchy") for stat, _ in self.outputs)

    def for_core(self, by_fold: bool = False) -> str:
        place = {name: position for position, name in enumerate(self.columns())}

        def numbered(item: Any) -> Any:
            return place[item] if isinstance(item, str) else list(map(numbered, item))

        return json.dumps(
            {
                "columns": len(place) + by_fold,
                "outputs": [{stat: numbered(blocks)} for stat, blocks in self.outputs],
                "unique": numbered(self.unique),
                "smoothing": self.smoothing,
                "midpoint": self.midpoint,
                "by_fold": by_fold,
            }
        )


@dataclasses.dataclass(frozen=True)
class Encoded:
    settings: Json
    inputs: Inputs
    plan: Plan
    # None where the labels are numbers: the core then tells two classes from real values.
    classes: Classes | None
    core: _core.Encoder

    def targets(self, batch: Batch, run: Run) -> tuple[Array, Array]:
        if batch.labels is None or not self.plan.uses_labels():
            return np.empty(0), np.empty(0)
        if self.classes is not None:
            return self.classes.encode(batch.labels, run).astype(np.float64), batch.weights
        return numbers_within(batch.labels, "label", -MAX_LABEL, MAX_LABEL), batch.weights

    def export(self, run: Run) -> tuple[Json, Arrays]:
        classes = {} if self.classes is None else save_values("classes", self.classes.values)
        return {
            "inputs": dataclasses.asdict(self.inputs),
            "plan": self.plan._asdict(),
        }, self.core.state() | classes


def word_classes(batch: Batch, run: Run) -> Classes | None:
    """The two classes, if the labels are words."""
    if batch.labels is None or not is_text(plain_type(batch.labels[0].schema.types[0])):
        return None
    try:
        _core.numbers(batch.labels)
    except ValueError as no_number:
        try:
            return Classes.found_in(batch.labels, False, run)
        except ValueError as no_class:
            raise ValueError(f"labels must be numbers or two classes: {no_number}; and {no_class}") from None
    return None
