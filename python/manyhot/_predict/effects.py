"""The models with nothing to tune, for classes and for numbers."""

from collections.abc import Mapping, Sequence
from typing import Self, TypeAlias

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.types import Array, Exposure, Name, TableLike
from manyhot._io.frames import open_source
from manyhot._predict.base import ClickModel, SinglePredictor
from manyhot._predict.choosing import Chooser
from manyhot._predict.classes import ClassWeight, as_pairs, from_pairs
from manyhot._predict.regressors import Regressor

# 1 for a column with which the prediction may only rise, and -1 for one with which it may only fall.
Monotone: TypeAlias = Mapping[Name, int] | Mapping[str, int] | Mapping[int, int] | None
_LIFETIMES = pa.list_(pa.struct({"lifetime": pa.float64(), "variance": pa.float64()}))
_BLOCKS = pa.schema(
    {"block": pa.string(), "variance": pa.float64(), "gain": pa.float64(), "lifetimes": _LIFETIMES}
)


class BlockModel(SinglePredictor, Chooser):
    """What the four effects models share."""

    time: Name | None
    monotone: Monotone

    def _arguments(self) -> dict[str, object]:
        return super()._arguments() | {"monotone": as_pairs(self.monotone)}

    @classmethod
    def _opened(cls, saved: _core.Saved) -> Self:
        return super()._opened(saved).set_params(monotone=from_pairs(saved.settings()["monotone"]))

    @property
    def blocks_(self) -> pa.Table:
        """What the fit found, strongest first: each `block` of columns, with its `variance` and `gain`.

        The variance is how far its values' effects spread. The gain is the evidence for the block beside
        all the others, as a log Bayes factor: below 2 or so it may be chance.

        With `time`, `lifetimes` lists a block's effects that fade: each `lifetime`, in seconds or in the
        column's own unit, with its `variance`. Those of the bias are under the name of the time.
        """
        return pa.Table.from_pylist(self._fitted.blocks(), _BLOCKS)


class BlockClassifier(BlockModel, ClickModel):
    """What `Effects` and `BoostedEffects` share."""

    def __init__(
        self,
        crosses: str | Sequence[Sequence[Name]] | None = "auto",
        *,
        time: Name | None = None,
        negative_rate: float = 1.0,
        class_weight: ClassWeight = None,
        text: Sequence[Name] | None = None,
        monotone: Monotone = None,
        numeric: Sequence[Name] | None = None,
        binned: Sequence[Name] | None = None,
        categorical: Sequence[Name] | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.crosses = crosses
        self.time = time
        self.negative_rate = negative_rate
        self.class_weight = class_weight
        self.text = text
        self.monotone = monotone
        self.numeric = numeric
        self.binned = binned
        self.categorical = categorical
        self.seed = seed
        self.threads = threads
        self.progress = progress

    def _takes_many_classes(self) -> bool:
        return True


class BlockRegressor(BlockModel, Regressor):
    """What `EffectsRegressor` and `BoostedEffectsRegressor` share."""

    def __init__(
        self,
        crosses: str | Sequence[Sequence[Name]] | None = "auto",
        *,
        time: Name | None = None,
        loss: str = "squared",
        text: Sequence[Name] | None = None,
        monotone: Monotone = None,
        numeric: Sequence[Name] | None = None,
        binned: Sequence[Name] | None = None,
        categorical: Sequence[Name] | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.crosses = crosses
        self.time = time
        self.loss = loss
        self.text = text
        self.monotone = monotone
        self.numeric = numeric
        self.binned = binned
        self.categorical = categorical
        self.seed = seed
        self.threads = threads
        self.progress = progress

    def predict_quantiles(self, X: TableLike, levels: Sequence[float], *, exposure: Exposure = None) -> Array:
        """Where each row's label will fall: a column for each level, below which it lies with that chance.

        A row's quantiles never cross. `exposure` is as in `predict`.

        Example:
            >>> import manyhot as mh
            >>> log = {"shop": ["a", "b"] * 500, "spent": [row % 100 for row in range(1000)]}
            >>> mh.EffectsRegressor().fit(log, "spent").predict_quantiles({"shop": ["a"]}, [0.1, 0.9]).shape
            (1, 2)
        """
        return self._quantiles(X, levels, exposure)


class PosteriorModel(BlockModel):
    """One that knows how sure it is, since no trees correct its effects."""

    def predict_interval(self, X: TableLike, level: float = 0.9) -> Array:
        """For each row, two ends between which its true probability or mean lies with the chance `level`.

        With more than two classes the shape is (rows, classes, 2). Under Poisson loss they are rates.
        """
        state = self._fitted
        level = checks.share("level", level)
        source = open_source(X, self.threads)
        with self._running("predict", source.rows) as run:
            ends = np.concatenate([state.intervals(run, window, level) for window in self._windows(source)])
        return ends.reshape(-1, 2) if state.outputs == 1 else ends.reshape(-1, state.outputs, 2)

    def explore(self, X: TableLike, *, seed: int | None = None) -> Array:
        """What `predict_candidates` would give under one draw from the posterior (Thompson sampling).

        Rank one request's candidates by it, and those that the model knows little about get their chance.
        All the rows of a call share its draw, so call it for each request; without a `seed` it draws afresh.
        To pick one candidate and log its propensity, use `choose`.
        """
        state = self._fitted
        seed = checks.seed_or_fresh(seed)
        source = open_source(X, self.threads)
        with self._running("explore", source.rows) as run:
            return self._by_row(state, [state.explore(run, window, seed) for window in self._windows(source)])


class Effects(BlockClassifier, PosteriorModel, kind="Effects"):
    """A Bayesian model of 2 to 256 classes that finds its own crosses, and how much to trust each column.

    Each value of each column, and of each cross that the data speaks for, gets an effect with a mean and
    a variance. A table is learned in several passes. Files are searched on their first 262,144 rows, and
    then learned in one pass.

    Args:
        crosses: "auto" to search for them, lists of columns to cross, or None.
        time: The column of timestamps, dates or numbers that orders the rows. The model then learns what
            drifts and how fast, and needs that column to predict too.
        negative_rate: The share of negative rows to learn from. Probabilities stay calibrated.
        class_weight: Multiplies each class's weights: a dict from label to factor, or "balanced".
        text: Columns to read as words. For the others, the data decides.
        monotone: A dict from column to 1 or -1. With all else fixed, the prediction never falls, or never
            rises, as that column grows. Like `negative_rate`, it takes no more than two classes.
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


class BoostedEffects(BlockClassifier, kind="BoostedEffects"):
    """`Effects`, corrected by boosted trees: the most accurate classifier, with nothing to tune.

    The trees see the effects' score, the quantities as they are, and each block's count and mean label.
    They are kept only as far as they help on held-out rows: its own, or those of `validation=`. In
    `partial_fit` the effects learn at once, and the trees are renewed when that pays. It streams files as
    `Effects` does, and takes the same arguments.

    Example:
        >>> import manyhot as mh
        >>> log = {"price": [row / 10 for row in range(1000)], "click": [1] * 333 + [0] * 667}
        >>> mh.BoostedEffects().fit(log, "click").predict({"price": [32.0, 34.5]}).tolist()
        [1, 0]
    """


class EffectsRegressor(BlockRegressor, PosteriorModel, kind="EffectsRegressor"):
    """`Effects` for labels that are numbers, on any scale. Its other arguments are those of `Effects`.

    Args:
        loss: "squared", or "poisson" for counts and for amounts that are never negative. It then takes
            an `exposure=` in `fit`.

    Example:
        >>> import manyhot as mh
        >>> log = {"car": ["van", "coupe"] * 500, "years": [2, 1] * 500, "claims": [2, 3] * 500}
        >>> model = mh.EffectsRegressor(loss="poisson").fit(log, "claims", exposure="years")
        >>> model.predict({"car": ["van", "coupe"]}).round(1).tolist()
        [1.0, 3.0]
    """


class BoostedEffectsRegressor(BlockRegressor, kind="BoostedEffectsRegressor"):
    """`BoostedEffects` for labels that are numbers: the most accurate regressor, with nothing to tune.

    Its arguments are those of `EffectsRegressor`.

    Example:
        >>> import manyhot as mh
        >>> log = {"shop": ["a", "b"] * 500, "spent": [9.0, 29.0, 11.0, 31.0] * 250}
        >>> round(mh.BoostedEffectsRegressor().fit(log, "spent").predict_one({"shop": "b"}))
        30
    """
