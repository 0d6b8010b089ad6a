"""Results in the kind of frame that was passed."""

import pyarrow as pa

from manyhot._base.types import Frame, TableLike
from manyhot._io.frames import kind_of


def in_kind_of(table: pa.Table, *inputs: TableLike) -> Frame:
    """As a pandas or polars frame, if any input is one."""
    kinds = list(map(kind_of, inputs))
    if "pandas" in kinds:
        return table.to_pandas()
    if "polars" in kinds:
        import polars

        return polars.from_arrow(table)
    return table
