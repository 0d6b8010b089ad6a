"""The columns that a model is fitted on, and finding them again in later input."""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from manyhot import _core
from manyhot._base.estimator import Estimator
from manyhot._base.types import Array, Weights
from manyhot._io.labels import Targets
from manyhot._io.source import Source, Window, as_one
from manyhot._io.values import FEATURES

Core = TypeVar("Core", _core.Predictor, _core.Encoder)


class Header:
    """What the core is told of training data before its rows."""

    def __init__(
        self, source: Source, targets: Targets, settings: _core.Settings, is_open_ended: bool = False
    ):
        # The column that each name in the settings stands for.
        self.spellings = {name: source.resolve(name) for name in settings.columns()}
        self.features = targets.features(named=self.spellings.values())
        if not self.features:
            raise ValueError(
                f"{source.title} has no feature columns: 0 feature(s) (shape=({source.rows}, 0)) "
                "while a minimum of 1 is required."
            )
        self.label, self.weight = targets.label, targets.weight
        self.named, self.textual, self.width = source.named, source.textual, source.width
        # Whether the first batch may be all that is known of the rows to come.
        self.is_open_ended = is_open_ended


def locate(inputs: _core.Inputs, source: Source, model: object) -> list[str]:
    """The name in `source` of each column used: by name, or by position where one side has none."""
    has_names = source.named and (inputs.named or all(map(source.find, inputs.used)))
    is_by_name = has_names or source.may_lack(inputs.used)
    are_sparse = inputs.width is not None and source.width is not None
    found, wanted = (source.width, inputs.width) if are_sparse else (len(source.names), len(inputs.names))
    if is_by_name and (found == wanted or not are_sparse):
        return source.resolve_all(inputs.used)
    if found != wanted or source.names == [FEATURES]:
        raise ValueError(
            f"X has {found} features, but {type(model).__name__} is expecting {wanted} features as input; "
            "pass the same kind and shape of input as in fit"
        )
    by_position = dict(zip(inputs.names, source.names, strict=True))
    return [by_position[name] for name in inputs.used]


def weights_as_in_fit(state: Core | None, source: Source, given: Weights) -> Weights:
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
