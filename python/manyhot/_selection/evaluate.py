"""One call to measure any model."""

from typing import Any

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import quiet
from manyhot._clicks.scorer import Scorer
from manyhot._io.frames import is_scipy, open_source
from manyhot._recommend.base import Recommender
from manyhot._recommend.interactions import roles_of


def evaluate(
    model: Any,
    test: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    n: int = 20,
    include_seen: bool = False,
) -> dict[str, Any]:
    """Measures a fitted model on data that it has not seen.

    For a click model: `log_loss`, `auc`, `normalized_entropy` (the loss over that of the test set's
    own rate; below 1 is skill), `calibration` (predicted over real positives; 1 is right),
    `positive_rate` and `rows`. A figure that one class alone cannot give is None.

    For a recommender, over its top `n` unseen items and averaged over the users who have both
    training and test pairs: `normalized_precision` (hits over the most that were possible),
    `precision`, `recall`, `ndcg` and `map`; then `coverage` (the share of the items ever
    recommended), `n`, `users`, and `by_activity`, which splits the users by their training pairs.

    Args:
        model: A click model or a recommender.
        test: A table or files with the columns of `fit`.
        y: For a click model, the labels or their column; by default the column of `fit`.
        sample_weight: For a click model, each row's weight or their column.
        n: For a recommender, the length of each ranking.
        include_seen: For a recommender, whether items that a user has had are ranked too, so that
            re-buys count. Otherwise test pairs that were in training are left out.
    """
    if isinstance(model, Scorer):
        test, y = test if isinstance(test, tuple) and len(test) == 2 and y is None else (test, y)
        return _core.summarise(quiet(model.threads), model._scored(test, y, sample_weight))
    if not isinstance(model, Recommender):
        raise TypeError(f"evaluate takes a click model or a recommender of manyhot, not {model!r}")
    if y is not None or sample_weight is not None:
        raise TypeError("y and sample_weight are for click models; a recommender takes n=")
    state = model._fitted
    roles = roles_of(state)._replace(time=None)
    include_seen = checks.flag("include_seen", include_seen)
    if not is_scipy(test):
        test = open_source(test, model.threads)
        roles = roles if roles.value is None or test.find(roles.value) else roles._replace(value=None)
    data = model._read(test, roles)
    state.warn_of_sure_misses(quiet(model.threads), data, include_seen)
    with model._running("evaluate", unit="users") as run:
        return state.evaluate(run, data, checks.whole("n", n, 1), include_seen)
