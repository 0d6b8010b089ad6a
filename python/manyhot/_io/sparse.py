"""libffm files, libsvm files and scipy matrices, as one column of (field, index, value) lists."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.running import Run

FEATURES = "features"
LABEL = "label"
_BLOCK_BYTES = 1 << 23
_MAX_LINE_BYTES = 1 << 26


def _lists(starts: Any, parts: dict[str, Any]) -> pa.Array:
    entries = pa.StructArray.from_arrays([pa.array(part) for part in parts.values()], list(parts))
    return pa.LargeListArray.from_arrays(pa.array(starts, pa.int64()), entries)


def from_scipy(matrix: Any) -> pa.ChunkedArray:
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


def read_sparse(path: str, has_fields: bool, columns: Sequence[str], run: Run) -> Iterator[pa.Table]:
    with pa.input_stream(path) as stream:
        rest = stream.read(3).removeprefix(b"\xef\xbb\xbf")
        lines = 0
        while True:
            block = stream.read(_BLOCK_BYTES)
            cut = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
            if block and not cut:
                rest += block
                if len(rest) > _MAX_LINE_BYTES:
                    raise ValueError(
                        f"line {lines + 1} is longer than {_MAX_LINE_BYTES >> 20} MiB, the most there may be"
                    )
                continue
            text = rest + memoryview(block)[:cut]
            rest = block[cut:]
            for rows in _core.parse_sparse(run, text, has_fields, lines):
                fields = {"field": rows["fields"]} if has_fields else {}
                entries = fields | {"index": rows["indices"], "value": rows["values"]}
                labels = pa.array(rows["labels"], from_pandas=True)
                lines += rows["lines"]
                yield pa.table({LABEL: labels, FEATURES: _lists(np.append(0, rows["ends"]), entries)}).select(
                    columns
                )
            if not block:
                return
