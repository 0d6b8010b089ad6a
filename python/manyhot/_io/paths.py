"""From paths, folders and globs to the files that hold the rows."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from manyhot._base.types import PathLike

Paths = PathLike | Sequence[PathLike]
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
# Folders that hold files which their table has since removed, by what marks them.
_TABLE_FORMATS = {
    "_delta_log": "a Delta table; pass deltalake.DeltaTable(path).to_pyarrow_dataset().scanner().to_reader()",
    "metadata/*.metadata.json": "an Iceberg table; pass pyiceberg's table.scan().to_arrow_batch_reader()",
    ".hoodie": "a Hudi table; read it with a Hudi reader, and pass the Arrow table",
}


class Part(NamedTuple):
    """A file, and the values that folders like `day=1` give to all its rows."""

    path: str
    partition: dict[str, str | None]


def _by_numbers(path: Path) -> list[list[str | int]]:
    """Sorts `day_2` before `day_10`."""
    return [
        [int(piece) if place % 2 else piece for place, piece in enumerate(re.split(r"(\d+)", name))]
        for name in path.parts
    ]


def _is_marker(name: str) -> bool:
    """Such as `_SUCCESS`, `_temporary` and `.part-0.crc`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith("_$folder$")


def _files_in(folder: Path) -> Iterator[Path]:
    for entry in folder.iterdir():
        if _is_marker(entry.name):
            continue
        if entry.is_dir() and not folder.resolve().is_relative_to(entry.resolve()):
            yield from _files_in(entry)
        elif entry.is_file():
            yield entry


def _refuse_table_formats(folders: set[Path]) -> None:
    for folder in sorted(folders):
        for marker, advice in _TABLE_FORMATS.items():
            if any(folder.glob(marker)):
                raise ValueError(f"'{folder}' may hold rows that were deleted, since it is {advice}")


def _partition(folders: Sequence[str]) -> dict[str, str | None]:
    pairs = (name.split("=", 1) for name in folders if "=" in name[1:])
    return {unquote(key): None if value in ("", _NO_VALUE) else unquote(value) for key, value in pairs}


def _parts_of(pattern: str) -> list[Part]:
    """The files of a folder or a glob, with the partitions below the folder that it names in full."""
    steps = Path(pattern).parts
    if os.path.isdir(pattern):
        named = len(steps)
        matches = [Path(pattern)]
    elif glob.has_magic(pattern):
        named = next(place for place, step in enumerate(steps) if glob.has_magic(step))
        asks_for_markers = any(map(_is_marker, steps[named:]))
        matches = [
            match
            for match in map(Path, glob.glob(pattern, recursive=True))
            if asks_for_markers or not any(map(_is_marker, match.parts[named:]))
        ]
    else:
        raise FileNotFoundError(f"the file '{pattern}' does not exist")
    files = {file for match in matches for file in (_files_in(match) if match.is_dir() else [match])}
    if not files:
        raise FileNotFoundError(f"no file matches '{pattern}'")
    _refuse_table_formats(
        {folder for parent in {file.parent for file in files} for folder in (parent, *parent.parents)}
    )
    filled = [file for file in files if file.stat().st_size] or files
    return [Part(str(file), _partition(file.parts[named:-1])) for file in sorted(filled, key=_by_numbers)]


def expand(paths: Paths) -> list[Part]:
    parts = []
    for given in paths if isinstance(paths, list | tuple) else [paths]:
        if not isinstance(given, str | os.PathLike):
            raise TypeError(f"expected a path, a glob or a list of them, not {type(given).__name__}")
        path = os.path.expanduser(given)
        if os.path.isfile(path):
            parts.append(Part(path, {}))
        elif os.path.exists(path) and not os.path.isdir(path):
            raise ValueError(f"'{path}' is a pipe or a device; save it to a file, or pass an Arrow stream")
        else:
            parts += _parts_of(path)
    if not parts:
        raise ValueError("the list of paths is empty; name a file")
    return parts
