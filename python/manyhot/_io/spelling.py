"""Which text columns are numbers."""

import enum
from collections.abc import Iterable

import pyarrow as pa

from manyhot import _core
from manyhot._base.running import Run, quiet
from manyhot._io.source import Window
from manyhot._io.values import Column, is_text

# What stands for a missing number, in small letters.
MISSING_WORDS = _core.missing_words()


class Spelling(enum.IntEnum):
    """A column is of the last kind that any of its cells is."""

    EMPTY = 0
    WHOLE = 1
    # Such as 7.0 or 1e5: whole in value, but perhaps an id that a cast would change.
    NUMBER = 2
    FRACTION = 3
    # Also numbers that floats would round or merge.
    TEXT = 4


def spellings_in(tables: Iterable[pa.Table], run: Run) -> list[Spelling]:
    """Those of the columns that one or more tables share."""
    spellers = _core.Spellers()
    *_, kinds = (spellers.add(run, Window(table)) for table in tables)
    return list(map(Spelling, kinds))


def spellings(table: pa.Table) -> list[Spelling]:
    return spellings_in([table], quiet(1))


def typed(column: Column, spelling: Spelling, floats_from: Spelling = Spelling.FRACTION) -> Column:
    """A text column as integers if all its cells are plain whole numbers; as floats with fractions."""
    if not is_text(column.type):
        return column
    try:
        if spelling == Spelling.WHOLE:
            return column.cast(pa.int64())
        return column.cast(pa.float64()) if floats_from <= spelling < Spelling.TEXT else column
    except pa.ArrowInvalid:
        # Whole numbers past 64 bits keep their digits as text.
        return column
