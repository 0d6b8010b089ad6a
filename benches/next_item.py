"""Prints the tables of docs/quality.md on events in order, from the public data sets in MANYHOT_DATA.

python benches/next_item.py                 # every table
python benches/next_item.py beauty news
"""

import argparse
import copy
import warnings
from collections.abc import Callable
from functools import partial

import manyhot as mh
import numpy as np
import pandas as pd
import public_data
import pyarrow as pa
from inputs import THREADS
from scipy import stats

HOUR, WEEK = pd.Timedelta("1h"), pd.Timedelta(days=7)
# The news log is tested on so many hours from this one.
NEWS_START, NEWS_HOURS = pd.Timestamp("2017-10-03 12:00"), 4
NEWS_ROLES = {"time": "time", "session": "session"}
# The intranet log is cut before each of its weeks but the first six.
INTRANET_WEEKS = 44


def events(name: str) -> pd.DataFrame:
    return pd.read_parquet(public_data.path(f"{name}/events.parquet"))


def news_clicks() -> pd.DataFrame:
    return events("news").sort_values("time", kind="stable", ignore_index=True)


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


def diginetica(fit: Callable = mh.Ranker.fit) -> dict[str, float]:
    """Every prefix of the last days' sessions is a query."""
    log = events("diginetica")
    model = fit(mh.Ranker(), log, session="session")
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
    clicks = news_clicks()
    model = mh.Ranker().fit(clicks[clicks["time"] < NEWS_START], **NEWS_ROLES)
    ranks = []
    for start in pd.date_range(NEWS_START, periods=NEWS_HOURS, freq=HOUR):
        ranks.append(clicks_of_hour(model, clicks, start))
        model.partial_fit(clicks[clicks["time"].between(start, start + HOUR, "left")])
    return figures(np.concatenate(ranks))


def news_updates() -> dict[str, float]:
    """Models that learn three hours event by event, over refits, on the next hour's clicks.

    One of them forgets a tenth of the users first, and its refit never saw those.
    """
    clicks = news_clicks()
    end = NEWS_START + 3 * HOUR
    gone = clicks["user"].drop_duplicates().sample(frac=0.1, random_state=0)
    first = mh.Ranker().fit(clicks[clicks["time"] < NEWS_START], **NEWS_ROLES)
    starts = {
        "updated": (copy.copy(first), clicks),
        "forgetting": (first.forget(gone.to_numpy()), clicks[~clicks["user"].isin(gone)]),
    }
    found = {}
    for name, (model, log) in starts.items():
        later = pa.table(log[log["time"].between(NEWS_START, end, "left")])
        for row in range(len(later)):
            model.partial_fit(later[row : row + 1])
        refit = mh.Ranker().fit(log[log["time"] < end], **NEWS_ROLES)
        ours, theirs = (figures(clicks_of_hour(each, log, end)) for each in (model, refit))
        found |= {f"{name} {figure}": ours[figure] / theirs[figure] for figure in ("hit_rate", "mrr")}
    return found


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
        row = {}
        # Without kinds, a view counts as having seen an article, which is then left out by default.
        for suffix, include_seen in (("", False), (" with seen", True)):
            for name, other in others.items():
                found = mh.evaluate(ours, week, n=10, include_seen=include_seen, against=other)
                row |= {
                    f"recall{suffix}": found["recall"],
                    f"over {name}{suffix}": found["recall_difference"],
                }
        weeks.append(row)
    table = pd.DataFrame(weeks)
    errors = stats.t.ppf(0.975, len(table) - 1) * table.sem()
    return dict(table.mean()) | {f"{name} ±": error for name, error in errors.items()}


def beauty_events() -> pa.Table:
    log = events("beauty").sort_values(["user", "position"])
    return pa.table(log[log.groupby("user").cumcount(ascending=False) >= 2].reset_index(drop=True))


def beauty_fit(clock, _, **settings):
    log = beauty_events()
    with clock:
        mh.Ranker(threads=THREADS, **settings).fit(log)


def beauty_list(clock, _, **settings):
    model = mh.Ranker(threads=THREADS, **settings).fit(beauty_events())
    users = model.users_[::10].tolist()
    model.recommend(users[:1])
    with clock:
        for user in users:
            model.recommend([user], n=10)
    clock.seconds /= len(users)


def sasrec_epoch(clock, _):
    import torch
    from rectools.dataset import Dataset
    from rectools.models import SASRecModel

    torch.set_num_threads(THREADS)
    log = beauty_events().to_pandas()
    columns = {"user_id": log["user"], "item_id": log["item"], "weight": 1.0}
    dataset = Dataset.construct(
        pd.DataFrame(columns | {"datetime": pd.to_datetime(log["position"], unit="D")})
    )
    with clock:
        SASRecModel(epochs=1).fit(dataset)


def news_fit(clock, _, roles=NEWS_ROLES):
    clicks = news_clicks()
    log = pa.table(clicks[clicks["time"] < NEWS_START])
    with clock:
        mh.Ranker(threads=THREADS).fit(log, **roles)


def news_event(clock, _):
    """The mean over enough events that the members are fitted again twice."""
    clicks = news_clicks()
    model = mh.Ranker(threads=THREADS).fit(clicks[clicks["time"] < NEWS_START], **NEWS_ROLES)
    later = pa.table(clicks[clicks["time"] >= NEWS_START][:13_000])
    rows = [later[row : row + 1] for row in range(len(later))]
    with clock:
        for row in rows:
            model.partial_fit(row)
    clock.seconds /= len(rows)


TABLES: dict[str, Callable[[], dict[str, float]]] = {
    "beauty": partial(last_of_each_user, "beauty"),
    "lastfm_tags": partial(last_of_each_user, "lastfm_tags"),
    "diginetica": diginetica,
    "news": news,
    "news_updates": news_updates,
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
        cells = ", ".join(f"{figure} {value:.4f}" for figure, value in TABLES[name]().items())
        print(f"{name}: {cells}", flush=True)
