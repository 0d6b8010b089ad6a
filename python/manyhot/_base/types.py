"""The types that many modules share: what a user may pass, and what comes back."""

import datetime
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas
    import polars

# An array whose type of element varies with the input.
Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating]
Integers: TypeAlias = NDArray[np.integer]
Booleans: TypeAlias = NDArray[np.bool_]
# A column in Arrow's memory.
Column: TypeAlias = pa.Array | pa.ChunkedArray


class SupportsArray(Protocol):
    """What NumPy can make an array of, such as a pandas Series or Index."""

    def __array__(self) -> Array: ...


class SupportsArrowStream(Protocol):
    """What Arrow can read: a data frame, a table, a chunked column, a reader, a DuckDB relation."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


class SparseMatrix(Protocol):
    """A matrix or array of `scipy.sparse`, in any layout."""

    format: str

    @property
    def shape(self) -> tuple[int, int]: ...
    def tocoo(self) -> Any: ...


class OpenTable(Protocol):
    """Input that is already open, such as what `read(..., stream=True)` returns."""

    def whole(self) -> pa.Table: ...


# A column, by its name or its position.
Name: TypeAlias = str | int
# One column, or several.
Names: TypeAlias = Name | Sequence[Name]
PathLike: TypeAlias = str | os.PathLike[str]
# A file, a folder or a pattern; or several.
Paths: TypeAlias = PathLike | Sequence[PathLike]

# One column's values: a list, or a column of NumPy, pandas, polars or Arrow.
Values: TypeAlias = Sequence[object] | SupportsArray | SupportsArrowStream
# A label for each row, or the name of their column; None where the input's format names that.
Labels: TypeAlias = Values | str | None
# A weight for each row, or the name of their column; None for equal weights.
Weights: TypeAlias = Values | str | None
# The time, distance or trials over which each row's count was taken, or the name of their column.
Exposure: TypeAlias = Values | str | None
# One class.
Label: TypeAlias = str | bytes | int | float | np.generic
# One user or item.
Id: TypeAlias = str | bytes | int | float | np.generic
# One user or item, or several.
Ids: TypeAlias = Id | Collection[object] | SupportsArray | SupportsArrowStream
# One row, as the value of each column.
Row: TypeAlias = Mapping[str, object]
# A table: a frame, an Arrow table or stream, a matrix, a dict of columns, a list of rows,
# an iterator of tables, or files.
TableLike: TypeAlias = (
    SupportsArrowStream
    | SupportsArray
    | SparseMatrix
    | Mapping[str, Values]
    | Sequence[Row]
    | Sequence[Values]
    | Iterator["TableLike"]
    | Paths
    | OpenTable
)
# A table that is returned in the kind of the input.
Frame: TypeAlias = Union["pandas.DataFrame", "polars.DataFrame", pa.Table, Array]

# A length of time: text such as "7d", a timedelta, or a number where the times are numbers.
Duration: TypeAlias = str | datetime.timedelta | float
# A point in time: text such as "2026-11-01", a date or a timestamp, or a number where the times are numbers.
Instant: TypeAlias = str | datetime.date | np.datetime64 | float
# A model's settings by name, as `get_params` gives them.
Params: TypeAlias = dict[str, object]
# Some settings that a search tried: the model, the settings as JSON, and their score.
Trial: TypeAlias = dict[str, str | float]
