"""Times manyhot at each SIMD level, and its peers, in alternating runs, each in a fresh process.

python benches/speed.py                  # every row
python benches/speed.py ffm top --size 0.1
python benches/speed.py clicks tables    # the rows against CatBoost, and their geometric means
python benches/speed.py --scaling        # the serial share, and a tenth of the size
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from typing import NamedTuple

from contests import CONTESTS, GROUPS, SCALED
from manyhot import _core
from timing import Clock, duration, print_header, print_row, rounded, spread

LEVELS = [level for level in _core.simd_levels()[1] if level.startswith("avx")] or [_core.simd_levels()[0]]
# A peer that takes more seconds than this is run only once.
SLOW_PEER = 60
MANY_CORES = 16
REPEATS = 3
# The rows whose times vary most get more.
MORE_REPEATS = dict.fromkeys(["effects", "ftrl", "blocks", "target", "hpf"], 7)


class Run(NamedTuple):
    seconds: float
    cores: float
    memory: float
    quality: float | None


class NotRunError(Exception):
    """A peer is not installed, or the data is missing."""


def run_here(row: str, side: str, size: str) -> None:
    clock, contest = Clock(), CONTESTS[row]
    try:
        quality = getattr(contest, side)(clock, int(contest.size * float(size)))
        result = {"run": Run(clock.seconds, clock.cores, clock.memory, quality)}
    except (ImportError, FileNotFoundError) as error:
        result = {"not_run": str(error)}
    print("\n" + json.dumps(result))


def run_apart(row: str, side: str, size: float, level: str = LEVELS[-1]) -> Run:
    # These two, where set, slow the peers that use BLAS.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    environment |= dict.fromkeys(["MANYHOT_THREADS", "POLARS_MAX_THREADS", "OMP_NUM_THREADS"], "2")
    environment["MANYHOT_SIMD"] = level
    command = [sys.executable, __file__, "--child", row, side, str(size)]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    result = json.loads(output.splitlines()[-1])
    if "not_run" in result:
        raise NotRunError(result["not_run"])
    return Run(*result["run"])


def rounds_of(row: str, repeats: int | None) -> range:
    return range(repeats or MORE_REPEATS.get(row, REPEATS))


def median_run(runs: list[Run]) -> Run:
    return sorted(runs)[len(runs) // 2]


def compare_row(row: str, size: float, repeats: int | None, levels: list[str]) -> dict[str, list[float]]:
    """Prints it, and returns each round's ratio at each level."""
    contest = CONTESTS[row]
    ours, theirs = ({level: [] for level in levels} for _ in range(2))
    peer = None
    for _ in rounds_of(row, repeats):
        for nth, level in enumerate(levels):
            ours[level].append(run_apart(row, "ours", size, level))
            if contest.peer_name.startswith("our") or peer is None or (nth == 0 and peer.seconds < SLOW_PEER):
                peer = run_apart(row, "peer", size, level)
            theirs[level].append(peer)
    ratios = {
        level: [peer.seconds / own.seconds for own, peer in zip(ours[level], theirs[level], strict=True)]
        for level in levels
    }
    own, peer = (median_run(runs[levels[0]]) for runs in (ours, theirs))
    print_row(
        contest.work,
        contest.peer_name,
        f"{duration(own.seconds)} / {duration(peer.seconds)}",
        *(spread(ratios[level], "×") for level in levels),
        f"{own.memory:.0f} / {peer.memory:.0f}",
        "" if own.quality is None else f"{own.quality:,.4g} / {peer.quality:,.4g}",
    )
    return ratios


def compare(rows: list[str], size: float, repeats: int | None, levels: list[str]) -> dict[str, float]:
    """Returns the median ratios at the first level."""
    print_header("Work", "Peer", "Time", *(level.upper() for level in levels), "MB", "Quality")
    ratios = {}
    for row in rows:
        try:
            ratios[row] = compare_row(row, size, repeats, levels)
        except NotRunError as reason:
            print_row(CONTESTS[row].work, CONTESTS[row].peer_name, f"not run: {reason}")
        for name, group in GROUPS.items():
            if row == group[-1] and ratios.keys() >= set(group):
                rounds = (zip(*(ratios[each][level] for each in group), strict=True) for level in levels)
                means = (spread(map(statistics.geometric_mean, of_level), "×") for of_level in rounds)
                print_row(f"The geometric mean of the {name}", "CatBoost", "", *means, "", "")
    return {
        f"{CONTESTS[row].work} ({CONTESTS[row].peer_name})": statistics.median(found[levels[0]])
        for row, found in ratios.items()
    }


def scaling(rows: list[str], size: float, repeats: int | None, level: str) -> None:
    print_header("Work", "Serial share", f"Gain on {MANY_CORES} cores", "Ten times the size")
    for row in rows:
        sizes = [size, size / 10] if CONTESTS[row].size else [size]
        try:
            rounds = [
                [run_apart(row, "ours", each, level) for each in sizes] for _ in rounds_of(row, repeats)
            ]
        except NotRunError as reason:
            print_row(CONTESTS[row].work, f"not run: {reason}")
            continue
        # Of two cores, one idles for as long as the serial part takes.
        shares = [max(0, 2 / runs[0].cores - 1) for runs in rounds]
        share = statistics.median(shares)
        print_row(
            CONTESTS[row].work,
            spread((100 * share for share in shares), "%"),
            f"{1 / (share + (1 - share) / MANY_CORES):.0f}×",
            spread((runs[0].seconds / runs[1].seconds for runs in rounds), "×") if sizes[1:] else "",
        )


def chart(ratios: dict[str, float], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 0.33 * len(ratios) + 1), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh(list(ratios)[::-1], list(ratios.values())[::-1])
    ax.bar_label(bars, fmt=lambda ratio: f"{rounded(ratio)}×", padding=3)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(
        xscale="log",
        xlim=(0.05, 8 * max(ratios.values())),
        xlabel="the peer's time over manyhot's, on two threads",
    )
    ax.xaxis.set_major_formatter("{x:g}×")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", help=", ".join([*CONTESTS, *GROUPS]))
    parser.add_argument(
        "--size", type=float, default=1.0, help="multiplies the rows, but for some public sets'"
    )
    parser.add_argument("--repeats", type=int)
    parser.add_argument("--levels", nargs="+", default=LEVELS, help="of SIMD")
    parser.add_argument("--scaling", action="store_true")
    parser.add_argument("--chart", help="a picture to write")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.rows = [row for name in options.rows for row in GROUPS.get(name, [name])]
    if unknown := set(options.rows) - set(CONTESTS):
        parser.error(f"no such row: {', '.join(unknown)}")
    if options.child:
        run_here(*options.child)
    elif options.scaling:
        scaling(options.rows or SCALED, options.size, options.repeats, options.levels[0])
    else:
        ratios = compare(options.rows or list(CONTESTS), options.size, options.repeats, options.levels)
        if options.chart:
            chart(ratios, options.chart)


if __name__ == "__main__":
    main()
