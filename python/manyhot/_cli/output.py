"""Tables out, to a file or to standard output, whole or not at all."""

import csv
import io
import itertools
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from manyhot._base.writing import replacing
from manyhot._io import compute as pc
from manyhot._io.formats import format_of
from manyhot._io.values import is_text, plain

_CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}


def check_target(path: str | None, inputs: Iterable[str]) -> None:
    """Refuses, before any work is done, a path that could not or should not be written."""
    if path is None:
        return
    if os.path.isdir(path) or not Path(path).absolute().parent.is_dir():
        raise ValueError(f"cannot write '{path}': name a file in a folder that exists")
    if os.path.isfile(path) and any(
        os.path.isfile(given) and os.path.samefile(path, given) for given in inputs
    ):
        raise ValueError(f"'{path}' is an input too, and would be lost; name another file")


def _write_text(tables: Iterator[pa.Table], sink: Any, separator: str) -> None:
    from pyarrow import csv as arrow

    warned = False
    for position, table in enumerate(tables):
        if not position:
            header = io.StringIO()
            csv.writer(header, delimiter=separator, lineterminator="\n").writerow(table.column_names)
            sink.write(header.getvalue().encode())
        table = pa.table(list(map(plain, table.columns)), table.column_names)
        texts = [column for column in table.columns if is_text(column.type)]
        if not warned and any(_any_match(column, r"^([=@]|[-+].*[(!|])") for column in texts):
            warnings.warn(
                "some ids look like formulas; import this file into a spreadsheet as text, or write Parquet",
                stacklevel=1,
            )
            warned = True
        # Arrow quotes all text or none, and most ids need none.
        quoting = "needed" if any(_any_match(column, f'["\r\n{separator}]') for column in texts) else "none"
        arrow.write_csv(
            table, sink, arrow.WriteOptions(include_header=False, delimiter=separator, quoting_style=quoting)
        )


def _any_match(column: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def write_tables(tables: Iterable[pa.Table], path: str | None) -> None:
    """Writes one or more tables with the same columns, in the format that the path's suffix names."""
    rest = iter(tables)
    first = next(rest)
    if len(set(first.column_names)) < first.num_columns:
        raise ValueError(f"two of the output's columns would share a name: {first.column_names}")
    every = itertools.chain([first], (table.cast(first.schema) for table in rest))
    if path is None or path == "-":
        with tempfile.TemporaryFile() as spool:
            _write_text(every, spool, ",")
            spool.seek(0)
            shutil.copyfileobj(spool, sys.stdout.buffer)
        return
    kind = format_of(path)
    suffixes = Path(path.lower()).suffixes
    if kind not in ("csv", "parquet", "arrow"):
        raise ValueError(f"cannot write '{path}': name a .csv, .tsv, .parquet or .arrow file")
    with replacing(path) as file:
        if kind == "csv":
            codec = _CODECS.get(suffixes[-1]) if suffixes else None
            with pa.output_stream(os.fdopen(os.dup(file.fileno()), "wb"), compression=codec) as sink:
                _write_text(every, sink, "\t" if ".tsv" in suffixes else ",")
            return
        from pyarrow import parquet

        with (parquet.ParquetWriter if kind == "parquet" else pa.ipc.new_file)(file, first.schema) as writer:
            for table in every:
                writer.write_table(table)
