"""From paths, folders and globs to the files that hold the rows."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from manyhot._base.types import Paths

# The values that folders like `day=1` give to all the rows of a file, as in Hive.
Partition = dict[str, str | None]
_NULL_PARTITIONS = ("", "__HIVE_DEFAULT_PARTITION__")
# Names such as `_SUCCESS`, `_temporary` and `.part-0.crc`.
_MARKER = re.compile(r"^\.|^_[^=]*$|_\$folder\$$")
# Folders that hold files which their table has since removed, by what marks them.
_TABLE_FORMATS = {
    "_delta_log": "a Delta table; pass deltalake.DeltaTable(path).to_pyarrow_dataset().scanner().to_reader()",
    "metadata/*.metadata.json": "an Iceberg table; pass pyiceberg's table.scan().to_arrow_batch_reader()",
    ".hoodie": "a Hudi table; read it with a Hudi reader, and pass the Arrow table",
}


def _natural_order(path: Path) -> list[str]:
    """Sorts `day_2` before `day_10`. No file's name is longer than 255 characters."""
    return [re.sub(r"\d+", lambda digits: "\0" + digits[0].zfill(255), name) for name in path.parts]


def _files_in(folder: Path) -> Iterator[Path]:
    for entry in (entry for entry in folder.iterdir() if not _MARKER.search(entry.name)):
        if entry.is_file():
            yield entry
        # A link may lead back to a folder above.
        elif entry.is_dir() and not folder.resolve().is_relative_to(entry.resolve()):
            yield from _files_in(entry)


def _matching_files(pattern: str) -> Iterator[tuple[str, Partition]]:
    """The files of a folder or a glob, with the partitions below the folder that it names in full."""
    steps = Path(pattern).parts
    named = len(steps)
    matches = [Path(pattern)]
    if not os.path.isdir(pattern):
        named = list(map(glob.has_magic, steps)).index(True)
        matches = list(map(Path, glob.glob(pattern, recursive=True)))
        if not any(map(_MARKER.search, steps[named:])):
            matches = [match for match in matches if not any(map(_MARKER.search, match.parts[named:]))]
    files = {file for match in matches for file in (_files_in(match) if match.is_dir() else [match])}
    if not files:
        raise FileNotFoundError(f"no file matches '{pattern}'")
    for folder in sorted({folder for file in files for folder in file.parents}):
        for marker, advice in _TABLE_FORMATS.items():
            if any(folder.glob(marker)):
                raise ValueError(f"'{folder}' may hold rows that were deleted, since it is {advice}")
    for file in sorted([file for file in files if file.stat().st_size] or files, key=_natural_order):
        pairs = (map(unquote, name.split("=", 1)) for name in file.parts[named:-1] if "=" in name[1:])
        yield str(file), {key: None if value in _NULL_PARTITIONS else value for key, value in pairs}


def expand(paths: Paths) -> list[tuple[str, Partition]]:
    """One or more files, in the order of their rows."""
    files: list[tuple[str, Partition]] = []
    for given in paths if isinstance(paths, list | tuple) else [paths]:
        if not isinstance(given, str | os.PathLike):
            raise TypeError(f"expected a path, a glob or a list of them, not {type(given).__name__}")
        path = os.path.expanduser(given)
        if os.path.isfile(path):
            files.append((path, {}))
        elif os.path.isdir(path) or glob.has_magic(path):
            files += _matching_files(path)
        elif os.path.exists(path):
            raise ValueError(f"'{path}' is a pipe or a device; save it to a file, or pass an Arrow stream")
        else:
            raise FileNotFoundError(f"the file '{path}' does not exist")
    if not files:
        raise ValueError("the list of paths is empty; name a file")
    return files
