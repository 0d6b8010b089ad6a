"""The posterior predictive check of HPF."""

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.archive import Array
from manyhot._base.running import Run, advance, silenced
from manyhot._recommend.state import Factored


def _table(observed: Array, replicated: list[Array]) -> pa.Table:
    """How many users or items fall in each bin. The bins are 0, 1, 2-3, 4-7 and so on."""
    bins = [np.frexp(sizes)[1] for sizes in (observed, *replicated)]
    count = 1 + max(int(places.max()) for places in bins)
    seen, *drawn = (np.bincount(places, minlength=count) for places in bins)
    return pa.table(
        {
            "from": 2 ** np.arange(count) // 2,
            "to": 2 ** np.arange(count) - 1,
            "observed": seen,
            "replicated": np.mean(drawn, axis=0),
            "low": np.min(drawn, axis=0),
            "high": np.max(drawn, axis=0),
        }
    )


def check(state: Factored, replicates: int, bar: Run) -> dict[str, pa.Table]:
    run, drawn = silenced(bar), []
    for seeds in (
        np.random.SeedSequence(state.settings["seed"])
        .generate_state(3 * replicates, np.uint64)
        .reshape(-1, 3)
        .tolist()
    ):
        sides = zip(state.parameters, state.data.shape, seeds, strict=False)
        users, items = (side.draw(run, np.arange(rows, dtype=np.uint32), seed) for side, rows, seed in sides)
        drawn.append(_core.replicate(run, users, items, seeds[2]))
        advance(bar)
    return {
        "user_activity": _table(state.data.pairs.row_sizes(), [sizes[0] for sizes in drawn]),
        "item_popularity": _table(state.data.pairs.column_sizes(), [sizes[1] for sizes in drawn]),
    }
