"""A tour of the three jobs on generated data, and of a server that learns."""

import contextlib
import http.client
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import click
import numpy as np

import manyhot as mh

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _timed(
    work: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> tuple[Result, float]:
    start = time.perf_counter()
    return work(*args, **kwargs), time.perf_counter() - start


def _clicks(rows: int) -> None:
    train, test = mh.split_rows(mh.datasets.clicks(rows), time="hour")
    click.echo(f"Clicks: {len(train):,} generated rows of 22 id columns; tested on the next {len(test):,}")
    rate, later = (np.mean(table["click"]) for table in (train, test))
    loss = -later * math.log(rate) - (1 - later) * math.log(1 - rate)
    click.echo(f"  base rate       log loss {loss:.4f}   AUC 0.500")
    boosted = mh.BoostedEffects()
    for model in (mh.FTRL(), mh.FFM(min_count=10), mh.Effects(), boosted):
        _, seconds = _timed(model.fit, train, "click")
        result = mh.evaluate(model, test)
        quality = f"log loss {result['log_loss']:.4f}   AUC {result['auc']:.3f}"
        click.echo(f"  {type(model).__name__:14}  {quality}   {seconds:.2f} s")
    crosses = [block for block in boosted.blocks_["block"].to_pylist() if "+" in block]
    click.echo(f"  The strongest crosses that it found: {', '.join(crosses[:4])}")
    encoder = mh.BlockEncoder(["site_id", ["site_id", "device_model"]])
    features, seconds = _timed(encoder.fit_transform, train, "click")
    click.echo(f"\nEncoding: {features.num_columns} leak-free features in {seconds:.2f} s. The first row:")
    for name, value in features.slice(0, 1).to_pylist()[0].items():
        click.echo(f"  {name:28} {value:.6g}")


def _plays(events: int) -> mh.Ranker:
    train, test = mh.split_interactions(mh.datasets.plays(events), value="count")
    click.echo(f"\nRecommending: {len(train):,} generated (user, item) pairs; tested on {len(test):,} more")
    ranker = mh.Ranker()
    for model in (mh.Popularity(counts="binary"), mh.HPF(factors=50), mh.ALS(), mh.Neighbors(), ranker):
        _, seconds = _timed(model.fit, train, value="count")
        precision = mh.evaluate(model, test)["normalized_precision"]
        click.echo(
            f"  {type(model).__name__:10}  normalised precision at 20 {precision:5.1%}   {seconds:.2f} s"
        )
    for user in model.users_[:3]:
        click.echo(
            f"  Ranker recommends to user {user} the items {model.recommend(user, n=5)['item'].to_pylist()}"
        )
    return ranker


@contextlib.contextmanager
def _served(model: mh.Ranker) -> Iterator[http.client.HTTPConnection]:
    """A connection to a server that learns, on a free port of this machine."""
    with tempfile.TemporaryDirectory() as folder:
        model.save(os.path.join(folder, "shop.mh"))
        command = [sys.executable, "-m", "manyhot", "serve", os.path.join(folder, "shop.mh")]
        command += ["--learn", os.path.join(folder, "state"), "--port", "0"]
        environment = {name: value for name, value in os.environ.items() if name != "MANYHOT_TOKEN"}
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
            try:
                line = server.stderr.readline() if server.stderr else ""
                if not line.startswith("serving"):
                    raise OSError(f"the server did not start: {line}")
                yield http.client.HTTPConnection("127.0.0.1", int(line.rpartition(":")[2]))
            finally:
                server.kill()


def _live(model: mh.Ranker) -> None:
    click.echo("\nLive: that Ranker under `manyhot serve shop.mh --learn state/`, and a new visitor")
    with _served(model) as connection, contextlib.closing(connection):

        def post(path: str, body: object) -> Any:
            connection.request("POST", path, json.dumps(body))
            return json.load(connection.getresponse())

        visitor = int(max(model.users_)) + 1
        request = {"user": visitor, "n": 5}
        click.echo(f"  /recommend gives the popular items {post('/recommend', request)['items']}")
        [item] = post("/recommend", request | {"offset": 100, "n": 1})["items"]
        _, seconds = _timed(post, "/events", {"rows": [{"user": visitor, "item": item, "count": 1}]})
        click.echo(f"  /events takes a click on item {item}, which is on the disk in {1000 * seconds:.0f} ms")
        click.echo(f"  /recommend now gives the items     {post('/recommend', request)['items']}")


def run() -> None:
    _clicks(rows=250_000)
    _live(_plays(events=500_000))
