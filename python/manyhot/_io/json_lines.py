"""JSON Lines. DuckDB parses them; each key's type is set here, so that no id is rounded or retyped."""

import glob
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import pyarrow as pa

from manyhot._io.opening import codec_of, opened
from manyhot._io.reader import EmptyFileError, Reader

# For each key, in order of first appearance, the fields of a `Survey`.
_SURVEY = r"""
with cells as (
    select line, id, key, type = 'ARRAY' as is_list, value::varchar as text,
        case when type = 'ARRAY' then json_type(value, '$[*]') else [type] end as kinds
    from (select row_number() over () as line, json from objects), json_each(json)
), measured as (
    select *, case when length(text) > 15 and not list_contains(kinds, 'VARCHAR')
        then regexp_extract_all(text, '(?:^|[\[,])(-?\d{16,})(?:$|[,\]])', 1) end as long_wholes
    from cells
)
select key, bool_or(is_list), bool_or(not is_list and kinds <> ['NULL']),
    list_distinct(flatten(list(distinct list_distinct(kinds)))),
    bool_or(length(long_wholes) > 0),
    bool_or(list_contains([try_cast(whole as bigint) is null for whole in long_wholes], true))
from measured group by key order by min(line * 1000000 + id)
"""


class Survey(NamedTuple):
    """What the values of one key are."""

    name: str
    has_lists: bool
    has_others: bool
    kinds: list[str]
    has_long_wholes: bool | None
    has_huge_wholes: bool | None

    def sql_type(self) -> str | None:
        """None where all the values are null."""
        kinds = set(self.kinds) - {"NULL"}
        if self.has_lists and self.has_others:
            return "VARCHAR"
        if not kinds and not self.has_lists:
            return None
        if kinds == {"BOOLEAN"}:
            item = "BOOLEAN"
        elif kinds and kinds <= {"BIGINT", "UBIGINT"} and not self.has_huge_wholes:
            item = "BIGINT"
        elif kinds and kinds <= {"BIGINT", "UBIGINT", "DOUBLE"} and not self.has_long_wholes:
            item = "DOUBLE"
        else:
            item = "VARCHAR"
        return item + "[]" * self.has_lists


class JsonLines(Reader):
    omits_empty_columns = True

    def __init__(self, path: str) -> None:
        self.path = path
        with self._connected() as (connection, options):
            objects = connection.read_json(**options, records="false", columns={"json": "JSON"})
            objects.create_view("objects")
            if objects.filter("json_type(json) <> 'OBJECT'").limit(1).fetchall():
                raise ValueError("it is not JSON Lines, one object a line")
            surveys = [Survey(*row) for row in connection.sql(_SURVEY).fetchall()]
        if not surveys:
            raise EmptyFileError
        self.names = [survey.name for survey in surveys]
        self._types = {survey.name: kind for survey in surveys if (kind := survey.sql_type())}

    @contextmanager
    def _connected(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        """A connection, and the arguments that name the file to it."""
        import duckdb

        codec = codec_of(self.path)
        with duckdb.connect() as connection, tempfile.NamedTemporaryFile() as spare:
            options: dict[str, Any] = {
                "path_or_buffer": glob.escape(self.path),
                "compression": codec or "uncompressed",
            }
            if codec == "bz2":
                with opened(self.path) as stream:
                    shutil.copyfileobj(stream, spare)
                spare.flush()
                options = {"path_or_buffer": spare.name, "compression": "uncompressed"}
            try:
                yield connection, options | {"hive_partitioning": False}
            except duckdb.Error as error:
                problem = str(error).splitlines()[0]
                raise ValueError(f"it is not JSON Lines, one object a line: {problem}") from error

    def tables(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        # Any key will do to count the rows.
        types = {name: self._types[name] for name in columns if name in self._types} or {
            self.names[0]: "JSON"
        }
        with self._connected() as (connection, options):
            relation = connection.read_json(**options, records="true", columns=types)
            for batch in pa.RecordBatchReader.from_stream(relation):
                found = dict(zip(types, batch.columns, strict=True))
                cells = [found[name] if name in self._types else pa.nulls(len(batch)) for name in columns]
                yield pa.table(cells, list(columns))
