"""Which text columns are numbers."""

import contextlib
import enum
from collections.abc import Iterable

import pyarrow as pa

from manyhot import _core
from manyhot._base.running import Run, quiet
from manyhot._io.source import Window

# What stands for a missing number, in small letters.
MISSING_WORDS = _core.missing_words()
# The core's `Spelling`: no cell, 7, 7.0, 7.5, or other text. A column is of the last kind among its cells.
Spelling = enum.IntEnum("Spelling", ["EMPTY", "WHOLE", "NUMBER", "FRACTION", "TEXT"], start=0)


def spellings(tables: pa.Table | Iterable[pa.Table], run: Run | None = None) -> list[Spelling]:
    """Those of the columns of a table, or of several that share them."""
    spellers = _core.Spellers()
    parts = [tables] if isinstance(tables, pa.Table) else tables
    *_, kinds = (spellers.add(run or quiet(1), Window(table)) for table in parts)
    return list(map(Spelling, kinds))


def typed(table: pa.Table, run: Run | None = None) -> pa.Table:
    """Text columns as integers if all their cells are plain whole numbers; as floats with fractions."""
    columns = table.columns
    for place, spelling in enumerate(spellings(table, run)):
        # Whole numbers past 64 bits keep their digits as text.
        with contextlib.suppress(pa.ArrowInvalid):
            if spelling in (Spelling.WHOLE, Spelling.FRACTION):
                columns[place] = columns[place].cast("int64" if spelling == Spelling.WHOLE else "float64")
    return pa.table(columns, table.column_names)
