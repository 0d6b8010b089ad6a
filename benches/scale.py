"""Prints the time and peak memory of large jobs, each in a fresh process. Needs 16 GB of memory and of disk.

python benches/scale.py                  # every table
python benches/scale.py classes rows --size 0.1
"""

import argparse
import itertools
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import inputs
import manyhot as mh
import numpy as np
import pyarrow as pa
from speed import Clock, megabytes

DAY = 2_000_000


def apart(work: Callable, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def repeated_csv(times: int) -> str:
    """The same rows again and again, so that the vocabulary is fixed."""

    def write(path: Path) -> None:
        table = inputs.split_clicks(DAY)[0]
        inputs.write_csv(path, pa.concat_tables([table] * times))

    return inputs.cached(f"repeated-{times}.csv", write)


def timed_csv(days: int, rows: int) -> str:
    """The same rows on each day, with a `time` in seconds, and with a tenth of their labels dealt anew."""

    def write(path: Path) -> None:
        day, rng = inputs.split_clicks(rows)[0], np.random.default_rng(0)
        clicks, features = day["click"].to_numpy(), day.drop_columns(["click", "hour"])
        parts = [
            features.append_column(
                "time", [number * 86_400 + np.arange(rows) * 86_400 // rows]
            ).append_column("click", [np.where(rng.random(rows) < 0.1, rng.permutation(clicks), clicks)])
            for number in range(days)
        ]
        inputs.write_csv(path, pa.concat_tables(parts))

    return inputs.cached(f"timed-{days}-{rows}.csv", write)


def from_file(model, path: str) -> tuple[float, float]:
    with (clock := Clock()):
        model.fit(path, "click")
    return clock.seconds, megabytes("VmHWM")


def many_pairs() -> str:
    """Eleven logs of ten million events, with users of their own and the same items."""

    def write(path: Path) -> None:
        plays = inputs.plays(10_000_000)
        users = plays["user"].to_numpy()
        parts = [plays.set_column(0, "user", [users * 11 + part]) for part in range(11)]
        pa.feather.write_feather(pa.concat_tables(parts), path, compression="uncompressed")

    return inputs.cached("pairs.arrow", write)


def hpf(path: str) -> tuple[float, float, int]:
    table = pa.feather.read_table(path, memory_map=False)
    with (clock := Clock()):
        mh.HPF(iterations=10).fit(table, value="value")
    return clock.seconds, clock.memory, len(table)


def in_memory(model, rows: int) -> tuple[float, float]:
    is_recommender = hasattr(model, "recommend")
    table = inputs.plays(rows) if is_recommender else inputs.clicks(rows)
    with (clock := Clock()):
        model.fit(table) if is_recommender else model.fit(table, "click")
    return clock.seconds, clock.memory


def million_items(model) -> tuple[float, float]:
    """Twenty logs of half a million events, each with its own users and 50,000 items."""
    rng = np.random.default_rng(0)
    user = rng.integers(0, 500_000, 10_000_000)
    table = pa.table(
        {"user": user, "item": user % 20 * 50_000 + (50_000 * rng.random(len(user)) ** 2).astype(int)}
    )
    with (clock := Clock()):
        model.fit(table)
    return clock.seconds, clock.memory


def saving(model, path: Path) -> tuple[float, float]:
    model.fit(inputs.plays(DAY)) if hasattr(model, "recommend") else model.fit(inputs.clicks(DAY), "click")
    with (clock := Clock()):
        model.save(path)
    return clock.seconds, clock.memory


def loading(path: Path) -> tuple[float, float, float]:
    """With the memory that the loaded model keeps."""
    before = megabytes("VmRSS")
    with (clock := Clock()):
        _model = mh.load(path)
    return clock.seconds, clock.memory, megabytes("VmRSS") - before


def print_file_rows(model) -> None:
    path = inputs.FOLDER / "saved.mh"
    seconds, memory = apart(saving, model, path)
    size = path.stat().st_size / 2**20
    print(f"| Saving `{model!r}`, to {size:,.0f} MB | {seconds:.1f} s | {memory:,.0f} MB |")
    seconds, memory, kept = apart(loading, path)
    print(f"| Loading it, which keeps {kept:,.0f} MB | {seconds:.1f} s | {memory:,.0f} MB |")
    path.unlink()


def import_seconds(modules: str) -> float:
    # With compiled modules, as after an install.
    caching = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(inputs.FOLDER / "compiled")}
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", f"import {modules}"], env=os.environ | caching, check=True)
    return time.perf_counter() - start


def fitting_seconds(model, rows: int, classes: int | None = None) -> float:
    table = inputs.relabelled_clicks(rows, classes)
    with (clock := Clock()):
        model.fit(table, "label")
    return clock.seconds


def print_growth(models: list, jobs: dict[str, tuple[int, ...]]) -> None:
    """For a job and one ten times its size: the median of three alternating runs."""
    print(f"| Model | {' | '.join(jobs)} | Ratio |\n| --- | --- | --- | --- |")
    for model in models:
        runs = [[apart(fitting_seconds, model, *job) for job in jobs.values()] for _ in range(3)]
        small, large = np.median(runs, axis=0)
        print(f"| `{model!r}` | {small:.3g} s | {large:.3g} s | {large / small:.1f}× |", flush=True)


def more_classes(size: float) -> None:
    rows = int(100_000 * size)
    jobs = {f"{classes} classes, {rows:,} rows": (rows, classes) for classes in (10, 100)}
    print_growth([mh.Effects(), mh.BoostedEffects()], jobs)


def more_rows(size: float) -> None:
    jobs = {f"{rows:,} rows": (rows,) for rows in (int(100_000 * size), int(1_000_000 * size))}
    print_growth([mh.EffectsRegressor(), mh.BoostedEffectsRegressor()], jobs)


def long_files(size: float) -> None:
    """The keys are the same in both files, so the memory should be."""
    rows, lengths = int(DAY * size), (5, 20)
    titles = (f"A CSV of {days * rows:,} rows" for days in lengths)
    print(f"| Model | {' | '.join(titles)} |\n| --- | --- | --- |")
    paths = [apart(timed_csv, days, rows) for days in lengths]
    for kind, column in itertools.product((mh.Effects, mh.BoostedEffects), (None, "time")):
        model = kind(time=column)
        cells = ("{:.1f} s, {:,.0f} MB".format(*apart(from_file, model, path)) for path in paths)
        print(f"| `{model!r}` | {' | '.join(cells)} |", flush=True)


def large_jobs() -> None:
    print("| Job | Time | Peak memory |\n| --- | --- | --- |")
    # A count of ten times the repeats gives the same values their own weights.
    jobs = [
        (mh.FTRL(), 20),
        (mh.Effects(), 20),
        *((mh.FFM(min_count=10 * times, epochs=2), times) for times in (1, 5, 20)),
    ]
    for model, times in jobs:
        seconds, memory = apart(from_file, model, apart(repeated_csv, times))
        print(f"| `{model!r}` from a CSV of {2 * times}M rows | {seconds:.1f} s | {memory:,.0f} MB |")
    for model in (mh.BoostedEffects(), mh.Neighbors(), mh.Ranker(), mh.Ranker("next")):
        seconds, memory = apart(in_memory, model, 10_000_000)
        print(f"| `{model!r}` on 10M events | {seconds:.1f} s | {memory:,.0f} MB |")
    for model in (mh.Neighbors(), mh.Ranker("next")):
        seconds, memory = apart(million_items, model)
        print(f"| `{model!r}` on 10M pairs of a million items | {seconds:.1f} s | {memory:,.0f} MB |")
    seconds, memory, pairs = apart(hpf, apart(many_pairs))
    print(f"| `HPF(iterations=10)` on {pairs / 1e6:.0f}M pairs | {seconds:.1f} s | {memory:,.0f} MB |")
    for model in (mh.FFM(min_count=2, epochs=1), mh.ALS(256, iterations=1)):
        print_file_rows(model)
    ours, base = np.median(
        [[import_seconds("manyhot"), import_seconds("pyarrow, numpy")] for _ in range(15)], 0
    )
    print(f"| `import manyhot` | {ours:.2f} s, {ours / base:.2f} times `import pyarrow, numpy` | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", help="large, files, classes, rows")
    parser.add_argument("--size", type=float, default=1.0, help="multiplies the rows of all but the first")
    options = parser.parse_args()
    tables = {
        "large": large_jobs,
        "files": partial(long_files, options.size),
        "classes": partial(more_classes, options.size),
        "rows": partial(more_rows, options.size),
    }
    if unknown := set(options.tables) - set(tables):
        parser.error(f"no such table: {', '.join(unknown)}")
    for name in options.tables or tables:
        tables[name]()
        print()


if __name__ == "__main__":
    main()
