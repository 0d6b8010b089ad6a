"""The row of totals with which spreadsheets and reports end a table."""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._io.source import alone

_TITLE = re.compile(r"\W*(grand |overall )?(totals?|sum)\W*", re.IGNORECASE)
# Without such a title, fewer numbers may add up to the next by chance.
_MIN_TERMS = 10
# The cells of a report are rounded, and its totals were taken before that.
_ROUNDING = 1e-3


class Sum(NamedTuple):
    total: float
    # The numbers that are not 0.
    terms: int


def _sums(tables: Iterable[pa.Table], columns: Iterable[str], are_signed: bool) -> dict[str, Sum]:
    """For each of the columns that holds numbers."""
    sums = dict.fromkeys(columns, Sum(0.0, 0))
    for table in tables:
        for name in list(sums):
            total, terms = sums.pop(name)
            with contextlib.suppress(ValueError):
                numbers = np.nan_to_num(_core.numbers(alone(name, table[name])), posinf=0, neginf=0)
                total += np.sum(numbers if are_signed else np.abs(numbers))
                sums[name] = Sum(total, terms + int(np.count_nonzero(numbers)))
    return sums


def _ends_with_totals(end: pa.Table, again: Callable[[], Iterator[pa.Table]]) -> bool:
    """Whether a number in the last row sums those above. The file is read again only if it may."""
    is_titled = any(_TITLE.fullmatch(cells[-1].as_py() or "") for cells in end.columns)
    # Numbers of both signs often add up to the next, so without a title their sizes must.
    sums = functools.partial(_sums, are_signed=is_titled)
    last = {name: own.total for name, own in sums([end[-1:]], end.column_names).items() if own.terms}
    nearby = sums([end[-1000:-1]], last)
    suspects = [name for name in nearby if is_titled or nearby[name].total <= last[name] * (1 + _ROUNDING)]
    tolerance, least = (_ROUNDING, 2) if is_titled else (1e-9, _MIN_TERMS)
    return bool(suspects) and any(
        terms > least and math.isclose(total - last[name], last[name], rel_tol=tolerance)
        for name, (total, terms) in sums(again(), suspects).items()
    )


def without_totals(read: Callable[[], Iterator[pa.Table]]) -> Iterator[pa.Table]:
    """The tables of text that `read` gives, without a last row that sums the others."""
    held = None
    for table in read():
        if held is not None and table.num_rows:
            yield held
        held = table if held is None or table.num_rows else held
    if held is not None:
        yield held[:-1] if held.num_rows and _ends_with_totals(held, read) else held
