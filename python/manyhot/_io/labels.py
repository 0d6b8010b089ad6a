"""Labels and weights, given as arrays or as the names of columns."""

import itertools
import sys
import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._io.source import Source, Window, alone
from manyhot._io.values import Column, Values, to_column

# A value for each row, or the name of their column.
Labels: TypeAlias = Values | str | None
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


def _as_column(name: str, given: Values) -> Column:
    if not hasattr(given, "__len__") and not hasattr(given, "__array__"):
        raise TypeError(f"{name} must be a column name, or an array with a value for each row, not {given!r}")
    nested = isinstance(given, list | tuple) and len(given) > 0 and isinstance(given[0], list)
    given = np.asarray(given) if nested or not hasattr(given, "__len__") else given
    shape: tuple[int, ...] = getattr(given, "shape", ())
    if name == "y" and len(shape) == 2 and shape[1] == 1:
        category = getattr(sys.modules.get("sklearn.exceptions"), "DataConversionWarning", UserWarning)
        warnings.warn("A column-vector y was passed when a 1d array was expected", category, stacklevel=2)
        given = np.asarray(given).reshape(-1)
    elif len(shape) > 1:
        raise ValueError(f"{name} must have one value for each row, and has the shape {shape}")
    return to_column(name, given)


def _starts_like(cells: pa.ChunkedArray, labels: pa.ChunkedArray) -> bool:
    try:
        ours, theirs = (_core.keys(alone("", column[: len(cells)])) for column in (cells, labels))
    except (ValueError, TypeError):
        return False
    return np.array_equal(ours, theirs)


class Targets:
    """The labels and weights of one call."""

    def __init__(self, source: Source, y: Labels, sample_weight: Labels = None) -> None:
        self._source = source
        self._given: dict[str, Values] = {
            role: source.resolve(given) if isinstance(given, str) else _as_column(role, given)
            for role, given in (
                ("y", source.default_label if y is None else y),
                ("sample_weight", source.default_weight if sample_weight is None else sample_weight),
            )
            if given is not None
        }
        self.has_labels = "y" in self._given
        self.columns = [given for given in self._given.values() if isinstance(given, str)]
        self.label: str | None = self._given["y"] if isinstance(self._given.get("y"), str) else None
        weights = self._given.get("sample_weight")
        self.weight = weights if isinstance(weights, str) else None
        # A Series that was taken from X, and perhaps left in it.
        self._series_name = name if isinstance(name := getattr(y, "name", None), str) else None
        if source.rows is not None:
            self._check_lengths(source.rows)

    def features(self, named: Collection[str]) -> list[str]:
        """The columns but the label, weight and tag. One that repeats `y` is the label, unless `named`."""
        source = self._source
        others = (*self.columns, source.default_weight, source.tag)
        names = [name for name in source.flat_names() if name not in others]
        if not self.has_labels or self.label is not None or not source.named:
            return names
        unnamed = [name for name in names if name not in named]
        copies = self._copies_of_labels(unnamed)
        if self._series_name in unnamed and self._series_name not in copies:
            raise ValueError(
                f"y is named '{self._series_name}', like a column of X, which may give the labels away; "
                f"drop that column or pass y='{self._series_name}', or rename y if the two are unrelated"
            )
        # A table's only column is surely meant as a feature.
        if self._series_name not in copies and (len(self._given["y"]) < _MIN_ROWS_ALIKE or copies == names):
            return names
        self.label = next(iter(copies), None)
        return [name for name in names if name not in copies]

    def _copies_of_labels(self, names: list[str]) -> list[str]:
        labels: Column = self._given["y"]
        first = self._source.first_rows(names, _MIN_ROWS_ALIKE)
        suspects = [name for name in first.column_names if _starts_like(first[name], labels)]
        table = next(self._source.windows(suspects)).table if suspects else first
        varies = suspects and len(labels.unique()) > 1
        return [
            name
            for name in suspects
            if (varies or name == self._series_name) and _starts_like(table[name], labels)
        ]

    def require_labels(self, model: object) -> None:
        if not self.has_labels:
            raise ValueError(
                f"{type(model).__name__} requires y to be passed, but the target y is None; "
                "pass the labels, or the name of their column"
            )

    def _check_lengths(self, rows: int, more: bool = False) -> None:
        for role, given in self._given.items():
            if not isinstance(given, str) and (len(given) < rows if more else len(given) != rows):
                raise ValueError(f"{role} has {len(given)} values, and X has {'at least ' * more}{rows} rows")

    def _part(self, role: str, table: pa.Table, first: int) -> Window | None:
        given = self._given.get(role)
        if isinstance(given, str):
            return alone(given, table[given], first)
        return None if given is None else alone(role, given.slice(first, table.num_rows), first)

    def batches(self, columns: Sequence[str], whole: bool = False) -> Iterator[Batch]:
        """At least one batch; with `whole`, just one."""
        needed = list(dict.fromkeys([*columns, *self.columns]))
        # Labels and results are matched to the rows by position.
        is_by_position = not isinstance(self._given.get("y"), str) and (whole or self.has_labels)
        source = self._source.with_empty_records() if is_by_position else self._source
        rows = 0
        for table, first in [(source.whole(needed), 0)] if whole else source.windows(needed):
            rows += table.num_rows
            self._check_lengths(rows, more=not whole)
            labels = self._part("y", table, first)
            yield Batch(
                Window(table.select(columns), first), labels, self._part("sample_weight", table, first)
            )
        self._check_lengths(rows)

    def training_batches(self, columns: Sequence[str], whole: bool = False) -> tuple[Batch, Iterator[Batch]]:
        """The first batch, which has rows, and the rest."""
        batches = self.batches(columns, whole)
        first = next(batches)
        if not first.window.table.num_rows:
            raise ValueError(f"{self._source.title} has no rows to fit on")
        return first, batches
