"""The contestants on the public tables of numbers, counts and classes.

Each prepares its input, fits and predicts `with clock:`, and returns its predictions for the test rows.
"""

from contextlib import nullcontext

import manyhot as mh
import numpy as np
import pandas as pd
import pyarrow as pa
from inputs import THREADS
from public_data import Task

UNTIMED = nullcontext()
LEVELS = [0.1, 0.5, 0.9]
# CatBoost takes over 25 minutes on these.
TOO_SLOW_FOR_CATBOOST = ("bird_strikes",)


def loss(predicted: np.ndarray, train: pa.Table, test: pa.Table, task: Task) -> float:
    """The root mean squared error, the mean Poisson deviance, or the log loss."""
    classes = np.unique(train[task.label]) if task.loss == "logistic" else None
    found = mh.evaluate(predicted, test, task.label, exposure=task.exposure, loss=task.loss, classes=classes)
    return found[task.metric]


def fitted(train: pa.Table, task: Task, boosted: bool = True, **settings):
    if task.loss == "logistic":
        kind = mh.BoostedEffects if boosted else mh.Effects
        return kind(threads=THREADS, **settings).fit(train, task.label)
    kind = mh.BoostedEffectsRegressor if boosted else mh.EffectsRegressor
    return kind(loss=task.loss, threads=THREADS, **settings).fit(train, task.label, exposure=task.exposure)


def _predicted(model, rows, task: Task) -> np.ndarray:
    return model.predict_proba(rows) if task.loss == "logistic" else model.predict(rows)


def ours(train: pa.Table, test: pa.Table, task: Task, clock=UNTIMED, **options) -> np.ndarray:
    with clock:
        return _predicted(fitted(train, task, **options), test, task)


def _features(train: pa.Table, test: pa.Table, task: Task) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """With times as numbers, hours and weekdays, and ids and words as text; and the columns of ids."""
    frame = pa.concat_tables([train, test]).to_pandas()
    frame = frame.drop(columns=[name for name in (task.label, task.exposure) if name])
    times = frame.select_dtypes("datetime").columns
    for name in times:
        frame[f"{name} hour"], frame[f"{name} weekday"] = frame[name].dt.hour, frame[name].dt.weekday
    frame = frame.astype(dict.fromkeys(times, "int64"))
    textual = [name for name in frame if name in task.ids or not pd.api.types.is_numeric_dtype(frame[name])]
    frame[textual] = frame[textual].astype(str).fillna("")
    return frame[: len(train)], frame[len(train) :], [name for name in textual if name not in task.texts]


def _targets(train: pa.Table, task: Task) -> tuple[np.ndarray, np.ndarray | None]:
    """The labels and the weights. A rate that is weighted by its exposure has the deviance of its count."""
    labels = train[task.label].to_numpy()
    if task.exposure is None:
        return labels, None
    exposures = train[task.exposure].to_numpy()
    return labels / exposures, exposures


def catboost(train: pa.Table, test: pa.Table, task: Task, clock=UNTIMED) -> np.ndarray:
    from catboost import CatBoostClassifier, CatBoostRegressor, Pool

    X, later, ids = _features(train, test, task)
    labels, weights = _targets(train, task)
    kinds = {"cat_features": ids, "text_features": list(task.texts)}
    known, wanted = Pool(X, labels, weight=weights, **kinds), Pool(later, **kinds)
    quiet = {"thread_count": THREADS, "verbose": False, "allow_writing_files": False}
    if task.loss == "logistic":
        model = CatBoostClassifier(**quiet)
    else:
        model = CatBoostRegressor(loss_function="Poisson" if task.loss == "poisson" else "RMSE", **quiet)
    with clock:
        return _predicted(model.fit(known), wanted, task)


def lightgbm(train: pa.Table, test: pa.Table, task: Task, clock=UNTIMED, **settings) -> np.ndarray:
    """It cannot read words, so it goes without those columns."""
    from lightgbm import LGBMClassifier, LGBMRegressor

    *frames, ids = _features(train, test, task)
    X, later = (
        frame.drop(columns=list(task.texts)).astype(dict.fromkeys(ids, "category")) for frame in frames
    )
    labels, weights = _targets(train, task)
    kind = LGBMClassifier if task.loss == "logistic" else LGBMRegressor
    objective = {"objective": "poisson"} if task.loss == "poisson" else {}
    model = kind(n_jobs=THREADS, verbose=-1, **objective | settings)
    with clock:
        return _predicted(model.fit(X, labels, sample_weight=weights), later, task)


def our_quantiles(train: pa.Table, test: pa.Table, task: Task, boosted: bool = True) -> np.ndarray:
    return fitted(train, task, boosted).predict_quantiles(test, LEVELS)


def lightgbm_quantiles(train: pa.Table, test: pa.Table, task: Task) -> np.ndarray:
    """A model for each level."""
    return np.column_stack(
        [lightgbm(train, test, task, objective="quantile", alpha=level) for level in LEVELS]
    )


def coverage_and_pinball(quantiles: np.ndarray, test: pa.Table, task: Task) -> tuple[np.ndarray, np.ndarray]:
    """For each level: the share of the labels that are at most its quantile, and its pinball loss."""
    errors = test[task.label].to_numpy()[:, None] - quantiles
    return (errors <= 0).mean(axis=0), (errors * (np.array(LEVELS) - (errors < 0))).mean(axis=0)


def falling_share(model, test: pa.Table, column: str) -> float:
    """The share of the rows whose prediction falls when a column of whole numbers grows by 1."""
    raised = test.drop_columns([column]).append_column(column, [test[column].to_numpy() + 1])
    return float(np.mean(model.predict(raised) < model.predict(test)))
