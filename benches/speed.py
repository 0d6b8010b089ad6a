"""Times manyhot and its peers in alternating runs, each in a fresh process.

python benches/speed.py                  # every row
python benches/speed.py ffm top --size 0.1
python benches/speed.py tables           # the rows against CatBoost, and their geometric mean
python benches/speed.py --scaling        # one thread against two, and a tenth of the size
"""

import argparse
import ctypes
import gc
import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from contests import CONTESTS, SINGLE_CALLS, TABLE_CONTESTS


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


class Clock:
    """The time of a block, and the memory that it takes beyond what the process held before. Linux only."""

    seconds = memory = 0.0

    def __enter__(self) -> None:
        gc.collect()
        # Else a contestant reuses, unmeasured, the pages that preparing its input has freed.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        self._before = megabytes("VmRSS")
        self._start = time.perf_counter()

    def __exit__(self, *_) -> None:
        self.seconds = time.perf_counter() - self._start
        self.memory = megabytes("VmHWM") - self._before


def run_here(row: str, side: str, size: str) -> None:
    clock, contest = Clock(), CONTESTS[row]
    try:
        quality = getattr(contest, side)(clock, int(contest.size * float(size)))
        result = {
            "seconds": clock.seconds,
            "memory": clock.memory,
            "quality": quality,
        }
    except (ImportError, FileNotFoundError) as error:
        result = {"not_run": str(error)}
    print("\n" + json.dumps(result))


def run_apart(row: str, side: str, size: float, threads: int = 2) -> dict:
    # These two, where set, slow the peers that use BLAS.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    environment |= dict.fromkeys(["MANYHOT_THREADS", "POLARS_MAX_THREADS", "OMP_NUM_THREADS"], str(threads))
    command = [sys.executable, __file__, "--child", row, side, str(size)]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])


def medians(calls: list[tuple], repeats: int) -> list[dict]:
    """Each call's median time, with the calls taking turns."""
    rounds = [[run_apart(*call) for call in calls] for _ in range(repeats)]
    return [
        sorted(runs, key=lambda run: run.get("seconds", 0))[repeats // 2]
        for runs in zip(*rounds, strict=True)
    ]


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds:.3g} s"


def compare(rows: list[str], size: float, repeats: int) -> dict[str, float]:
    print(
        "| Work | Peer | Ours | Theirs | Ratio | MB, ours / theirs | Quality, ours / theirs |\n"
        + "| --- " * 7
        + "|"
    )
    ratios = {}
    for row in rows:
        contest, (ours, peer) = CONTESTS[row], medians([(row, "ours", size), (row, "peer", size)], repeats)
        if reason := ours.get("not_run") or peer.get("not_run"):
            print(f"| {contest.work} | {contest.peer_name} | not run: {reason} |", flush=True)
            continue
        ratios[row] = ratio = peer["seconds"] / ours["seconds"]
        quality = "" if ours["quality"] is None else f"{ours['quality']:.4f} / {peer['quality']:.4f}"
        times = f"{duration(ours['seconds'])} | {duration(peer['seconds'])} | {ratio:.1f}×"
        print(
            f"| {contest.work} | {contest.peer_name} | {times} | {ours['memory']:.0f} / "
            f"{peer['memory']:.0f} | {quality} |",
            flush=True,
        )
    if ratios.keys() >= TABLE_CONTESTS.keys():
        mean = statistics.geometric_mean(ratios[row] for row in TABLE_CONTESTS)
        print(f"| The tables' geometric mean | CatBoost | | | {mean:.1f}× | | |")
    return {f"{CONTESTS[row].work} ({CONTESTS[row].peer_name})": ratio for row, ratio in ratios.items()}


def scaling(rows: list[str], size: float, repeats: int) -> None:
    print("| Work | Two threads over one | Ten times the size |\n| --- | --- | --- |")
    for row in rows:
        smaller = [(row, "ours", size / 10)] if CONTESTS[row].size else []
        one, two, *tenth = medians([(row, "ours", size, 1), (row, "ours", size), *smaller], repeats)
        growth = f"{two['seconds'] / tenth[0]['seconds']:.1f}×" if tenth else ""
        print(f"| {CONTESTS[row].work} | {one['seconds'] / two['seconds']:.2f}× | {growth} |", flush=True)


def chart(ratios: dict[str, float], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.33 * len(ratios) + 1), layout="constrained")
    ax = figure.subplots()
    ax.bar_label(ax.barh(list(ratios)[::-1], list(ratios.values())[::-1]), fmt="%.1f×", padding=3)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(
        xscale="log",
        xlim=(0.05, 2 * max(ratios.values())),
        xlabel="the peer's time over manyhot's, on two threads",
    )
    ax.xaxis.set_major_formatter("{x:g}×")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", help=", ".join([*CONTESTS, "tables"]))
    parser.add_argument("--size", type=float, default=1.0, help="multiplies the rows, but for Gowalla's")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scaling", action="store_true")
    parser.add_argument("--chart", help="a picture to write")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.rows = [row for name in options.rows for row in (TABLE_CONTESTS if name == "tables" else [name])]
    if unknown := set(options.rows) - set(CONTESTS):
        parser.error(f"no such row: {', '.join(unknown)}")
    if options.child:
        run_here(*options.child)
    elif options.scaling:
        scaling(
            options.rows or [row for row in CONTESTS if row not in SINGLE_CALLS],
            options.size,
            options.repeats,
        )
    else:
        ratios = compare(options.rows or list(CONTESTS), options.size, options.repeats)
        if options.chart:
            chart(ratios, options.chart)


if __name__ == "__main__":
    main()
