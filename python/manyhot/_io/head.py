"""The first lines of a CSV file: its separator, its header, and where its rows begin."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from manyhot._io.opening import opened
from manyhot._io.options import Options
from manyhot._io.reader import EmptyFileError
from manyhot._io.source import shortened

MAX_LINE_BYTES = 1 << 20
# Arrow and Python split at one character, so this one stands in for a longer separator.
STAND_IN = "\x1f"
WRONG_ENCODING = (
    "it is not {} text; pass encoding=, such as 'cp1252' or 'utf-16', or format= if it is no text file"
)
_SEPARATORS = ",\t;|\x01"
_HEAD_LINES = 50
_NUMBER_OR_DATE = re.compile(r"-?\d+([.,]\d+)?|\d+([-/.]\d+){2}([ T]\d+:.*)?")
# What every first line of a file that is no CSV looks like.
_OTHER_FORMATS = {
    r"([-+]?[\d.]+( [^|,;\t]*)?)?\|[^|]* [^|]*(\|.*)?": "Vowpal Wabbit text; pass format='vw'",
    r"[-+]?[\d.]+\s+\d+:\S.*": "libffm or libsvm text; pass format='libffm' or format='libsvm'",
}


class Record(NamedTuple):
    cells: list[str]
    # Its first and last line in the file, from 1.
    line: int
    last_line: int


@contextmanager
def lines_of(path: str, options: Options) -> Iterator[Iterator[str]]:
    """The lines, with a long separator replaced."""
    long = options.separator if options.separator and len(options.separator) > 1 else STAND_IN
    with io.TextIOWrapper(opened(path, 1 << 16), options.encoding, newline="") as text:
        try:
            lines = iter(lambda: text.readline(MAX_LINE_BYTES), "")
            yield (line.removeprefix("\ufeff").replace(long, STAND_IN) for line in lines)
        except UnicodeError as error:
            raise ValueError(WRONG_ENCODING.format(options.encoding)) from error


def splitter(lines: Iterable[str], separator: str, options: Options, **rules: Any) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), _HEAD_LINES * MAX_LINE_BYTES))
    rules |= {"quotechar": options.quote} if options.quote else {"quoting": csv.QUOTE_NONE}
    return csv.reader(lines, delimiter=separator, escapechar=options.escape, **rules)


class Head:
    def __init__(self, path: str, options: Options) -> None:
        self._options = options
        with lines_of(path, options) as lines:
            self.lines = list(itertools.islice(lines, options.skip, options.skip + _HEAD_LINES))
        if self.lines and "\0" in self.lines[0]:
            raise ValueError(WRONG_ENCODING.format(options.encoding))
        given = options.separator
        self.separator = self._found_separator() if given is None else given if len(given) == 1 else STAND_IN
        records = self._records(self.separator)
        if not records:
            raise (
                ValueError(f"it has nothing after skip={options.skip} lines")
                if options.skip
                else EmptyFileError
            )
        self.has_header = options.names is None if options.header is None else options.header
        records = records[_titles(records) if self.has_header else 0 :]
        first = records[0]
        self.first_line = first.line
        self.lines_before_rows = first.last_line if self.has_header else first.line - 1
        self.is_padded = any(
            len(cells) > 1 and all(cell != cell.strip() for cell in cells[1:]) for cells, _, _ in records[:2]
        )
        trimmed = self._records(self.separator, skipinitialspace=self.separator != " ")
        self.header = [
            cell.strip()
            for cell in next((record for record in trimmed if record.line == first.line), first).cells
        ]
        self.names = self._names([record.cells for record in trimmed if record.line > first.line])

    def _records(self, separator: str, **rules: Any) -> list[Record]:
        """Those that have any value."""
        reader = splitter(self.lines, separator, self._options, **rules)
        records = []
        line = self._options.skip + 1
        for cells in reader:
            if any(cell.strip(_SEPARATORS + ' "') for cell in cells):
                records.append(Record(cells, line, self._options.skip + reader.line_num))
            line = self._options.skip + reader.line_num + 1
        return records

    def _found_separator(self) -> str:
        """The one that splits the earliest line; of several, one that splits every line alike, and most."""
        filled = [line.strip() for line in self.lines if line.strip()]
        for pattern, advice in _OTHER_FORMATS.items():
            if (
                filled
                and self._options.format is None
                and self._options.names is None
                and all(re.fullmatch(pattern, line) for line in filled)
            ):
                raise ValueError(f"it looks like {advice}, or format='csv' if it is not")

        def merit(separator: str) -> tuple[int, bool, int]:
            records = self._records(separator)
            split = next((record for record in records if len(record.cells) > 1), None)
            if split is None:
                return -self._options.skip - _HEAD_LINES - 1, False, 1
            return (
                -split.line,
                all(len(record.cells) == len(split.cells) for record in records),
                len(split.cells),
            )

        best = max(_SEPARATORS, key=merit)
        is_one_column = all(len(record.cells) == 1 for record in self._records(best)[:1])
        for mark in (
            ("::", " ") if is_one_column and len(self._options.names or "..") > 1 and filled[1:] else ()
        ):
            if mark in filled[0] and len({len(re.split(f"(?:{mark})+", line)) for line in filled}) == 1:
                raise ValueError(
                    f"its cells seem to be separated by {mark!r}; pass separator={mark!r}, or "
                    "separator=',' if it has one column"
                )
        return best

    def _names(self, rows: list[list[str]]) -> list[str]:
        given = self._options.names
        width = len(self.header)
        if given is not None and len(given) != width:
            raise ValueError(f"names= has {len(given)} names, and line {self.first_line} has {width} cells")
        if given is not None or not self.has_header:
            return list(given or (f"column{position}" for position in range(width)))
        if self._options.header is None and _looks_like_data(self.header, rows):
            raise ValueError(
                f"line {self.first_line} ({shortened(self.header, 5)}) looks like data, not a header; "
                "pass header=False or names=[...], or header=True if it is one"
            )
        return self.header


def _looks_like_data(header: list[str], rows: list[list[str]]) -> bool:
    """Whether it has a number or a date; or, in a file with none, half its cells come again below."""
    rows = [row for row in rows if [cell.strip('\ufeff "') for cell in row] != header]
    if any(map(_NUMBER_OR_DATE.fullmatch, itertools.chain(header, *rows))):
        return any(map(_NUMBER_OR_DATE.fullmatch, header))
    columns = itertools.zip_longest(*rows)
    return 2 * sum(name in cells for name, cells in zip(header, columns, strict=False) if name) >= len(header)


def _titles(records: list[Record]) -> int:
    """The leading lines of one cell above a wider table, which cannot be its header."""
    rows = [[cell.strip() for cell in record.cells] for record in records]
    count = next((number for number, row in enumerate(rows) if any(row[1:])), 0)
    # Above two columns, "a," may as well be a header that lacks a name.
    is_wider = len(rows[count]) > 2 or all(len(row) == 1 for row in rows[:count])
    is_steady = len(rows) > count + 1 and len(rows[count + 1]) == len(rows[count])
    return count if is_wider and is_steady and all(rows[count][:2]) else 0
