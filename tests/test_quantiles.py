"""Where the effects' regressors say that a label will fall."""

import pickle

import manyhot as mh
import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import poisson
from zoo import same

both = pytest.mark.parametrize("make", [mh.EffectsRegressor, mh.BoostedEffectsRegressor])
LEVELS = np.array([0.1, 0.5, 0.9])


def skewed(rows, seed):
    """The noise is skewed, and three times as wide on the web."""
    rng = np.random.default_rng(seed)
    shop, is_web = rng.integers(0, 30, rows), rng.random(rows) < 0.3
    noise = (rng.exponential(size=rows) - 1) * np.where(is_web, 3, 1)
    y = np.random.default_rng(7).normal(0, 2, 30)[shop] + noise
    return pa.table({"shop": shop.astype(str), "channel": np.where(is_web, "web", "till"), "y": y})


def coverage(model, rows):
    return np.mean(rows["y"].to_numpy()[:, None] <= model.predict_quantiles(rows, LEVELS), axis=0)


@both
def test_each_quantile_covers_its_share_of_fresh_rows(make):
    np.testing.assert_allclose(
        coverage(make().fit(skewed(10_000, 0), "y"), skewed(10_000, 1)), LEVELS, atol=0.02
    )


@pytest.mark.parametrize("seed", range(1, 6))
def test_the_trees_keep_the_mean_and_the_coverage_of_any_draw(seed):
    model, fresh = mh.BoostedEffectsRegressor().fit(skewed(10_000, seed), "y"), skewed(20_000, 0)
    np.testing.assert_allclose(coverage(model, fresh), LEVELS, atol=0.025)
    assert model.predict(fresh).mean() == pytest.approx(np.mean(fresh["y"]), abs=0.08)


def test_the_trees_find_the_rows_that_spread_more():
    model, later = mh.BoostedEffectsRegressor().fit(skewed(10_000, 0), "y"), skewed(20_000, 1)
    is_web = later["channel"].to_numpy() == "web"
    low, _, high = model.predict_quantiles(later, LEVELS).T
    assert np.mean((high - low)[is_web]) / np.mean((high - low)[~is_web]) == pytest.approx(3, rel=0.15)


@both
@pytest.mark.parametrize("seed", range(4))
def test_quantiles_never_cross_within_a_call_or_between_calls(make, seed):
    rng = np.random.default_rng(seed)
    log = skewed(int(rng.integers(5, 5000)), seed)
    y = [log["y"], np.maximum(log["y"], 0), np.round(log["y"]), np.exp(log["y"])][seed]
    model = make(loss="poisson" if seed % 2 else "squared").fit(log.drop("y"), np.asarray(y))
    levels = np.sort(rng.random(40))
    found = model.predict_quantiles(skewed(200, 9), levels)
    assert (np.diff(found) >= 0).all()
    assert (found[:, -1] > found[:, 0]).any()
    same(model.predict_quantiles(skewed(200, 9), levels[[30, 3]]), found[:, [30, 3]])


@both
def test_those_of_counts_are_whole_and_follow_the_exposure(make):
    rng = np.random.default_rng(0)
    shop, exposure = rng.integers(0, 10, 20_000), rng.uniform(0.1, 6, 20_000)
    rates = (1 + shop) / 4
    model = make(loss="poisson").fit(
        {"shop": shop.astype(str)}, rng.poisson(rates * exposure), exposure=exposure
    )
    found = model.predict_quantiles({"shop": shop[:500].astype(str)}, LEVELS, exposure=exposure[:500])
    same(found, np.round(found))
    assert np.mean(np.abs(found - poisson.ppf(LEVELS, (rates * exposure)[:500, None]))) < 0.2


@both
@pytest.mark.parametrize("years", [10, 30, 100])
def test_those_of_a_far_longer_exposure_are_near_poissons(make, years):
    rng = np.random.default_rng(0)
    shop, exposure = rng.integers(0, 10, 20_000), rng.uniform(0.1, 1, 20_000)
    claims = rng.poisson((0.1 + shop / 50) * exposure)
    model = make(loss="poisson").fit({"shop": shop.astype(str)}, claims, exposure=exposure)
    [found] = model.predict_quantiles({"shop": ["7"]}, LEVELS, exposure=[years])
    wanted = poisson.ppf(LEVELS, model.predict({"shop": ["7"]}, exposure=[years]))
    np.testing.assert_allclose(found, wanted, atol=1, rtol=0.1)


@both
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_those_of_amounts_that_are_mostly_zero_start_at_zero(make, loss):
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 4, 12_000)
    y = (rng.random(12_000) < 0.1 * (1 + shop)) * rng.exponential(100, 12_000)
    found = (
        make(loss=loss)
        .fit({"shop": shop.astype(str)}, y)
        .predict_quantiles({"shop": list("0123")}, [0.3, 0.5, 0.97])
    )
    assert not found[:, :2].any()
    np.testing.assert_allclose(found[:, 2], 100 * np.log(0.1 * np.arange(1, 5) / 0.03), rtol=0.25)


@both
def test_weights_and_millions_of_events_count_as_their_rows(make):
    rng = np.random.default_rng(0)
    values = rng.normal(size=4000)
    weights = np.where(values > 0, 3000, 1000)
    model = make().fit({"shop": ["a"] * 4000}, np.round(values, 1), weights)
    wanted = np.quantile(values.repeat(weights // 1000), LEVELS)
    np.testing.assert_allclose(model.predict_quantiles({"shop": ["a"]}, LEVELS)[0], wanted, atol=0.25)


def test_batches_give_them_too_and_saving_keeps_them(tmp_path):
    log, later = skewed(10_000, 0), skewed(10_000, 1)
    model = mh.EffectsRegressor()
    for start in range(0, 10_000, 500):
        model.partial_fit(log[start : start + 500], "y")
    np.testing.assert_allclose(coverage(model, later), LEVELS, atol=0.02)
    for fitted in model, mh.BoostedEffectsRegressor().fit(log, "y"):
        fitted.save(tmp_path / "a.mh", compact=True)
        for opened in mh.load(tmp_path / "a.mh"), pickle.loads(pickle.dumps(fitted)):
            same(opened.predict_quantiles(later, LEVELS), fitted.predict_quantiles(later, LEVELS))


@pytest.mark.parametrize("levels", [[0], [1], [10, 90], [float("nan")], []])
def test_a_level_that_is_no_share_is_refused(levels):
    with pytest.raises(ValueError, match="level"):
        mh.EffectsRegressor().fit(skewed(100, 0), "y").predict_quantiles(skewed(3, 1), levels)
