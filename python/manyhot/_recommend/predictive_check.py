"""The posterior predictive check of HPF."""

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.running import Run, advance, silenced
from manyhot._base.types import Integers


def _table(observed: Integers, replicated: list[Integers]) -> pa.Table:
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


def check(state: _core.Recommender, replicates: int, bar: Run) -> dict[str, pa.Table]:
    activities = []
    popularities = []
    sequence = np.random.SeedSequence(state.summary()["seed"])
    for seeds in sequence.generate_state(3 * replicates, np.uint64).reshape(-1, 3):
        activity, popularity = state.replicate(silenced(bar), seeds.tolist())
        activities.append(activity)
        popularities.append(popularity)
        advance(bar)
    return {
        "user_activity": _table(state.data.users.degrees(silenced(bar)), activities),
        "item_popularity": _table(state.data.items.degrees(silenced(bar)), popularities),
    }
