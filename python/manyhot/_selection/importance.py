"""Permutation importance, as in Breiman, "Random Forests", 2001."""

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import advance, silenced
from manyhot._base.types import Exposure, Frame, Labels, TableLike, Weights
from manyhot._io.inputs import locate
from manyhot._io.source import Window
from manyhot._io.values import take
from manyhot._predict.predictor import Predictor, Scored
from manyhot._selection.tables import in_kind_of


def importance(
    model: Predictor,
    X: TableLike,
    y: Labels = None,
    *,
    sample_weight: Weights = None,
    exposure: Exposure = None,
    repeats: int = 3,
    seed: int = 0,
) -> Frame:
    """How much a model's loss grows when each column is shuffled, on rows that it has not seen.

    Returns a table of `column`, `importance` and its standard deviation over the repeats, `std`, largest
    first: a pandas or polars frame if `X` is one. Columns that stand in for each other share the credit.
    The loss is the log loss, or a regressor's mean squared error or Poisson deviance.

    Args:
        model: A fitted classifier, regressor or chain.
        X: A table or files with the columns of `fit`. It is held in memory.
        y: The labels or their column; by default the column of `fit`.
        sample_weight: Each row's weight, or their column.
        exposure: For the Poisson loss: each row's exposure, or their column; by default the column of `fit`.
        repeats: How often each column is shuffled.
        seed: Sets the shuffles.
    """
    if not isinstance(model, Predictor):
        raise TypeError(f"importance takes a classifier, a regressor or a chain, not {model!r}")
    repeats = checks.whole("repeats", repeats, 1, 1000)
    random = np.random.default_rng(checks.seed(seed))
    state, source, targets = model._tested_on(X, y, sample_weight, exposure)
    batch, _ = targets.training_batches(locate(state.inputs, source, model), whole=True)
    table = batch.window.table
    growth = np.empty((table.num_columns, repeats))
    with model._running("importance", growth.size, "shuffles") as bar:
        run = silenced(bar)
        scored = Scored(*state.scored(run, batch), state.loss)
        if not scored.weights.any():
            raise ValueError(f"{source.title} has no rows to evaluate on")
        loss = _core.loss(run, scored)
        for repeat in range(repeats):
            order = random.permutation(table.num_rows)
            for place, name in enumerate(table.column_names):
                shuffled = table.set_column(place, name, take(table.column(place), order))
                scored = Scored(*state.scored(run, batch._replace(window=Window(shuffled))), state.loss)
                growth[place, repeat] = _core.loss(run, scored) - loss
                advance(bar)
    found = pa.table(
        {"column": state.inputs.used, "importance": growth.mean(axis=1), "std": growth.std(axis=1)}
    )
    return in_kind_of(found.take(np.argsort(-growth.mean(axis=1), kind="stable")), X)
