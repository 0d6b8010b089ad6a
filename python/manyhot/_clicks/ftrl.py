"""FTRL-Proximal, with its Batch and second-order forms."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.archive import Array, Json
from manyhot._base.checks import Name
from manyhot._clicks import stopping
from manyhot._clicks.base import ClickModel
from manyhot._clicks.state import new_core
from manyhot._clicks.weights import weight_table
from manyhot._io import compute as pc
from manyhot._io.frames import open_source
from manyhot._io.labels import Targets
from manyhot._io.source import Source
from manyhot._io.values import plain, take_rows

MAX_CROSSES = 100_000


class FTRL(ClickModel, kind="FTRL"):
    """Logistic regression over hashed features, learned online by FTRL-Proximal.

    Every column is categorical, except that a number column with fractions is cut into bins. A list
    column is several values of one field.

    Args:
        alpha: The learning rate.
        beta: Damps the first steps of each weight.
        l1: Holds weights with little evidence at exactly 0.
        l2: Shrinks all weights.
        bits: Features are hashed into 2**bits slots of 8 bytes; up to 30.
        epochs: Passes over the rows.
        interactions: Lists of columns to cross, or "pairs" for every pair.
        shuffle: Off by default, since order is part of the method. Turn it on for sorted data.
        metric: "log_loss" or "auc": what early stopping watches.
        patience: Stop after this many epochs with no better metric.
        negative_rate: The share of negative rows to learn from. Those kept are weighted up, so
            probabilities stay calibrated.
        numeric: Columns whose value multiplies one weight.
        binned: Columns to cut into quantile bins, found from the first 100,000 rows.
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

    _auto_share = 0.0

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
        numeric: Sequence[Name] | None = None,
        binned: Sequence[Name] | None = None,
        categorical: Sequence[Name] | None = None,
        bins: int = 32,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.alpha, self.beta, self.l1, self.l2, self.bits = alpha, beta, l1, l2, bits
        self.epochs, self.interactions, self.shuffle = epochs, interactions, shuffle
        self.metric, self.patience, self.negative_rate = metric, patience, negative_rate
        self.numeric, self.binned, self.categorical, self.bins = numeric, binned, categorical, bins
        self.seed, self.threads, self.progress = seed, threads, progress

    def _settings(self) -> Json:
        interactions: Any = self.interactions
        if isinstance(interactions, str):
            checks.choice("interactions, unless it is a list of lists,", interactions, ["pairs"])
        elif interactions is not None:
            interactions = [
                checks.names("an interaction", cross) for cross in checks.items("interactions", interactions)
            ]
            if any(len(cross) < 2 for cross in interactions):
                raise ValueError(
                    "interactions must be lists of two or more columns, as [['a', 'b']], "
                    f"not {self.interactions!r}"
                )
        return super()._settings() | {
            "alpha": checks.number("alpha", self.alpha, 1e-12, 1e9),
            **{name: checks.number(name, getattr(self, name), 0, 1e12) for name in ("beta", "l1", "l2")},
            "bits": checks.whole("bits", self.bits, 1, 1000),
            "interactions": interactions,
        }

    def _family(self, settings: Json, source: Source, columns: list[Json]) -> Json:
        place, named = (
            {column["name"]: at for at, column in enumerate(columns)},
            settings["interactions"] or [],
        )
        count = math.comb(len(columns), 2) if named == "pairs" else len(named)
        if count > MAX_CROSSES:
            raise ValueError(
                f"interactions makes {count:,} crosses, "
                f"whose weights would need {count * 8 / 2**20:,.0f} MiB of memory "
                f"for every row with new values; the most is {MAX_CROSSES:,}, so name fewer, or use FM"
            )
        crosses: list[Any]
        if named == "pairs":
            # A sparse column stands for many, so it is crossed with itself too.
            within = [(at, at) for at, column in enumerate(columns) if column["kind"] == "sparse"]
            crosses = [*itertools.combinations(range(len(columns)), 2), *within]
        else:
            resolved = [list(map(source.resolve, cross)) for cross in named]
            for name in {name for cross in resolved for name in cross}.difference(place):
                raise ValueError(
                    f"column '{name}' is the label or the weight, so it cannot be in an interaction"
                )
            crosses = list(dict.fromkeys(tuple(place[name] for name in cross) for cross in resolved))
        rates = {name: settings[name] for name in ("alpha", "beta", "l1", "l2", "bits")}
        return {"ftrl": rates | {"crosses": list(map(list, crosses))}}

    def _term_names(self, layout: Json) -> list[str]:
        names = super()._term_names(layout)
        return names + ["+".join(names[at] for at in cross) for cross in layout["family"]["ftrl"]["crosses"]]

    def _needs_stored_rows(self, settings: Json) -> bool:
        return settings["epochs"] > 1 or settings["shuffle"]

    def fit_predict(
        self, X: Any, y: Any = None, sort_by: Name | Sequence[Any] | None = None, sample_weight: Any = None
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
        if self._needs_stored_rows(self._settings()):
            raise ValueError("the Batch model is one pass in sorted order; set epochs=1 and shuffle=False")
        targets = Targets(source, y, sample_weight)
        for name in set(targets.columns).intersection(itertools.chain(*orders)):
            raise ValueError(f"column '{name}' is the label or the weight, so it cannot be in sort_by")
        with self._running("fit_predict") as run:
            state, batches = self._begin(source, targets, run, whole=True)
            (table, _), labels, weights = state.labelled(next(batches), run, missing_allowed=True)
            total = np.zeros(table.num_rows)
            for position, order in enumerate(orders):
                if position:
                    state.core = new_core(state.layout, run)
                rows = _sorted_rows(table, order)
                ordered = (
                    (take_rows(table, rows), 0),
                    labels[rows],
                    weights[rows] if len(weights) else weights,
                )
                try:
                    total[rows] += state.core.sweep(run, ordered, True)
                except ValueError:
                    # The same fault, named by its row in the order given.
                    state.core.score(run, (table, 0))
                    raise
        self._swap_in(state)
        return _core.probabilities(total / len(orders))[1::2].copy()

    def weights(self, X: Any) -> pa.Table:
        """The weight of each value that occurs in `X`, as a table of `column`, `value` and `weight`.

        Hashing forgets the values, so `X` supplies them. They come back as text, largest weight first.
        """
        state, source = self._fitted, open_source(X, self.threads)
        table = source.whole(state.inputs.locate(source, self)).rename_columns(state.inputs.used)
        with self._running("weights") as run:
            return weight_table(state, table, self._term_names(state.layout), run)

    @property
    def progressive_loss_(self) -> float | None:
        """The mean log loss of the rows, each predicted before it was first learned: a free validation."""
        return stopping.mean(*self._fitted.core.counters()[1:])


def _sorted_rows(table: pa.Table, order: list[str]) -> Array:
    if not order:
        return np.arange(table.num_rows)
    try:
        keys = pa.table([plain(table[name]) for name in order], order)
        return pc.sort_indices(keys, [(name, "ascending") for name in order]).to_numpy()
    except pa.ArrowException as error:
        raise TypeError(f"the columns {order} cannot be sorted by: {error}") from error
