"""Whether the day or the month comes first in a file's dates, such as 01/02/2026."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from manyhot import _core
from manyhot._io.source import alone
from manyhot._io.values import Column, is_text, mapped, plain_type


def settled_order(first: Column, windows: Iterable[Column]) -> str | None:
    """That of a column of such dates. Its windows are read only if the first rows leave it open."""
    needs_one, order = (
        _core.date_order(alone("", first)) if is_text(plain_type(first.type)) else (False, None)
    )
    later = (_core.date_order(alone("", cells))[1] for cells in windows)
    return order or (next(filter(None, later), None) if needs_one else None)


def with_orders(table: pa.Table, orders: Mapping[str, str | None]) -> pa.Table:
    """Tells the core each order, and leaves the text as it is, since it may serve as ids."""
    for place, field in enumerate(table.schema):
        if order := orders[field.name]:
            table = table.set_column(place, field.with_metadata({"manyhot:date_order": order}), table[place])
    return table


def in_iso(table: pa.Table, order: str) -> pa.Table:
    def rewritten(name: str, cells: Column) -> Column:
        dates = _core.dates_in_iso(alone(name, cells), order) if is_text(plain_type(cells.type)) else None
        return cells if dates is None else dates.cast(plain_type(cells.type))

    return mapped(table, rewritten)
