"""Some of the rows that a model was given, with their labels, weights and exposures."""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from manyhot._base.types import Column, Exposure, Integers, Labels, Name, Weights
from manyhot._chain import Chain
from manyhot._encode.encoders import HistoryEncoder
from manyhot._encode.holdout import Earlier
from manyhot._io.frames import is_from
from manyhot._io.source import Converted, Source
from manyhot._io.values import mapped, plain, take, take_rows, to_column
from manyhot._predict.average import Average
from manyhot._predict.base import SinglePredictor

FittablePredictor: TypeAlias = SinglePredictor | Average | Chain


def _time_columns(model: object) -> Iterator[Name | None]:
    if isinstance(model, Average):
        for member in model.models:
            yield from _time_columns(member)
    elif isinstance(model, Chain):
        yield from _time_columns(model.model)
        for encoder in model.encoders:
            if isinstance(encoder, HistoryEncoder):
                yield encoder.time
            elif isinstance(holdout := getattr(encoder, "holdout", None), Earlier):
                yield holdout.column
    else:
        yield getattr(model, "time", None)


def time_column(model: object) -> Name | None:
    """The column by which a model, or any of its parts, tells the earlier rows."""
    return next((name for name in _time_columns(model) if name is not None), None)


def loss_of(model: FittablePredictor) -> str:
    """The name of the loss that it will be fitted by."""
    return str(getattr(model.model if isinstance(model, Chain) else model, "loss", "logistic"))


def _selected(values: Any, rows: Integers | slice) -> Labels:
    """Some labels, weights or exposures. A Series keeps its name, which tells that it was a column of X."""
    if values is None or isinstance(values, str):
        return values
    if is_from(values, "pandas", "Series"):
        return values.iloc[rows]
    if isinstance(rows, slice) or is_from(values, "polars", "Series"):
        return values[rows]
    return take(to_column("y", values), rows)


class Part(NamedTuple):
    """Some rows, as `fit` takes them."""

    X: Source
    y: Labels = None
    weights: Weights = None
    exposure: Exposure = None

    def beside(self, X: Source, rows: Integers | slice) -> "Part":
        """The targets of some rows, with `X`, which holds just those rows."""
        return Part(X, *(_selected(values, rows) for values in self[1:]))

    def take(self, table: pa.Table, rows: Integers) -> "Part":
        """`table` holds all of `X`."""
        return self.beside(Converted(take_rows(table, rows), self.X), rows)

    def between(self, first: int, end: int) -> "Part":
        """With no copy. `X` must be converted, as it is after `take`."""
        assert isinstance(self.X, Converted)
        return self.beside(self.X.slice(first, end), slice(first, end))

    def fit(self, model: FittablePredictor, validation: "Part | None" = None) -> None:
        model.fit(self.X, self.y, self.weights, validation, exposure=self.exposure)


def _decoded(_: str, column: Column) -> Column:
    return plain(column) if pa.types.is_dictionary(column.type) else column


class SortedLog:
    """Rows in order of time, from which each fit and each period of a backtest is cut with no copy."""

    def __init__(self, log: Part, table: pa.Table, order: Integers, fitted: int) -> None:
        """`table` holds all of the log. Its first `fitted` rows are only ever asked for by `up_to`."""
        is_sorted = bool((order[1:] > order[:-1]).all())
        table = table if is_sorted else take_rows(table, order)
        self._all = log.beside(Converted(table, log.X), order)
        self.fitted = fitted
        # A few rows of a dictionary column would bring its whole dictionary along, to be checked each time.
        self.later = self._all.beside(Converted(mapped(table[fitted:], _decoded), log.X), slice(fitted, None))

    def up_to(self, end: int) -> Part:
        return self._all.between(0, end)

    def between(self, first: int, end: int) -> Part:
        return self.later.between(first - self.fitted, end - self.fitted)
