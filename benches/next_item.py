"""Prints the tables of docs/quality.md on events in order, from the public data sets in MANYHOT_DATA.

python benches/next_item.py                 # every table
python benches/next_item.py beauty news
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial

import manyhot as mh
import numpy as np
import pandas as pd
import public_data
import pyarrow as pa

HOUR, WEEK = pd.Timedelta("1h"), pd.Timedelta(days=7)
# The news log is tested on so many hours from this one, and the intranet on its last so many weeks.
NEWS_START, NEWS_HOURS = pd.Timestamp("2017-10-03 12:00"), 4
INTRANET_WEEKS = 20


def events(name: str) -> pd.DataFrame:
    return pd.read_parquet(public_data.path(f"{name}/events.parquet"))


def ranks_of(wanted: pd.Series, lists: pa.Table) -> np.ndarray:
    """The rank of each user's wanted item, or infinity. `wanted` has the users as its index."""
    hits = lists.to_pandas().set_index("user")
    hits = hits[hits["item"].to_numpy() == wanted[hits.index].to_numpy()]
    return hits["rank"].reindex(wanted.index).fillna(np.inf).to_numpy(float)


def figures(ranks: np.ndarray) -> dict[str, float]:
    means = {"hit_rate": np.isfinite(ranks), "ndcg": 1 / np.log2(ranks + 1), "mrr": 1 / ranks}
    return {name: float(each.mean()) for name, each in means.items()}


def last_of_each_user(name: str) -> dict[str, float]:
    """The last event is the test. The one before it is in the query, and is not learned."""
    log = events(name).sort_values(["user", "position"])[["user", "item"]]
    back = log.groupby("user").cumcount(ascending=False)
    lists = mh.Ranker(horizon="next").fit(log[back >= 2]).recommend(n=10, recent=log[back == 1])
    return figures(ranks_of(log[back == 0].set_index("user")["item"], lists))


def diginetica() -> dict[str, float]:
    """Every prefix of the last days' sessions is a query."""
    log = events("diginetica")
    model = mh.Ranker().fit(log, session="session")
    test = pd.read_parquet(public_data.path("diginetica/test.parquet"))
    test.index += log["session"].max() + 1
    prefixes = test["prefix"].explode().astype(int)
    lists = model.recommend(
        n=20, include_seen=True, recent={"session": prefixes.index, "item": prefixes.array}
    )
    return figures(ranks_of(test["item"], lists))


def clicks_of_hour(model: mh.Ranker, clicks: pd.DataFrame, start: pd.Timestamp) -> np.ndarray:
    """The rank of each click of an hour that is not its session's first, given the session's earlier ones."""
    tests = clicks[clicks["session"].duplicated() & clicks["time"].between(start, start + HOUR, "left")]
    ranks = []
    # A call has one query for each user.
    for _, some in tests.groupby(tests.groupby("user").cumcount()):
        test_of = pd.Series(some.index, some["session"])
        recent = clicks[clicks.index < clicks["session"].map(test_of)]
        lists = model.recommend(some["user"].to_numpy(), n=10, recent=recent)
        ranks.append(ranks_of(some.set_index("user")["item"], lists))
    return np.concatenate(ranks)


def news() -> dict[str, float]:
    """Each hour is tested, and then learned."""
    clicks = events("news").sort_values("time", kind="stable", ignore_index=True)
    model = mh.Ranker().fit(clicks[clicks["time"] < NEWS_START], time="time", session="session")
    ranks = []
    for start in pd.date_range(NEWS_START, periods=NEWS_HOURS, freq=HOUR):
        ranks.append(clicks_of_hour(model, clicks, start))
        model.partial_fit(clicks[clicks["time"].between(start, start + HOUR, "left")])
    return figures(np.concatenate(ranks))


def intranet() -> dict[str, float]:
    """Recall at 10 of each week's likes, and its leads, each with a 95% interval over the weeks."""
    log = events("intranet")
    weeks = []
    for start in pd.date_range(end=log["time"].max() - WEEK, periods=INTRANET_WEEKS, freq=WEEK):
        past, week = log[log["time"] < start], log[log["time"].between(start, start + WEEK, "left")]
        ours = mh.Ranker(horizon="7d").fit(past, time="time", kind="kind", wanted="LIKE")
        others = {
            "no_kinds": mh.Ranker(horizon="7d").fit(past, time="time"),
            "popularity": mh.Popularity(half_life="3d").fit(past[past["kind"] == "LIKE"], time="time"),
        }
        # Seen items are ranked too, so that no model is kept from an article that was only viewed.
        found = {
            name: mh.evaluate(ours, week, n=10, include_seen=True, against=other)
            for name, other in others.items()
        }
        leads = {f"over_{name}": each["recall_difference"] for name, each in found.items()}
        weeks.append({"recall": found["no_kinds"]["recall"]} | leads)
    table = pd.DataFrame(weeks)
    # Student's t for twenty weeks.
    return dict(table.mean()) | {f"{name} ±": 2.093 * error for name, error in table.sem().items()}


TABLES: dict[str, Callable[[], dict[str, float]]] = {
    "beauty": partial(last_of_each_user, "beauty"),
    "lastfm_tags": partial(last_of_each_user, "lastfm_tags"),
    "diginetica": diginetica,
    "news": news,
    "intranet": intranet,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", help=", ".join(TABLES))
    wanted = parser.parse_args().tables or list(TABLES)
    if unknown := set(wanted) - set(TABLES):
        parser.error(f"no such table: {', '.join(unknown)}")
    warnings.filterwarnings("ignore", ".*unknown user")
    for name in wanted:
        start = time.process_time()
        cells = ", ".join(f"{figure} {value:.4f}" for figure, value in TABLES[name]().items())
        print(f"{name}: {cells} ({time.process_time() - start:.0f} s of CPU)", flush=True)
