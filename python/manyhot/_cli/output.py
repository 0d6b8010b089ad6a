"""Tables out, to a file or to standard output, whole or not at all."""

import csv
import functools
import io
import itertools
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

import click
import pyarrow as pa

from manyhot._base.writing import write_atomically
from manyhot._cli.cells import escaped, printable
from manyhot._cli.options import Command
from manyhot._io import compute as pc
from manyhot._io.files import format_of
from manyhot._io.values import is_text

_CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}


class Output(NamedTuple):
    """A file, or else standard output."""

    path: str | None
    # Whether text that a spreadsheet would run is written as it is.
    is_verbatim: bool


def writes_table(command: Command) -> Command:
    """Adds --out and --verbatim; the command gets `out`."""

    @click.option(
        "--out",
        metavar="FILE",
        help="A .csv, .tsv, .parquet or .arrow file; by default CSV on standard output.",
    )
    @click.option(
        "--verbatim", is_flag=True, help="In CSV, put no ' before text that a spreadsheet would run."
    )
    @functools.wraps(command)
    def writing(out: str | None, verbatim: bool, **arguments: object) -> None:
        command(out=Output(out, verbatim), **arguments)

    return writing


def beside(left: pa.Table, right: pa.Table) -> pa.Table:
    return pa.table([*left.columns, *right.columns], left.column_names + right.column_names)


def _write_text(tables: Iterator[pa.Table], sink: IO[bytes], separator: str, is_verbatim: bool) -> None:
    from pyarrow import csv as arrow

    any_escaped = False
    for position, table in enumerate(tables):
        given = [pa.chunked_array([table.column_names]), *map(printable, table.column_names, table.columns)]
        names, *columns = written = given if is_verbatim else list(map(escaped, given))
        any_escaped |= any(is_text(old.type) and old != new for old, new in zip(given, written, strict=True))
        if not position:
            header = io.StringIO()
            csv.writer(header, delimiter=separator, lineterminator="\n").writerow(names.to_pylist())
            sink.write(header.getvalue().encode())
        # Arrow quotes all text or none, and most ids need none. A spreadsheet may split at other separators.
        special = f'["\r\n{separator}]|[,;\t] *[-+=@]'
        needs_quotes = any(_any_match(column, special) for column in columns if is_text(column.type))
        options = arrow.WriteOptions(
            include_header=False, delimiter=separator, quoting_style="needed" if needs_quotes else "none"
        )
        # For an empty chunk, Arrow writes out whatever its buffer holds.
        for batch in filter(len, pa.table(columns, table.column_names).to_batches()):
            arrow.write_csv(batch, sink, options)
    if any_escaped:
        warnings.warn(
            "text that a spreadsheet would run got a ' before it; --verbatim and Parquet leave it as it is",
            stacklevel=1,
        )


def _any_match(column: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def write_tables(tables: Iterable[pa.Table], out: Output) -> None:
    """Writes one or more tables with the same columns, in the format that the path's suffix names."""
    path = out.path
    rest = iter(tables)
    first = next(rest)
    if len(set(first.column_names)) < first.num_columns:
        raise ValueError(f"two of the output's columns would share a name: {first.column_names}")
    every = itertools.chain([first], (table.cast(first.schema) for table in rest))
    if path is None or path == "-":
        with tempfile.TemporaryFile() as spool:
            _write_text(every, spool, ",", out.is_verbatim)
            spool.seek(0)
            shutil.copyfileobj(spool, sys.stdout.buffer)
        return
    kind = format_of(path)
    suffixes = Path(path.lower()).suffixes
    if kind not in ("csv", "parquet", "arrow"):
        raise ValueError(f"cannot write '{path}': name a .csv, .tsv, .parquet or .arrow file")

    def write_to(file: BinaryIO) -> None:
        if kind == "csv":
            codec = _CODECS.get(suffixes[-1]) if suffixes else None
            with pa.output_stream(os.fdopen(os.dup(file.fileno()), "wb"), compression=codec) as sink:
                _write_text(every, sink, "\t" if ".tsv" in suffixes else ",", out.is_verbatim)
            return
        from pyarrow import parquet

        with (parquet.ParquetWriter if kind == "parquet" else pa.ipc.new_file)(file, first.schema) as writer:
            for table in every:
                writer.write_table(table)

    write_atomically(path, write_to)
