"""Filtering rows with a DuckDB expression, which means the same on every format and in every time zone."""

import json
import re

import pyarrow as pa

from manyhot import _core
from manyhot._io import compute as pc
from manyhot._io.source import alone, folded
from manyhot._io.spelling import MISSING_WORDS, Spelling, spellings, typed
from manyhot._io.values import Column, is_text, plain

_INSTANT = pa.timestamp("us", "UTC")
_NAME = r'("[^"]+"|\w+)'
# A column that is matched with text, and two that are put in order.
_EQUALS = r"\s*(?:==?|!=|<>|\b(?:not\s+)?in\b|\bis\s+(?:not\s+)?distinct\s+from)\s*[(\[]?\s*"
_MATCHED = re.compile(rf"{_NAME}{_EQUALS}'|'{_EQUALS}{_NAME}", re.IGNORECASE)
_ORDERED = re.compile(rf"{_NAME}\s*(?:[<>]=?|\bbetween\b)\s*{_NAME}", re.IGNORECASE)
# A column that is put in order with text.
_BOUNDED = re.compile(rf"{_NAME}\s*(?:<=?|>=?|\bbetween\b)\s*'|'\s*[<>]=?\s*{_NAME}", re.IGNORECASE)
_NUMERAL = r"^-?\d+(\.\d+)?$"


def _names_in(pattern: re.Pattern[str], text: str) -> set[str]:
    return {folded(name.strip('"')) for names in pattern.findall(text) for name in names}


class Where:
    def __init__(self, expression: str, names: list[str]) -> None:
        import duckdb

        self._duckdb = duckdb
        self._expression = expression
        self._connection = duckdb.connect(config={"enable_external_access": False, "threads": 1})
        self._connection.execute("set TimeZone = 'UTC'")
        try:
            self._condition = duckdb.SQLExpression(expression).cast("BOOLEAN")
        except duckdb.Error as error:
            raise self._refusal(str(error)) from None
        parsed = self._connection.execute("select json_serialize_sql(?)", [f"select {expression}"])
        [(tree,)] = parsed.fetchall()
        named: set[str] = set()
        json.loads(tree, object_hook=lambda node: named.update(map(folded, node.get("column_names", ()))))
        self.columns = [name for name in names if folded(name) in named] or names[:1]
        # Text that is a number as it would be printed means that number; '007' does not.
        texts = re.findall(r"'((?:[^']|'')*)'", expression)
        are_numbers = all(re.fullmatch(r"-?(0|[1-9]\d*)(\.\d*[1-9])?", text) for text in texts)
        self._matched = set() if are_numbers else _names_in(_MATCHED, expression)
        self._ordered = _names_in(_ORDERED, expression)
        self._bounded = _names_in(_BOUNDED, expression)

    def _refusal(self, problem: str) -> ValueError:
        hint = " Text goes in 'single quotes'; double quotes name a column." * ('"' in self._expression)
        return ValueError(f"where={self._expression!r} cannot be applied: {problem.splitlines()[0]}{hint}")

    def _as_meant(self, name: str, cells: Column) -> Column:
        """Times as instants, and numbers as numbers, unless the expression matches them with text."""
        is_matched = folded(name) in self._matched
        if pa.types.is_timestamp(cells.type):
            return cells.cast(_INSTANT, safe=False)
        if pa.types.is_integer(cells.type) and is_matched:
            return cells.cast(pa.string())
        if not is_text(cells.type):
            return cells
        if cells.null_count < len(cells) and (micros := _core.instants(alone(name, cells))) is not None:
            return micros.cast(_INSTANT)
        if is_matched:
            return cells
        filled = pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(MISSING_WORDS, cells.type)), None, cells)
        [spelling] = spellings(alone(name, filled).table)
        if spelling == Spelling.EMPTY:
            # An empty column takes whatever type the expression needs.
            return pa.nulls(len(cells))
        if spelling < Spelling.TEXT:
            return typed(filled, spelling, Spelling.NUMBER)
        is_number = pc.match_substring_regex(filled, _NUMERAL)
        if pc.all(is_number).as_py() and pc.any(pc.match_substring(filled, ".")).as_py():
            return filled.cast(pa.float64())
        if folded(name) in self._ordered and pc.mean(is_number).as_py() > 0.5:
            example = (filled.filter(pc.invert(is_number)) or filled.drop_null())[0]
            raise self._refusal(
                f"column '{name}' holds '{example}', so it is text; order it by try_cast({name} as double)"
            )
        return cells

    def __call__(self, table: pa.Table) -> Column:
        """For each row, whether it is kept."""
        if not table.num_rows:
            return pa.array([], pa.bool_())
        given = [plain(table[name]) for name in self.columns]
        meant = list(map(self._as_meant, self.columns, given))
        # Times are never put in order as text.
        given = [
            cast if cast.type == _INSTANT and folded(name) in self._bounded else cells
            for name, cells, cast in zip(self.columns, given, meant, strict=True)
        ]
        problems = []
        # The expression may yet take as text what looks like numbers or times, as with LIKE.
        only_text = [cells if is_text(cells.type) else cast for cells, cast in zip(given, meant, strict=True)]
        but_times = [
            cells if is_text(cells.type) and cast.type == _INSTANT else cast
            for cells, cast in zip(given, meant, strict=True)
        ]
        for attempt in (meant, but_times, only_text, given):
            try:
                relation = self._connection.from_arrow(pa.table(attempt, self.columns))
                mask = pa.table(relation.select(self._condition)).column(0)
            except self._duckdb.Error as error:
                problems.append(str(error))
            else:
                if len(mask) == table.num_rows:
                    return mask
                problems.append("it must be true or false for each row")
        raise self._refusal(problems[0])
