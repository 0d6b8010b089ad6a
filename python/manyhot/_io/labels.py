"""Labels and weights, given as arrays or as the names of columns."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.archive import Array
from manyhot._base.running import Run, silenced
from manyhot._io import compute as pc
from manyhot._io.source import Source, Window, shortened
from manyhot._io.spelling import typed
from manyhot._io.values import alone, is_text, plain, take, to_column

MAX_WEIGHT = 1e12
# Pairs of classes that one of them gives away.
_USUAL = [("no", "yes"), ("No", "Yes"), ("NO", "YES"), ("n", "y"), ("N", "Y")]


class Batch(NamedTuple):
    window: Window
    # The labels as the core takes one column, unless there are none.
    labels: Window | None
    # Empty when every row has the weight 1.
    weights: Array


def _as_column(name: str, given: Any) -> Any:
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


class Targets:
    """The labels and weights of one call."""

    def __init__(self, source: Source, y: Any, sample_weight: Any = None) -> None:
        self._source = source
        self._given = {
            role: source.resolve(given) if isinstance(given, str) else _as_column(role, given)
            for role, given in (
                ("y", source.default_label if y is None else y),
                ("sample_weight", sample_weight),
            )
            if given is not None
        }
        self.has_labels = "y" in self._given
        self.columns = [given for given in self._given.values() if isinstance(given, str)]
        self.label: str | None = self._given["y"] if isinstance(self._given.get("y"), str) else None
        # A Series that was taken from X, and perhaps left in it.
        self._series_name = getattr(y, "name", None)
        if source.rows is not None:
            self._check_lengths(source.rows)

    def warn_if_leaked(self, features: Sequence[str]) -> None:
        if isinstance(name := self._series_name, str) and name in features:
            warnings.warn(
                f"y is named '{name}', like a column of X that will be a feature; "
                f"if that is the label, pass y='{name}' to leave it out",
                stacklevel=4,
            )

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
        needed, rows = list(dict.fromkeys([*columns, *self.columns])), 0
        for table, first in [(self._source.whole(needed), 0)] if whole else self._source.windows(needed):
            rows += table.num_rows
            self._check_lengths(rows, more=not whole)
            weights = self._part("sample_weight", table, first)
            checked = np.empty(0) if weights is None else numbers_within(weights, "weight", 0, MAX_WEIGHT)
            yield Batch((table.select(columns), first), self._part("y", table, first), checked)
        self._check_lengths(rows)


def refuse(column: Window, row: Any, problem: str) -> ValueError:
    table, first = column
    return ValueError(f"column '{table.column_names[0]}', row {first + int(row)}: {problem}")


def numbers_within(column: Window, role: str, low: float, high: float) -> Array:
    values = _core.numbers(column)
    if len(values) and not (low <= values.min() and values.max() <= high):
        row = np.argmin((values >= low) & (values <= high))
        found = "missing (NaN)" if np.isnan(values[row]) else values[row]
        raise refuse(
            column,
            row,
            f"the {role} is {found}, and must be from {low:g} to {high:g}; correct or drop the row",
        )
    return values


class Classes:
    """Two labels, sorted; the second is the positive one."""

    def __init__(self, values: pa.Array, run: Run) -> None:
        self.values = values
        # The missing value is numbered too, to tell it from a third class.
        self._ids = _core.Ids(
            silenced(run), alone("classes", pa.concat_arrays([values, pa.nulls(1, values.type)]))
        )
        if len(values) != 2 or len(self._ids.first_rows()) != 3:
            raise ValueError(f"classes must be two different labels, not {shortened(values.to_pylist())}")

    @classmethod
    def given(cls, classes: Any, run: Run) -> "Classes":
        if len(classes) > 2:
            raise ValueError(
                f"Only binary classification is supported, and classes has {len(classes)} labels"
            )
        return cls(_sorted(plain(to_column("classes", classes)).combine_chunks()), run)

    @classmethod
    def found_in(cls, labels: Window, textual: bool, run: Run) -> "Classes":
        column, name = labels[0].column(0), labels[0].column_names[0]
        if pa.types.is_floating(column.type) and pc.any(pc.is_inf(column)).as_py():
            raise refuse(labels, pc.index(pc.is_inf(column), True).as_py(), "the label is infinity")
        # Nearly always the first rows hold both, and later rows are checked as they are encoded.
        for part in (column.slice(0, 4096), column):
            rows = _core.Ids(silenced(run), alone(name, part, labels[1])).first_rows()
            values = plain(take(part, rows)).combine_chunks()
            present = _core.keys(alone(name, values)) != 0
            rows, values = rows[present], values.filter(present)
            if len(values) >= 2:
                break
        values = typed(values) if textual else values
        if len(values) > 2:
            real = (
                pa.types.is_floating(values.type) and pc.any(pc.not_equal(values, pc.floor(values))).as_py()
            )
            found = f"the labels are {'continuous: ' * real}{shortened(values.to_pylist(), 5)}"
            raise refuse(
                labels,
                rows[2],
                f"{values[2].as_py()!r} is a third class. Only binary classification is supported, "
                f"and {found}",
            )
        if not len(values):
            raise refuse(
                labels, 0, "the label is missing (NaN or null), as in every row; name the label's column"
            )
        return cls(_sorted(values) if len(values) == 2 else _completed(name, values), run)

    def encode(self, labels: Window, run: Run, missing_allowed: bool = False) -> Array:
        """0 or 1 for each row, and NaN where the label is missing."""
        ids = self._ids.find(silenced(run), labels)
        if len(ids) and ids.max() > 1 + missing_allowed:
            row = np.argmax(ids > 1 + missing_allowed)
            if ids[row] == 2:
                raise refuse(labels, row, "the label is missing (NaN or null); drop such rows")
            known = shortened(self.values.to_pylist())
            found = labels[0].column(0)[int(row)].as_py()
            raise refuse(
                labels,
                row,
                f"{found!r} is a third class, beside {known}. Only binary classification is supported; "
                "write the labels as in training",
            )
        encoded = ids.astype(np.float32)
        if missing_allowed:
            encoded[ids == 2] = np.nan
        return encoded

    def check_same(self, other: pa.Array, run: Run) -> None:
        if self._ids.find(silenced(run), alone("classes", other)).tolist() != [0, 1]:
            raise ValueError(f"the classes {other.to_pylist()} differ from {self.values.to_pylist()}")

    def to_numpy(self) -> Array:
        return self.values.to_numpy(zero_copy_only=False, writable=True)


def _sorted(values: pa.Array) -> pa.Array:
    try:
        # Text such as "True" and "false", or "10" and "9", sorts as what it means.
        order = np.argsort(_core.numbers(alone("classes", values)))
    except (ValueError, TypeError):
        order = pc.sort_indices(values)
    return values.take(order)


def _completed(name: str, values: pa.Array) -> pa.Array:
    """Both classes, where one of them is of a usual pair."""
    [only] = values.to_pylist()
    texts = [*_USUAL, ("0", "1"), ("-1", "1"), ("false", "true"), ("False", "True"), ("FALSE", "TRUE")]
    for pair in texts if is_text(values.type) else [(0, 1), (-1, 1)]:
        if only in pair:
            return pa.array(pair).cast(values.type)
    raise ValueError(
        f"column '{name}' has only one class, {only!r}; fit needs both, and partial_fit takes classes="
    )
