"""Columns that put rows in order."""

from typing import Any

import numpy as np
import pyarrow as pa

from manyhot._base.archive import Array
from manyhot._io import compute as pc
from manyhot._io.spelling import Spelling, typed
from manyhot._io.values import is_text, plain


def as_times(name: str, column: Any) -> Any:
    """A column of times, as numbers or instants. Text is never compared as text."""
    column = typed(plain(column), Spelling.NUMBER)
    missing = pc.is_null(column, nan_is_null=True)
    if pc.any(missing).as_py():
        raise ValueError(
            f"column '{name}', row {pc.index(missing, True)}: the time is missing; fill or drop such rows"
        )
    if not is_text(column.type):
        return column
    for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        try:
            return column.cast(kind)
        except pa.ArrowInvalid as error:
            problem = str(error).partition(" as a scalar")[0]
    raise ValueError(
        f"column '{name}' must hold numbers, or times written like 2014-10-21 07:00:00 ({problem}); "
        "parse it first, as with pyarrow.compute.strptime"
    )


def periods(name: str, column: Any) -> tuple[Array, int]:
    """Each row's place among the distinct times, and their number."""
    times = as_times(name, column)
    distinct = pc.unique(times).sort()
    return pc.index_in(times, distinct).to_numpy().astype(np.uint32), len(distinct)
