"""The log of a server that learns, as a table."""

import bisect
import contextlib
import json
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
import pyarrow as pa

from manyhot._base.writing import check_target
from manyhot._cli.output import Output, write_tables, writes_table

Row = dict[str, Any]

_FORMAT = 1
# For the server, while it writes or forgets.
_WAIT_SECONDS = 60
# Each page is a read of its own, since a long one would keep the server from erasing what it forgets.
_PAGE_ROWS = 20_000
_PAGE_DECISIONS = 500
_EVENTS = """
    SELECT number, fields, id, model, received FROM events
    WHERE number > ? AND number <= ? AND kind IN ('row', 'expired') AND fields IS NOT NULL
    ORDER BY number LIMIT ?
"""
_DECISIONS = """
    SELECT number, context, candidates, chosen, propensity, id, model, received,
        (SELECT fields FROM events AS outcome WHERE outcome.number = events.settled)
    FROM decisions JOIN events USING (number)
    WHERE number > ?1 AND number <= ?2 AND settled BETWEEN 1 AND ?2 ORDER BY number LIMIT ?3
"""
_ADDED = {"received": pa.timestamp("us", "UTC"), "model": pa.string(), "batch": pa.int64()}


def _joined(context: Row, row: Row) -> Row:
    """The fields of a struct may come from both."""
    structs = [name for name in row if isinstance(row[name], dict) and isinstance(context.get(name), dict)]
    return context | row | {name: _joined(context[name], row[name]) for name in structs}


def _wait_for_forgetting(database: sqlite3.Connection) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while database.execute("SELECT number FROM events WHERE kind = 'forget'").fetchall():
        if time.monotonic() > deadline:
            raise ValueError("the server has yet to finish a request to /forget; let it run, and try again")
        time.sleep(0.1)


class _Batches:
    """How one model cut the events into calls."""

    def __init__(self, seen: int, records: list[tuple[int, str]]) -> None:
        self.seen = seen
        self.ends = [last for last, _ in records]
        self.refused = {number for _, refused in records for number in json.loads(refused)}

    def of(self, number: int) -> int | None:
        place = bisect.bisect_left(self.ends, number)
        is_learned = self.seen < number and place < len(self.ends) and number not in self.refused
        return self.ends[place] if is_learned else None


class _Log:
    """The log as far as it went when it was opened. Each row comes with what the server adds to it."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        if (found := self.one("PRAGMA user_version")) != _FORMAT:
            raise ValueError(f"the log has format {found}, and this release reads {_FORMAT}; upgrade manyhot")
        _wait_for_forgetting(database)
        self.last = self.one("SELECT coalesce(max(number), 0) FROM events")
        self.batches = {}
        for fact, seen in database.execute("SELECT * FROM facts WHERE name LIKE 'seen:%'").fetchall():
            model = fact.removeprefix("seen:")
            cuts = database.execute(
                "SELECT last, refused FROM batches WHERE model = ? ORDER BY last", [model]
            )
            self.batches[model] = _Batches(seen, cuts.fetchall())

    def one(self, query: str) -> Any:
        return self.database.execute(query).fetchall()[0][0]

    def _pages(self, query: str, size: int) -> Iterator[list[Any]]:
        done = 0
        while page := self.database.execute(query, [done, self.last, size]).fetchall():
            done = page[-1][0]
            yield page

    def events(self) -> Iterator[list[tuple[Row, Row]]]:
        names = {model: "batch" if len(self.batches) == 1 else f"batch:{model}" for model in self.batches}
        for page in self._pages(_EVENTS, _PAGE_ROWS):
            yield [
                (
                    json.loads(fields),
                    {"model": model, "received": round(received * 1e6)}
                    | {names[name]: batches.of(number) for name, batches in self.batches.items()},
                )
                for number, fields, _, model, received in page
            ]

    def training_rows(self) -> Iterator[list[tuple[Row, Row]]]:
        """The events with no ids and nothing added, which a fit would take for features."""

        def without_id(row: Row, event_id: str | None) -> Row:
            name = "event_id" if "event_id" in row else "id"
            return {key: row[key] for key in row if key != name or str(row[key]) != event_id}

        for page in self._pages(_EVENTS, _PAGE_ROWS):
            yield [(without_id(json.loads(fields), event_id), {}) for _, fields, event_id, *_ in page]

    def decisions(self) -> Iterator[list[tuple[Row, Row]]]:
        for page in self._pages(_DECISIONS, _PAGE_DECISIONS):
            rows = []
            for _, context, candidates, chosen, propensity, decision, model, received, outcome in page:
                shared = json.loads(context)
                *_, (label, value) = json.loads(outcome).items()
                for place, candidate in enumerate(json.loads(candidates)):
                    is_chosen = place == chosen
                    added = {
                        "decision": decision,
                        "chosen": is_chosen,
                        "propensity": propensity if is_chosen else None,
                        "model": model,
                        "received": round(received * 1e6),
                    }
                    rows.append((_joined(shared, candidate) | {label: value if is_chosen else None}, added))
            yield rows


def _converted(value: object, kind: pa.DataType) -> object:
    """To the server a boolean is a number, and a number is the same id as its text."""
    if isinstance(value, bool) and kind != pa.bool_():
        value = int(value)
    return json.dumps(value) if kind == pa.string() and not isinstance(value, str | None) else value


def _type_of(values: list[object], so_far: pa.DataType) -> pa.DataType:
    """The narrowest that holds these values too; text if no other does."""
    kinds = set(map(type, values)) - {type(None)}
    if bool in kinds and (len(kinds) > 1 or so_far not in (pa.null(), pa.bool_())):
        values = [_converted(value, pa.int64()) for value in values]
    try:
        found = pa.array(values).type
        if so_far == pa.bool_() and found not in (pa.null(), pa.bool_()):
            so_far = pa.int64()
        schemas = [pa.schema({"": kind}) for kind in (so_far, found)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pa.ArrowException, OverflowError):
        return pa.string()


def _tables(read: Callable[[], Iterator[list[tuple[Row, Row]]]], if_empty: str) -> Iterator[pa.Table]:
    """It reads the log twice: for the columns and their types, and then for the rows."""
    # Those that were sent, and those that the server adds.
    types: tuple[dict[str, pa.DataType], ...] = ({}, {})
    for page in read():
        for known, rows in zip(types, zip(*page, strict=True), strict=True):
            for name in dict.fromkeys(name for row in rows for name in row):
                known[name] = _type_of([row.get(name) for row in rows], known.get(name, pa.null()))
    sent, added = types
    if not sent:
        raise ValueError(f"the log has nothing to export; {if_empty}")
    added |= {name: _ADDED[kind] for name in added if (kind := name.partition(":")[0]) in _ADDED}
    names = [*sent, *(f"_{name}" if name in sent else name for name in added)]
    # By the second reading, the server may have dropped every row.
    yield pa.schema(zip(names, [*sent.values(), *added.values()], strict=True)).empty_table()
    for page in read():
        columns = [
            pa.array([_converted(row.get(name), kind) for row in rows], kind)
            for known, rows in zip(types, zip(*page, strict=True), strict=True)
            for name, kind in known.items()
        ]
        yield pa.table(columns, names)


@contextlib.contextmanager
def _opened(folder: str) -> Iterator[_Log]:
    path = Path(folder, "log.sqlite")
    if not path.is_file():
        raise ValueError(
            f"'{folder}' has no log.sqlite; name the folder that the server was given in --learn"
        )
    try:
        with contextlib.closing(
            sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)
        ) as database:
            yield _Log(database)
    except sqlite3.Error as error:
        raise ValueError(f"cannot read '{path}': {error}") from None


@click.command()
@click.argument("folder")
@click.option(
    "--decisions/--events",
    default=None,
    help="A row for each candidate of each choice, or for each event. By default choices, if there are any.",
)
@click.option(
    "--for-refit",
    is_flag=True,
    help="Write just the events' own columns. A model that is then saved over the served one is taken to "
    "have seen them, and is taught only later ones.",
)
@writes_table
def export(folder: str, decisions: bool | None, for_refit: bool, out: Output) -> None:
    """Write the events or the choices that a server has logged. It may be running.

    \b
    manyhot export state/ --out log.parquet
    """
    if for_refit and decisions:
        raise ValueError("--for-refit writes events; leave out --decisions")
    check_target(out.path, [str(Path(folder, "log.sqlite"))])
    with _opened(folder) as log:
        if decisions is None and not for_refit:
            decisions = bool(log.one("SELECT EXISTS (SELECT * FROM decisions)"))
        if decisions:
            tables = _tables(log.decisions, "a choice is there once it has its outcome")
        else:
            events = log.training_rows if for_refit else log.events
            tables = _tables(
                events, "an event is there once it has any label that it needs, until --keep ends"
            )
        write_tables(tables, out)
        if for_refit:
            log.database.execute("REPLACE INTO facts VALUES ('refit', ?)", [log.last])
