"""The effects of some values, as a model sees them from period to period."""

import warnings
from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.types import Label, Values
from manyhot._chain import Chain
from manyhot._io.source import Converted, Source, alone
from manyhot._io.values import is_text, plain_type, to_column
from manyhot._predict.base import SinglePredictor

# For each column, one of its values or several.
Watched: TypeAlias = Mapping[str, Label | Values] | None
# It parts a column from its value in the name of an effect. No figure's name has it.
MARK = "="


def _warn_of_absent(name: str, values: pa.ChunkedArray, column: pa.ChunkedArray) -> None:
    """A misspelt id would be a flat line. A quantity need not occur to have an effect."""
    if is_text(plain_type(column.type)):
        occurs = np.isin(_core.keys(alone(name, values)), _core.keys(alone(name, column)))
        for value in values.filter(~occurs).to_pylist():
            warnings.warn(f"watch names {value!r}, which no row of column '{name}' holds", stacklevel=4)


class Watcher:
    def __init__(self, model: object, watched: Watched, log: Source) -> None:
        if not isinstance(watched, Mapping):
            raise TypeError(f"watch must be a dict such as {{'site': ['news', 'shop']}}, not {watched!r}")
        explained = model.model if isinstance(model, Chain) else model
        if not isinstance(model, SinglePredictor | Chain) or not isinstance(explained, SinglePredictor):
            raise TypeError(f"watch is for a classifier or a regressor that has explain, not {model!r}")
        self._model = model
        self._values: dict[str, pa.ChunkedArray] = {}
        for given, values in watched.items():
            name = log.resolve(given)
            is_one = isinstance(values, str | bytes) or not hasattr(values, "__len__")
            self._values[name] = to_column(name, [values] if is_one else values)
            _warn_of_absent(name, self._values[name], log.whole([name]).column(0))

    def _effects(self, first_row: pa.Table, like: Source, name: str) -> Iterator[tuple[str, float]]:
        values = self._values[name]
        probes = first_row.take(np.zeros(len(values), int)).drop_columns([name]).append_column(name, values)
        source = Converted(probes.select(first_row.column_names), like)
        classes = self._model._fitted.classes()
        for label in [None] if classes is None or len(classes) == 2 else classes.to_pylist():
            parts = self._model.explain(source, label=label)
            if name not in parts.column_names:
                raise ValueError(f"watch names the column '{name}', which is no feature of the model")
            whose = "" if label is None else f" for {label}"
            for value, effect in zip(values.to_pylist(), parts[name].to_pylist(), strict=True):
                yield f"{name}{MARK}{value}{whose}", effect

    def effects(self, rows: Source) -> dict[str, float]:
        """Each value is put into a period's first row, and so is asked about at that row's time."""
        first_row = rows.whole().slice(0, 1)
        return {title: each for name in self._values for title, each in self._effects(first_row, rows, name)}
