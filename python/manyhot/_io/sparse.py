"""libffm files, libsvm files and scipy matrices, as one column of (field, index, value) lists."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.running import Run
from manyhot._base.types import Array
from manyhot._io.opening import first_bytes, whole_lines
from manyhot._io.reader import EmptyFileError, Reader
from manyhot._io.values import TableLike

FEATURES = "features"
LABEL = "label"


def _lists(starts: Array, parts: dict[str, Array]) -> pa.Array:
    entries = pa.StructArray.from_arrays([pa.array(part) for part in parts.values()], list(parts))
    return pa.LargeListArray.from_arrays(pa.array(starts, pa.int64()), entries)


def from_scipy(matrix: TableLike) -> pa.ChunkedArray:
    if matrix.ndim != 2 or matrix.dtype.kind == "c":
        raise ValueError(
            f"a sparse X must be a real matrix, and has the shape {matrix.shape} and type {matrix.dtype}"
        )
    matrix = matrix.tocsr()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    values = np.where(np.isinf(matrix.data), matrix.data, np.clip(matrix.data.astype(float), -1e38, 1e38))
    parts = {"index": matrix.indices.astype(np.int64), "value": values.astype(np.float32)}
    return pa.chunked_array([_lists(matrix.indptr, parts)])


class SparseText(Reader):
    label = LABEL

    def __init__(self, path: str, has_fields: bool, run: Run) -> None:
        self.path = path
        self._has_fields = has_fields
        self._run = run
        self.names = [LABEL, FEATURES]
        if not first_bytes(path):
            raise EmptyFileError

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        lines = 0
        for text in whole_lines(self.path):
            for rows in _core.parse_sparse(self._run, text, self._has_fields, lines):
                fields = {"field": rows["fields"]} if self._has_fields else {}
                entries = fields | {"index": rows["indices"], "value": rows["values"]}
                labels = pa.array(rows["labels"], from_pandas=True)
                lines += rows["lines"]
                yield pa.table({LABEL: labels, FEATURES: _lists(np.append(0, rows["ends"]), entries)}).select(
                    columns
                )
