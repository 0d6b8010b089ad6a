"""The columns that a model is fitted on, and finding them again in later input."""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from manyhot import _core
from manyhot._base.estimator import Estimator
from manyhot._base.types import Array, Name
from manyhot._io.labels import Labels, Targets
from manyhot._io.source import Source, Window, as_one
from manyhot._io.sparse import FEATURES

Core = TypeVar("Core", _core.Predictor, _core.Encoder)


class Header(NamedTuple):
    """What the core is told of training data before its rows."""

    features: list[str]
    label: str | None
    weight: str | None
    named: bool
    textual: bool
    width: int | None
    # Whether the first batch may be all that is known of the rows to come.
    is_open_ended: bool
    # The column that each name in the settings stands for.
    spellings: dict[Name, str]


def header_of(
    source: Source, targets: Targets, settings: _core.Settings, is_open_ended: bool = False
) -> Header:
    spellings = {name: source.resolve(name) for name in settings.columns()}
    features = targets.features(named=spellings.values())
    if not features:
        raise ValueError(
            f"{source.title} has no feature columns: 0 feature(s) (shape=({source.rows}, 0)) "
            "while a minimum of 1 is required."
        )
    return Header(
        features,
        targets.label,
        targets.weight,
        source.named,
        source.textual,
        source.width,
        is_open_ended,
        spellings,
    )


def locate(inputs: _core.Inputs, source: Source, model: object) -> list[str]:
    """The name in `source` of each column used: by name, or by position where one side has none."""
    if None not in (inputs.width, source.width) and inputs.width != source.width:
        raise ValueError(
            f"X has {source.width} features, but {type(model).__name__} is expecting {inputs.width} "
            "features as input; give the matrix the shape of the one in fit"
        )
    if source.may_lack(inputs.used) or (
        source.named and (inputs.named or all(map(source.find, inputs.used)))
    ):
        return source.resolve_all(inputs.used)
    if len(source.names) != len(inputs.names) or source.names == [FEATURES]:
        raise ValueError(
            f"X has {len(source.names)} features, but {type(model).__name__} is expecting "
            f"{len(inputs.names)} features as input; pass the same kind of input as in fit"
        )
    by_position = dict(zip(inputs.names, source.names, strict=True))
    return [by_position[name] for name in inputs.used]


def weights_as_in_fit(state: Core | None, source: Source, given: Labels) -> Labels:
    """Unless others are given, more rows are weighted by the column of `fit`, if they have it."""
    name = None if state is None else state.inputs.weight
    return source.find(name) if given is None and name is not None else given


def windows(inputs: _core.Inputs, source: Source, model: object) -> Iterator[Window]:
    return source.with_empty_records(inputs.label).windows(locate(inputs, source, model))


class ColumnEstimator(Estimator[Core]):
    """A model of a table's columns, which scikit-learn asks for."""

    def _windows(self, source: Source) -> Iterator[Window]:
        """The rows to answer. Where they count for each other, they are one window."""
        parts = windows(self._fitted.inputs, source, self)
        return as_one(parts) if source.rows is None and self._has_history() else parts

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted.inputs.names)

    @property
    def feature_names_in_(self) -> Array:
        if not self._fitted.inputs.named:
            raise AttributeError("feature_names_in_ is unknown, since the model was fitted on an array")
        return np.array(self._fitted.inputs.names, dtype=object)
