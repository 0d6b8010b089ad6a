"""The encoders."""

import itertools
import math
from collections.abc import Sequence

from manyhot._base import checks
from manyhot._base.types import Duration, Name
from manyhot._encode.base import Encoder
from manyhot._encode.holdout import DEFAULT_FOLDS, Holdout

# An encoder refuses more.
MAX_BLOCKS = 100_000
DEFAULT_SMOOTHING = 10.0
Blocks = Sequence[Name | Sequence[Name]]


def combinations(columns: Sequence[Name], *sizes: int) -> list[list[Name]]:
    """Every block of these sizes from `columns`; by default the pairs.

    Example:
        >>> import manyhot as mh
        >>> mh.combinations(["a", "b", "c"], 1, 2)
        [['a'], ['b'], ['c'], ['a', 'b'], ['a', 'c'], ['b', 'c']]
    """
    names = checks.names("columns", columns)
    wanted = [checks.whole("a size", size, 1, len(names)) for size in sizes or (2,)]
    count = sum(math.comb(len(names), size) for size in wanted)
    if count > MAX_BLOCKS:
        raise ValueError(f"that is {count} blocks, and the most is {MAX_BLOCKS}; take fewer columns")
    return [list(block) for size in wanted for block in itertools.combinations(names, size)]


class BlockEncoder(Encoder, kind="BlockEncoder"):
    """Gives each row statistics of its group in each block of columns.

    The output columns are named like `site_id+hour:count`. A key that `fit` never saw gets the id
    -1, the count 0, no unique values, and the mean of all labels. In a list column a row counts once for
    each item, and gets the mean of its items' statistics.

    Args:
        blocks: Column names, or lists of them; by default each column.
        stats: Any of "id", "count", "mean" and "unique".
        unique: The columns whose distinct values are counted in each group. Adds that statistic.
        smoothing: How many events' worth of the overall mean each group's mean is given, whatever the
            scale of the weights; or "auto" to estimate that for each group by empirical Bayes.
        holdout: Where `fit_transform` takes a row's label statistics from: a number of folds, a
            scikit-learn splitter, `Earlier`, `Groups`, or None for all rows, which leaks the label.
        target: "classes" makes a mean the share of the second of two classes, and "real" the mean of the
            numbers as they are. "auto" takes two words or two whole numbers for classes.
        name_separator: What stands between the block and the statistic in a name. LightGBM rejects ":".
        seed: Chooses the folds.
        threads: By default the CPUs that the process may use. Results do not depend on it.
        progress: Whether to show a bar; by default on a terminal or in a notebook.

    Example:
        >>> import manyhot as mh
        >>> log = {"site": ["a", "a", "b"], "click": [1, 0, 0]}
        >>> mh.BlockEncoder(smoothing=0).fit(log, "click").transform_one({"site": "a"})
        {'site:count': 2, 'site:mean': 0.5}
    """

    def __init__(
        self,
        blocks: Blocks | None = None,
        stats: Sequence[str] = ("count", "mean"),
        unique: Name | Sequence[Name] | None = None,
        smoothing: float | str = DEFAULT_SMOOTHING,
        holdout: Holdout = DEFAULT_FOLDS,
        *,
        target: str = "auto",
        name_separator: str = ":",
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.blocks = blocks
        self.stats = stats
        self.unique = unique
        self.smoothing = smoothing
        self.holdout = holdout
        self.target = target
        self.name_separator = name_separator
        self.seed = seed
        self.threads = threads
        self.progress = progress


class CountEncoder(Encoder, kind="CountEncoder"):
    """A `BlockEncoder` of the number of rows in each group. It needs no labels."""

    def __init__(
        self,
        blocks: Blocks | None = None,
        *,
        name_separator: str = ":",
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.blocks = blocks
        self.name_separator = name_separator
        self.seed = seed
        self.threads = threads
        self.progress = progress


class TargetEncoder(Encoder, kind="TargetEncoder"):
    """A `BlockEncoder` of the mean label of each group.

    With more than two classes it gives the share of each, in the order of `classes_`. Words are always
    classes, and whole numbers with `target="classes"`.

    Example:
        >>> import manyhot as mh
        >>> pets = {"town": ["a", "a", "b"], "pet": ["dog", "cat", "fish"]}
        >>> mh.TargetEncoder(smoothing=0).fit(pets, "pet").transform_one({"town": "a"})
        {'town:mean:cat': 0.5, 'town:mean:dog': 0.5, 'town:mean:fish': 0.0}
    """

    def __init__(
        self,
        blocks: Blocks | None = None,
        smoothing: float | str = DEFAULT_SMOOTHING,
        holdout: Holdout = DEFAULT_FOLDS,
        *,
        target: str = "auto",
        name_separator: str = ":",
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.blocks = blocks
        self.smoothing = smoothing
        self.holdout = holdout
        self.target = target
        self.name_separator = name_separator
        self.seed = seed
        self.threads = threads
        self.progress = progress


class HierarchicalEncoder(Encoder, kind="HierarchicalEncoder"):
    """One mean label for a chain of ever finer groups, in which a rare key falls back on its parent.

    The output column is named like `country+city:hierarchy`.

    Args:
        columns: From the coarsest to the finest; by default all, in order.
        jumps: How many leading columns each level takes, increasing; by default 1, 2, 3 and so on.
        midpoint: The group size at which a level and its parent count equally.
        holdout: As in `BlockEncoder`.
    """

    def __init__(
        self,
        columns: Sequence[Name] | None = None,
        jumps: Sequence[int] | None = None,
        midpoint: float = 10.0,
        holdout: Holdout = DEFAULT_FOLDS,
        *,
        target: str = "auto",
        name_separator: str = ":",
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.columns = columns
        self.jumps = jumps
        self.midpoint = midpoint
        self.holdout = holdout
        self.target = target
        self.name_separator = name_separator
        self.seed = seed
        self.threads = threads
        self.progress = progress


class HistoryEncoder(Encoder, kind="HistoryEncoder"):
    """Gives each row statistics of its group's earlier rows: within windows of time, and since the last.

    Nothing at or after a row's time changes its features, so there is no holdout. The outputs are named like
    `device_ip:count:1h`, `device_ip:mean:all` and `device_ip:since`. `transform` counts the rows that were
    learned, and its own later rows without their labels. `partial_fit` counts a retried batch once.

    Args:
        blocks: Column names, or lists of them; None is each column but the time.
        time: The column of timestamps, dates or numbers. Rows need not be sorted.
        windows: Lengths like "1h" and "7d", timedeltas, or numbers for a column of numbers. None is all the
            past.
        stats: Any of "count", "mean" and "since". That is in seconds, and NaN for a group's first row.
        delay: How late labels arrive: a mean leaves out the rows that are this recent. For a window no
            longer than this, it is of the window that ends at the delay.
        smoothing: How many events' worth of the mean of all earlier labels each mean is given.
        target: As in `BlockEncoder`; and so is `name_separator`.

    Example:
        >>> import manyhot as mh
        >>> log = {"user": ["a", "a", "a"], "minute": [0, 5, 70]}
        >>> mh.HistoryEncoder(["user"], "minute", [60], ["count"]).fit_transform(log).to_pydict()
        {'user:count:60': [0, 1, 0]}
    """

    def __init__(
        self,
        blocks: Blocks | None,
        time: Name,
        windows: Duration | Sequence[Duration | None] | None,
        stats: Sequence[str] = ("count", "mean", "since"),
        delay: Duration = 0,
        *,
        smoothing: float = DEFAULT_SMOOTHING,
        target: str = "auto",
        name_separator: str = ":",
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.blocks = blocks
        self.time = time
        self.windows = windows
        self.stats = stats
        self.delay = delay
        self.smoothing = smoothing
        self.target = target
        self.name_separator = name_separator
        self.seed = seed
        self.threads = threads
        self.progress = progress

    def _has_history(self) -> bool:
        return True
