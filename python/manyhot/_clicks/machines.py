"""Factorization machines."""

import itertools
from collections.abc import Sequence

from manyhot._base import checks
from manyhot._base.archive import Json
from manyhot._base.checks import Name
from manyhot._clicks.base import ClickModel
from manyhot._io.source import Source

_KERNEL_SETTINGS = ("factors", "learning_rate", "l2", "linear", "min_count", "batch_size")


class Machine(ClickModel):
    factors: int
    learning_rate: float
    l2: float
    linear: bool
    min_count: int
    batch_size: int

    def _settings(self) -> Json:
        return super()._settings() | {
            "factors": checks.whole("factors", self.factors, 1, 10**15),
            "learning_rate": checks.number("learning_rate", self.learning_rate, 1e-12, 1e6),
            "l2": checks.number("l2", self.l2, 0, 1e6),
            "linear": checks.flag("linear", self.linear),
            "min_count": checks.whole("min_count", self.min_count, 1),
            "batch_size": checks.whole("batch_size", self.batch_size, 1),
        }

    def _family(self, settings: Json, source: Source, columns: list[Json]) -> Json:
        return {
            "machine": {name: settings[name] for name in _KERNEL_SETTINGS}
            | {"field_aware": self._field_aware}
        }


class FFM(Machine, kind="FFM"):
    """A field-aware factorization machine: each value has a vector for every other column.

    It overfits within a few epochs, so by default it holds out a tenth of the rows, stops early and
    keeps the best epoch. The arguments from `shuffle` on are as in `FTRL`.

    Args:
        factors: The length of each vector.
        learning_rate: AdaGrad's rate.
        l2: Shrinks the weights that a row touches.
        linear: Whether to add a bias and a weight for each value.
        min_count: Values seen fewer times share one rare value a column, which unseen values use too.
        epochs: The most passes over the rows.
        batch_size: The most rows whose errors are taken at once; 1 is the published algorithm.

    Example:
        >>> import manyhot as mh
        >>> log = {"a": [0, 0, 1, 1] * 500, "b": [0, 1, 0, 1] * 500, "click": [0, 1, 1, 0] * 500}
        >>> mh.FFM().fit(log, "click").predict({"a": [0, 1], "b": [1, 1]}).tolist()
        [1, 0]
    """

    _field_aware = True

    def __init__(
        self,
        factors: int = 4,
        learning_rate: float = 0.1,
        l2: float = 2e-5,
        linear: bool = True,
        min_count: int = 1,
        epochs: int = 20,
        batch_size: int = 256,
        *,
        shuffle: bool = True,
        metric: str = "log_loss",
        patience: int = 2,
        negative_rate: float = 1.0,
        numeric: Sequence[Name] | None = None,
        binned: Sequence[Name] | None = None,
        categorical: Sequence[Name] | None = None,
        bins: int = 32,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.factors, self.learning_rate, self.l2, self.linear = factors, learning_rate, l2, linear
        self.min_count, self.epochs, self.batch_size, self.shuffle = min_count, epochs, batch_size, shuffle
        self.metric, self.patience, self.negative_rate = metric, patience, negative_rate
        self.numeric, self.binned, self.categorical, self.bins = numeric, binned, categorical, bins
        self.seed, self.threads, self.progress = seed, threads, progress

    def _term_names(self, layout: Json) -> list[str]:
        names = super()._term_names(layout)
        return names + ["+".join(pair) for pair in itertools.combinations(names, 2)]


class FM(Machine, kind="FM"):
    """A factorization machine: each value has one vector, which meets those of all the others.

    Its arguments are those of `FFM`. It is smaller and faster, and takes any number of columns.
    """

    def __init__(
        self,
        factors: int = 8,
        learning_rate: float = 0.05,
        l2: float = 1e-2,
        linear: bool = True,
        min_count: int = 1,
        epochs: int = 20,
        batch_size: int = 256,
        *,
        shuffle: bool = True,
        metric: str = "log_loss",
        patience: int = 2,
        negative_rate: float = 1.0,
        numeric: Sequence[Name] | None = None,
        binned: Sequence[Name] | None = None,
        categorical: Sequence[Name] | None = None,
        bins: int = 32,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.factors, self.learning_rate, self.l2, self.linear = factors, learning_rate, l2, linear
        self.min_count, self.epochs, self.batch_size, self.shuffle = min_count, epochs, batch_size, shuffle
        self.metric, self.patience, self.negative_rate = metric, patience, negative_rate
        self.numeric, self.binned, self.categorical, self.bins = numeric, binned, categorical, bins
        self.seed, self.threads, self.progress = seed, threads, progress
