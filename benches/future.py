"""The contestants on the logs that are replayed. Each returns its log loss over all the test rows."""

import itertools

import manyhot as mh
import numpy as np
import pandas as pd
from any_label import UNTIMED
from inputs import THREADS
from public_data import Replay

# The peer's spans, as shares of the time before the start: for flights 7 hours, a day, a week and a month.
SPANS = (1 / 1000, 1 / 300, 1 / 43, 1 / 10)
REFITS = 8
# How many rows' worth of the overall recent rate each id's rate is given.
SMOOTHING = 10
# An id with more values is shown only by its rates, since the trees would learn it by heart.
MOST_CATEGORIES = 64


def ours(replay: Replay, clock=UNTIMED, kind=mh.BoostedEffects, timed: bool = True) -> float:
    model = kind(threads=THREADS, **({"time": "time"} if timed else {}))
    plan = {"start": replay.start, "every": replay.every, "delay": replay.delay}
    with clock:
        periods = mh.backtest(model, replay.log, replay.label, "time", **plan)
    return float(np.average(periods["log_loss"], weights=periods["rows"]))


def _recent_sums(codes: np.ndarray, labels: np.ndarray, firsts: list[np.ndarray], ends: np.ndarray):
    """For each span: the count and the label sum of the rows with a row's code, from its first to its end."""
    order = np.argsort(codes, kind="stable")
    offsets = codes[order].astype(np.int64) * len(codes)
    keys, sums = offsets + order, np.append(0, np.cumsum(labels[order]))
    places = np.argsort(order)
    last = np.searchsorted(keys, offsets + ends[order])[places]
    for rows in firsts:
        first = np.searchsorted(keys, offsets + rows[order])[places]
        yield last - first, sums[last] - sums[first]


def _recent_rates(ids: pd.DataFrame, labels: np.ndarray, firsts: list[np.ndarray], ends: np.ndarray) -> dict:
    everyone = _recent_sums(np.zeros(len(ids), int), labels, firsts, ends)
    overall = [np.where(count > 0, total / np.maximum(count, 1), np.nan) for count, total in everyone]
    rates = {f"all {span}": rate for span, rate in enumerate(overall)}
    for name in ids:
        for span, (count, total) in enumerate(
            _recent_sums(ids[name].cat.codes.to_numpy(), labels, firsts, ends)
        ):
            rates[f"{name} {span}"] = (total + SMOOTHING * overall[span]) / (count + SMOOTHING)
    return rates


def lightgbm(replay: Replay, clock=UNTIMED) -> float:
    """With each id's recent rates, which are as stale in training as in the test."""
    from lightgbm import LGBMClassifier

    X = replay.log.to_pandas()
    labels, times = X.pop(replay.label).to_numpy(), X.pop("time").to_numpy()
    ids = X.columns.difference(replay.quantities)
    X[ids] = X[ids].astype("category")
    with clock:
        cuts = replay.start + (times - replay.start) // replay.every * replay.every - replay.delay
        known = np.searchsorted(times, cuts)
        firsts = [np.searchsorted(times, cuts - share * (replay.start - times[0])) for share in SPANS]
        rates = _recent_rates(X[ids], labels, firsts, known)
        features = X.drop(columns=[name for name in ids if X[name].nunique() > MOST_CATEGORIES]).assign(
            **rates
        )
        # Each refit is at the start of a period, and serves about as many rows as the others.
        tested = np.searchsorted(times, replay.start)
        refits = np.searchsorted(
            cuts, cuts[np.linspace(tested, len(times), REFITS, endpoint=False).astype(int)]
        )
        chances = []
        for first, end in itertools.pairwise([*np.unique(refits), len(times)]):
            model = LGBMClassifier(n_jobs=THREADS, verbose=-1).fit(
                features[: known[first]], labels[: known[first]]
            )
            chances.append(model.predict_proba(features[first:end])[:, 1])
    return mh.evaluate(np.concatenate(chances), labels[tested:])["log_loss"]
