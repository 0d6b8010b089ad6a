"""Labels and weights, given as arrays or as the names of columns."""

import contextlib
import itertools
import sys
import warnings
from collections.abc import Collection, Iterator, Sequence, Sized
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.types import Column, Labels, Weights
from manyhot._io.source import Source, Window, alone
from manyhot._io.values import to_column

# On fewer rows a column may equal the labels by chance.
_MIN_ROWS_ALIKE = 64


class Batch(NamedTuple):
    window: Window
    labels: Window | None
    weights: Window | None


def led_by(first: Batch, rest: Iterator[Batch]) -> Iterator[Batch]:
    # An iterator, unlike a list, lets go of the first batch once it is used.
    return itertools.chain(iter([first]), rest)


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
    """The labels and weights of one call."""

    def __init__(self, source: Source, y: Labels, sample_weight: Weights = None) -> None:
        self._source = source
        y = source.default_label if y is None else y
        given = {"y": y, "sample_weight": source.default_weight if sample_weight is None else sample_weight}
        self._names = {role: source.resolve(name) for role, name in given.items() if isinstance(name, str)}
        arrays = {role: values for role, values in given.items() if not isinstance(values, str | None)}
        self._arrays = {role: _as_column(role, values) for role, values in arrays.items()}
        self.has_labels = y is not None
        self.columns = list(self._names.values())
        self.label = self._names.get("y")
        self.weight = self._names.get("sample_weight")
        # A Series that was taken from X, and perhaps left in it.
        self._series_name = name if isinstance(name := getattr(y, "name", None), str) else None
        if source.rows is not None:
            self._check_lengths(source.rows)

    def features(self, named: Collection[str]) -> list[str]:
        """The columns but the label, weight and tag. One that repeats `y` is the label, unless `named`."""
        source, series = self._source, self._series_name
        others = (*self.columns, source.default_weight, source.tag)
        names = [name for name in source.flat_names() if name not in others]
        if "y" not in self._arrays or not source.named:
            return names
        unnamed = [name for name in names if name not in named]
        copies = self._equal_to_labels(source.first_rows(unnamed, _MIN_ROWS_ALIKE))
        if copies:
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

    def _equal_to_labels(self, first_rows: pa.Table) -> list[str]:
        names = []
        for name in first_rows.column_names:
            ours, theirs = alone(name, first_rows[name]), alone("y", self._arrays["y"][: len(first_rows)])
            with contextlib.suppress(ValueError, TypeError):
                names += [name] if np.array_equal(_core.keys(ours), _core.keys(theirs)) else []
        return names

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
        source = self._source.with_empty_records() if is_by_position else self._source
        rows = 0
        for table, first in [(source.whole(needed), 0)] if whole else source.windows(needed):
            rows += table.num_rows
            self._check_lengths(rows, more=not whole)
            parts = {role: alone(name, table[name], first) for role, name in self._names.items()}
            for role, values in self._arrays.items():
                parts[role] = alone(role, values.slice(first, table.num_rows), first)
            yield Batch(Window(table.select(columns), first), parts.get("y"), parts.get("sample_weight"))
        self._check_lengths(rows)

    def training_batches(self, columns: Sequence[str], whole: bool = False) -> tuple[Batch, Iterator[Batch]]:
        """The first batch, which has rows, and the rest."""
        batches = self.batches(columns, whole)
        first = next(batches)
        if not first.window.table.num_rows:
            raise ValueError(f"{self._source.title} has no rows to fit on")
        return first, batches
