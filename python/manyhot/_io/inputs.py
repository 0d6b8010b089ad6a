"""A model's view of a source: its labels and weights, its features, and those again in later input."""

import contextlib
import itertools
import sys
import warnings
from collections.abc import Collection, Iterator, Sequence, Sized
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.estimator import Estimator
from manyhot._base.types import Array, Column, Exposure, Labels, Weights
from manyhot._io.source import Source, Window, alone, joined
from manyhot._io.values import FEATURES, to_column

Core = TypeVar("Core", _core.Predictor, _core.Encoder)
# On fewer rows a column may equal the labels by chance.
_MIN_ROWS_ALIKE = 64


class Batch(NamedTuple):
    window: Window
    labels: Window | None
    weights: Window | None
    exposures: Window | None = None


def given_classes(classes: object) -> Window | None:
    return None if classes is None else alone("classes", to_column("classes", classes))


def _as_column(name: str, given: object) -> Column:
    if not isinstance(given, Sized) and not hasattr(given, "__array__"):
        raise TypeError(f"{name} must be a column name, or an array with a value for each row, not {given!r}")
    is_nested = isinstance(given, list | tuple) and len(given) > 0 and isinstance(given[0], list)
    given = np.asarray(given) if is_nested or not isinstance(given, Sized) else given
    shape: tuple[int, ...] = getattr(given, "shape", ())
    if name == "y" and shape[1:] == (1,):
        category = getattr(sys.modules.get("sklearn.exceptions"), "DataConversionWarning", UserWarning)
        warnings.warn("A column-vector y was passed when a 1d array was expected", category, stacklevel=2)
        given = np.asarray(given).reshape(-1)
    elif len(shape) > 1:
        raise ValueError(f"{name} must have one value for each row, and has the shape {shape}")
    return to_column(name, given)


class Targets:
    """The labels, weights and exposures of one call."""

    def __init__(
        self, source: Source, y: Labels, sample_weight: Weights = None, exposure: Exposure = None
    ) -> None:
        self.source = source
        y = source.default_label if y is None else y
        sample_weight = source.default_weight if sample_weight is None else sample_weight
        given = {"y": y, "sample_weight": sample_weight, "exposure": exposure}
        self._names = {role: source.resolve(name) for role, name in given.items() if isinstance(name, str)}
        arrays = {role: values for role, values in given.items() if not isinstance(values, str | None)}
        self._arrays = {role: _as_column(role, values) for role, values in arrays.items()}
        self.has_labels, self.is_exposed = y is not None, exposure is not None
        self.columns = list(self._names.values())
        self.label = self._names.get("y")
        self.weight = self._names.get("sample_weight")
        self.exposure = self._names.get("exposure")
        # A Series that was taken from X, and perhaps left in it.
        self._series_name = name if isinstance(name := getattr(y, "name", None), str) else None
        if source.rows is not None:
            self._check_lengths(source.rows)

    def features(self, named: Collection[str]) -> list[str]:
        """The columns with no other role. One that repeats `y` is the label, unless `named`."""
        source, series = self.source, self._series_name
        others = (*self.columns, source.default_weight, source.tag)
        names = [name for name in source.flat_names() if name not in others]
        if "y" not in self._arrays or not source.named:
            return names
        unnamed = [name for name in names if name not in named]
        if copies := list(self._equal_to_labels(source.first_rows(unnamed, _MIN_ROWS_ALIKE))):
            varies = len(self._arrays["y"].unique()) > 1
            found = self._equal_to_labels(next(source.windows(copies)).table)
            copies = [name for name in found if varies or name == series]
        if series in unnamed and series not in copies:
            raise ValueError(
                f"y is named '{series}', like a column of X, which may give the labels away; "
                f"drop that column or pass y='{series}', or rename y if the two are unrelated"
            )
        # A table's only column is surely meant as a feature.
        if series not in copies and (len(self._arrays["y"]) < _MIN_ROWS_ALIKE or copies == names):
            return names
        self.label = next(iter(copies), None)
        return [name for name in names if name not in copies]

    def _equal_to_labels(self, first_rows: pa.Table) -> Iterator[str]:
        for name in first_rows.column_names:
            ours, theirs = alone(name, first_rows[name]), alone("y", self._arrays["y"][: len(first_rows)])
            with contextlib.suppress(ValueError, TypeError):
                if np.array_equal(_core.keys(ours), _core.keys(theirs)):
                    yield name

    def require_labels(self, model: object) -> None:
        if not self.has_labels:
            raise ValueError(
                f"{type(model).__name__} requires y to be passed, but the target y is None; "
                "pass the labels, or the name of their column"
            )

    def _check_lengths(self, rows: int, more: bool = False) -> None:
        for role, given in self._arrays.items():
            if len(given) < rows if more else len(given) != rows:
                raise ValueError(f"{role} has {len(given)} values, and X has {'at least ' * more}{rows} rows")

    def batches(self, columns: Sequence[str], whole: bool = False) -> Iterator[Batch]:
        """At least one batch; with `whole`, just one."""
        needed = list(dict.fromkeys([*columns, *self.columns]))
        # Labels and results are matched to the rows by position.
        is_by_position = "y" not in self._names and (whole or self.has_labels)
        source = self.source.with_empty_records() if is_by_position else self.source
        rows = 0
        for table, first in [(source.whole(needed), 0)] if whole else source.windows(needed):
            rows += table.num_rows
            self._check_lengths(rows, more=not whole)
            parts = {role: Window(table.select([name]), first) for role, name in self._names.items()}
            for role, values in self._arrays.items():
                parts[role] = alone(role, values.slice(first, table.num_rows), first)
            window = Window(table.select(columns), first)
            yield Batch(window, parts.get("y"), parts.get("sample_weight"), parts.get("exposure"))
        self._check_lengths(rows)

    def training_batches(self, columns: Sequence[str], whole: bool = False) -> tuple[Batch, Iterator[Batch]]:
        """The first batch, which has rows; and all the batches."""
        batches = self.batches(columns, whole)
        first = next(batches)
        if not first.window.table.num_rows:
            raise ValueError(f"{self.source.title} has no rows to fit on")
        # An iterator, unlike a list, lets go of the first batch once it is used.
        return first, itertools.chain(iter([first]), batches)


class Header:
    """What the core is told of training data before its rows."""

    def __init__(self, targets: Targets, settings: _core.Settings, is_open_ended: bool = False) -> None:
        source = targets.source
        # The column that each name in the settings stands for.
        self.spellings = {name: source.resolve(name) for name in settings.columns()}
        self.features = targets.features(named=self.spellings.values())
        if not self.features:
            raise ValueError(
                f"{source.title} has no feature columns: 0 feature(s) (shape=({source.rows}, 0)) "
                "while a minimum of 1 is required."
            )
        self.label, self.weight, self.exposure = targets.label, targets.weight, targets.exposure
        self.is_exposed = targets.is_exposed
        self.unnamed, self.textual, self.width = not source.named, source.textual, source.width
        # Whether the first batch may be all that is known of the rows to come.
        self.is_open_ended = is_open_ended


def locate(inputs: "_core.Inputs", source: Source, model: object) -> list[str]:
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


def exposure_as_in_fit(inputs: "_core.Inputs", source: Source, given: Exposure) -> Exposure:
    """Unless another is given, labelled rows must have the column of `fit`: their counts depend on it."""
    if given is not None or not inputs.is_exposed:
        return given
    if inputs.exposure is None:
        raise ValueError("the model was fitted with exposures, so these rows need theirs; pass exposure=")
    if (found := source.find(inputs.exposure)) is None:
        raise ValueError(
            f"the model was fitted with the exposure '{inputs.exposure}', and {source.title} has no such "
            "column; add it, or pass exposure="
        )
    return found


def windows(inputs: "_core.Inputs", source: Source, model: object) -> Iterator[Window]:
    return source.with_empty_records(inputs.label).windows(locate(inputs, source, model))


class ColumnEstimator(Estimator[Core]):
    """A model of a table's columns, which scikit-learn asks for."""

    def _windows(self, source: Source) -> Iterator[Window]:
        """The rows to answer. Where they count for each other, they are one window."""
        parts = windows(self._fitted.inputs, source, self)
        return iter([Window(joined([table for table, _ in parts]))]) if self._has_history() else parts

    def _exposed_windows(self, source: Source, exposure: Exposure) -> Iterator[Batch]:
        """The same, with their exposures."""
        if exposure is None:
            return (Batch(window, None, None) for window in self._windows(source))
        inputs = self._fitted.inputs
        targets = Targets(source.with_empty_records(inputs.label), None, exposure=exposure)
        return targets.batches(locate(inputs, source, self), whole=self._has_history())

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted.inputs.names)

    @property
    def feature_names_in_(self) -> Array:
        if not self._fitted.inputs.named:
            raise AttributeError("feature_names_in_ is unknown, since the model was fitted on an array")
        return np.array(self._fitted.inputs.names, dtype=object)
