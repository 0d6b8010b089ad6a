"""The columns that a model was fitted on, and finding them again in later input."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from manyhot._base.archive import Array
from manyhot._io.source import Source, Window
from manyhot._io.sparse import FEATURES


@dataclasses.dataclass(frozen=True)
class Inputs:
    # Every column of X that was no label or weight, and those of them that the model reads.
    names: list[str]
    used: list[str]
    named: bool
    label: str | None

    def __post_init__(self) -> None:
        if not all(isinstance(name, str) for name in self.names) or not set(self.used) <= set(self.names):
            raise ValueError("it is damaged: its column names do not agree")

    def locate(self, source: Source, model: object) -> list[str]:
        """The name in `source` of each column used: by name, or by position where one side has none."""
        if source.named and (self.named or all(map(source.find, self.used))):
            return [source.resolve(name) for name in self.used]
        if len(source.names) != len(self.names) or source.names == [FEATURES]:
            raise ValueError(
                f"X has {len(source.names)} features, but {type(model).__name__} is expecting "
                f"{len(self.names)} features as input; pass the same kind of input as in fit"
            )
        by_position = dict(zip(self.names, source.names, strict=True))
        return [by_position[name] for name in self.used]

    def windows(self, source: Source, model: object) -> Iterator[Window]:
        return source.windows(self.locate(source, model))

    def names_in(self) -> Array:
        if not self.named:
            raise AttributeError("feature_names_in_ is unknown, since the model was fitted on an array")
        return np.array(self.names, dtype=object)


def feature_names(source: Source, reserved: Sequence[Any]) -> list[str]:
    names = [name for name in source.names if name not in reserved]
    if not names:
        raise ValueError(
            f"{source.title} has no feature columns: 0 feature(s) (shape=({source.rows}, 0)) "
            "while a minimum of 1 is required."
        )
    return names
