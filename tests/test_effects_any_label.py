"""The effects models on numbers, counts and several classes: their formulas, and logs of any shape."""

import pickle
from functools import partial

import manyhot as mh
import numpy as np
import pyarrow as pa
import pytest
from reference import effects as reference
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from scipy.stats import norm
from zoo import same

LABELS = ["number", "amount", "count", "class"]
every_label = pytest.mark.parametrize("label", LABELS)
both = pytest.mark.parametrize("boosted", [False, True], ids=["effects", "boosted"])


def make(label, boosted=False, **settings):
    if label == "class":
        return (mh.BoostedEffects if boosted else mh.Effects)(**settings)
    regressor = mh.BoostedEffectsRegressor if boosted else mh.EffectsRegressor
    return regressor(loss="squared" if label == "number" else "poisson", **settings)


def shown(label, rows, seed, users=2000):
    """The shop, the offer and the price matter, and the user does not. Also each row's expected label."""
    truth, rng = np.random.default_rng(7), np.random.default_rng(seed)
    shop, offer, price = rng.integers(0, 25, rows), rng.integers(0, 60, rows), rng.integers(0, 4, rows) + 0.5
    scores = truth.normal(0, 0.6, (25, 4))[shop] + truth.normal(0, 0.4, (60, 4))[offer]
    scores[:, 0] -= 0.3 * (price - 2)
    score = scores[:, 0]
    if label == "number":
        mean, y = score, rng.normal(score, 1)
    elif label == "count":
        mean, y = np.exp(score - 1), rng.poisson(np.exp(score - 1))
    elif label == "amount":
        chance = 0.1 * np.exp(score).clip(max=10)
        mean, y = 500 * chance, (rng.random(rows) < chance) * rng.gamma(2, 250, rows)
    else:
        mean, y = softmax(scores, 1), (scores + rng.gumbel(size=(rows, 4))).argmax(1)
    columns = {"shop": shop.astype(str), "offer": offer.astype(str), "price": price}
    return pa.table(columns | {"user": rng.integers(0, users, rows).astype(str), "y": y}), mean


def means(model, rows):
    return model.predict_proba(rows) if hasattr(model, "predict_proba") else model.predict(rows)


def error(model, later):
    """The squared error of the expected labels, over that of the best constant."""
    rows, truth = later
    return np.mean((means(model, rows) - truth) ** 2) / np.mean(truth.var(axis=0))


def repeated(table, times):
    return table.take(np.repeat(np.arange(len(table)), times))


def summed(table):
    return table.group_by(table.column_names).aggregate([([], "count_all")])


def variances_of(model):
    return {tuple(row["block"].split("+")): row["variance"] for row in model.blocks_.to_pylist()}


def test_the_means_of_numbers_are_those_of_ridge_regression():
    (log, _), (later, _) = shown("number", 1500, 0), shown("number", 300, 1)
    log, names = log.drop(["price", "user"]), ["shop", "offer"]
    weights = np.random.default_rng(0).choice([0.8, 1.25], 1500)
    model = mh.EffectsRegressor(None).fit(log, "y", weights)
    variances = {name: variances_of(model)[name,] for name in names}

    def distance(noise):
        return np.abs(reference.ridge(log, weights / noise, variances, later) - model.predict(later)).max()

    best = minimize_scalar(distance, bounds=(0.2, 5))
    assert best.fun < 0.005
    # The price is left out, which adds 0.11 to the noise.
    assert best.x == pytest.approx(1.11 * np.sum(weights**2) / np.sum(weights), rel=0.1)


def test_the_rates_of_counts_are_those_of_plain_expectation_propagation():
    rng = np.random.default_rng(0)
    shop, exposure = rng.integers(0, 40, 600), rng.uniform(0.2, 2, 600)
    counts = rng.poisson(exposure * np.exp(rng.normal(0, 0.5, 40)[shop]))
    model = mh.EffectsRegressor(None, loss="poisson").fit(
        {"shop": shop.astype(str)}, counts, exposure=exposure
    )
    rows, later = ([{"shop": value} for value in values] for values in (shop, range(40)))
    found = model.predict({"shop": np.arange(40).astype(str)})

    def distance(dispersion):
        likelihood = reference.poisson(counts / dispersion, exposure / dispersion)
        mean, variance = reference.scores(rows, likelihood, variances_of(model), later, passes=4)
        return np.abs(np.exp(mean + variance / 2) / found - 1).max()

    assert min(map(distance, [0.9, 0.95, 1, 1.05, 1.1])) < 0.02


def test_each_class_is_a_probit_against_the_rest():
    """Classes that are alike but for their names all have about the one variance that `blocks_` gives."""
    rng = np.random.default_rng(0)
    effects = rng.normal(0, 1, (10, 3))
    shop = rng.integers(0, 10, 300)
    classes = (effects[shop] + rng.gumbel(size=(300, 3))).argmax(1)
    shops = np.concatenate([shop + 10 * turn for turn in range(3)])
    classes = np.concatenate([(classes + turn) % 3 for turn in range(3)])
    model = mh.Effects(None).fit({"shop": shops.astype(str)}, classes)
    rows, later = ([{"shop": value} for value in values] for values in (shops, range(30)))
    beliefs = [
        reference.scores(rows, reference.probit(classes == own), variances_of(model), later, 3)
        for own in range(3)
    ]
    chances = np.column_stack([norm.cdf(mean / np.sqrt(1 + variance)) for mean, variance in beliefs])
    found = model.predict_proba({"shop": np.arange(30).astype(str)})
    np.testing.assert_allclose(found, chances / chances.sum(1, keepdims=True), atol=3e-3)


SAME_EVENTS = {
    "scaled up": lambda log: (log, np.full(len(log), 1e6)),
    "scaled down": lambda log: (log, np.full(len(log), 1 / len(log))),
    "seven times": lambda log: (repeated(log, 7), None),
    "summed": lambda log: (summed(log), "count_all"),
    "sorted": lambda log: (log.sort_by("y"), None),
}
both_logs = pytest.mark.parametrize("users", [2000, 1], ids=["mostly distinct rows", "rows that recur"])


@every_label
@both
@both_logs
def test_the_same_events_in_any_shape_give_the_same_model(label, boosted, users):
    (log, _), (later, truth) = shown(label, 3000, 0, users), shown(label, 500, 1, users)
    plain = means(make(label, boosted).fit(log, "y"), later)
    for name, shape in SAME_EVENTS.items():
        rows, weights = shape(log)
        found = means(make(label, boosted).fit(rows, "y", weights), later)
        np.testing.assert_allclose(found, plain, atol=0.02 * truth.std(), err_msg=name)


UNEVEN = {
    "a join": lambda log, rng: (repeated(log, rng.integers(1, 8, len(log))), None),
    "whole weights": lambda log, rng: (log, rng.integers(1, 100, len(log))),
    "lognormal weights": lambda log, rng: (log, rng.lognormal(0, 1, len(log))),
}


@every_label
@both
@both_logs
@pytest.mark.parametrize("shape", UNEVEN.values(), ids=UNEVEN)
def test_uneven_weights_and_copies_cost_about_what_their_unevenness_must(label, boosted, users, shape):
    """These lognormal weights leave the evidence of about a third of the rows."""
    (log, _), later = shown(label, 8000, 0, users), shown(label, 4000, 1, users)
    rows, weights = shape(log, np.random.default_rng(2))
    assert error(make(label, boosted).fit(rows, "y", weights), later) < 3.5 * error(
        make(label, boosted).fit(log, "y"), later
    )


@both
def test_a_class_weight_only_multiplies_that_classs_odds(boosted):
    (log, _), (later, _) = shown("class", 3000, 0), shown("class", 500, 1)
    factors = np.array([1, 30, 0.5, 4])
    wanted = make("class", boosted).fit(log, "y").predict_proba(later) * factors
    weighted = make("class", boosted, class_weight=dict(enumerate(factors))).fit(log, "y")
    np.testing.assert_allclose(
        weighted.predict_proba(later), wanted / wanted.sum(1, keepdims=True), atol=0.01
    )


@every_label
@both
def test_noise_in_copied_and_weighted_rows_gives_no_skill(label, boosted):
    (log, _), (later, _) = shown(label, 3000, 0), shown(label, 3000, 1)
    rng = np.random.default_rng(0)
    log = log.drop("y").append_column("y", [rng.permutation(log["y"])])
    model = make(label, boosted).fit(repeated(log, 3), "y", np.repeat(rng.uniform(1, 3, 3000), 3))
    y = log["y"].to_numpy()
    assert means(model, later).std(axis=0).max() < 0.1 * (0.43 if label == "class" else y.std())


@every_label
@both
def test_millions_of_summed_events_give_each_mean(label, boosted):
    rng = np.random.default_rng(0)
    values = {"number": [-3.5, 0, 2], "amount": [0, 80.5, 900], "count": [0, 1, 2], "class": [0, 1, 2]}[label]
    counts = rng.multinomial(10**6, rng.dirichlet([8, 2, 1], 200))
    shops = np.arange(200).astype(str)
    model = make(label, boosted).fit({"shop": shops.repeat(3)}, np.tile(values, 200), counts.ravel())
    wanted = counts / 10**6 if label == "class" else counts @ values / 10**6
    np.testing.assert_allclose(means(model, {"shop": shops}), wanted, atol=0.02 * wanted.std())


@both
@pytest.mark.parametrize(("label", "shift"), [("number", 0), ("number", 1e4), ("count", 0)])
@pytest.mark.parametrize("factor", [1e-12, 1e9])
def test_the_unit_of_the_labels_changes_nothing(boosted, label, shift, factor):
    (log, _), (later, truth) = shown(label, 3000, 0), shown(label, 500, 1)
    y = log["y"].to_numpy()
    plain, scaled = (make(label, boosted).fit(log.drop("y"), given) for given in (y, factor * (y + shift)))
    np.testing.assert_allclose(
        scaled.predict(later) / factor - shift, plain.predict(later), atol=0.15 * truth.std()
    )


@both
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_amounts_that_are_mostly_zero_keep_their_mean(boosted, loss):
    (log, _), later = shown("amount", 20_000, 0), shown("amount", 20_000, 1)
    model = make("amount", boosted).set_params(loss=loss).fit(log, "y")
    assert model.predict(later[0]).mean() == pytest.approx(np.mean(log["y"]), rel=0.03)
    # The effects multiply, so the best ridge regression leaves 0.23.
    assert error(model, later) < {"squared": 0.27, "poisson": 0.2}[loss]


@both
@pytest.mark.parametrize("label", ["number", "count"])
def test_a_few_huge_labels_do_not_drown_the_rest(boosted, label):
    (log, _), (later, truth) = shown(label, 8000, 0), shown(label, 4000, 1)
    y = log["y"].to_numpy().astype(float)
    y[:3] = 1000
    found = make(label, boosted).fit(log.drop("y"), y).predict(later)
    assert np.corrcoef(found, truth)[0, 1] > 0.9
    assert found.mean() == pytest.approx(truth.mean() + 3000 / 8000, abs=0.1)


@both
@pytest.mark.parametrize("label", ["number", "count"])
def test_one_mistyped_label_hardly_moves_the_predictions(boosted, label):
    (log, _), later = shown(label, 8000, 0), shown(label, 4000, 1)
    y = log["y"].to_numpy().astype(float)
    y[5] = 10_000
    assert error(make(label, boosted).fit(log.drop("y"), y), later) < 0.2


@pytest.mark.parametrize("chained", [False, True])
def test_exposures_that_fit_had_as_an_array_cannot_be_forgotten(chained):
    log, _ = shown("count", 500, 0)
    model = mh.Chain([mh.TargetEncoder(["user"])], make("count")) if chained else make("count")
    model = pickle.loads(pickle.dumps(model.fit(log, "y", exposure=np.full(500, 365))))
    before = model.predict(log)
    for call in model.partial_fit, model.score, partial(mh.evaluate, model), partial(mh.importance, model):
        with pytest.raises(ValueError, match=r"fitted with exposures.*pass exposure="):
            call(log, "y")
    same(model.predict(log), before)


@both
def test_a_price_that_its_product_decides_is_learned(boosted):
    rng = np.random.default_rng(0)
    product, prices = rng.zipf(1.3, 20_000) % 300, rng.uniform(1, 100, 300)
    model = make("number", boosted).fit({"product": product.astype(str)}, prices[product])
    errors = model.predict({"product": product.astype(str)}) - prices[product]
    assert np.mean(errors**2) < 0.02 * prices.var()


@both
def test_numbers_with_little_noise_are_fitted_closely(boosted):
    (log, truth), later = shown("number", 8000, 0), shown("number", 2000, 1)
    y = truth + np.random.default_rng(0).normal(0, 0.01, 8000)
    assert error(make("number", boosted).fit(log.drop("y"), y), later) < 1e-4


@every_label
def test_batches_give_about_the_model_of_one_fit_and_saving_changes_no_bit(label):
    (log, _), later = shown(label, 6000, 0), shown(label, 3000, 1)
    kept, saved = make(label), make(label)
    for start, end in zip([0, 20, *range(200, 6000, 200)], [20, *range(200, 6001, 200)], strict=True):
        kept.partial_fit(log[start:end], "y")
        saved = pickle.loads(pickle.dumps(saved.partial_fit(log[start:end], "y")))
    same(means(saved, later[0]), means(kept, later[0]))
    assert error(kept, later) < 1.3 * error(make(label).fit(log, "y"), later)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_first_batches_of_zeros_do_not_set_the_scale(loss):
    (log, _), later = shown("amount", 3000, 0), shown("amount", 3000, 1)
    zeros = log.filter(log["y"].to_numpy() == 0)[:2000]
    model = mh.EffectsRegressor(loss=loss).partial_fit(zeros, "y").partial_fit(log[:100], "y")
    assert np.abs(model.predict(later[0])).max() < 100


def test_the_intervals_of_numbers_cover_their_true_means():
    covered = []
    for seed in range(4):
        (log, _), (later, truth) = shown("number", 3000, seed), shown("number", 1000, 9)
        low, high = mh.EffectsRegressor().fit(log.drop("user"), "y").predict_interval(later).T
        covered.append((low <= truth) & (truth <= high))
    assert 0.85 <= np.mean(covered) <= 0.96


@every_label
def test_any_thread_count_gives_the_same_bits(label):
    log, _ = shown(label, 5000, 0)
    first, *others = (means(make(label, True, threads=threads).fit(log, "y"), log) for threads in (1, 2, 8))
    for other in others:
        same(other, first)
