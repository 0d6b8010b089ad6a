"""The bytes of a file, whatever its suffix says of them."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

_CODECS = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f\xfd": "zstd"} | {
    b"BZh%d1AY" % level: "bz2" for level in range(1, 10)
}
_BLOCK_BYTES = 1 << 23
_MAX_LINE_BYTES = 1 << 26


def first_bytes(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(8)


def codec_of(path: str) -> str | None:
    start = first_bytes(path)
    return next((codec for magic, codec in _CODECS.items() if start.startswith(magic)), None)


def opened(path: str, buffer_size: int | None = None) -> Any:
    return pa.input_stream(path, codec_of(path), buffer_size)


def whole_lines(path: str) -> Iterator[bytes]:
    """Large blocks of text, each of which ends where a line does."""
    with opened(path) as stream:
        rest = stream.read(3).removeprefix(b"\xef\xbb\xbf")
        while block := stream.read(_BLOCK_BYTES):
            cut = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
            if cut:
                yield rest + memoryview(block)[:cut]
            rest = block[cut:] if cut else rest + block
            if len(rest) > _MAX_LINE_BYTES:
                raise ValueError(f"a line is longer than {_MAX_LINE_BYTES >> 20} MiB, the most there may be")
        yield rest
