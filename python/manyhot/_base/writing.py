"""Files that are written whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from manyhot import _core
from manyhot._base.types import PathLike


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once everything is written and on the disk."""
    atomic = _core.AtomicFile(Path(path).expanduser())
    try:
        with atomic.path().open("wb") as file:
            yield file
        atomic.commit()
    finally:
        atomic.discard()
