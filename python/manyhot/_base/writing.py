"""Files that are written whole or not at all."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from manyhot import _core
from manyhot._base.types import PathLike


def write_atomically(path: PathLike, write: Callable[[BinaryIO], object]) -> None:
    """Calls `write` with a file that takes the place of `path` only once all of it is on the disk."""

    def write_to(temporary: Path) -> None:
        with temporary.open("wb") as file:
            write(file)

    _core.write_atomically(Path(path).expanduser(), write_to)
