"""What one would write without a server that learns: FastAPI around sqlite3 and `partial_fit`.

It is one process, since it has one model. A commit is on the disk before its answer, and an id counts once.
"""

import asyncio
import json
import os
import sqlite3
import threading
import time
from collections import deque
from pathlib import Path

import manyhot as mh
import pyarrow as pa
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

model = mh.load(os.environ["MODEL"]).set_params(threads=1)
rows_at_start = model.rows_seen_
log = sqlite3.connect(Path(os.environ["MODEL"]).with_name("state") / "log.sqlite", check_same_thread=False)
log.executescript(
    """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
    CREATE TABLE events (number INTEGER PRIMARY KEY, id TEXT UNIQUE, received REAL, fields TEXT)"""
)
unlearned: deque[dict] = deque()
uncommitted: list[tuple[list[dict], asyncio.Future]] = []
turn = asyncio.Lock()
app, sharing_app = FastAPI(), FastAPI()


def commit(rows: list[dict]) -> None:
    insert = "INSERT OR IGNORE INTO events (id, received, fields) VALUES (?, ?, ?)"
    with log:
        new = [row for row in rows if log.execute(insert, (row["id"], time.time(), json.dumps(row))).rowcount]
    unlearned.extend(new)


def learn() -> None:
    while True:
        time.sleep(0.1)
        if rows := [unlearned.popleft() for _ in range(len(unlearned))]:
            model.partial_fit(pa.Table.from_pylist(rows).drop_columns("id"), "click")


threading.Thread(target=learn, daemon=True).start()


@app.post("/events")
async def events(request: Request) -> JSONResponse:
    commit((await request.json())["rows"])
    return JSONResponse({})


async def commit_all() -> None:
    async with turn:
        group, uncommitted[:] = uncommitted[:], []
        await asyncio.to_thread(commit, [row for rows, _ in group for row in rows])
    for _, done in group:
        done.set_result(None)


@sharing_app.post("/events")
async def shared_events(request: Request) -> JSONResponse:
    """All the requests that come during one commit share the next."""
    rows, done = (await request.json())["rows"], asyncio.Future()
    uncommitted.append((rows, done))
    if len(uncommitted) == 1:
        await commit_all()
    await done
    return JSONResponse({})


@app.get("/model")
@sharing_app.get("/model")
async def progress() -> JSONResponse:
    return JSONResponse({"learned": model.rows_seen_ - rows_at_start})
