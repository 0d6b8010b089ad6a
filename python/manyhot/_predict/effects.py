"""The click models with nothing to tune."""

import secrets
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.types import Array, Name, TableLike
from manyhot._io.frames import open_source
from manyhot._io.inputs import windows
from manyhot._predict.base import ClickModel, OnlineModel
from manyhot._predict.classes import ClassWeight

_BLOCKS = pa.schema({"block": pa.string(), "variance": pa.float64(), "gain": pa.float64()})


class BlockModel(ClickModel):
    """What `Effects` and `BoostedEffects` share."""

    def __init__(
        self,
        crosses: str | Sequence[Sequence[Name]] | None = "auto",
        *,
        negative_rate: float = 1.0,
        class_weight: ClassWeight = None,
        text: Sequence[Name] | None = None,
        numeric: Sequence[Name] | None = None,
        binned: Sequence[Name] | None = None,
        categorical: Sequence[Name] | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.crosses = crosses
        self.negative_rate = negative_rate
        self.class_weight = class_weight
        self.text = text
        self.numeric = numeric
        self.binned = binned
        self.categorical = categorical
        self.seed = seed
        self.threads = threads
        self.progress = progress

    @property
    def blocks_(self) -> pa.Table:
        """What the fit found, strongest first: each `block` of columns, with its `variance` and `gain`.

        The variance is how far its values' effects spread. The gain is the evidence for the block beside
        all the others, as a log Bayes factor: below 2 or so it may be chance.
        """
        return pa.Table.from_pylist(self._fitted.blocks(), _BLOCKS)


class Effects(BlockModel, OnlineModel, kind="Effects"):
    """A Bayesian model of clicks that finds its own crosses, and how much to trust each column.

    Each value of each column, and of each cross that the data speaks for, gets an effect with a mean and
    a variance. A table is learned in several passes. Files are searched on their first 262,144 rows, and
    then learned in one pass.

    Args:
        crosses: "auto" to search for them, lists of columns to cross, or None.
        negative_rate: The share of negative rows to learn from. Probabilities stay calibrated.
        class_weight: Multiplies each class's weights: a dict from label to factor, or "balanced".
        text: Columns to read as words. For the others, the data decides.
        numeric: Columns whose value multiplies one effect.
        binned: Columns of whole numbers that are quantities. By default the data decides.
        categorical: Columns to take as ids alone.
        seed: Sets the order of the rows, and any sampling.
        threads: By default the CPUs that the process may use. Results do not depend on it.
        progress: Whether to show a bar; by default on a terminal or in a notebook.

    Example:
        >>> import manyhot as mh
        >>> log = {"a": [0, 0, 1, 1] * 500, "b": [0, 1, 0, 1] * 500, "click": [0, 1, 1, 0] * 500}
        >>> mh.Effects().fit(log, "click").blocks_["block"][0].as_py()
        'a+b'
    """

    def predict_interval(self, X: TableLike, level: float = 0.9) -> Array:
        """For each row, two probabilities between which its true one lies with the chance `level`."""
        state = self._fitted
        level = checks.share("level", level)
        source = open_source(X, self.threads)
        with self._running("predict", source.rows) as run:
            parts = [state.intervals(run, window, level) for window in windows(state.inputs, source, self)]
        return _positive(parts).reshape(-1, 2)

    def explore(self, X: TableLike, *, seed: int | None = None) -> Array:
        """Each row's probability under one draw from the posterior (Thompson sampling).

        Rank candidates by it, and those that the model knows little about get their chance. Each call
        draws afresh, unless it is given a `seed`.
        """
        state = self._fitted
        seed = secrets.randbits(64) if seed is None else checks.seed(seed)
        source = open_source(X, self.threads)
        with self._running("explore", source.rows) as run:
            return _positive(
                [state.explore(run, window, seed) for window in windows(state.inputs, source, self)]
            )


class BoostedEffects(BlockModel, kind="BoostedEffects"):
    """`Effects`, corrected by boosted trees: the most accurate click model, with nothing to tune.

    The trees see the effects' score, the quantities as they are, and each block's count and mean label.
    They are kept only as far as they help on held-out rows: its own, or those of `validation=`. It holds
    its training rows in memory, and has no `partial_fit`. Its arguments are those of `Effects`.

    Example:
        >>> import manyhot as mh
        >>> log = {"price": [row / 10 for row in range(1000)], "click": [1] * 333 + [0] * 667}
        >>> mh.BoostedEffects().fit(log, "click").predict({"price": [32.0, 34.5]}).tolist()
        [1, 0]
    """


def _positive(logits: list[Array]) -> Array:
    return _core.probabilities(np.concatenate(logits))[1::2].copy()
