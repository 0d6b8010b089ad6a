"""What a reader of one file offers."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import pyarrow as pa


class EmptyFileError(ValueError):
    """A file with nothing in it, which among others is passed over."""

    def __init__(self) -> None:
        super().__init__("it is empty")


class Reader:
    path: str
    names: list[str]
    # The types of the columns, if the file states them.
    schema: pa.Schema | None = None
    # Whether the cells are text, so that numbers among them have yet to be cast.
    textual: ClassVar[bool] = False
    # Whether a file names only the columns that it has values in. `tables` then takes any others too.
    omits_empty_columns: ClassVar[bool] = False
    # The columns that the format gives a meaning.
    label: str | None = None
    weight: str | None = None
    tag: str | None = None
    # Whether a line of separators alone is a row of missing values.
    keeps_empty_records = False

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        raise NotImplementedError
