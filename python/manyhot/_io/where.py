"""Filtering rows with a DuckDB expression."""

from typing import Any

import pyarrow as pa

from manyhot._io.source import folded
from manyhot._io.spelling import Spelling, spellings, typed
from manyhot._io.values import is_text


class Where:
    def __init__(self, expression: str, names: list[str], textual: bool) -> None:
        import duckdb

        self._duckdb = duckdb
        self._expression = expression
        self._textual = textual
        self._connection = duckdb.connect(config={"enable_external_access": False, "threads": 1})
        self.columns = [name for name in names if folded(name) in expression.casefold()] or names[:1]

    def _mask(self, table: pa.Table) -> Any:
        condition = self._duckdb.SQLExpression(self._expression).cast("BOOLEAN")
        return pa.table(self._connection.from_arrow(table).select(condition)).column(0)

    def __call__(self, table: pa.Table) -> pa.Table:
        if not table.num_rows:
            return table
        used = table.select(self.columns)
        if self._textual:
            # An empty column takes whatever type the expression needs.
            kinds = spellings(used)
            cells = [
                pa.nulls(len(column))
                if is_text(column.type) and kind == Spelling.EMPTY
                else typed(column, Spelling.NUMBER)
                for column, kind in zip(used.columns, kinds, strict=True)
            ]
            attempts = [pa.table(cells, used.column_names), used]
        else:
            attempts = [used]
        errors = []
        # A column of ids may look like numbers in one window, while the expression treats it as text.
        for attempt in attempts:
            try:
                mask = self._mask(attempt)
            except self._duckdb.Error as error:
                errors.append(str(error).splitlines()[0])
            else:
                if len(mask) == table.num_rows:
                    return table.filter(mask)
                errors.append("it must be true or false for each row")
        hint = " Text goes in 'single quotes'; double quotes name a column." * ('"' in self._expression)
        raise ValueError(f"where={self._expression!r} cannot be applied: {errors[0]}{hint}")
