"""CSV and TSV. Arrow splits the cells, all as text; this checks that they form the table meant."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from manyhot._io import compute as pc
from manyhot._io.options import Options
from manyhot._io.source import folded, shortened
from manyhot._io.spelling import Spelling, spellings

MAX_LINE_BYTES = 1 << 20
_SEPARATORS = ",\t;|"
_NUMERAL = re.compile(r"-?\d+([.,]\d+)?")
_SKIP = "if the file starts with a title or notes, pass skip= with their number of lines"
_ENCODING = (
    "it is not {} text; pass encoding=, such as 'cp1252' or 'utf-16', or format= if it is no text file"
)


class Delimited:
    def __init__(self, path: str, options: Options) -> None:
        self.path = path
        self.options = options
        lines = self._first_lines()
        filled = [number for number, line in enumerate(lines) if line.strip(_SEPARATORS + ' "\r\n')]
        if not filled:
            raise ValueError(
                "it is empty" if not options.skip else f"it has nothing after skip={options.skip} lines"
            )
        self.has_header = options.names is None if options.header is None else options.header
        lines = [lines[number] for number in filled]
        self.separator = options.separator or self._separator(lines)
        titles = self._titles(lines) if self.has_header else 0
        self.first_line = options.skip + filled[titles] + 1
        lines = lines[titles:]
        rows = [self._cells(line, self.separator) for line in lines[:2]]
        self.padded = any(len(row) > 1 and all(cell != cell.strip() for cell in row[1:]) for row in rows)
        self.header = [cell.strip() for cell in self._cells(lines[0], self.separator, trim=True)]
        self.all_names = self._names()
        self.names = [name for name in self.all_names if name]

    def _first_lines(self) -> list[str]:
        encoding = self.options.encoding
        with io.TextIOWrapper(pa.input_stream(self.path, buffer_size=1 << 16), encoding, newline="") as text:
            try:
                every = iter(lambda: text.readline(MAX_LINE_BYTES), "")
                lines = [
                    line.removeprefix("\ufeff")
                    for line in itertools.islice(every, self.options.skip, self.options.skip + 50)
                ]
            except UnicodeError as error:
                raise ValueError(_ENCODING.format(encoding)) from error
        if lines and "\0" in lines[0]:
            raise ValueError(_ENCODING.format(encoding))
        return lines

    def _cells(self, line: str, separator: str, trim: bool = False) -> list[str]:
        quote = self.options.quote
        rules: Any = {"quotechar": quote} if quote else {"quoting": csv.QUOTE_NONE}
        try:
            return next(
                csv.reader([line], delimiter=separator, skipinitialspace=trim and separator != " ", **rules)
            )
        except csv.Error as error:
            raise ValueError(f"one of its first lines cannot be split ({error}); pass separator=") from error

    def _separator(self, lines: list[str]) -> str:
        """The one that splits the first line most; of several, one that splits the next lines alike."""
        for line in lines:
            counts = {separator: len(self._cells(line, separator)) for separator in _SEPARATORS}
            steady = {
                mark: all(len(self._cells(other, mark)) == counts[mark] for other in lines) for mark in counts
            }
            found = [mark for mark in counts if counts[mark] > 1]
            if found:
                return max(found, key=lambda mark: (steady[mark], counts[mark]))
        if re.match(r"\S+\s+\d+:\S", lines[0]):
            raise ValueError("it looks like libffm or libsvm text; pass format='libffm' or format='libsvm'")
        return ","

    def _titles(self, lines: list[str]) -> int:
        """The leading lines of one cell above a wider table, which cannot be its header."""
        rows = [[cell.strip() for cell in self._cells(line, self.separator)] for line in lines]
        count = next((number for number, row in enumerate(rows) if any(row[1:])), 0)
        # Above two columns, "a," may as well be a header that lacks a name.
        wider = len(rows[count]) > 2 or all(len(row) == 1 for row in rows[:count])
        steady = len(rows) > count + 1 and len(rows[count + 1]) == len(rows[count])
        return count if wider and steady and all(rows[count][:2]) else 0

    def _names(self) -> list[str]:
        given = self.options.names
        width = len(self.header)
        if given is not None and len(given) != width:
            raise ValueError(f"names= has {len(given)} names, and line {self.first_line} has {width} cells")
        if given is not None or not self.has_header:
            return list(given or (f"column{position}" for position in range(width)))
        if self.options.header is None and any(_NUMERAL.fullmatch(name) for name in self.header):
            raise ValueError(
                f"line {self.first_line} ({shortened(self.header, 5)}) looks like data, not a header; "
                "pass header=False or names=[...], or header=True if it is one"
            )
        return self.header

    def _refuse_row(self, row: Any) -> ValueError:
        cure = _SKIP + "; otherwise correct that line, or pass separator= or quote="
        return ValueError(
            f"line {row.number} has {row.actual_columns} cells, and line {self.first_line} has "
            f"{row.expected_columns} ({shortened(self.header, 3)}); {cure}"
        )

    def _batches(self) -> Iterator[pa.Table]:
        from pyarrow import csv as arrow

        options = self.options
        faults = []

        def on_fault(row: Any) -> str:
            if not row.text.strip(self.separator + " \t"):
                return "skip"
            faults.append(row)
            return "error"

        places = [str(position) for position in range(len(self.all_names))]
        skipped = self.first_line - 1 + self.has_header
        # Without threads Arrow is as fast, and knows the number of a faulty line.
        read = arrow.ReadOptions(
            use_threads=False,
            block_size=MAX_LINE_BYTES,
            skip_rows=skipped,
            column_names=places,
            encoding=options.encoding,
        )
        parse = arrow.ParseOptions(
            delimiter=self.separator,
            quote_char=options.quote or False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_fault,
        )
        text = dict.fromkeys(places, pa.string())
        convert = arrow.ConvertOptions(column_types=text, null_values=[""], strings_can_be_null=True)
        try:
            with arrow.open_csv(self.path, read, parse, convert) as reader:
                yield from (pa.table(batch) for batch in reader)
        except (pa.ArrowInvalid, UnicodeError) as error:
            if faults:
                raise self._refuse_row(faults[0]) from None
            if isinstance(error, UnicodeError) or "UTF8" in str(error):
                raise ValueError(_ENCODING.format(options.encoding)) from error
            if "straddl" in str(error):
                raise ValueError(
                    "a line is longer than 1 MiB, or a quote is never closed; pass quote=''"
                ) from error
            # Nothing after the header is a table with no rows.
            if not re.search("Empty CSV|Could not skip", str(error)):
                raise

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        checked = False
        for table in self._batches():
            table = self._without_filler(self._trimmed(table) if self.padded else table)
            self._check_unnamed(table, warn=not checked)
            self._check_quotes(table)
            if self.options.decimal == ",":
                cells = [
                    pc.replace_substring_regex(column, r"^(-?\d+),(\d+)$", r"\1.\2")
                    for column in table.columns
                ]
                table = pa.table(cells, table.column_names)
            if not checked and self.has_header and self.options.header is None:
                self._check_second_header(table)
            checked = True
            yield table.rename_columns(self.all_names).select(columns)

    def _trimmed(self, table: pa.Table) -> pa.Table:
        columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
        if self.options.quote and any(
            pc.any(pc.starts_with(cells, self.options.quote)).as_py() for cells in columns
        ):
            raise ValueError(
                "it has spaces between its separators and its quotes; remove them, or pass quote=''"
            )
        return pa.table(
            [pc.if_else(pc.equal(cells, ""), None, cells) for cells in columns], table.column_names
        )

    def _without_filler(self, table: pa.Table) -> pa.Table:
        """Drops the rows that are empty, and those that repeat the header, as where files were joined."""
        if all(column.null_count for column in table.columns):
            table = table.filter(
                np.logical_or.reduce([column.is_valid().to_numpy() for column in table.columns])
            )
        place = next((place for place, name in enumerate(self.header) if name), 0)
        if self.has_header and len(self.header) > 1:
            suspects = pc.indices_nonzero(pc.ends_with(table.column(place), self.header[place])).to_numpy()
            if len(suspects):
                rows = table.take(suspects).to_pylist()
                cells = [[(cell or "").strip('\ufeff "') for cell in row.values()] for row in rows]
                kept = np.ones(table.num_rows, bool)
                kept[suspects] = [row != self.header for row in cells]
                table = table.filter(kept)
        return table

    def _check_unnamed(self, table: pa.Table, warn: bool) -> None:
        used = [
            place
            for place, name in enumerate(self.all_names)
            if not name and table.column(place).null_count < len(table)
        ]
        if used == [0] and len(self.names) > 1:
            if warn:
                warnings.warn(
                    f"the first column of '{self.path}' has no name, as an index, and is left out; "
                    "pass names= and header=True to keep it",
                    stacklevel=2,
                )
        elif used:
            raise ValueError(
                f"column {used[-1] + 1} has values but no name in line {self.first_line} "
                f"({shortened(self.header, 3)}); {_SKIP}; otherwise pass names=[...]"
            )

    def _check_quotes(self, table: pa.Table) -> None:
        """A stray quote in the last column swallows whole rows, with no miscount to give it away."""
        cells = table.column(table.num_columns - 1)
        width = len(self.all_names)
        buffers = (chunk.buffers()[2] for chunk in cells.chunks)
        if width > 1 and any(data is not None and b"\n" in data.to_pybytes() for data in buffers):
            for cell in cells.filter(pc.match_substring(cells, "\n")).to_pylist():
                first, *later = cell.strip().splitlines() or [""]
                if later and all(line.count(self.separator) == width - 1 for line in later) and width > 2:
                    raise ValueError(
                        f"the quote before {first[:40]!r} is not closed on its line; correct it, "
                        "or pass quote=''"
                    )

    def _check_second_header(self, table: pa.Table) -> None:
        """Refuses first rows that have words, and no number, where all the later rows have numbers."""
        for extra in (1, 2):
            body = spellings(table.slice(extra, 1000))
            numeric = [place for place, kind in enumerate(body) if Spelling.EMPTY < kind < Spelling.TEXT]
            cells = [folded(table.column(place)[extra - 1].as_py() or "") for place in numeric]
            words = [cell for cell in cells if cell not in ("", "na", "n/a", "nan", "null", "none")]
            if words and not any(re.match(r"-?\.?\d", word) for word in words):
                raise ValueError(
                    f"line {self.first_line + extra} ({shortened(words, 4)}) looks like a second header "
                    "or a row "
                    f"of units; pass skip={self.first_line + extra} and names=[...], "
                    "or header=True if it is data"
                )
