"""The parts of a model file that Python writes: a JSON description, and lists of ids."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from manyhot import _core

Array = np.ndarray[Any, np.dtype[Any]]
Arrays = dict[str, Array]
Json = dict[str, Any]


def as_bytes(data: Any) -> Array:
    return np.frombuffer(data, np.uint8)


def pack(description: Json, arrays: Arrays) -> bytes:
    return _core.pack({**arrays, "model": as_bytes(json.dumps(description, allow_nan=False).encode())})


def unpack(data: bytes) -> tuple[Json, Arrays]:
    arrays = _core.unpack(data)
    return json.loads(arrays.pop("model").tobytes()), arrays


def type_bytes(data_type: pa.DataType) -> Array:
    return as_bytes(pa.schema([("id", data_type)]).serialize())


def read_type(data: Array) -> pa.DataType:
    return pa.ipc.read_schema(pa.py_buffer(data)).field(0).type


def _is_bytes(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def save_values(name: str, values: pa.Array) -> Arrays:
    """Values without nulls, as their bytes and where each one starts."""
    if _is_bytes(values.type):
        flat = pa.concat_arrays([values.cast(pa.large_binary())])
        starts = np.frombuffer(flat.buffers()[1], np.uint64, len(flat) + 1)
        parts = {f"{name}.starts": starts, f"{name}.bytes": as_bytes(flat.buffers()[2])[: starts[-1]]}
    else:
        flat = pa.concat_arrays([values.cast(pa.uint8()) if values.type == pa.bool_() else values])
        parts = {f"{name}.bytes": as_bytes(flat.buffers()[1])[: len(flat) * flat.type.byte_width]}
    return {**parts, f"{name}.type": type_bytes(values.type)}


def load_values(name: str, arrays: Arrays) -> pa.Array:
    data_type, data = read_type(arrays[f"{name}.type"]), pa.py_buffer(arrays[f"{name}.bytes"])
    if _is_bytes(data_type):
        starts = arrays[f"{name}.starts"]
        stored, count, buffers = pa.large_binary(), len(starts) - 1, [pa.py_buffer(starts), data]
    elif pa.types.is_dictionary(data_type) or isinstance(data_type, pa.BaseExtensionType):
        raise ValueError(f"it is damaged: '{name}' has the type {data_type}")
    else:
        stored = pa.uint8() if data_type == pa.bool_() else data_type
        count, buffers = data.size // stored.byte_width, [data]
    values = pa.Array.from_buffers(stored, count, [None, *buffers])
    values.validate(full=True)
    return values.cast(data_type)
