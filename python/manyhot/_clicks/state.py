"""A fitted click model."""

import dataclasses
import json

import numpy as np

from manyhot import _core
from manyhot._base.archive import Array, Arrays, Json, save_values
from manyhot._base.running import Run
from manyhot._io.inputs import Inputs
from manyhot._io.labels import Batch, Classes
from manyhot._io.source import Window

Labelled = tuple[Window, Array, Array]


@dataclasses.dataclass
class Learned:
    settings: Json
    inputs: Inputs
    classes: Classes
    # The columns' kinds, and the settings as the core takes them.
    layout: Json
    core: _core.Clicks
    history: list[Json] = dataclasses.field(default_factory=list)
    best_epoch: int | None = None

    def labelled(self, batch: Batch, run: Run, missing_allowed: bool = False) -> Labelled:
        assert batch.labels is not None
        return (
            batch.window,
            self.classes.encode(batch.labels, run, missing_allowed),
            batch.weights.astype(np.float32),
        )

    def export(self, run: Run, compact: bool = False) -> tuple[Json, Arrays]:
        description = {
            "inputs": dataclasses.asdict(self.inputs),
            "layout": self.layout,
            "history": self.history,
            "best_epoch": self.best_epoch,
        }
        return description, self.core.state(run, compact) | save_values("classes", self.classes.values)


def new_core(layout: Json, run: Run, saved: Arrays | None = None) -> _core.Clicks:
    return _core.Clicks(run, json.dumps(layout), saved)
