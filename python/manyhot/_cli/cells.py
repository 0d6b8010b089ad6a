"""Text in a CSV file, which a spreadsheet must not take for a formula."""

import uuid

import pyarrow as pa

from manyhot._io import compute as pc
from manyhot._io.values import is_text, plain, usable

_FORMULA = r"(\s*[-+=@]|[\t\r])"
# A number with its sign is no formula, and nor is a dash alone.
_HARMLESS = r"^ *(-|[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?) *$"
_UUID = pa.binary(16)


def printable(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """With bytes as the text that is the same id."""
    column = plain(usable(column) if isinstance(column.type, pa.BaseExtensionType) else column)
    kind = column.type
    if not (
        pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind)
    ):
        return column
    try:
        if kind != _UUID:
            return column.cast(pa.large_binary()).cast(pa.large_string())
    except pa.ArrowInvalid:
        if pc.any(pc.not_equal(pc.binary_length(column), _UUID.byte_width)).as_py():
            raise ValueError(f"column '{name}' holds bytes that are no text; write a .parquet file") from None
    texts = [None if cell is None else str(uuid.UUID(bytes=cell)) for cell in column.to_pylist()]
    return pa.chunked_array([texts], pa.string())


def escaped(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """With an apostrophe before each text that would be run, which is how spreadsheets mark text."""
    if not is_text(column.type):
        return column
    marked = pc.replace_substring_regex(column, f"^{_FORMULA}", r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(column, _HARMLESS), column, marked)


def unescaped(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not is_text(column.type):
        return column
    return pc.replace_substring_regex(column, f"^'{_FORMULA}", r"\1", max_replacements=1)
