"""Prints the time and peak memory of large jobs, each in a fresh process. Needs 16 GB of memory and of disk.

python benches/scale.py                  # every table
python benches/scale.py growth --size 0.1
"""

import argparse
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
from timing import Clock, megabytes, print_header, print_row, spread

DAY = 2_000_000


def apart(work: Callable, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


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


def hpf(path: str) -> tuple[float, float]:
    table = pa.feather.read_table(path, memory_map=False)
    with (clock := Clock()):
        mh.HPF(iterations=10).fit(table, value="value")
    return clock.seconds, clock.memory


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


def import_seconds(modules: str) -> float:
    # With compiled modules, as after an install.
    caching = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(inputs.FOLDER / "compiled")}
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", f"import {modules}"], env=os.environ | caching, check=True)
    return time.perf_counter() - start


def wide_table(rows: int, columns: int) -> pa.Table:
    """Ids and quantities in turn, of which the first four decide the label."""
    rng = np.random.default_rng(0)
    cells = [rng.normal(size=rows) if place % 2 else rng.integers(0, 10, rows) for place in range(columns)]
    scores = cells[0] % 2 - cells[2] % 2 + cells[1] * cells[3] + rng.logistic(size=rows)
    return pa.table({f"c{place}": column for place, column in enumerate(cells)} | {"label": scores > 0})


def fitting_seconds(model, make: Callable[[], pa.Table]) -> float:
    table = make()
    with (clock := Clock()):
        model.fit(table, "label")
    return clock.seconds


def growth(size: float) -> None:
    """Three alternating runs of a job, and of one ten times its size."""
    rows, few = int(30_000 * size), int(400 * size)
    classifiers = [mh.Effects(), mh.BoostedEffects()]
    jobs = {
        f"The classes, from 10, on {rows:,} rows": (
            classifiers,
            [partial(inputs.relabelled_clicks, rows, classes) for classes in (10, 100)],
        ),
        f"The rows of a number, from {rows:,}": (
            [mh.EffectsRegressor(), mh.BoostedEffectsRegressor()],
            [partial(inputs.relabelled_clicks, count) for count in (rows, 10 * rows)],
        ),
        f"The columns, from 500, on {few:,} rows": (
            classifiers,
            [partial(wide_table, few, columns) for columns in (500, 5000)],
        ),
    }
    print_header("Ten times", "Effects alone", "Boosted")
    for title, (models, tables) in jobs.items():
        cells = []
        for model in models:
            runs = np.array([[apart(fitting_seconds, model, make) for make in tables] for _ in range(3)])
            cells.append(f"{spread(runs[:, 1] / runs[:, 0], '×')}, to {np.median(runs[:, 1]):.2g} s")
        print_row(title, *cells)


def large_jobs() -> None:
    def row(title: str, seconds: float, memory: float) -> None:
        print_row(title, f"{seconds:.3g} s", f"{memory:,.0f} MB")

    print_header("Job", "Time", "Peak memory")
    path = apart(timed_csv, 20, DAY)
    timed = (kind(time=name) for kind in (mh.Effects, mh.BoostedEffects) for name in (None, "time"))
    for model in (mh.FTRL(), mh.FFM(min_count=200, epochs=1), *timed):
        row(f"`{model!r}` from a CSV of 40M rows", *apart(from_file, model, path))
    for model in (mh.BoostedEffects(), mh.Neighbors(), mh.Ranker(), mh.Ranker("next")):
        row(f"`{model!r}` on 10M events", *apart(in_memory, model, 10_000_000))
    row('`Ranker("next")` on 10M pairs of a million items', *apart(million_items, mh.Ranker("next")))
    row("`HPF(iterations=10)` on 99M pairs", *apart(hpf, apart(many_pairs)))
    saved = inputs.FOLDER / "saved.mh"
    for model in (mh.FFM(min_count=2, epochs=1), mh.ALS(256, iterations=1)):
        figures = apart(saving, model, saved)
        row(f"Saving `{model!r}`, to {saved.stat().st_size / 2**20:,.0f} MB", *figures)
        *figures, kept = apart(loading, saved)
        row(f"Loading it, which keeps {kept:,.0f} MB", *figures)
    saved.unlink()


def importing() -> None:
    # The first of each compiles its modules.
    ratios = [import_seconds("manyhot") / import_seconds("pyarrow, numpy") for _ in range(16)][1:]
    percents = spread((100 * ratio for ratio in ratios), "%")
    print(f"\n`import manyhot` takes {percents} of the time of `import pyarrow, numpy`.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", help="growth, large, import")
    parser.add_argument("--size", type=float, default=1.0, help="multiplies the rows of the first")
    options = parser.parse_args()
    tables = {"growth": partial(growth, options.size), "large": large_jobs, "import": importing}
    if unknown := set(options.tables) - set(tables):
        parser.error(f"no such table: {', '.join(unknown)}")
    for name in options.tables or tables:
        tables[name]()


if __name__ == "__main__":
    main()
