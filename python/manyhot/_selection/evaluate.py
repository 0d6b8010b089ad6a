"""One call to measure any model."""

from typing import Any

import pyarrow as pa

from manyhot._base.types import Exposure, Labels, Names, TableLike, Values, Weights
from manyhot._predict.predictor import Predictor
from manyhot._recommend.base import Recommender
from manyhot._selection.metrics import Metrics, evaluate_predictor
from manyhot._selection.predictions import Predictions, are_predictions
from manyhot._selection.rankings import evaluate_recommender


def _rows_and_labels(test: Any) -> tuple[TableLike, Labels]:
    """A pair holds both, as in `validation=`."""
    return test if isinstance(test, tuple) and len(test) == 2 else (test, None)


def evaluate(
    model: Predictor | Recommender | Predictions,
    test: TableLike,
    y: Labels = None,
    *,
    sample_weight: Weights = None,
    exposure: Exposure = None,
    by: Names | None = None,
    against: Predictor | Recommender | Predictions | None = None,
    loss: str | None = None,
    classes: Values | None = None,
    negative_rate: float = 1.0,
    n: int = 20,
    include_seen: bool = False,
) -> Metrics | pa.Table:
    """Measures a fitted model on data that it has not seen, and returns a dict of figures.

    For two classes: `log_loss`, `auc`, `average_precision`, `normalized_entropy` (the loss over that of the
    test set's own rate; below 1 is skill), `accuracy`, `calibration` (predicted over real positives; 1 is
    right), `positive_rate` and `rows`. A figure that one class alone cannot give is None.

    For more classes: the first five of those, `balanced_accuracy` (the mean recall) and `rows`. `by_class`
    judges each `class` against the rest, by its `rate`, `calibration`, `auc`, `average_precision`,
    `precision` and `recall`. The overall `auc` and `average_precision` are the means over the classes
    that the test rows have.

    For a regressor: `rmse`, `mae`, `r2`, `calibration`, the labels' `mean` and `rows`; and under that loss,
    `poisson_deviance`.

    For a recommender, the means over its rankings of `n` unseen items: `normalized_precision` (hits over the
    most that were possible), `precision`, `recall`, `ndcg`, `map`, `hit_rate` and `mrr` (the reciprocal rank
    of the first hit). Each user of the test set has one ranking, for all their wanted events. If the model
    ranks for the next event, each wanted event has one instead, which is told the user's earlier test rows.
    Then come `coverage` (the share of the items ever recommended), `n`, `users`, `unknown_users` (those of
    them who were not in training), `rankings`, and `by_activity`, which splits the rankings by the length of
    their histories. Test rows that the model has learned are refused.

    Args:
        model: Any model but an encoder. Or any library's predictions for the test rows: numbers, the positive
            class's probabilities, or a column of probabilities for each class.
        test: A table or files with the columns of `fit`. With predictions, it may be just the labels.
        y: The labels or their column; by default the column of `fit`. Not for a recommender; nor are the
            weights, the exposure, `loss`, `classes` and `negative_rate`.
        sample_weight: Each row's weight, or their column.
        exposure: For the Poisson loss: each row's exposure, or their column; by default the column of `fit`.
            Where there is one, predictions are rates for an exposure of 1, as `predict` gives them.
        by: One or more columns. The result is then a table, with a row for each segment, largest first.
        against: Another model, or its predictions. Adds this model's loss less that one's, with a 95%
            bootstrap interval: `log_loss_difference`, `log_loss_difference_low` and
            `log_loss_difference_high`; likewise for `auc` and `accuracy`. For a regressor they are
            `mse` or `poisson_deviance`, `rmse` and `mae`. Another recommender is asked for the same rankings,
            and each mean gets its difference, with an interval from the spread among the users.
        loss: "squared" or "poisson" for numbers, and "logistic" for classes. By default it is that of
            `model`, or else of `against`. For predictions alone it is "poisson" with an exposure, "squared"
            where one column meets labels of more than two numbers, and otherwise "logistic".
        classes: The class of each column of probabilities. By default they are the `classes_` of the
            model on the other side, or else the sorted labels of the test rows.
        negative_rate: The share of the negative rows that the test set kept, if it was sampled.
        n: For a recommender, the length of each ranking.
        include_seen: For a recommender, whether items that a user has had are ranked too, so that
            re-buys count. Otherwise test pairs that were in training are left out.
    """
    if isinstance(model, Predictor) and y is None:
        test, y = _rows_and_labels(test)
    if isinstance(model, Predictor) or are_predictions(model):
        if isinstance(against, Recommender):
            raise TypeError(f"against must be a model of rows or its predictions, not {against!r}")
        return evaluate_predictor(
            model,
            test,
            y,
            sample_weight,
            exposure=exposure,
            by=by,
            against=against,
            loss=loss,
            classes=classes,
            negative_rate=negative_rate,
        )
    if not isinstance(model, Recommender):
        raise TypeError(
            "evaluate takes a classifier, a regressor or a recommender of manyhot, or predictions, not "
            f"{model!r}"
        )
    if any(given is not None for given in (y, sample_weight, exposure, loss, classes)):
        raise TypeError(
            "y, sample_weight, exposure, loss and classes are for models of rows; a recommender takes n="
        )
    if negative_rate != 1:
        raise TypeError("negative_rate is for models of rows; a recommender takes n=")
    return evaluate_recommender(model, test, n, include_seen, by, against)
