"""Timing a block, and summing up several runs."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Iterable
from pathlib import Path


def megabytes(field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


class Clock:
    """A block's time, its cores in use, and the memory that it adds to the process. Linux only."""

    seconds = cores = memory = 0.0

    def __enter__(self) -> None:
        gc.collect()
        # Else a contestant reuses, unmeasured, the pages that preparing its input has freed.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        self._before = megabytes("VmRSS")
        self._start = time.perf_counter(), time.process_time()

    def __exit__(self, *_) -> None:
        self.seconds = time.perf_counter() - self._start[0]
        self.cores = (time.process_time() - self._start[1]) / self.seconds
        self.memory = megabytes("VmHWM") - self._before


def rounded(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 20 else f"{figure:.1f}" if figure >= 2 else f"{figure:#.2g}"


def spread(figures: Iterable[float], unit: str = "") -> str:
    """The median, and in brackets the least and the most."""
    figures = sorted(figures)
    middle = rounded(statistics.median(figures)) + unit
    return middle if len(figures) == 1 else f"{middle} ({rounded(figures[0])} to {rounded(figures[-1])})"


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} µs" if seconds < 1e-3 else f"{seconds:.3g} s"


def print_header(*titles: str) -> None:
    print(f"\n| {' | '.join(titles)} |\n{'| --- ' * len(titles)}|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
