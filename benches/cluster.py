"""Prints the tables of docs/cluster.md, from a local cluster of three nodes. Linux only.

python benches/cluster.py [traffic] [cost] [speed]
"""

import os
import sys
import tempfile
import time
from pathlib import Path

# Ray keeps to the loopback interface, and neither reports nor asks about TPUs. It reads these on import.
os.environ.update(
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="",
    TPU_VISIBLE_CHIPS="",
)

import manyhot as mh
import numpy as np
import pyarrow as pa
import ray
from ray.cluster_utils import Cluster

WORKERS = 2


def loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def extra_bytes(short, long, table: pa.Table, **options) -> int:
    """The difference of two fits leaves out the bytes of the data and of setting up."""
    sent = []
    for model in (short, long):
        before = loopback_bytes()
        mh.ray.fit(model, ray.data.from_arrow(table), workers=WORKERS, **options)
        sent.append(loopback_bytes() - before)
    return sent[1] - sent[0]


def traffic() -> None:
    def row(name: str, formula: float, measured: float) -> None:
        print(f"| {name} | {formula / 1e6:.0f} MB | {measured / 1e6:.0f} MB |", flush=True)

    # The first fit on a cluster also starts its processes.
    mh.ray.fit(mh.HPF(iterations=1), ray.data.from_arrow(mh.datasets.plays(1000)), workers=WORKERS)
    print("| A round of | Formula | Measured |\n| --- | --- | --- |")
    plays = mh.datasets.plays(1_000_000)
    users, items = (len(plays[name].unique()) for name in ("user", "item"))
    measured = extra_bytes(mh.HPF(iterations=10), mh.HPF(iterations=30), plays) / 2
    row(f"HPF, U = {users:,}, I = {items:,}, K = 100", 4 * 100 * (21 * WORKERS * items + users), measured)

    # Each worker meets nearly every value in every round, and an epoch has eight rounds.
    random, values, rows = np.random.default_rng(0), 50_000, 4_000_000
    log = pa.table({name: random.integers(0, values, rows) for name in "abcd"})
    log = log.append_column("click", [random.integers(0, 2, rows)])
    options = {"y": "click", "validation": None}
    measured = extra_bytes(mh.FTRL(epochs=3), mh.FTRL(epochs=23), log, **options) / 160
    row(f"FTRL, S = T = {4 * values:,}", WORKERS * 28 * 4 * values, measured)
    measured = extra_bytes(mh.FM(epochs=1), mh.FM(epochs=5), log, **options) / 32
    row(f"FM, V = T = {4 * values:,}, D = 9", WORKERS * (8 + 8 * 9) * 2 * 4 * values, measured)


def cost() -> None:
    print("\n| Model | One machine | Four workers |\n| --- | --- | --- |")
    train, test = mh.split_rows(mh.datasets.clicks(1_000_000), time="hour")
    for model in (mh.BoostedEffects(), mh.Effects(), mh.FTRL(), mh.FM(min_count=10), mh.FFM(min_count=10)):
        alone = mh.evaluate(model.fit(train, "click"), test)["log_loss"]
        together = mh.evaluate(mh.ray.fit(model, ray.data.from_arrow(train), "click", workers=4), test)
        print(f"| `{model!r}` | {alone:.4f} | {together['log_loss']:.4f} |", flush=True)


def speed() -> None:
    log = ray.data.from_arrow(mh.datasets.clicks(2_000_000)).materialize()

    def seconds(workers: int) -> float:
        start = time.perf_counter()
        mh.ray.fit(mh.FFM(min_count=10, epochs=3, threads=1), log, "click", validation=None, workers=workers)
        return time.perf_counter() - start

    one, two = np.median([[seconds(1), seconds(2)] for _ in range(3)], axis=0)
    print(f"\nThree epochs of FFM on 2M rows: {one:.1f} s on one worker, and {two:.1f} s on two.")


if __name__ == "__main__":
    # Unless its home holds this file, Ray asks the clouds' metadata addresses where it runs.
    home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = home.name
    # The driver's node runs no worker, so that all their traffic crosses the network.
    node = {"object_store_memory": 2 << 30}
    nodes = Cluster(initialize_head=True, head_node_args=node | {"num_cpus": 0, "include_dashboard": False})
    for _ in range(WORKERS):
        nodes.add_node(num_cpus=1, **node)
    ray.init(nodes.address, log_to_driver=False)
    try:
        for table in (traffic, cost, speed):
            if table.__name__ in sys.argv or not sys.argv[1:]:
                table()
    finally:
        ray.shutdown()
        nodes.shutdown()
