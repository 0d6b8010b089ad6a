"""A table that lies in the object store, and row ranges of it. The driver holds only references."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import pyarrow as pa
import ray

from manyhot._base.types import Name, Paths
from manyhot._io.files import Files
from manyhot._io.frames import is_paths
from manyhot._io.source import Source, Spelling, Window, rebatched, spellings, without_index
from manyhot.ray._cluster import Cluster

# A Dataset, or files that every node can read.
ClusterData: TypeAlias = ray.data.Dataset | Paths | Files


class Block(NamedTuple):
    reference: ray.ObjectRef
    first_row: int
    rows: int


def _rows_of(table: pa.Table) -> int:
    return table.num_rows


def _numbered(references: list[ray.ObjectRef], counts: list[int]) -> list[Block]:
    return list(map(Block, references, itertools.accumulate(counts, initial=0), counts))


class Shard(Source):
    """The rows from `start` to `end`, numbered as in the whole table."""

    title = "the data"

    def __init__(
        self, names: Sequence[str], blocks: list[Block], start: int, end: int, like: Files | None = None
    ) -> None:
        super().__init__(names)
        self.blocks = [
            block for block in blocks if max(start, block.first_row) < min(end, block.first_row + block.rows)
        ]
        self.start = start
        self.end = end
        self._like = like
        if like is not None:
            self.textual = like.textual
            self.read_like(like)

    def find(self, name: str | int) -> str | None:
        return super().find(name) if self._like is None else self._like.find(name) or super().find(name)

    def part(self, start: int, end: int) -> "Shard":
        return Shard(self.names, self.blocks, start, end, self._like)

    def with_blocks(self, references: list[ray.ObjectRef], cluster: Cluster) -> "Shard":
        """The same columns, with other rows."""
        counts = list(cluster.map(_rows_of, ((reference,) for reference in references)))
        return Shard(self.names, _numbered(references, counts), 0, sum(counts), self._like)

    def split(self, count: int) -> list["Shard"]:
        """Up to `count` consecutive parts, of equal size and none empty."""
        cuts = sorted({self.start + (self.end - self.start) * part // count for part in range(count + 1)})
        return [self.part(start, end) for start, end in itertools.pairwise(cuts)]

    def windows(self, columns: Sequence[str]) -> Iterator[Window]:
        def tables() -> Iterator[pa.Table]:
            for block in self.blocks:
                start = max(self.start - block.first_row, 0)
                end = self.end - block.first_row
                table = self.selected(ray.get(block.reference)[start:end], columns)
                yield table if self._like is None else self._like.as_meant(table)

        return (Window(table, self.start + first) for table, first in rebatched(tables(), columns))


def as_files(data: ClusterData) -> Files | None:
    if isinstance(data, ray.data.Dataset):
        return None
    if not is_paths(data) and not isinstance(data, Files):
        raise TypeError(
            f"expected the paths of files or a Ray Dataset, not {type(data).__name__}; "
            "see ray.data.from_arrow and ray.data.from_pandas"
        )
    return data if isinstance(data, Files) else Files(data)


def read_file(files: Files, columns: Sequence[str]) -> Iterator[pa.Table]:
    # Ray knows a task that streams by its being a generator function.
    for table, _ in files.verbatim(columns):
        yield table


class Survey(NamedTuple):
    rows: int
    spellings: list[Spelling]


def _survey(table: pa.Table, textual: bool) -> Survey:
    return Survey(table.num_rows, spellings([table]) if textual else [])


def header_of(dataset: ray.data.Dataset) -> Source:
    """By the first row, since Ray's schema is that of the first block, which may be empty or from pandas."""
    for first in dataset.limit(1).iter_batches(batch_format="pyarrow", batch_size=1):
        return Source(without_index(first.column_names), first.schema)
    return Source(dataset.columns() or [])


def in_order(dataset: ray.data.Dataset) -> ray.data.Dataset:
    """A dataset with the same rows, whose blocks keep their order."""
    ordered = ray.data.Dataset.copy(dataset, _deep_copy=True)
    ordered.context.execution_options.preserve_order = True
    return ordered


class OpenedData(NamedTuple):
    data: ray.data.Dataset | Files
    header: Source


def opened(data: ClusterData) -> OpenedData:
    files = as_files(data)
    return OpenedData(data, header_of(data)) if files is None else OpenedData(files, files)


def load(
    given: OpenedData, cluster: Cluster, wanted: Sequence[Name] | None = None, beside: Shard | None = None
) -> Shard:
    """Reads the `wanted` columns on the cluster; or all, with those of `beside` that a format leaves out."""
    data, header = given
    files = as_files(data)
    names = header.flat_names() if wanted is None else list(dict.fromkeys(map(header.resolve, wanted)))
    if beside is not None and header.may_lack(beside.names):
        names = list(dict.fromkeys(names + beside.names))
    if files is None:
        dataset = in_order(data).select_columns(header.outer_columns(names))
        if header.fields:
            flattened = functools.partial(header.selected, columns=names)
            dataset = dataset.map_batches(flattened, batch_format="pyarrow", batch_size=None)
        references = dataset.to_arrow_refs()
    else:
        streams = cluster.start(read_file, ((part, names) for part in files.one_by_one()))
        references = [reference for stream in streams for reference in stream]
    surveys = list(cluster.map(_survey, ((reference, header.textual) for reference in references)))
    counts = [survey.rows for survey in surveys]
    if not sum(counts):
        raise ValueError("the data has no rows to fit on")
    if files is not None and files.textual:
        # No file can tell alone whether a column is numbers.
        by_column = zip(*(survey.spellings for survey in surveys), strict=True)
        files.spellings |= dict(zip(names, map(max, by_column), strict=True))
    return Shard(names, _numbered(references, counts), 0, sum(counts), files)
