"""FTRL's weights by column and value, found by scoring one value at a time."""

import itertools
import math

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.running import Run, silenced
from manyhot._base.types import Column, Floats
from manyhot._io import compute as pc
from manyhot._io.source import Window, alone
from manyhot._io.values import is_list, plain, take_rows

_EMPTY_ENTRIES = pa.large_list(pa.struct({"index": pa.int64(), "value": pa.float32()}))


def _flattened(table: pa.Table) -> pa.Table:
    """A row for every way to take one value from each list."""
    for place, name in enumerate(table.column_names):
        if pa.types.is_map(kind := table.schema.types[place]):
            if not pa.types.is_floating(kind.item_type) and not pa.types.is_integer(kind.item_type):
                raise TypeError(f"column '{name}' maps to text, whose weights cannot be listed; use explain")
            maps = table.column(place).combine_chunks()
            table = table.set_column(place, name, pa.ListArray.from_arrays(maps.offsets, maps.keys))
        if is_list(table.schema.types[place]):
            lists = plain(table.column(place)).combine_chunks()
            table = take_rows(table, pc.list_parent_indices(lists)).set_column(place, name, lists.flatten())
    return table


def _probes(column: "_core.ColumnSpec", cells: pa.ChunkedArray) -> tuple[Column, Column]:
    """For each cell: a cell that has the same feature with the value 1, and its name."""
    kind = column.kind
    if kind in ("categorical", "ids and bins", "calendar"):
        return cells, plain(cells).cast(
            pa.large_binary() if "binary" in str(cells.type) else pa.large_string()
        )
    if kind == "sparse":
        entries = cells.combine_chunks()
        parts = {field.name: entries.field(field.name) for field in entries.type if field.name != "value"}
        names = pc.binary_join_element_wise(*(part.cast(pa.string()) for part in parts.values()), ":")
        ones = pa.StructArray.from_arrays(
            [*parts.values(), pa.array(np.ones(len(cells), np.float32))], [*parts, "value"]
        )
        return pa.LargeListArray.from_arrays(np.arange(len(cells) + 1), ones), names
    numbers = _core.numbers(alone(column.name, cells))
    missing = np.isnan(numbers)
    if kind == "numeric":
        return pa.array(np.full(len(cells), column.origin + column.unit), mask=missing), pa.array(
            np.full(len(cells), "(per unit)"), mask=missing
        )
    ends = [-np.inf, *(column.origin + edge for edge in column.edges), np.inf]
    names = pa.array([f"({low!r}, {high!r}]" for low, high in itertools.pairwise(ends)])
    bins = _core.bins(column.edges, numbers - column.origin)
    return cells, names.take(pa.array(bins, mask=missing))


def _term(
    state: _core.Predictor, table: pa.Table, term: int, places: list[int], run: Run
) -> tuple[Column, Floats]:
    columns = state.columns()
    flat = _flattened(table.select(places))
    probes, names = zip(
        *(_probes(columns[place], cells) for place, cells in zip(places, flat.columns, strict=True)),
        strict=True,
    )
    ids, _ = _core.partition(run, Window(pa.table(list(names), flat.column_names)))
    rows = np.unique(ids, return_index=True)[1]
    blank = [pa.nulls(len(rows), _EMPTY_ENTRIES if column.kind == "sparse" else None) for column in columns]
    chosen = take_rows(pa.table(list(probes), flat.column_names), rows)
    cells = [
        chosen.column(places.index(place)) if place in places else blank[place]
        for place in range(len(columns))
    ]
    texts = [_as_text(name.take(rows)) for name in names]
    values = (
        texts[0] if len(texts) == 1 else pc.binary_join_element_wise(*texts, "+", null_handling="replace")
    )
    units = math.prod(columns[place].unit for place in places if columns[place].kind == "numeric")
    shares = state.explain(run, Window(pa.table(cells, table.column_names)), term)
    is_per_unit = pc.is_valid(values).to_numpy(zero_copy_only=False)
    return values, np.where(is_per_unit, shares / units, shares)


def _as_text(names: Column) -> Column:
    if names.type == pa.large_binary():
        return pa.array([None if name is None else name.hex() for name in names.to_pylist()], pa.string())
    return names.cast(pa.string())


def weight_table(state: _core.Predictor, table: pa.Table, run: Run) -> pa.Table:
    terms = [[place] for place in range(table.num_columns)] + state.layout().crosses
    parts = []
    for term, (name, places) in enumerate(zip(state.layout().terms, terms, strict=True), start=1):
        # The pairs within a sparse column are too many to list.
        if len(set(places)) == len(places):
            values, weights = _term(state, table, term, places, silenced(run))
            parts.append(
                pa.table(
                    {
                        "column": pa.repeat(name, len(weights)),
                        "value": values,
                        "weight": weights.astype(np.float64),
                    }
                )
            )
    weights = pa.concat_tables(parts)
    return weights.take(np.argsort(-np.abs(weights["weight"].to_numpy()), kind="stable"))
