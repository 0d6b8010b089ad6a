"""Filtering rows with a DuckDB expression, which means the same on every format and in every time zone."""

import itertools
import json
import re

import duckdb
import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.types import Column
from manyhot._io import compute as pc
from manyhot._io.source import MISSING_WORDS, Spelling, alone, folded, spellings, typed
from manyhot._io.values import is_text, plain, take_rows

_PARSE = "select json_serialize_sql('select ' || ?)"
_INSTANT = pa.timestamp("us", "UTC")
_NAME = r'("[^"]+"|\w+)'
_EQUALS = r"\s*(?:==?|!=|<>|\b(?:not\s+)?in\b|\bis\s+(?:not\s+)?distinct\s+from)\s*[(\[]?\s*"
_ORDERS = r"\s*(?:[<>]=?|\bbetween\b)\s*"
# The choices of types grow as 2 to the number of columns, and a faulty expression fails with each.
_MAX_ATTEMPTS = 256


class Where:
    def __init__(self, expression: str, names: list[str]) -> None:
        self._expression = expression
        self._connection = duckdb.connect(config={"enable_external_access": False, "threads": 1})
        self._connection.execute("set TimeZone = 'UTC'")
        try:
            self._condition = duckdb.SQLExpression(expression).cast("BOOLEAN")
        except duckdb.Error as error:
            raise self._refusal(str(error)) from None
        [(tree,)] = self._connection.execute(_PARSE, [expression]).fetchall()
        named: set[str] = set()
        json.loads(tree, object_hook=lambda node: named.update(map(folded, node.get("column_names", ()))))
        self.columns = [name for name in names if folded(name) in named] or names[:1]

    def _is_in(self, name: str, pattern: str) -> bool:
        found = re.findall(pattern, self._expression, re.IGNORECASE)
        return any(folded(name) == folded(each.strip('"')) for each in itertools.chain(*found))

    def _refusal(self, problem: str) -> ValueError:
        hint = " Text goes in 'single quotes'; double quotes name a column." * ('"' in self._expression)
        return ValueError(f"where={self._expression!r} cannot be applied: {problem.splitlines()[0]}{hint}")

    def _readings(self, name: str, cells: Column) -> list[Column]:
        """A column as times or numbers; and then as it is, which the expression may need, as for LIKE."""
        # Text that is a number as it would be printed means that number; '007' does not.
        texts = re.findall(r"'((?:[^']|'')*)'", self._expression)
        are_numbers = all(re.fullmatch(r"-?(0|[1-9]\d*)(\.\d*[1-9])?", text) for text in texts)
        equals_text = not are_numbers and self._is_in(name, rf"{_NAME}{_EQUALS}'|'{_EQUALS}{_NAME}")
        if pa.types.is_timestamp(cells.type):
            return [cells.cast(_INSTANT, safe=False)]
        if pa.types.is_integer(cells.type) and equals_text:
            return [cells.cast(pa.string()), cells]
        if not is_text(cells.type):
            return [cells]
        if cells.null_count < len(cells) and (micros := _core.instants(alone(name, cells))) is not None:
            # Times are never put in order as text.
            is_ordered = self._is_in(name, rf"{_NAME}{_ORDERS}'|'{_ORDERS}{_NAME}")
            return [micros.cast(_INSTANT)] if is_ordered else [micros.cast(_INSTANT), cells]
        if equals_text:
            return [cells]
        filled = pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(MISSING_WORDS, cells.type)), None, cells)
        [spelling] = spellings([alone(name, filled).table])
        if spelling == Spelling.EMPTY:
            # An empty column takes whatever type the expression needs.
            return [pa.nulls(len(cells)), cells]
        if spelling == Spelling.WHOLE:
            return [typed(alone(name, filled).table)[name], cells]
        is_number = pc.match_substring_regex(filled, r"^-?\d+(\.\d+)?$")
        is_decimal = pc.all(is_number).as_py() and pc.any(pc.match_substring(filled, ".")).as_py()
        if spelling < Spelling.TEXT or is_decimal:
            return [filled.cast(pa.float64()), cells]
        if self._is_in(name, rf"{_NAME}{_ORDERS}{_NAME}") and pc.mean(is_number).as_py() > 0.5:
            example = (filled.filter(pc.invert(is_number)) or filled.drop_null())[0]
            raise self._refusal(
                f"column '{name}' holds '{example}', so it is text; order it by try_cast({name} as double)"
            )
        return [cells]

    def filter(self, table: pa.Table) -> pa.Table:
        if not table.num_rows:
            return table
        readings = [self._readings(name, plain(table[name])) for name in self.columns]
        attempts = itertools.islice(itertools.product(*readings), _MAX_ATTEMPTS)
        problems = []
        for columns in [*attempts, [options[-1] for options in readings]]:
            try:
                relation = self._connection.from_arrow(pa.table(list(columns), self.columns))
                mask = pa.table(relation.select(self._condition)).column(0)
            except duckdb.Error as error:
                problems.append(str(error))
                continue
            if len(mask) == table.num_rows:
                return take_rows(table, np.flatnonzero(mask.fill_null(False).to_numpy()))
            problems.append("it must be true or false for each row")
        raise self._refusal(problems[0])
