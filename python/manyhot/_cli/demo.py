"""A tour of the three jobs on generated data."""

import math
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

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


def _plays(events: int) -> None:
    train, test = mh.split_interactions(mh.datasets.plays(events), value="count")
    click.echo(f"\nRecommending: {len(train):,} generated (user, item) pairs; tested on {len(test):,} more")
    for model in (mh.Popularity(counts="binary"), mh.HPF(factors=50), mh.ALS(), mh.Neighbors(), mh.Ranker()):
        _, seconds = _timed(model.fit, train, value="count")
        precision = mh.evaluate(model, test)["normalized_precision"]
        click.echo(
            f"  {type(model).__name__:10}  normalised precision at 20 {precision:5.1%}   {seconds:.2f} s"
        )
    for user in model.users_[:3]:
        click.echo(
            f"  Ranker recommends to user {user} the items {model.recommend(user, n=5)['item'].to_pylist()}"
        )


def run() -> None:
    _clicks(rows=250_000)
    _plays(events=500_000)
