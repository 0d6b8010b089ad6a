"""The encoders."""

import collections
import itertools
import math
from collections.abc import Sequence
from typing import Any

from manyhot._base import checks
from manyhot._base.archive import Json
from manyhot._base.checks import Name
from manyhot._encode import holdout as holdouts
from manyhot._encode.base import Encoder
from manyhot._encode.state import Plan
from manyhot._io.source import Source

STATS = ("id", "count", "mean", "unique")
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


def _blocks(blocks: Any) -> list[Any] | None:
    if blocks is None:
        return None
    listed = checks.items("blocks", blocks)
    if not 1 <= len(listed) <= MAX_BLOCKS:
        raise ValueError(f"blocks must have from 1 to {MAX_BLOCKS} items, not {len(listed)}")
    checked = [checks.names("a block", block) for block in listed]
    return [
        names[0] if checks.is_name(block) else names for block, names in zip(listed, checked, strict=True)
    ]


def _smoothing(smoothing: Any) -> float | str:
    return checks.number_or_auto("smoothing", smoothing, 0, 1e15)


def _block_plan(settings: Json, stats: Sequence[str], source: Source, features: list[str]) -> Plan:
    blocks = [
        [source.resolve(name) for name in checks.items("", block)] for block in settings["blocks"] or features
    ]
    unique = [source.resolve(name) for name in settings.get("unique") or []]
    stats = [*stats, "unique"] if unique and "unique" not in stats else stats
    names = [f"{'+'.join(block)}:{stat}" for block in blocks for stat in stats]
    for name in (name for name, count in collections.Counter(names).items() if count > 1):
        raise ValueError(f"two blocks would both make the column '{name}'; drop one")
    smoothing = settings.get("smoothing", 0.0)
    return Plan(
        names,
        [[stat, block] for block in blocks for stat in stats],
        unique,
        None if smoothing == "auto" else smoothing,
    )


class BlockEncoder(Encoder, kind="BlockEncoder"):
    """Gives each row statistics of its group in each block of columns.

    The output columns are named like `site_id+hour:count`. A key that `fit` never saw gets the id
    -1, the count 0, no unique values, and the mean of all labels.

    Args:
        blocks: Column names, or lists of them; by default each column.
        stats: Any of "id", "count", "mean" and "unique".
        unique: The columns whose distinct values are counted in each group. Adds that statistic.
        smoothing: How many rows' worth of the overall mean each group's mean is given, or "auto"
            to estimate that for each group by empirical Bayes.
        holdout: Where `fit_transform` takes a row's label statistics from: a number of folds, a
            scikit-learn splitter, `Earlier`, `Groups`, or None for all rows, which leaks the label.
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
        holdout: Any = holdouts.DEFAULT_FOLDS,
        *,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.blocks, self.stats, self.unique, self.smoothing, self.holdout = (
            blocks,
            stats,
            unique,
            smoothing,
            holdout,
        )
        self.seed, self.threads, self.progress = seed, threads, progress

    def _settings(self) -> Json:
        stats = [checks.choice("a statistic", stat, STATS) for stat in checks.items("stats", self.stats)]
        unique = checks.optional_names("unique", self.unique)
        if "unique" in stats and not unique:
            raise ValueError(
                "the statistic 'unique' needs unique=, the columns whose distinct values it counts"
            )
        if not stats and not unique:
            raise ValueError(f"stats must name one or more of {STATS}")
        return {
            "blocks": _blocks(self.blocks),
            "stats": stats,
            "unique": unique or None,
            "smoothing": _smoothing(self.smoothing),
            "holdout": holdouts.describe(self.holdout),
            "seed": checks.seed(self.seed),
        }

    def _plan(self, settings: Json, source: Source, features: list[str]) -> Plan:
        return _block_plan(settings, settings["stats"], source, features)


class CountEncoder(Encoder, kind="CountEncoder"):
    """A `BlockEncoder` of the number of rows in each group. It needs no labels."""

    def __init__(
        self,
        blocks: Blocks | None = None,
        *,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.blocks = blocks
        self.seed, self.threads, self.progress = seed, threads, progress

    def _settings(self) -> Json:
        return {"blocks": _blocks(self.blocks), "seed": checks.seed(self.seed)}

    def _plan(self, settings: Json, source: Source, features: list[str]) -> Plan:
        return _block_plan(settings, ["count"], source, features)


class TargetEncoder(Encoder, kind="TargetEncoder"):
    """A `BlockEncoder` of the mean label of each group."""

    def __init__(
        self,
        blocks: Blocks | None = None,
        smoothing: float | str = DEFAULT_SMOOTHING,
        holdout: Any = holdouts.DEFAULT_FOLDS,
        *,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.blocks, self.smoothing, self.holdout = blocks, smoothing, holdout
        self.seed, self.threads, self.progress = seed, threads, progress

    def _settings(self) -> Json:
        return {
            "blocks": _blocks(self.blocks),
            "smoothing": _smoothing(self.smoothing),
            "holdout": holdouts.describe(self.holdout),
            "seed": checks.seed(self.seed),
        }

    def _plan(self, settings: Json, source: Source, features: list[str]) -> Plan:
        return _block_plan(settings, ["mean"], source, features)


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
        holdout: Any = holdouts.DEFAULT_FOLDS,
        *,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.columns, self.jumps, self.midpoint, self.holdout = columns, jumps, midpoint, holdout
        self.seed, self.threads, self.progress = seed, threads, progress

    def _settings(self) -> Json:
        jumps = (
            None
            if self.jumps is None
            else [checks.whole("a jump", jump, 1) for jump in checks.items("jumps", self.jumps)]
        )
        if jumps is not None and (not jumps or jumps != sorted(set(jumps))):
            raise ValueError(f"jumps must be one or more increasing numbers, not {self.jumps!r}")
        return {
            "columns": None if self.columns is None else checks.names("columns", self.columns),
            "jumps": jumps,
            "midpoint": checks.number("midpoint", self.midpoint, -1e15, 1e15),
            "holdout": holdouts.describe(self.holdout),
            "seed": checks.seed(self.seed),
        }

    def _plan(self, settings: Json, source: Source, features: list[str]) -> Plan:
        columns = [source.resolve(name) for name in settings["columns"] or features]
        jumps = settings["jumps"] or range(1, len(columns) + 1)
        if jumps[-1] > len(columns) or len(columns) > 1000:
            raise ValueError(
                f"jumps reach {jumps[-1]}, and there are {len(columns)} columns, of 1000 at most"
            )
        levels = [columns[:jump] for jump in jumps]
        return Plan(
            [f"{'+'.join(levels[-1])}:hierarchy"], [["hierarchy", levels]], [], midpoint=settings["midpoint"]
        )
