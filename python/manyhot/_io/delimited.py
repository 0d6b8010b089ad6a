"""CSV and TSV. The core finds the header and splits the cells; this checks that they form the table meant."""

import contextlib
import io
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.types import Column, Floats
from manyhot._io import compute as pc
from manyhot._io.readers import Reader
from manyhot._io.source import MISSING_WORDS, Spelling, alone, folded, shortened, spellings, typed
from manyhot._io.values import mapped

# The lines that tell the layout, and the rows that tell what a column holds. More would slow each opening.
_HEAD_LINES = 50
_SAMPLE_ROWS = 1000
# What every first line of a file that is no CSV looks like.
_OTHER_FORMATS = {
    r"([-+]?[\d.]+( [^|,;\t]*)?)?\|[^|]* [^|]*(\|.*)?": "Vowpal Wabbit text; pass format='vw'",
    r"[-+]?[\d.]+\s+\d+:\S.*": "libffm or libsvm text; pass format='libffm' or format='libsvm'",
}
_WITH_DECIMAL_COMMA = r"^[-+]?(\p{Sc} ?)?([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?(\p{Zs}?(\p{Sc}|%))?$"
_TOTALS_TITLE = re.compile(r"\W*(grand |overall )?(totals?|sum)\W*", re.IGNORECASE)
# Without such a title, fewer numbers may add up to the next by chance.
_MIN_TERMS = 10
# The cells of a report are rounded, and its totals were taken before that.
_ROUNDING = 1e-3


class Delimited(Reader):
    textual = True

    def read_names(self) -> list[str]:
        options = self.options
        given = None if options.names is None else list(options.names)
        file = pa.input_stream(self.path, self.codec, buffer_size=1 << 16)
        with io.TextIOWrapper(file, options.encoding, newline="") as text:
            every = iter(lambda: text.readline(1 << 20), "")
            lines = list(itertools.islice(every, options.skip + _HEAD_LINES))
        head = [line.removeprefix("\ufeff") for line in lines[options.skip :]]
        if head and "\0" in head[0]:
            raise UnicodeError
        filled = list(filter(None, map(str.strip, head)))
        for pattern, advice in () if options.format or options.separator or given else _OTHER_FORMATS.items():
            if filled and all(re.fullmatch(pattern, line) for line in filled):
                raise ValueError(f"it looks like {advice}, or format='csv' if it is not")
        stated = vars(options) | {"names": given, "quote": options.quote or None}
        if (layout := _core.sniff_csv("".join(head), stated)) is None:
            return []
        self._layout = layout
        self._start = len("".join(lines[: layout["lines_before_rows"]]).encode())
        cells, line = layout["first_cells"], layout["first_line"]
        if given is not None and len(given) != len(cells):
            raise ValueError(f"names= has {len(given)} names, and line {line} has {len(cells)} cells")
        names = given or [name if layout["has_header"] else f"column{at}" for at, name in enumerate(cells)]
        # pandas and R write an index with no name. It is a column unless it only numbers the rows.
        self._has_index = not names[0] and sum(map(bool, names)) > 1
        if self._has_index and not _has_row_numbers(next(self._records(False))):
            names[0] = "column0"
        self._all_names = names
        return list(filter(None, names))

    def _records(self, keeps_empty_records: bool) -> Iterator[pa.Table]:
        """At least one table, and a last one that is empty."""
        reader = _core.CsvReader(self._layout, keeps_empty_records)
        for text in itertools.chain(self.blocks(self._start), [np.empty(0, np.uint8)]):
            table = pa.RecordBatchReader.from_stream(reader.read(self.run, text)).read_all()
            yield mapped(table, _with_decimal_points) if self.options.decimal == "," else table

    def tables(self, columns: Sequence[str], keeps_empty_records: bool = False) -> Iterator[pa.Table]:
        filled = filter(len, self._records(keeps_empty_records))
        for place, (table, later) in enumerate(itertools.pairwise(itertools.chain(filled, [pa.table({})]))):
            if not len(later) and self._ends_with_totals(table):
                table = table[:-1]
            self._check_unnamed(table)
            if place == 0 and self._layout["has_header"] and self.options.header is None:
                self._check_second_header(table)
            yield table.rename_columns(self._all_names)

    def _ends_with_totals(self, end: pa.Table) -> bool:
        """Whether a number in the last row sums those above. The file is read again only if it may."""
        is_titled = any(_TOTALS_TITLE.fullmatch(cells[-1].as_py() or "") for cells in end.columns)
        last, is_nonzero = _sums(end[-1:], is_titled)
        nearby, _ = _sums(end[-_SAMPLE_ROWS:-1], is_titled)
        most = np.inf if is_titled else last * (1 + _ROUNDING)
        suspects = np.flatnonzero((is_nonzero > 0) & (nearby <= most)).tolist()
        if not suspects:
            return False
        total, terms = np.sum([_sums(table.select(suspects), is_titled) for table in self._records(False)], 0)
        tolerance, least = (_ROUNDING, 2) if is_titled else (1e-9, _MIN_TERMS)
        return any((terms > least) & np.isclose(total - last[suspects], last[suspects], tolerance, atol=0))

    def _check_unnamed(self, table: pa.Table) -> None:
        for place, name in enumerate(self._all_names):
            if not name and table.column(place).null_count < len(table) and (place or not self._has_index):
                raise ValueError(
                    f"column {place + 1} has values but no name in line {self._layout['first_line']} "
                    f"({shortened(self._layout['first_cells'], 3)}); if the file starts with a title or "
                    "notes, pass skip= with their number of lines; otherwise pass names=[...]"
                )

    def _check_second_header(self, table: pa.Table) -> None:
        """Refuses first rows that have words, and no number, where all the later rows have numbers."""
        for row in (0, 1):
            below = spellings([table.slice(row + 1, _SAMPLE_ROWS)])
            numeric = [place for place, kind in enumerate(below) if Spelling.EMPTY < kind < Spelling.TEXT]
            cells = [folded(table.column(place)[row].as_py() or "") for place in numeric]
            words = [cell for cell in cells if cell not in MISSING_WORDS]
            if words and not any(re.match(r"-?\.?\d", word) for word in words):
                line = self._layout["first_line"] + row + 1
                raise ValueError(
                    f"line {line} ({shortened(words, 4)}) looks like a second header or a row of units; "
                    f"pass skip={line} and names=[...], or header=True if it is data"
                )


def _with_decimal_points(_: str, cells: Column) -> Column:
    """1.200,5 as 1200.5."""
    pointed = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
    return pc.if_else(pc.match_substring_regex(cells, _WITH_DECIMAL_COMMA), pointed, cells)


def _has_row_numbers(table: pa.Table) -> bool:
    """Whether its first column counts the rows of one or several frames, or some of them in any order."""
    column = typed(table.select([0])).column(0)
    if not pa.types.is_integer(column.type) or column.null_count:
        return column.null_count == len(column)
    numbers = column.to_numpy()
    steps = np.diff(numbers)
    are_runs = np.all((steps > 0) | (numbers[1:] <= 1)) and 2 * np.sum(steps == 1) >= len(steps)
    # Sparser numbers are likelier to be ids than a sample of rows.
    return are_runs or (len(np.unique(numbers)) == len(numbers) and numbers.max() < 100 * len(numbers))


def _sums(table: pa.Table, are_signed: bool) -> Floats:
    """Each column's sum, and its count of numbers that are not 0. Both are NaN unless it holds numbers."""
    sums = np.full((2, table.num_columns), np.nan)
    for place, cells in enumerate(table.columns):
        with contextlib.suppress(ValueError):
            numbers = np.nan_to_num(_core.numbers(alone("", cells)), posinf=0, neginf=0)
            # Numbers of both signs often add up to the next, so without a title their sizes must.
            sums[:, place] = np.sum(numbers if are_signed else np.abs(numbers)), np.count_nonzero(numbers)
    return sums
