"""How files are to be read."""

import codecs
import dataclasses
from collections.abc import Mapping, Sequence

from manyhot._base import checks

FORMATS = {
    "csv": (),
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "jsonl": (".jsonl", ".ndjson", ".json"),
    "libffm": (".ffm", ".libffm"),
    "libsvm": (".svm", ".libsvm", ".svmlight", ".libfm"),
    "vw": (".vw",),
}


@dataclasses.dataclass(frozen=True)
class Options:
    format: str | None = None
    separator: str | None = None
    header: bool | None = None
    names: Sequence[str] | None = None
    skip: int = 0
    encoding: str = "utf-8"
    quote: str = '"'
    decimal: str = "."
    where: str | None = None
    escape: str | None = None
    lists: Mapping[str, str] | None = None
    date_order: str | None = None

    def __post_init__(self) -> None:
        if self.format is not None:
            checks.choice("format", self.format, FORMATS)
        if self.separator is not None and not (
            isinstance(self.separator, str) and self.separator.isascii() and self.separator
        ):
            raise ValueError(f"separator must be one or more ASCII characters, not {self.separator!r}")
        is_mapping = isinstance(self.lists, Mapping)
        if self.lists is not None and not (
            is_mapping and all(isinstance(mark, str) and mark for mark in self.lists.values())
        ):
            raise TypeError(
                f"lists must map columns to what parts their items, like {{'genres': '|'}}, not "
                f"{self.lists!r}"
            )
        for name, mark in (("quote", self.quote or None), ("escape", self.escape)):
            if mark is not None and not (isinstance(mark, str) and len(mark) == 1 and mark.isascii()):
                raise ValueError(f"{name} must be one ASCII character, not {mark!r}")
        if self.header is not None:
            checks.flag("header", self.header)
        if self.names is not None and (
            isinstance(self.names, str) or not all(isinstance(name, str) for name in self.names)
        ):
            raise TypeError(f"names must be a list of column names, not {self.names!r}")
        if self.date_order is not None:
            checks.choice("date_order", self.date_order, ("dmy", "mdy"))
        checks.whole("skip", self.skip, 0)
        checks.choice("decimal", self.decimal, (".", ","))
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(
                f"encoding={self.encoding!r} is unknown; try 'utf-8', 'cp1252' or 'utf-16'"
            ) from None
