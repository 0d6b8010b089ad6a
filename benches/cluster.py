"""Prints the tables of docs/cluster.md, from a local cluster of three nodes and a driver. Linux only.

python benches/cluster.py [traffic] [losses] [rankings]
"""

import itertools
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

# Ray keeps to the loopback interface, and neither reports nor asks about TPUs. It reads these on import.
os.environ.update(
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="",
    TPU_VISIBLE_CHIPS="",
)

import manyhot as mh
import next_item
import numpy as np
import public_data
import pyarrow as pa
import pyarrow.parquet
import ray
from manyhot.ray._workers import Workers
from ray.cluster_utils import Cluster
from timing import print_header, print_row

WORKERS = 3
NODE = {"object_store_memory": 2 << 30}


def loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def on_cluster(model, table, **options):
    """From a file for each worker, so that a lost node's rows can be read again."""
    table = pa.table(table)
    with tempfile.TemporaryDirectory() as folder:
        for part, rows in enumerate(np.array_split(np.arange(len(table)), WORKERS)):
            pa.parquet.write_table(table.take(rows), f"{folder}/{part}.parquet")
        return mh.ray.fit(model, f"{folder}/*.parquet", workers=WORKERS, **options)


@contextmanager
def before_each_request(act: Callable[[], object]) -> Iterator[None]:
    send = Workers.send
    with patch.object(Workers, "send", lambda *arguments: (act(), send(*arguments))):
        yield


def request_bytes(model, table: pa.Table, **options) -> np.ndarray:
    """Those of each request and its replies, but for the first, which brings the workers their rows."""
    marks = []
    with before_each_request(lambda: marks.append(loopback_bytes())):
        on_cluster(model, table, **options)
    return np.diff([*marks[1:], loopback_bytes()])


def traffic(_: Cluster) -> None:
    def row(name: str, formula: float, measured: float) -> None:
        print_row(name, f"{formula / 1e6:.0f} MB", f"{measured / 1e6:.0f} MB")

    def a_round(model, table: pa.Table, **options) -> float:
        return np.median(request_bytes(model, table, **options))

    print_header("Work", "Formula", "Measured")
    plays = mh.datasets.plays(1_000_000)
    users, items = (len(plays[name].unique()) for name in ("user", "item"))
    print(f"<!-- U = {users:,}, I = {items:,}, P = {len(plays):,} -->")
    row("An iteration of HPF", 8 * 100 * WORKERS * items, a_round(mh.HPF(iterations=20), plays))
    row("An iteration of ALS", 32 * 64 * WORKERS * items, 4 * a_round(mh.ALS(iterations=5), plays))
    neighbors = 8 * len(plays) * (3 + 2 * WORKERS + 1 / WORKERS) + 8 * 100 * items
    row("Neighbors", neighbors, request_bytes(mh.Neighbors(), plays).sum())
    als = 8 * WORKERS * items * 40 * 64 + 4 * 64 * users
    spectral = 8 * WORKERS * items * 5 * min(items // 30, 256)
    row("Ranker", neighbors + als + spectral, request_bytes(mh.Ranker(), plays).sum())
    links = 16 * WORKERS * items * np.clip(10_000_000 // items, 40, 200)
    # The driver gathers steps of 32 bytes, in place of pairs of 8.
    steps = 24 * len(plays)
    in_order = plays.append_column("time", [np.arange(len(plays))])
    measured = request_bytes(mh.Ranker(horizon="next"), in_order, time="time").sum()
    row("Ranker for the next item", neighbors + als + links + steps, measured)

    # Each worker meets nearly every value in every round.
    random, values, rows = np.random.default_rng(0), 200_000, 4_000_000
    log = pa.table({name: random.integers(0, values // 4, rows) for name in "abcd"})
    log = log.append_column("click", [random.integers(0, 2, rows)])
    bytes_a_value = {
        mh.FTRL(epochs=3): 12 + 16,
        mh.FM(epochs=3): 2 * (8 + 8 * 9),
        mh.Effects(crosses=None): 48,
        mh.BoostedEffects(crosses=None): 40 + 56,
    }
    for model, each in bytes_a_value.items():
        measured = a_round(model, log, y="click", validation=None)
        row(f"A round of {type(model).__name__}", WORKERS * each * values, measured)


def losing_a_node(nodes: Cluster, model, table, **options):
    """A worker's node is killed before the fifth request, and replaced after the fit."""
    requests, doomed = itertools.count(1), next(iter(nodes.worker_nodes))
    with before_each_request(lambda: next(requests) == 5 and nodes.remove_node(doomed)):
        fitted = on_cluster(model, table, **options)
    assert not doomed.any_processes_alive()
    nodes.add_node(num_cpus=1, **NODE)
    return fitted


def alone(model, table, **options):
    return model.fit(table, **options)


def losses(nodes: Cluster) -> None:
    print_header("Model", "One machine", "Three nodes, one killed")
    train, test = mh.split_rows(mh.datasets.clicks(1_000_000), time="hour")
    for model in (mh.BoostedEffects(), mh.Effects(), mh.FTRL(), mh.FM(min_count=10), mh.FFM(min_count=10)):
        fits = (fit(model, train, y="click") for fit in (alone, partial(losing_a_node, nodes)))
        print_row(f"`{model!r}`", *(f"{mh.evaluate(each, test)['log_loss']:.4f}" for each in fits))


def gowalla(fit: Callable, kind: type) -> float:
    train, test = public_data.published_gowalla()
    return mh.evaluate(fit(kind(), train), test)["precision"]


def shop(fit: Callable) -> float:
    past, later = public_data.shop()
    later = later.filter(pa.compute.is_in(later["user"], past["user"].unique()))
    return mh.evaluate(fit(mh.Ranker(), past, time="time"), later, n=10, include_seen=True)["precision"]


def rankings(nodes: Cluster) -> None:
    print_header("Model and figure", "One machine", "Three nodes, one killed")
    rows = {
        "`Neighbors`, precision at 20 on Gowalla": partial(gowalla, kind=mh.Neighbors),
        "`Ranker`, the same": partial(gowalla, kind=mh.Ranker),
        "`Ranker` with times, precision at 10 in the shop": shop,
        "`Ranker` with sessions, hit rate at 20 on Diginetica": lambda fit: next_item.diginetica(fit)[
            "hit_rate"
        ],
    }
    for title, figure in rows.items():
        print_row(title, *(f"{figure(fit):.4f}" for fit in (alone, partial(losing_a_node, nodes))))


if __name__ == "__main__":
    # Unless its home holds this file, Ray asks the clouds' metadata addresses where it runs.
    home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = home.name
    # The driver's node runs no worker, so that all their traffic crosses the network.
    nodes = Cluster(initialize_head=True, head_node_args=NODE | {"num_cpus": 0, "include_dashboard": False})
    for _ in range(WORKERS):
        nodes.add_node(num_cpus=1, **NODE)
    ray.init(nodes.address, log_to_driver=False)
    try:
        for table in (traffic, losses, rankings):
            if table.__name__ in sys.argv or not sys.argv[1:]:
                table(nodes)
    finally:
        ray.shutdown()
        nodes.shutdown()
