"""`monotone=` is a guarantee."""

import pickle

import manyhot as mh
import numpy as np
import pyarrow as pa
import pytest

MODELS = {
    "effects": mh.Effects,
    "boosted": mh.BoostedEffects,
    "numbers": mh.EffectsRegressor,
    "boosted numbers": mh.BoostedEffectsRegressor,
    "counts": lambda **settings: mh.EffectsRegressor(loss="poisson", **settings),
    "boosted counts": lambda **settings: mh.BoostedEffectsRegressor(loss="poisson", **settings),
}
every_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


def wavy(rows, rng):
    """The label goes up and down with a whole number and with a fraction, in its own way in each shop."""
    shop, level, price = rng.integers(0, 4, rows), rng.geometric(0.2, rows), rng.lognormal(0, 1, rows)
    phases = rng.uniform(0, 6, (2, 4))
    score = np.sin(level + phases[0, shop]) + np.cos(2 * price + phases[1, shop]) + 0.15 * level - 0.4 * price
    prices = pa.array(price, mask=rng.random(rows) < 0.05)
    columns = {"shop": shop.astype(str), "level": level, "price": prices, "age": rng.uniform(0, 1, rows)}
    return pa.table(columns | {"y": (rng.logistic(size=rows) < score).astype(int)})


def means(model, rows):
    return model.predict_proba(rows)[:, 1] if hasattr(model, "predict_proba") else model.predict(rows)


def steps(model, rows, name, values):
    """How each row's prediction changes from each value to the next."""
    grid = rows.take(np.repeat(np.arange(len(rows)), len(values))).drop(name)
    return np.diff(
        means(model, grid.append_column(name, [np.tile(values, len(rows))])).reshape(len(rows), -1)
    )


@every_model
@pytest.mark.parametrize("seed", range(4))
def test_no_step_goes_against_a_sign(make, seed):
    rng = np.random.default_rng(seed)
    log, signs = (
        wavy([150, 3000, 6000, 6000][seed], rng),
        {"level": (1, -1)[seed == 1], "price": (-1, 1)[seed == 1]},
    )
    model = make(monotone=signs, seed=seed)
    if hasattr(model, "partial_fit") and seed == 3:
        for start, end in [(0, 10), (10, 4000), (4000, 4100), (4100, 4200)]:
            model.partial_fit(log[start:end], "y")
    else:
        model.fit(log, "y", rng.uniform(1, 2, len(log)) if seed == 2 else None)
    model = pickle.loads(pickle.dumps(model))
    values = {
        "level": np.arange(-3, 60, 0.5),
        "price": np.sort(np.r_[-1e9, 0, rng.lognormal(0, 1.5, 150), 1e9]),
    }
    moves = [sign * steps(model, wavy(80, rng), name, values[name]) for name, sign in signs.items()]
    assert min(move.min() for move in moves) >= 0
    assert seed < 2 or min(move.max() for move in moves) > 0


@every_model
def test_without_it_the_same_steps_go_both_ways(make):
    rng = np.random.default_rng(2)
    moves = steps(make().fit(wavy(6000, rng), "y"), wavy(80, rng), "level", np.arange(1, 15))
    assert moves.min() < -0.01 < 0.01 < moves.max()


@every_model
def test_a_true_sign_costs_under_a_thousandth_of_the_loss(make):
    rng = np.random.default_rng(0)
    level, shop = rng.integers(0, 20, 8000), rng.integers(0, 10, 8000)
    truth = 0.1 + 0.025 * level + 0.03 * shop
    log = pa.table({"level": level, "shop": shop.astype(str), "y": (rng.random(8000) < truth).astype(int)})
    free, bound = (
        np.mean((means(make(monotone=signs).fit(log, "y"), log) - truth) ** 2)
        for signs in (None, {"level": 1})
    )
    assert bound - free < 0.001 * np.mean(truth * (1 - truth))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"monotone": {"name": 1}}, "'name' cannot be monotone: it is read as ids"),
        (
            {"monotone": {"level": 1}, "categorical": ["level"]},
            "'level' cannot be monotone: it is read as ids",
        ),
        ({"monotone": {"level": 1}, "numeric": ["level"]}, "'level' cannot be monotone: it is in numeric="),
        (
            {"monotone": {"level": 1}, "crosses": [["level", "shop"]]},
            "'level' cannot be monotone: it is in a cross",
        ),
        ({"monotone": {"level": 2}}, "the sign of 'level' in monotone must be"),
        ({"monotone": {"y": 1}}, "'y' cannot be monotone: it is no feature"),
        ({"monotone": {"nope": 1}}, "no column 'nope'"),
    ],
)
def test_a_column_that_cannot_be_monotone_is_refused(settings, message):
    log = wavy(100, np.random.default_rng(0)).append_column("name", [["ann", "bo"] * 50])
    with pytest.raises(ValueError, match=message):
        mh.EffectsRegressor(**settings).fit(log, "y")


def test_a_third_class_is_refused_and_changes_nothing():
    log = wavy(300, np.random.default_rng(0))
    three = log.drop("y").append_column("y", [np.arange(300) % 3])
    model = mh.Effects(monotone={"level": 1}).fit(log, "y")
    before = model.predict_proba(log)
    for learn in model.fit, model.partial_fit:
        with pytest.raises(ValueError, match="monotone needs two classes"):
            learn(three, "y")
        np.testing.assert_array_equal(model.predict_proba(log), before)
