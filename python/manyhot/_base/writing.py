"""Files that are written whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from manyhot._base.types import PathLike


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Writes beside `path`, and takes its place only once everything is on the disk."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise IsADirectoryError(f"cannot write '{path}': it is a folder; name a file")
    if target.exists() and not target.is_file():
        # A device or a pipe has no old contents to keep, and must not be replaced.
        with target.open("wb") as file:
            yield file
        return
    target = target.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write '{path}': the folder '{target.parent}' does not exist")
    draft = target.with_name(f".manyhot-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
