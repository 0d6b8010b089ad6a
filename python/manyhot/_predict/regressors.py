"""FTRL, FM and FFM for labels that are numbers: spend, ratings and counts."""

from collections.abc import Sequence
from typing import Self

from manyhot._base.types import Exposure, Labels, Name, TableLike, Weights
from manyhot._predict.base import SinglePredictor


class Regressor(SinglePredictor):
    def _regresses(self) -> bool:
        return True

    def partial_fit(  # type: ignore[override]
        self, X: TableLike, y: Labels = None, sample_weight: Weights = None, *, exposure: Exposure = None
    ) -> Self:
        """Learns more rows in one pass, in place, new values included.

        `sample_weight` is by default the column of `fit`, if `X` has it. So is `exposure`, which `X` must
        then have.
        """
        return super().partial_fit(X, y, sample_weight, exposure=exposure)


class FTRLRegressor(Regressor, kind="FTRLRegressor"):
    """`FTRL` for labels that are numbers. Its other arguments are those of `FTRL`.

    The labels may be in any unit: their spread sets the scale at which the rates apply.

    Args:
        alpha: The learning rate. "auto" is 0.45 over the root of the number of columns and crosses.
        loss: "squared", or "poisson" for labels of 0 or more whose effects multiply, such as counts.
            It then takes an `exposure=` in `fit`.

    Example:
        >>> import manyhot as mh
        >>> log = {"shop": ["a", "b"] * 500, "spent": [10.0, 30.0] * 500}
        >>> round(mh.FTRLRegressor().fit(log, "spent").predict_one({"shop": "b"}))
        30
    """

    def __init__(
        self,
        alpha: float | str = "auto",
        beta: float = 1.0,
        l1: float = 0.0,
        l2: float = 1.0,
        bits: int = 24,
        epochs: int = 1,
        interactions: str | Sequence[Sequence[Name]] | None = None,
        *,
        loss: str = "squared",
        shuffle: bool = False,
        patience: int = 2,
        numeric: Sequence[Name] | None = None,
        binned: Sequence[Name] | None = None,
        categorical: Sequence[Name] | None = None,
        bins: int = 32,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.alpha = alpha
        self.beta = beta
        self.l1 = l1
        self.l2 = l2
        self.bits = bits
        self.epochs = epochs
        self.interactions = interactions
        self.loss = loss
        self.shuffle = shuffle
        self.patience = patience
        self.numeric = numeric
        self.binned = binned
        self.categorical = categorical
        self.bins = bins
        self.seed = seed
        self.threads = threads
        self.progress = progress

    @property
    def progressive_loss_(self) -> float | None:
        """The mean loss of the rows, each predicted before it was first learned."""
        return self._fitted.progressive_loss


class FMRegressor(Regressor, kind="FMRegressor"):
    """`FM` for labels that are numbers. `loss` is as in `FTRLRegressor`, and the rest as in `FM`.

    Args:
        learning_rate: AdaGrad's rate. "auto" is 0.22 over the root of the number of columns.
    """

    def __init__(
        self,
        factors: int = 8,
        learning_rate: float | str = "auto",
        l2: float = 1e-2,
        linear: bool = True,
        min_count: int = 1,
        epochs: int = 20,
        batch_size: int = 256,
        *,
        loss: str = "squared",
        shuffle: bool = True,
        patience: int = 2,
        numeric: Sequence[Name] | None = None,
        binned: Sequence[Name] | None = None,
        categorical: Sequence[Name] | None = None,
        bins: int = 32,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.factors = factors
        self.learning_rate = learning_rate
        self.l2 = l2
        self.linear = linear
        self.min_count = min_count
        self.epochs = epochs
        self.batch_size = batch_size
        self.loss = loss
        self.shuffle = shuffle
        self.patience = patience
        self.numeric = numeric
        self.binned = binned
        self.categorical = categorical
        self.bins = bins
        self.seed = seed
        self.threads = threads
        self.progress = progress


class FFMRegressor(Regressor, kind="FFMRegressor"):
    """`FFM` for labels that are numbers. `loss` is as in `FTRLRegressor`, and the rest as in `FFM`."""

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
        loss: str = "squared",
        shuffle: bool = True,
        patience: int = 2,
        numeric: Sequence[Name] | None = None,
        binned: Sequence[Name] | None = None,
        categorical: Sequence[Name] | None = None,
        bins: int = 32,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.factors = factors
        self.learning_rate = learning_rate
        self.l2 = l2
        self.linear = linear
        self.min_count = min_count
        self.epochs = epochs
        self.batch_size = batch_size
        self.loss = loss
        self.shuffle = shuffle
        self.patience = patience
        self.numeric = numeric
        self.binned = binned
        self.categorical = categorical
        self.bins = bins
        self.seed = seed
        self.threads = threads
        self.progress = progress
