"""A small instance of every estimator, with data to fit it on, for the suites that all must pass."""

import functools

import manyhot as mh
import numpy as np
import pyarrow as pa

ENCODERS = {
    "BlockEncoder": lambda **more: mh.BlockEncoder(stats=["id", "count", "mean"], **more),
    "CountEncoder": mh.CountEncoder,
    "TargetEncoder": mh.TargetEncoder,
    "HierarchicalEncoder": mh.HierarchicalEncoder,
}
EPOCH_MODELS = {
    "FTRL": functools.partial(mh.FTRL, bits=18, l1=0.1),
    "FM": functools.partial(mh.FM, epochs=3),
    "FFM": functools.partial(mh.FFM, epochs=3),
}
BLOCK_MODELS = {"Effects": mh.Effects, "BoostedEffects": mh.BoostedEffects}
CLICK_MODELS = EPOCH_MODELS | BLOCK_MODELS
SCORERS = CLICK_MODELS | {
    "Average": lambda **more: mh.Average([CLICK_MODELS["FTRL"](), CLICK_MODELS["FFM"]()], [1.0, 2.0], **more),
    "Chain": lambda **more: mh.Chain([mh.CountEncoder(), mh.TargetEncoder()], CLICK_MODELS["FTRL"](), **more),
}
EPOCH_REGRESSORS = {
    "FTRLRegressor": functools.partial(mh.FTRLRegressor, bits=18, l1=0.1),
    "FMRegressor": functools.partial(mh.FMRegressor, epochs=3, loss="poisson"),
    "FFMRegressor": functools.partial(mh.FFMRegressor, epochs=3),
}
BLOCK_REGRESSORS = {
    "EffectsRegressor": mh.EffectsRegressor,
    "BoostedEffectsRegressor": functools.partial(mh.BoostedEffectsRegressor, loss="poisson"),
}
REGRESSORS = EPOCH_REGRESSORS | BLOCK_REGRESSORS
TIMED_MODELS = {
    f"timed {name}": functools.partial(make, time="hour")
    for name, make in (BLOCK_MODELS | BLOCK_REGRESSORS).items()
}
HISTORIES = {
    "HistoryEncoder": functools.partial(mh.HistoryEncoder, None, "hour", [2, None], ["count", "mean"])
}
RECOMMENDERS = {
    "HPF": functools.partial(mh.HPF, factors=8),
    "ALS": functools.partial(mh.ALS, factors=8),
    "NMF": functools.partial(mh.NMF, factors=8),
    "Popularity": functools.partial(mh.Popularity, counts="binary"),
    "Neighbors": mh.Neighbors,
    "Ranker": mh.Ranker,
    "Mixture": lambda **more: mh.Blend([mh.Neighbors(), mh.ALS(8)], [1.0, 2.0], **more),
    "Blend": lambda **more: mh.Blend([mh.HPF(8, iterations=30), mh.ALS(8)], [1.0, 2.0], **more),
}
# The order of its rows matters, and it takes no matrix.
IN_ORDER = {"NextRanker": functools.partial(mh.Ranker, horizon="next")}
PREDICTORS = SCORERS | REGRESSORS
ON_ROWS = ENCODERS | PREDICTORS
EVERY = ON_ROWS | TIMED_MODELS | HISTORIES | RECOMMENDERS | IN_ORDER


def click_log(rows=600, seed=0):
    rng = np.random.default_rng(seed)
    site, app, hour = rng.integers(0, 12, rows), rng.integers(0, 7, rows), rng.integers(0, 5, rows)
    chance = 0.1 + 0.4 * (site % 2) + 0.3 * (site % 3 == app % 3)
    columns = {"site": [f"site number {code}" for code in site], "app": app, "hour": hour}
    return pa.table(columns | {"click": (rng.random(rows) < chance).astype(np.int64)})


def policy_log(rows=2000, seed=0):
    """Features, `years` of exposure, and three kinds of label: `claims`, `cost` and `fate`."""
    rng = np.random.default_rng(seed)
    town, record, years = rng.integers(0, 12, rows), rng.integers(0, 10, rows), rng.uniform(0.2, 3, rows)
    words = np.array(["old", "new", "red", "blue", "van", "coupe", "diesel", "petrol", "large", "small"])
    said = rng.integers(0, 10, (rows, 4))
    risk = 0.5 * (town % 3) + 0.1 * record + 0.5 * (said == 5).any(axis=1)
    features = {
        "town": [f"t{code}" for code in town],
        "record": record,
        "car": list(map(" ".join, words[said])),
    }
    labels = {
        "claims": rng.poisson(0.3 * years * np.exp(risk)),
        "cost": 1000 * (risk + rng.normal(0, 0.3, rows)),
        "fate": np.array(["stays", "=leaves", "lapses"])[
            np.digitize(risk + rng.normal(0, 0.3, rows), [0.8, 1.5])
        ],
    }
    return pa.table(features | {"years": years} | labels)


def policies_for(label, rows=2000, seed=0):
    exposure = ["years"] if label == "claims" else []
    return policy_log(rows, seed).select(["town", "record", "car", *exposure, label])


def play_log(events=1500, seed=0, users=60, items=80):
    """Each user mostly plays one of four genres. Pairs repeat."""
    rng = np.random.default_rng(seed)
    user, item = rng.integers(0, users, events), rng.integers(0, items, events)
    item = np.where(rng.random(events) < 0.9, item // 4 * 4 + user % 4, item)
    return pa.table(
        {"user": [f"u{code:03}" for code in user], "item": item, "plays": rng.integers(1, 4, events)}
    )


def shop_log(events=20_000):
    """Orders, products and customers. Each keeps to a shelf of six, buys what is in season, and re-buys."""
    rng = np.random.default_rng(0)
    user, day = rng.integers(0, 900, events), rng.integers(0, 100, events)
    in_season = np.clip(day // 2 + rng.integers(-4, 5, events), 0, 49)
    habit = (user * 7 + rng.integers(0, 2, events)) % 50
    item = np.where(rng.random(events) < 0.3, habit, in_season) * 6 + user % 6
    words = ["tea", "soap", "jam", "wool", "ink", "nails"]
    catalogue = {
        "item": range(300),
        "shelf": [words[item % 6] for item in range(300)],
        "title": [f"Fine {words[item % 6].upper()}, no. {1000 + item}" for item in range(300)],
        "tags": [["stock", words[item % 6]] for item in range(300)],
        "size": [item % 6 + item / 1000 for item in range(300)],
    }
    customers = {"user": range(930), "trade": [words[user % 6] for user in range(930)]}
    return pa.table({"user": user, "item": item, "day": day}), pa.table(catalogue), pa.table(customers)


def visit_log(visits=1500, seed=0, items=200):
    """Visits of five clicks, each mostly on the item after the last. A third have no user."""
    rng = np.random.default_rng(seed)
    moves = np.where(rng.random((visits, 5)) < 0.8, 1, rng.integers(0, items, (visits, 5)))
    moves[:, 0] = rng.integers(0, items, visits)
    visit = np.repeat(np.arange(visits), 5)
    users = np.repeat(rng.integers(0, visits // 2, visits), 5)
    return pa.table(
        {
            "user": pa.array(users, mask=visit % 3 == 0),
            "item": moves.cumsum(1).ravel() % items,
            "visit": visit + seed * visits,
            "second": 10 * (visit + seed * visits) + np.tile(np.arange(5) * 7, visits),
        }
    )


def funnel_log(events=12_000, seed=0):
    """Everyone views everything alike. A user buys from one shelf of four, and returns the items up to 19."""
    rng = np.random.default_rng(seed)
    user, item, day = rng.integers(0, 500, events), rng.integers(0, 160, events), rng.integers(0, 70, events)
    is_buy = rng.random(events) < 0.3
    item = np.where(is_buy, item // 4 * 4 + user % 4, item)
    kind = np.where(is_buy, np.where(item < 20, "return", "buy"), "view")
    return pa.table({"user": user, "item": item, "day": day, "event": kind})


def is_recommender(model):
    return hasattr(model, "recommend")


def data_for(model, size=1500, seed=0):
    return (play_log if is_recommender(model) else click_log)(size, seed)


def fit(model, data=None, method="fit", **options):
    data = data_for(model) if data is None else data
    learn = getattr(model, method)
    return learn(data, value="plays", **options) if is_recommender(model) else learn(data, "click")


def output(model, data=None):
    """What a fitted model makes of some rows, as an array."""
    data = data_for(model) if data is None else data
    if hasattr(model, "predict_one") and not hasattr(model, "predict_proba"):
        return model.predict(data)[:, None]
    if not hasattr(model, "transform"):
        return model.predict_proba(data) if hasattr(model, "predict_proba") else model.predict(data)
    features = model.transform(data)
    return (
        np.array(features.columns, float).T if isinstance(features, pa.Table) else np.asarray(features, float)
    )


def same(found, wanted):
    np.testing.assert_array_equal(found, wanted, strict=True)


def each(kinds):
    """Runs a test with `make`, the constructor of each kind."""
    import pytest

    return pytest.mark.parametrize("make", kinds.values(), ids=kinds)
