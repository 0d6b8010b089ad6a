"""Files that are written whole or not at all."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO

from manyhot import _core
from manyhot._base.types import PathLike


def check_target(path: PathLike | None, inputs: Iterable[str | None] = ()) -> None:
    """Refuses, before any work is done, a path that could not or should not be written."""
    if path is None:
        return
    if os.path.isdir(path) or not Path(path).absolute().parent.is_dir():
        raise ValueError(f"cannot write '{path}': name a file in a folder that exists")
    files = filter(os.path.isfile, filter(None, inputs))
    if os.path.isfile(path) and any(os.path.samefile(path, file) for file in files):
        raise ValueError(f"'{path}' is an input too, and would be lost; name another file")


def write_atomically(path: PathLike, write: Callable[[BinaryIO], object]) -> None:
    """Calls `write` with a file that takes the place of `path` only once all of it is on the disk."""

    def write_to(temporary: Path) -> None:
        with temporary.open("wb") as file:
            write(file)

    _core.write_atomically(Path(path).expanduser(), write_to)
