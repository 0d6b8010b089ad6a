"""Deciding, at the first fit, how each column becomes features."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.archive import Array, Json
from manyhot._io import compute as pc
from manyhot._io.source import Source
from manyhot._io.sparse import is_sparse
from manyhot._io.values import alone, is_list, is_text, plain, plain_type

SAMPLE_ROWS = 100_000
ROLES = ("numeric", "binned", "categorical")


def _numbers(name: str, column: Any) -> Array:
    """The finite numbers of a column."""
    values = _core.numbers(alone(name, pc.list_flatten(column) if is_list(column.type) else column))
    return values[np.isfinite(values)]


def _edges(values: Array, bins: int) -> list[float]:
    if not len(values):
        return []
    # Each edge is a value that occurs, so a column of few values gets a bin for each.
    edges = np.unique(np.quantile(values, np.arange(1, bins) / bins, method="inverted_cdf"))
    return edges[edges < values.max()].tolist()


def _question_ids(name: str, column: Any) -> None:
    """Speaks up where text that is about to be taken for ids looks like quantities."""
    cells = plain(column.slice(0, 2000))
    numbers = pc.match_substring_regex(cells, r"^-?\d[\d.]*(,\d+)*(\.\d+)?$")
    with_commas = cells.filter(pc.match_substring(cells, ","))
    if len(with_commas) and pc.all(numbers).as_py():
        raise ValueError(
            f"column '{name}' holds numbers written like {with_commas[0].as_py()!r}; "
            'read decimal commas with decimal=",", '
            "remove thousands separators, or name the column in categorical= if these are ids"
        )
    fractions = cells.filter(pc.match_substring_regex(cells, r"^-?\d+[.,]\d*[1-9]\d*$"))
    if 4 * len(fractions) > len(cells) - cells.null_count:
        others = cells.filter(pc.invert(numbers))
        cause = f"also holds {others[0].as_py()!r}" if len(others) else "is text, or holds some further on"
        warnings.warn(
            f"column '{name}' holds numbers such as {fractions[0].as_py()}, but is taken for ids "
            f"because it {cause}; name it in binned= if these are quantities, or in categorical= if not",
            stacklevel=2,
        )


def _kind(name: str, column: Any, role: str | None, bins: int) -> Any:
    if role == "binned":
        return {"binned": _edges(_numbers(name, column), bins)}
    if role is not None:
        return role
    kind = plain_type(column.type)
    if is_text(kind):
        _question_ids(name, column)
    kind = kind.value_type if is_list(kind) else kind
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        values = _numbers(name, column)
        if (values != np.floor(values)).any():
            return {"binned": _edges(values, bins)}
    return "categorical"


def _sparse_kind(name: str, column: Any, field_aware: bool, alone_in_table: bool) -> Any:
    if not field_aware:
        return "sparse"
    if not alone_in_table:
        raise ValueError(f"column '{name}' brings its own fields, so FFM cannot take other columns beside it")
    entries = pc.list_flatten(column)
    fields = pc.struct_field(entries, "field" if entries.type.get_field_index("field") >= 0 else "index")
    return {"fields": min(1 + (pc.max(fields).as_py() or 0), 1 << 15)}


def decide(settings: Json, source: Source, first: pa.Table, field_aware: bool) -> list[Json]:
    """Each column's name and kind, as the core takes them, from the first rows."""
    roles: dict[str, str] = {}
    for role in ROLES:
        for name in map(source.resolve, settings[role] or []):
            if name in roles or name not in first.column_names:
                raise ValueError(f"column '{name}' cannot be {role}: it is {roles.get(name, 'no feature')}")
            roles[name] = role
    columns = []
    for name, column in zip(first.column_names, first.columns, strict=True):
        if is_sparse(column.type):
            kind = _sparse_kind(name, column, field_aware, first.num_columns == 1)
        else:
            kind = _kind(name, column.slice(0, SAMPLE_ROWS), roles.get(name), settings["bins"])
        columns.append({"name": name, "kind": kind})
    return columns


def field_names(columns: list[Json]) -> list[str]:
    kind = columns[0]["kind"]
    if isinstance(kind, dict) and "fields" in kind:
        return [f"field {field}" for field in range(kind["fields"])]
    return [column["name"] for column in columns]
