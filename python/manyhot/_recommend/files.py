"""Telling the path of a file of ids from an id."""

import os
from pathlib import PurePath

from manyhot import _core
from manyhot._base.running import quiet
from manyhot._base.types import Name
from manyhot._io.frames import is_paths
from manyhot._io.readers import FORMATS
from manyhot._io.source import Source, shortened
from manyhot._recommend.ids import UNSEEN, as_ids

_SUFFIXES = {".csv", ".tsv", ".txt"}.union(*FORMATS.values())


def _is_file_name(path: str) -> bool:
    return not _SUFFIXES.isdisjoint(PurePath(path.lower()).suffixes)


def names_files(given: object, known: _core.Ids) -> bool:
    """Text is a path only if it looks like that of a table, and is none of the `known` ids."""
    if not is_paths(given):
        return False
    paths = list(given) if isinstance(given, list | tuple) else [given]
    texts = [path for path in paths if isinstance(path, str)]
    if len(texts) < len(paths):
        return True
    looks_so = all(map(_is_file_name, texts)) or (isinstance(given, str) and os.path.isfile(given))
    return looks_so and bool((known.find(quiet(1), as_ids("ids", texts)) == UNSEEN).all())


def column_of(files: Source, role: str, name: Name) -> str:
    """The column of users or items, under its name in `fit` or as a ranking names it."""
    if (found := files.find(name) or files.find(role)) is None:
        names = shortened(files.names)
        raise ValueError(f"{files.title} needs a header with the column of {role}s, {name!r}; it has {names}")
    return found
