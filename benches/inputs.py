"""Each contestant's input, made once and kept on disk, outside every timer."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.feather

THREADS = int(os.environ.get("MANYHOT_THREADS", 2))
AD_COLUMNS = ["C14", "C15", "C16", "C17", "C18"]
FOLDER = Path(os.environ.get("MANYHOT_BENCH", Path(__file__).parent.parent / ".bench"))


def cached(name: str, write: Callable[[Path], object]) -> str:
    path = FOLDER / name
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        write(path.with_name(f"draft-{name}"))
        path.with_name(f"draft-{name}").rename(path)
    return str(path)


def _table(name: str, make: Callable[[], pa.Table]) -> pa.Table:
    def write(path: Path) -> None:
        pa.feather.write_feather(make(), path, compression="uncompressed", chunksize=2**31 - 1)

    return pa.feather.read_table(cached(f"{name}.arrow", write), memory_map=False)


def clicks(rows: int) -> pa.Table:
    return _table(f"clicks-{rows}", lambda: mh.datasets.clicks(rows))


def split_clicks(rows: int) -> tuple[pa.Table, pa.Table]:
    """`rows` to train on, and the tenth as many that follow them."""
    table = clicks(rows + rows // 10)
    return table[:rows], table[rows:]


def relabelled_clicks(rows: int, classes: int | None = None) -> pa.Table:
    """The columns of `clicks`, whose `label` is a number or one of some classes, and follows four of them."""
    table, rng = clicks(rows).drop_columns(["click"]), np.random.default_rng(0)
    scores = np.zeros((rows, classes or 1))
    for name in ("site_id", "app_id", "device_model", "C14"):
        values, codes = np.unique(table[name].to_numpy(), return_inverse=True)
        scores += rng.normal(0, 0.5, (len(values), scores.shape[1]))[codes]
    # With Gumbel noise, the largest score is a draw from their softmax.
    noisy = scores + rng.gumbel(size=scores.shape)
    return table.append_column("label", [noisy.argmax(axis=1) if classes else noisy[:, 0]])


class Request(NamedTuple):
    context: dict
    candidates: pa.Table
    # The same, as whole rows.
    rows: pa.Table


def request(log: pa.Table, number: int) -> Request:
    """200 ads for one visit."""
    part = log.drop_columns(["click"])[200 * number :][:200]
    candidates = part.select(AD_COLUMNS)
    context = part.drop_columns(AD_COLUMNS)[:1].to_pylist()[0]
    rows = pa.Table.from_pylist([context | row for row in candidates.to_pylist()], part.schema)
    return Request(context, candidates, rows)


def plays(events: int) -> pa.Table:
    return _table(f"plays-{events}", lambda: mh.datasets.plays(events)).rename_columns(
        ["user", "item", "value"]
    )


def write_csv(path: Path, table: pa.Table) -> None:
    pa.csv.write_csv(table, path, pa.csv.WriteOptions(quoting_style="none"))


def csv(name: str, table: pa.Table) -> str:
    return cached(f"{name}.csv", lambda path: write_csv(path, table))


def _write_lines(path: Path | str, columns: list[pa.ChunkedArray]) -> None:
    lines = pa.table({"line": pc.binary_join_element_wise(*columns, " ")})
    pa.csv.write_csv(lines, path, pa.csv.WriteOptions(include_header=False, quoting_style="none"))


def _prefixed(prefix: str, column: pa.ChunkedArray, suffix: str = "") -> pa.ChunkedArray:
    return pc.binary_join_element_wise(prefix, column.cast(pa.string()), suffix, "")


def _positive(table: pa.Table, label: str) -> np.ndarray:
    return pc.equal(table[label], pc.max(table[label])).to_numpy()


def write_vw(path: Path | str, table: pa.Table, label: str) -> None:
    """Vowpal Wabbit's text, with the short feature names that it parses fastest."""
    labels = pa.array(np.where(_positive(table, label), "1 |", "-1 |"))
    features = table.drop_columns([label]).columns
    _write_lines(path, [labels, *(_prefixed(chr(97 + at), column) for at, column in enumerate(features))])


def write_ffm(paths: list[str], tables: list[pa.Table], label: str, min_count: int, fields: bool) -> None:
    """libffm or libsvm text. Values rarer than `min_count` in the first table share an index."""
    lines = [[pa.array(np.where(_positive(table, label), "1", "0"))] for table in tables]
    offset = 0
    for field, name in enumerate(name for name in tables[0].column_names if name != label):
        counts = pc.value_counts(tables[0][name])
        common = counts.field("values").filter(pc.greater_equal(counts.field("counts"), min_count))
        for columns, table in zip(lines, tables, strict=True):
            index = pc.add(pc.index_in(table[name], common).fill_null(len(common)), offset)
            columns.append(_prefixed(f"{field}:" if fields else "", index, ":1"))
        offset += len(common) + 1
    for path, columns in zip(paths, lines, strict=True):
        _write_lines(path, columns)


def ffm_files(rows: int, fields: bool) -> tuple[str, str]:
    suffix = "ffm" if fields else "svm"
    test = str(FOLDER / f"test-{rows}.{suffix}")

    def write(path: Path) -> None:
        write_ffm([str(path), test], list(split_clicks(rows)), "click", 10, fields)

    return cached(f"train-{rows}.{suffix}", write), test


@contextlib.contextmanager
def printing_to(path: Path | str) -> Iterator[None]:
    """Catches what a peer's C++ prints."""
    saved = os.dup(1)
    with open(path, "w") as log:
        os.dup2(log.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(saved, 1)
            os.close(saved)
