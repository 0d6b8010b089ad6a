"""Factorization machines."""

from collections.abc import Sequence

from manyhot._base.types import Name
from manyhot._predict.base import ClickModel
from manyhot._predict.classes import ClassWeight


class FFM(ClickModel, kind="FFM"):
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
        class_weight: ClassWeight = None,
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
        self.shuffle = shuffle
        self.metric = metric
        self.patience = patience
        self.negative_rate = negative_rate
        self.class_weight = class_weight
        self.numeric = numeric
        self.binned = binned
        self.categorical = categorical
        self.bins = bins
        self.seed = seed
        self.threads = threads
        self.progress = progress


class FM(ClickModel, kind="FM"):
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
        class_weight: ClassWeight = None,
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
        self.shuffle = shuffle
        self.metric = metric
        self.patience = patience
        self.negative_rate = negative_rate
        self.class_weight = class_weight
        self.numeric = numeric
        self.binned = binned
        self.categorical = categorical
        self.bins = bins
        self.seed = seed
        self.threads = threads
        self.progress = progress
