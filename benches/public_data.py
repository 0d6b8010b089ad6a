"""The public data sets, split as the quality tables have them. `docs/quality.md` says where to get them."""

import os
from pathlib import Path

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


def timed_flights() -> pa.Table:
    """With each flight's scheduled departure as its `time`."""
    flights = mh.read(path(LARGE_CLICK_SETS["flights"][0]))
    hours, minutes = np.divmod(flights["departure"].to_numpy(), 100)
    days = flights["date"].to_numpy().astype("datetime64[s]")
    return flights.append_column("time", [days + 3600 * hours + 60 * minutes])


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
