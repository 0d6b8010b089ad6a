"""How files are to be read."""

import codecs
import dataclasses
from collections.abc import Mapping, Sequence

from manyhot._base import checks

# The suffixes of each format. Any other is taken for CSV.
FORMATS = {
    "csv": (),
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "libffm": (".ffm", ".libffm"),
    "libsvm": (".svm", ".libsvm", ".svmlight", ".libfm"),
    "vw": (".vw",),
}
CSV_OPTIONS = ("separator", "header", "names", "skip", "encoding", "quote", "decimal", "escape")


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of `read`, checked."""

    separator: str | None = None
    header: bool | None = None
    names: Sequence[str] | None = None
    skip: int = 0
    encoding: str = "utf-8"
    quote: str = '"'
    decimal: str = "."
    where: str | None = None
    format: str | None = None
    escape: str | None = None
    lists: Mapping[str, str] | None = None
    date_order: str | None = None

    def __post_init__(self) -> None:
        for name, choices in (("format", FORMATS), ("decimal", (".", ",")), ("date_order", ("dmy", "mdy"))):
            if getattr(self, name) != getattr(Options, name):
                checks.choice(name, getattr(self, name), choices)
        if self.header is not None:
            checks.flag("header", self.header)
        checks.whole("skip", self.skip, 0)
        if self.separator is not None and not (_is_mark(self.separator) and self.separator.isascii()):
            raise ValueError(f"separator must be one or more ASCII characters, not {self.separator!r}")
        for name, mark in (("quote", self.quote or None), ("escape", self.escape)):
            if mark is not None and not (_is_mark(mark) and len(mark.encode()) == 1):
                raise ValueError(f"{name} must be one ASCII character, not {mark!r}")
        lists = {} if self.lists is None else self.lists
        if not (isinstance(lists, Mapping) and all(map(_is_mark, lists.values()))):
            raise TypeError(f"lists must map columns to separators, like {{'genres': '|'}}, not {lists!r}")
        names = [] if self.names is None else self.names
        if isinstance(names, str) or not all(isinstance(name, str) for name in names):
            raise TypeError(f"names must be a list of column names, not {names!r}")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"encoding={self.encoding!r} is unknown; try 'cp1252' or 'utf-16'") from None


def _is_mark(value: object) -> bool:
    return isinstance(value, str) and value != ""
