"""The threads and the progress bar of one call."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from manyhot import _core
from manyhot._base import checks

# More are surely a mistake, and each costs a stack.
MAX_THREADS = 1024


class Run(NamedTuple):
    threads: int
    # Told of finished steps.
    report: Callable[[int], object] | None = None


def quiet(threads: int | None = None) -> Run:
    return Run(
        _core.default_threads() if threads is None else checks.whole("threads", threads, 1, MAX_THREADS)
    )


def silenced(run: Run) -> Run:
    return Run(run.threads)


def advance(run: Run, steps: int = 1) -> None:
    if run.report is not None:
        run.report(steps)


@contextmanager
def running(
    threads: int | None, progress: bool | None, title: str, total: int | None = None, unit: str = "rows"
) -> Iterator[Run]:
    run = quiet(threads)
    if progress is None:
        shown = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    else:
        shown = checks.flag("progress", progress)
    if not shown:
        yield run
        return
    from tqdm.auto import tqdm

    # A bar that was not asked for appears only once a call has taken a while, and then goes.
    asked = bool(progress)
    scaled = unit == "rows"
    with tqdm(
        desc=title, total=total, unit=f" {unit}", unit_scale=scaled, delay=0 if asked else 1, leave=asked
    ) as bar:
        yield Run(run.threads, bar.update)
