"""The public data sets, split as the quality tables have them. `docs/quality.md` says where to get them."""

import os
from pathlib import Path
from typing import NamedTuple

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

CLICK_SETS = {
    "amazon": ("amazon_access/train.csv", "ACTION", []),
    "bank": ("bank_marketing/bank-additional-full.csv", "y", ["duration"]),
    "avazu": ("avazu/train.csv", "click", ["id"]),
}
LARGE_CLICK_SETS = {"flights": ("flights/flights.parquet", "late", [])}
# What the peers are told are quantities; to them every other column is ids.
QUANTITIES = {
    "bank": [
        "age",
        "campaign",
        "pdays",
        "previous",
        "emp.var.rate",
        "cons.price.idx",
        "cons.conf.idx",
        "euribor3m",
        "nr.employed",
    ],
    "flights": ["departure", "arrival", "distance"],
}
RANKING_SETS = ("lastfm", "retail", "gowalla")


class Task(NamedTuple):
    """A table whose label is a number, a count or one of several classes."""

    rows: int
    label: str
    loss: str
    # Whether the label is taken as its logarithm.
    is_logged: bool = False
    exposure: str | None = None
    # Only the peers are told these: the numbers that are ids, and the columns of words.
    ids: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()

    @property
    def metric(self) -> str:
        return {"squared": "rmse", "poisson": "poisson_deviance", "logistic": "log_loss"}[self.loss]


TASKS = {
    "salaries": Task(9_228, "current_annual_salary", "squared"),
    "wages": Task(37_887, "realrinc", "squared", is_logged=True, ids=("occ10",)),
    "airbnb": Task(48_884, "price", "squared", is_logged=True, ids=("host_id",), texts=("name",)),
    "motor_claims": Task(163_212, "nclaims", "poisson", exposure="expo", ids=("postcode",)),
    "shelter": Task(26_729, "OutcomeType", "logistic"),
    "lectures": Task(73_421, "y", "logistic", ids=("s", "d", "dept")),
    "bird_strikes": Task(17_519, "phase_of_flt", "logistic", texts=("remarks",)),
}


class Replay(NamedTuple):
    """A log in order of its column `time`, and the arguments of its backtest."""

    log: pa.Table
    label: str
    # Only the peers are told these.
    quantities: list[str]
    start: np.datetime64 | int
    every: np.timedelta64 | int
    delay: np.timedelta64 | int


# The hours of a period, and of the labels' delay.
_FLIGHT_UPDATES = {"flights_nightly": (24, 0), "flights_hourly": (1, 3)}
REPLAYS = ("bank", *_FLIGHT_UPDATES)


def path(name: str) -> Path:
    folder = os.environ.get("MANYHOT_DATA")
    if not folder:
        raise FileNotFoundError("set MANYHOT_DATA to the folder of the public data sets")
    return Path(folder) / name


def clicks(name: str) -> tuple[pa.Table, pa.Table, str]:
    """The training rows, the test rows and the label's column."""
    file, label, dropped = (CLICK_SETS | LARGE_CLICK_SETS)[name]
    table = mh.read(path(file)).drop_columns(dropped)
    rows = np.arange(table.num_rows)
    tested = rows >= 8000 if name == "avazu" else rows % 5 == 4
    return table.filter(~tested), table.filter(tested), label


def _thinned(table: pa.Table, rows: int | None) -> pa.Table:
    """So many rows from all over it."""
    return (
        table
        if rows is None or rows >= len(table)
        else table.take(np.linspace(0, len(table) - 1, rows).astype(int))
    )


def labelled(name: str, rows: int | None = None) -> tuple[pa.Table, pa.Table, Task]:
    """The training rows and every fifth row, of the whole table or of so many `rows` from all over it."""
    task = TASKS[name]
    table = _thinned(mh.read(path(f"{name}/{name}.parquet")), rows)
    if task.is_logged:
        logarithms = np.log(table[task.label].to_numpy())
        table = table.drop_columns([task.label]).append_column(task.label, [logarithms])
    tested = np.arange(len(table)) % 5 == 4
    return table.filter(~tested), table.filter(tested), task


def timed_flights() -> pa.Table:
    """With each flight's scheduled departure as its `time`."""
    flights = mh.read(path(LARGE_CLICK_SETS["flights"][0]))
    hours, minutes = np.divmod(flights["departure"].to_numpy(), 100)
    days = flights["date"].to_numpy().astype("datetime64[s]")
    return flights.append_column("time", [days + 3600 * hours + 60 * minutes])


def replay(name: str, rows: int | None = None) -> Replay:
    """Bank's calls are in order, but have no date. The flights are tested from November."""
    if name == "bank":
        file, label, dropped = CLICK_SETS[name]
        calls = mh.read(path(file), drop=dropped)
        calls = calls.drop_columns([label]).append_column(
            label, pc.equal(calls[label], "yes").cast(pa.int8())
        )
        log = calls.append_column("time", [np.arange(len(calls))])
        return Replay(_thinned(log, rows), label, QUANTITIES[name], start=33_000, every=200, delay=0)
    log = timed_flights().drop_columns(["date", "month"]).sort_by("time")
    every, delay = (np.timedelta64(hours, "h") for hours in _FLIGHT_UPDATES[name])
    return Replay(
        _thinned(log, rows), "late", QUANTITIES["flights"], np.datetime64("2013-11-01"), every, delay
    )


def pairs(name: str) -> pa.Table:
    """Distinct `user`, `item`, `value` rows, sorted."""
    if name == "lastfm":
        table = mh.read(path("lastfm/user_artists.dat"))
    elif name == "retail":
        lines = mh.read(path("online_retail/online_retail.csv.gz"), where="Quantity > 0 AND CustomerID > 0")
        table = lines.group_by(["CustomerID", "StockCode"]).aggregate([([], "count_all")])
    else:
        table = mh.read(path("gowalla/gowalla.parquet"))
        table = table.append_column("value", pa.repeat(1, table.num_rows))
    table = table.rename_columns(["user", "item", "value"])
    return table.take(pc.sort_indices(table, [("user", "ascending"), ("item", "ascending")]))


def published_gowalla() -> tuple[pa.Table, pa.Table]:
    """The split that papers report on."""
    test = mh.read(path("gowalla/test.parquet"))
    return pairs("gowalla").join(test, ["user", "item"], join_type="left anti"), test


def shop(cut: str = "2011-11-12") -> tuple[pa.Table, pa.Table]:
    """The retail log's lines of products before a day, and those of the four weeks from it."""
    wanted = "Quantity > 0 AND CustomerID > 0 AND regexp_matches(StockCode, '^[0-9]{5}')"
    lines = mh.read(path("online_retail/online_retail.csv.gz"), where=wanted)
    lines = pa.table({"user": lines["CustomerID"], "item": lines["StockCode"], "time": lines["InvoiceDate"]})
    past, later = mh.split_interactions(lines, time="time", at=cut)
    return past, later.filter(pc.field("time") < str(np.datetime64(cut) + 28))


def ranking(name: str) -> tuple[pa.Table, pa.Table]:
    table = pairs(name)
    tested = np.random.default_rng(0).random(table.num_rows) < 0.2
    return table.filter(~tested), table.filter(tested)
