"""FTRL-Proximal, with its Batch and second-order forms."""

import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.types import Array, Labels, Name, Names, TableLike, Weights
from manyhot._io import compute as pc
from manyhot._io.frames import open_source
from manyhot._io.inputs import Targets, locate
from manyhot._io.values import plain
from manyhot._predict.base import ClickModel
from manyhot._predict.classes import ClassWeight
from manyhot._predict.weights import weight_table


class FTRL(ClickModel, kind="FTRL"):
    """Logistic regression over hashed features, learned online by FTRL-Proximal.

    Every column is categorical, except that a number column with fractions is cut into bins, and a time
    gives its hour, weekday and date. A list column is several values of one field.

    Args:
        alpha: The learning rate.
        beta: Damps the first steps of each weight.
        l1: Holds weights with little evidence at exactly 0.
        l2: Shrinks all weights.
        bits: Features are hashed into 2**bits slots of 8 bytes; up to 30.
        epochs: Passes over the rows.
        interactions: Lists of columns to cross, or "pairs" for every pair.
        shuffle: Off by default, so that a log in time order leans toward its latest rows. Rows that are
            sorted by their label are shuffled anyway.
        metric: "log_loss" or "auc": what early stopping watches.
        patience: Stop after this many epochs with no better metric.
        negative_rate: The share of negative rows to learn from. Probabilities stay calibrated.
        class_weight: Multiplies each class's weights: a dict from label to factor, or "balanced".
        numeric: Columns whose value multiplies one weight.
        binned: Columns to cut into quantile bins.
        categorical: Columns to take as ids even if they have fractions.
        bins: The number of bins.
        seed: Sets shuffling, sampling and the validation share.
        threads: By default the CPUs that the process may use. Results do not depend on it.
        progress: Whether to show a bar; by default on a terminal or in a notebook.

    Example:
        >>> import manyhot as mh
        >>> log = {"site": ["a", "b"] * 500, "click": [1, 0] * 500}
        >>> mh.FTRL().fit(log, "click").predict_one({"site": "a"}) > 0.8
        True
    """

    def __init__(
        self,
        alpha: float = 0.1,
        beta: float = 1.0,
        l1: float = 1.0,
        l2: float = 1.0,
        bits: int = 24,
        epochs: int = 1,
        interactions: str | Sequence[Sequence[Name]] | None = None,
        *,
        shuffle: bool = False,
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
        self.alpha = alpha
        self.beta = beta
        self.l1 = l1
        self.l2 = l2
        self.bits = bits
        self.epochs = epochs
        self.interactions = interactions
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

    def fit_predict(
        self,
        X: TableLike,
        y: Labels = None,
        sort_by: Names | Sequence[Names] | None = None,
        sample_weight: Weights = None,
    ) -> Array:
        """The Batch model: one pass over labelled and unlabelled rows together, in a sorted order.

        Every row is predicted before it is learned, and a row with a null label is only predicted. So
        the model leans toward each key's own rows just before it predicts that key's unlabelled ones.

        Args:
            X: The labelled rows and those to predict.
            y: The labels or the name of their column, null for the rows to predict.
            sort_by: Columns to sort by, stably. Nested lists are several orders, whose logits are
                averaged; the model is left as the last of them made it.
            sample_weight: Each row's weight, or the name of that column.

        Returns:
            The positive class's probability for each row, in the order given.
        """
        source = open_source(X, self.threads)
        listed = [] if sort_by is None else checks.items("sort_by", sort_by)
        nested = [listed] if all(map(checks.is_name, listed)) else listed
        orders = [list(map(source.resolve, checks.optional_names("sort_by", order))) for order in nested]
        targets = Targets(source, y, sample_weight)
        for name in set(targets.columns).intersection(itertools.chain(*orders)):
            raise ValueError(f"column '{name}' is the label or the weight, so it cannot be in sort_by")
        settings = self._settings()
        header = self._header(source, targets, settings)
        batch, _ = targets.training_batches(header.features, whole=True)
        sorted_rows = [_sorted_rows(batch.window.table, order) for order in orders]
        with self._running("fit_predict") as run:
            state, probabilities = _core.Predictor.fit_predict(run, settings, header, batch, sorted_rows)
        self._swap_in(state)
        return probabilities

    def weights(self, X: TableLike) -> pa.Table:
        """The weight of each value that occurs in `X`, as a table of `column`, `value` and `weight`.

        Hashing forgets the values, so `X` supplies them. They come back as text, largest weight first.
        """
        state = self._fitted
        source = open_source(X, self.threads)
        table = source.whole(locate(state.inputs, source, self)).rename_columns(state.inputs.used)
        with self._running("weights") as run:
            return weight_table(state, table, run)

    @property
    def progressive_loss_(self) -> float | None:
        """The mean log loss of the rows, each predicted before it was first learned: a free validation."""
        return self._fitted.progressive_loss


def _sorted_rows(table: pa.Table, order: list[str]) -> Array:
    if not order:
        return np.arange(table.num_rows, dtype=np.uint32)
    try:
        keys = pa.table([plain(table[name]) for name in order], order)
        return pc.sort_indices(keys, [(name, "ascending") for name in order]).to_numpy().astype(np.uint32)
    except pa.ArrowException as error:
        raise TypeError(f"the columns {order} cannot be sorted by: {error}") from error
