"""The bytes of a file, whatever its suffix says of them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from manyhot._base.types import Array

_CODECS = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f\xfd": "zstd"} | {
    b"BZh%d1AY" % level: "bz2" for level in range(1, 10)
}
_BLOCK_BYTES = 1 << 22
_MAX_LINE_BYTES = 1 << 26


def first_bytes(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(8)


def codec_of(path: str) -> str | None:
    start = first_bytes(path)
    return next((codec for magic, codec in _CODECS.items() if start.startswith(magic)), None)


def opened(path: str, buffer_size: int | None = None) -> pa.NativeFile:
    return pa.input_stream(path, codec_of(path), buffer_size)


def whole_lines(path: str) -> Iterator[Array]:
    """Large blocks of bytes, each of which ends where a line does. Each is overwritten by the next."""
    buffer = bytearray(_BLOCK_BYTES)
    with opened(path) as stream:
        start = stream.read(3).removeprefix(b"\xef\xbb\xbf")
        buffer[: len(start)] = start
        filled = len(start)
        while count := stream.readinto(memoryview(buffer)[filled:]):
            filled += count
            cut = buffer.rfind(b"\n", 0, filled) + 1 or buffer.rfind(b"\r", 0, filled - 1) + 1
            if cut:
                yield np.frombuffer(buffer, np.uint8, cut)
                buffer[: filled - cut] = buffer[cut:filled]
                filled -= cut
            elif filled > _MAX_LINE_BYTES:
                raise ValueError(f"a line is longer than {_MAX_LINE_BYTES >> 20} MiB, the most there may be")
            elif filled == len(buffer):
                buffer = buffer + bytes(filled)
        if filled:
            yield np.frombuffer(buffer[:filled] + b"\n", np.uint8)
