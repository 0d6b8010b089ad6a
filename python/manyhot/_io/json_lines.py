"""JSON Lines. DuckDB parses them; each key's type is set here, so that no id is rounded or retyped."""

import glob
import shutil
import tempfile
from collections.abc import Iterator, Sequence

import pyarrow as pa

from manyhot._io.readers import Reader

# Each key in order of first appearance, and the type that holds all its values; null if they all are.
# A whole number of 16 digits or more may not fit a float.
_KEY_TYPES = r"""
with cells as (
    select line, id, key, type = 'ARRAY' as is_list, value::varchar as text,
        case when type = 'ARRAY' then json_type(value, '$[*]') else [type] end as kinds,
        case when length(text) > 15 and not list_contains(kinds, 'VARCHAR')
            then regexp_extract_all(text, '(?:^|[\[,])(-?\d{16,})(?:$|[,\]])', 1) end as long_wholes
    from (select row_number() over () as line, json from lines),
        json_each(if(json_type(json) <> 'OBJECT', error('a line is no object'), json))
), keys as (
    select key, min(line * 1000000 + id) as place, bool_or(is_list) as has_lists,
        bool_or(not is_list and kinds <> ['NULL']) as has_others,
        list_distinct(flatten(list(distinct list_distinct([nullif(kind, 'NULL') for kind in kinds])))) found,
        bool_or(length(long_wholes) > 0) as has_long_wholes,
        bool_or(list_contains([try_cast(whole as bigint) is null for whole in long_wholes], true)) overflows
    from cells group by key
)
select key, case when has_lists and has_others then 'VARCHAR' else case
    when found = [] then if(has_lists, 'VARCHAR', null)
    when found = ['BOOLEAN'] then 'BOOLEAN'
    when list_has_all(['BIGINT', 'UBIGINT'], found) and overflows is not true then 'BIGINT'
    when list_has_all(['BIGINT', 'UBIGINT', 'DOUBLE'], found) and has_long_wholes is not true then 'DOUBLE'
    else 'VARCHAR' end || if(has_lists, '[]', '') end
from keys order by place
"""


class JsonLines(Reader):
    omits_empty_columns = True

    def read_names(self) -> list[str]:
        found = self._query(_KEY_TYPES, {"json": "JSON"}, records="false")
        types = dict(row.values() for batch in found for row in batch.to_pylist())
        self._types = {name: kind for name, kind in types.items() if kind}
        return list(types)

    def tables(self, columns: Sequence[str], keeps_empty_records: bool = False) -> Iterator[pa.Table]:
        types = {name: self._types[name] for name in columns if name in self._types}
        # Any key will do to count the rows.
        for batch in self._query("from lines", types or {self.names[0]: "JSON"}, records="true"):
            found = dict(zip(types, batch.columns, strict=False))
            yield pa.table({name: found.get(name, pa.nulls(len(batch))) for name in columns})

    def _query(self, query: str, types: dict[str, str], records: str) -> Iterator[pa.RecordBatch]:
        """Runs SQL on the file, which it calls `lines`."""
        import duckdb

        path, codec = glob.escape(self.path), self.codec or "uncompressed"
        with duckdb.connect() as connection, tempfile.NamedTemporaryFile() as copy:
            if codec == "bz2":
                # DuckDB lacks this codec.
                shutil.copyfileobj(pa.input_stream(self.path, codec), copy)
                copy.flush()
                path, codec = copy.name, "uncompressed"
            try:
                lines = connection.read_json(
                    path, columns=types, records=records, compression=codec, hive_partitioning=False
                )
                yield from pa.RecordBatchReader.from_stream(lines.query("lines", query))
            except (duckdb.Error, OSError) as error:
                problem = str(error).splitlines()[0]
                raise ValueError(f"it is not JSON Lines, one object a line: {problem}") from error
