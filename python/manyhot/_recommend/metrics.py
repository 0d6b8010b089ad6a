"""How good a recommender's rankings are."""

import warnings

import numpy as np

from manyhot import _core
from manyhot._base.archive import Json
from manyhot._base.running import Run, silenced
from manyhot._recommend.ids import UNSEEN
from manyhot._recommend.interactions import Interactions
from manyhot._recommend.ranking import Request
from manyhot._recommend.state import Factored

ACTIVITY_GROUPS = 5


def warn_of_sure_misses(state: Factored, test: Interactions, run: Run) -> None:
    """Says where the figures will be low through no fault of the model's."""
    train = state.data
    users, items = (
        train.users.find("user", test.users.values, run),
        train.items.find("item", test.items.values, run),
    )
    known = test.moved(users, items, train.shape, run)
    in_place = [np.arange(count, dtype=np.uint32) for count in train.shape]
    parts = [(pairs, in_place[0], in_place[1]) for pairs in (train.pairs, known)]
    either = _core.Pairs.merged(run, parts, train.shape)
    if seen := len(train.pairs) + len(known) - len(either):
        warnings.warn(
            f"{seen:,} of the {len(test.pairs):,} test pairs were in training, so are never recommended "
            "and count as misses; split with manyhot.split_interactions",
            stacklevel=3,
        )
    elif len(items) and (items == UNSEEN).all():
        warnings.warn("no item of the test set was in training; check that its ids are alike", stacklevel=3)


def summarise(state: Factored, test: Interactions, n: int, bar: Run) -> Json:
    run, (user_count, item_count) = silenced(bar), state.data.shape
    items = state.data.items.find("item", test.items.values, run)
    # Items that training never saw go past the model's, where they can only be missed.
    new = items == UNSEEN
    items[new] = item_count + np.arange(new.sum())
    held = test.moved(
        state.data.users.find("user", test.users.values, run),
        items,
        (user_count, item_count + int(new.sum())),
        run,
    )
    activity, relevant = state.data.pairs.row_sizes(), held.row_sizes()
    users = np.flatnonzero((activity > 0) & (relevant > 0)).astype(np.uint32)
    if not len(users):
        raise ValueError("no user of the test set was in training, so there is nothing to evaluate")
    ranked = Request(state, n, None, None, bar).rank(state.matrices[0], users, state.data.pairs)
    hits, ndcg, precisions = (
        held.score_rankings(run, (users, ranked.lengths, ranked.items), n).reshape(-1, 3).T
    )
    activity, relevant = activity[users], relevant[users].astype(np.int64)
    each = {
        "normalized_precision": hits / np.minimum(n, relevant),
        "precision": hits / n,
        "recall": hits / relevant,
        "ndcg": ndcg,
        "map": precisions,
    }
    edges = np.quantile(activity, np.arange(1, ACTIVITY_GROUPS) / ACTIVITY_GROUPS, method="inverted_cdf")
    group = np.searchsorted(edges, activity)
    by_activity = [
        {"from": int(activity[among].min()), "to": int(activity[among].max()), "users": int(among.sum())}
        | {name: float(each[name][among].mean()) for name in ("normalized_precision", "recall")}
        for among in (group == place for place in np.unique(group))
    ]
    return {name: float(values.mean()) for name, values in each.items()} | {
        "coverage": np.count_nonzero(np.bincount(ranked.items)) / item_count,
        "n": n,
        "users": len(users),
        "by_activity": by_activity,
    }
