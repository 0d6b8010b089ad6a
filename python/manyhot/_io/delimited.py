"""CSV and TSV. The cells are split as text; this checks that they form the table meant."""

import codecs
import collections
import csv
import itertools
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.running import Run
from manyhot._io import compute as pc
from manyhot._io.head import MAX_LINE_BYTES, STAND_IN, WRONG_ENCODING, Head, lines_of, splitter
from manyhot._io.opening import opened, whole_lines
from manyhot._io.options import Options
from manyhot._io.reader import Reader
from manyhot._io.source import alone, folded, shortened
from manyhot._io.spelling import MISSING_WORDS, Spelling, spellings, typed
from manyhot._io.totals import without_totals
from manyhot._io.values import Column, mapped

_SKIP = "if the file starts with a title or notes, pass skip= with their number of lines"
_QUOTE_CURES = (
    "correct it, or pass quote='' if quotes mean nothing, or escape='\\\\' if they are escaped by a backslash"
)


def _has_line_ends(table: pa.Table) -> bool:
    buffers = (chunk.buffers()[2] for cells in table.columns for chunk in cells.chunks)
    texts = (data.to_pybytes() for data in buffers if data is not None)
    return any(b"\n" in text or b"\r" in text for text in texts)


def _with_decimal_points(cells: Column) -> Column:
    """1.200,5 as 1200.5."""
    is_number = pc.match_substring_regex(
        cells, r"^[-+]?(\p{Sc} ?)?([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?(\p{Zs}?(\p{Sc}|%))?$"
    )
    return pc.if_else(is_number, pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", "."), cells)


def _are_row_numbers(cells: pa.ChunkedArray) -> bool:
    """Whether they count the rows of one or several frames, or some of them in any order."""
    column = typed(cells, *spellings(alone("", cells).table))
    if not pa.types.is_integer(column.type) or column.null_count:
        return column.null_count == len(column)
    numbers = column.to_numpy()
    steps = np.diff(numbers)
    are_runs = np.all((steps > 0) | (numbers[1:] <= 1)) and 2 * np.sum(steps == 1) >= len(steps)
    # Sparser numbers are likelier to be ids than a sample of rows.
    return are_runs or (len(np.unique(numbers)) == len(numbers) and numbers.max() < 100 * len(numbers))


class Delimited(Reader):
    textual = True

    def __init__(self, path: str, options: Options, run: Run) -> None:
        self.path = path
        self._run = run
        self.options = options
        head = Head(path, options)
        self.separator = head.separator
        self.has_header = head.has_header
        self.header = head.header
        self.first_line = head.first_line
        self.all_names = head.names
        self._lines_before_rows = head.lines_before_rows
        self._is_padded = head.is_padded
        self._quotes_are_sound = not options.quote
        if any(f"\\{options.quote}" in line for line in head.lines):
            self._check_quotes()
        # pandas and R write an index with no name. It is a column unless it only numbers the rows.
        self._has_index = not head.names[0] and sum(map(bool, head.names)) > 1
        first = next(self._records(), None) if self._has_index else None
        if first is not None and not _are_row_numbers(first.column(0)):
            self.all_names = ["column0", *head.names[1:]]
        self.names = [name for name in self.all_names if name]

    def _check_quotes(self) -> None:
        """Arrow lets a stray quote swallow rows. Python's slower reader does not, so it has the last word."""
        if self._quotes_are_sound:
            return
        with lines_of(self.path, self.options) as lines:
            lines, spent = itertools.tee(itertools.islice(lines, self._lines_before_rows, None))
            records = splitter(lines, self.separator, self.options, strict=True)
            done = 0
            try:
                for _ in records:
                    own = list(itertools.islice(spent, records.line_num - done))
                    are_rows = all(line.count(self.separator) == len(self.header) - 1 for line in own)
                    if len(own) > 1 and are_rows and len(own) * (len(self.header) - 1) > 2:
                        raise csv.Error
                    done = records.line_num
            except csv.Error:
                line = self._lines_before_rows + done + 1
                raise ValueError(
                    f"a quote in line {line} is not closed where its cell ends; {_QUOTE_CURES}"
                ) from None
        self._quotes_are_sound = True

    @contextmanager
    def _stream(self) -> Iterator[tuple[pa.NativeFile | str, str]]:
        """The bytes that Arrow is to split, and their encoding."""
        if self.separator != STAND_IN:
            with opened(self.path) as stream:
                yield stream, self.options.encoding
            return
        with tempfile.NamedTemporaryFile() as copy, lines_of(self.path, self.options) as lines:
            copy.writelines(line.encode() for line in lines)
            copy.flush()
            yield copy.name, "utf-8"

    def _refuse_row(self, row: "pa.csv.InvalidRow") -> ValueError:
        cure = _SKIP + "; otherwise correct that line, or pass separator= or quote="
        return ValueError(
            f"line {row.number} has {row.actual_columns} cells, and line {self.first_line} has "
            f"{row.expected_columns} ({shortened(self.header, 3)}); {cure}"
        )

    def _batches(self) -> Iterator[pa.Table]:
        """The core splits the lines for as long as they are plain, and Arrow the rest."""
        options = self.options
        done = self._lines_before_rows
        if (
            codecs.lookup(options.encoding).name == "utf-8"
            and options.escape is None
            and self.separator != STAND_IN
        ):
            quote = ord(options.quote) if options.quote else None
            for place, text in enumerate(whole_lines(self.path)):
                if place == 0:
                    head = re.match(rb"(?:[^\r\n]*+(?:\r\n?+|\n)){%d}" % done, text.data)
                    text = text[head.end() if head else len(text) :]
                cells = _core.split_plain(self._run, text, ord(self.separator), quote, len(self.all_names))
                if cells is None:
                    break
                table = pa.RecordBatchReader.from_stream(cells).read_all()
                done += table.num_rows
                yield table
            else:
                return
        for table in self._batches_after(done, self.keeps_empty_records and len(self.all_names) > 1):
            if not self._quotes_are_sound and _has_line_ends(table):
                self._check_quotes()
            yield table

    def _batches_after(self, lines: int, skips_blank_lines: bool) -> Iterator[pa.Table]:
        from pyarrow import csv as arrow

        options = self.options
        faults = []

        def on_fault(row: arrow.InvalidRow) -> str:
            if not row.text.strip(self.separator + " \t"):
                return "skip"
            faults.append(row)
            return "error"

        places = [str(position) for position in range(len(self.all_names))]
        parse = arrow.ParseOptions(
            delimiter=self.separator,
            quote_char=options.quote or False,
            escape_char=options.escape or False,
            newlines_in_values=True,
            ignore_empty_lines=skips_blank_lines,
            invalid_row_handler=on_fault,
        )
        text = dict.fromkeys(places, pa.string())
        convert = arrow.ConvertOptions(column_types=text, null_values=[""], strings_can_be_null=True)
        # Without threads Arrow is as fast, and knows the number of a faulty line.
        read = arrow.ReadOptions(
            use_threads=False,
            block_size=MAX_LINE_BYTES,
            skip_rows=lines,
            column_names=places,
        )
        try:
            with (
                self._stream() as (stream, read.encoding),
                arrow.open_csv(stream, read, parse, convert) as reader,
            ):
                yield from (pa.table(batch) for batch in reader)
        except (pa.ArrowInvalid, UnicodeError) as error:
            if faults and skips_blank_lines:
                # Only a reader that counts them can name the line.
                collections.deque(self._batches_after(lines, False), 0)
            if faults:
                if "\n" in faults[0].text:
                    self._check_quotes()
                raise self._refuse_row(faults[0]) from None
            if isinstance(error, UnicodeError) or "UTF8" in str(error):
                raise ValueError(WRONG_ENCODING.format(options.encoding)) from error
            if "straddl" in str(error):
                raise ValueError(
                    "a line is longer than 1 MiB, or a quote is never closed; pass quote=''"
                ) from error
            # Nothing after the header is a table with no rows.
            if not re.search("Empty CSV|Could not skip", str(error)):
                raise

    def _records(self) -> Iterator[pa.Table]:
        for table in self._batches():
            table = self._without_filler(self._trimmed(table) if self._is_padded else table)
            if self.separator == STAND_IN:
                table = mapped(
                    table, lambda _, cells: pc.replace_substring(cells, STAND_IN, self.options.separator)
                )
            if self.options.decimal == ",":
                table = mapped(table, lambda _, cells: _with_decimal_points(cells))
            yield table

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        for place, table in enumerate(without_totals(self._records)):
            self._check_unnamed(table)
            if place == 0 and self.has_header and self.options.header is None:
                self._check_second_header(table)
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
        if not self.keeps_empty_records and all(column.null_count for column in table.columns):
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

    def _check_unnamed(self, table: pa.Table) -> None:
        used = [
            place
            for place, name in enumerate(self.all_names)
            if not name and table.column(place).null_count < len(table) and (place or not self._has_index)
        ]
        if used:
            raise ValueError(
                f"column {used[-1] + 1} has values but no name in line {self.first_line} "
                f"({shortened(self.header, 3)}); {_SKIP}; otherwise pass names=[...]"
            )

    def _check_second_header(self, table: pa.Table) -> None:
        """Refuses first rows that have words, and no number, where all the later rows have numbers."""
        for extra in (1, 2):
            body = spellings(table.slice(extra, 1000))
            numeric = [place for place, kind in enumerate(body) if Spelling.EMPTY < kind < Spelling.TEXT]
            cells = [folded(table.column(place)[extra - 1].as_py() or "") for place in numeric]
            words = [cell for cell in cells if cell not in MISSING_WORDS]
            if words and not any(re.match(r"-?\.?\d", word) for word in words):
                raise ValueError(
                    f"line {self.first_line + extra} ({shortened(words, 4)}) looks like a second header "
                    "or a row "
                    f"of units; pass skip={self.first_line + extra} and names=[...], "
                    "or header=True if it is data"
                )
