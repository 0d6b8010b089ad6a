"""What a regressor is told beside its labels, and labels that 32-bit floats cannot hold."""

import functools
import pickle

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from sklearn.metrics import mean_poisson_deviance, r2_score
from zoo import BLOCK_REGRESSORS, CLICK_MODELS, REGRESSORS, each, same

SITES = {"site": range(20), "app": [0] * 20}
RATES = 0.4 * 1.1 ** np.arange(20)
POISSON = {name: functools.partial(make, loss="poisson") for name, make in REGRESSORS.items()}
POISSON["Chain"] = lambda: mh.Chain([mh.CountEncoder()], POISSON["FTRLRegressor"]())
ONLINE = {name: make for name, make in POISSON.items() if hasattr(make(), "partial_fit")}
SQUARED = {name: functools.partial(make, loss="squared") for name, make in REGRESSORS.items()}


def policies(rows=8000, seed=0):
    """The sites with the highest rates have the shortest exposures, so their counts alone mislead."""
    rng = np.random.default_rng(seed)
    site = rng.integers(0, 20, rows)
    years = rng.uniform(0.05, 2, rows) / RATES[site]
    claims = rng.poisson(RATES[site] * years)
    return pa.table({"site": site, "app": rng.integers(0, 5, rows), "years": years, "claims": claims})


LOG, FRESH = policies(), policies(seed=1)
YEARS = FRESH["years"].to_numpy()


def error(rates):
    return np.abs(np.log(rates / RATES)).mean()


def with_years(years, log=LOG):
    return log.set_column(2, "years", [years])


@functools.cache
def fitted(make):
    return make().fit(LOG, "claims", exposure="years")


@each(POISSON)
def test_rates_are_learned_and_multiplied_back(make):
    model = pickle.loads(pickle.dumps(fitted(make)))
    assert model.feature_names_in_.tolist() == ["site", "app"]
    assert error(model.predict(SITES)) < 0.12
    for exposure in ("years", YEARS):
        same(model.predict(FRESH, exposure=exposure), model.predict(FRESH) * YEARS)
    assert model.predict(FRESH[:1], exposure=[0]).tolist() == [0]


@each(POISSON)
def test_an_array_or_a_file_gives_the_model_of_the_table(make, tmp_path):
    by_array = make().fit(LOG.drop_columns("years"), "claims", exposure=LOG["years"].to_numpy())
    same(by_array.predict(FRESH), fitted(make).predict(FRESH))
    pyarrow.csv.write_csv(LOG, tmp_path / "log.csv")
    by_file = make().fit(tmp_path / "log.csv", "claims", exposure="years")
    same(by_file.predict(tmp_path / "log.csv", exposure="years"), fitted(make).predict(LOG, exposure="years"))


@each(POISSON)
@pytest.mark.parametrize("unit", [2.0**-20, 2.0**20])
def test_the_unit_of_the_exposures_changes_only_that_of_the_rates(make, unit):
    model = make().fit(with_years(LOG["years"].to_numpy() * unit), "claims", exposure="years")
    np.testing.assert_allclose(model.predict(SITES) * unit, fitted(make).predict(SITES), rtol=0.02)


@each(POISSON)
def test_test_rows_are_judged_in_their_exposures(make):
    model = fitted(make)
    claims, expected = FRESH["claims"].to_numpy(), model.predict(FRESH, exposure="years")
    assert mh.evaluate(model, FRESH)["poisson_deviance"] == pytest.approx(
        mean_poisson_deviance(claims, expected)
    )
    assert model.score(FRESH) == pytest.approx(r2_score(claims, expected))
    assert model.score(FRESH.drop_columns("years"), exposure=YEARS) == model.score(FRESH)
    unexposed = with_years(np.zeros(500), FRESH[:500]).set_column(3, "claims", [[0] * 500])
    assert model.score(pa.concat_tables([FRESH, unexposed])) == pytest.approx(model.score(FRESH))


@each(POISSON)
def test_rows_with_no_exposure_teach_nothing(make):
    unexposed = with_years(np.zeros(8000)).set_column(3, "claims", [[0] * 8000])
    model = make().fit(pa.concat_tables([LOG, unexposed]), "claims", exposure="years")
    assert error(model.predict(SITES)) < error(fitted(make).predict(SITES)) + 0.02


@each(ONLINE)
def test_later_rows_use_the_column_of_the_first(make):
    model = make().partial_fit(LOG[:1000], "claims", exposure="years")
    for start in range(1000, 8000, 1000):
        model.partial_fit(LOG[start : start + 1000], "claims")
    assert error(model.predict(SITES)) < 0.2
    for call in (model.partial_fit, model.score):
        with pytest.raises(
            ValueError, match="fitted with the exposure 'years', and the table has no such column"
        ):
            call(LOG.drop_columns("years"), "claims")


@each(POISSON)
def test_validation_rows_need_their_exposures(make):
    bare, years = LOG.drop_columns("years"), LOG["years"]
    by_name = make().fit(LOG, "claims", validation=FRESH, exposure="years")
    by_array = make().fit(bare, "claims", validation=(FRESH, "claims", None, YEARS), exposure=years)
    same(by_array.predict(SITES), by_name.predict(SITES))
    with pytest.raises(ValueError, match="has no such column"):
        make().fit(LOG, "claims", validation=bare, exposure="years")
    with pytest.raises(ValueError, match="exposure is an array"):
        make().fit(bare, "claims", validation=bare, exposure=years)


def test_whole_exposures_are_not_taken_for_counts_of_rows():
    site, app = np.divmod(np.arange(400), 20)
    rng = np.random.default_rng(0)
    days = rng.integers(1, 365, 400)
    claims = rng.poisson(days / 200)
    whole, inexact = (
        mh.FTRLRegressor(loss="poisson")
        .fit({"site": site, "app": app}, claims, exposure=exposure)
        .predict(SITES)
        for exposure in (days, days * rng.uniform(0.999, 1.001, 400))
    )
    np.testing.assert_allclose(whole, inexact, rtol=0.01)


@each(POISSON)
@pytest.mark.parametrize("shape", ["copied", "summed"])
def test_copies_and_counts_of_rows_keep_their_exposures(make, shape):
    log = with_years(np.ceil(LOG["years"].to_numpy()))
    wanted = mh.evaluate(make().fit(log, "claims", exposure="years"), log)["poisson_deviance"]
    if shape == "copied":
        model = make().fit(log.take(np.arange(24_000) // 3), "claims", exposure="years")
    else:
        sums = log.group_by(log.column_names, use_threads=False).aggregate([([], "count_all")])
        model = make().fit(sums, "claims", "count_all", exposure="years")
    assert mh.evaluate(model, log)["poisson_deviance"] < wanted + 0.02


@each(ONLINE)
@pytest.mark.parametrize(
    ("years", "message"),
    [
        (-1.0, "is -1.0, and must be from 0"),
        (np.nan, "is missing"),
        (np.inf, "is inf"),
        (0.0, "is 0.0, in which the label 2.0"),
        (1e-60, "is 1e-60, in which the label 2.0"),
    ],
)
def test_a_bad_exposure_is_refused_by_row_and_changes_nothing(make, years, message):
    model = make().fit(LOG[:300], "claims", exposure="years")
    before = pickle.dumps(model)
    rows = {"site": [1, 2], "app": [1, 2], "years": [1.0, years], "claims": [0, 2]}
    for call in (model.fit, model.partial_fit, model.score):
        with pytest.raises(ValueError, match=f"column 'years', row 1: the exposure {message}"):
            call(rows, "claims", exposure="years")
    assert pickle.dumps(model) == before


def test_predictions_refuse_a_bad_exposure():
    model = fitted(POISSON["FTRLRegressor"])
    with pytest.raises(ValueError, match="row 1: the exposure is -2"):
        model.predict(FRESH[:2], exposure=[1, -2])
    with pytest.raises(ValueError, match="exposure has 3 values, and X has 2 rows"):
        model.predict(FRESH[:2], exposure=[1, 2, 3])


@each(SQUARED | CLICK_MODELS)
def test_other_losses_take_no_exposure(make):
    rows, labels = LOG[:100], np.arange(100) % 2
    with pytest.raises(ValueError, match="loss='poisson'"):
        make().fit(rows, labels, exposure="years")
    with pytest.raises(ValueError, match="loss='poisson'"):
        make().fit(rows, labels).predict(rows, exposure="years")


@each(BLOCK_REGRESSORS)
def test_a_chain_gives_its_models_quantiles(make):
    chain = mh.Chain([mh.CountEncoder()], make(loss="poisson")).fit(LOG, "claims", exposure="years")
    counts = chain.encoders_[0].transform(FRESH)
    rows = pa.table(FRESH.columns + counts.columns, FRESH.column_names + counts.column_names)
    found = chain.predict_quantiles(FRESH, [0.1, 0.9], exposure="years")
    same(found, chain.model_.predict_quantiles(rows, [0.1, 0.9], exposure=YEARS))
    assert np.mean(FRESH["claims"].to_numpy() <= found[:, 1]) > 0.88
    with pytest.raises(TypeError, match="only EffectsRegressor and BoostedEffectsRegressor have quantiles"):
        fitted(POISSON["Chain"]).predict_quantiles(FRESH, [0.5])


@pytest.mark.parametrize(
    ("levels", "message"),
    [(0.5, "a list of shares"), ([], "is empty"), ([10, 90], "not 10"), (["a"], "real number")],
)
def test_levels_must_be_shares(levels, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fitted(POISSON["EffectsRegressor"]).predict_quantiles(FRESH, levels)


def test_a_chain_refuses_to_encode_a_monotone_column():
    model = mh.EffectsRegressor(monotone={"years": 1})
    with pytest.raises(ValueError, match="'years' is monotone, and the chain's CountEncoder reads it too"):
        mh.Chain([mh.CountEncoder(["site", "years"])], model).fit(LOG, "claims")
    chain = mh.Chain([mh.CountEncoder(["site"])], model).fit(LOG, "claims")
    rising = chain.predict_candidates({"site": 3, "app": 0}, {"years": np.linspace(0, 5, 200)})
    assert (np.diff(rising) >= 0).all()
    assert pickle.loads(pickle.dumps(chain)).model_.monotone == {"years": 1}


@each(SQUARED)
def test_labels_far_from_zero_keep_their_differences(make):
    far, rows = 1.7e9, LOG.select(["site", "app"])
    near = RATES[LOG["site"]] + np.random.default_rng(0).normal(0, 0.1, 8000)
    model = pickle.loads(pickle.dumps(make().fit(rows, far + near)))
    if hasattr(model, "partial_fit"):
        model.partial_fit(rows, far + near)
    assert model.predict(SITES) - far == pytest.approx(RATES, abs=0.1)
    assert model.predict_one({"site": 3, "app": 0}) == model.predict(SITES)[3]
    assert np.sum(model.explain(SITES).columns, axis=0) - far == pytest.approx(RATES, abs=0.1)
    found = mh.evaluate(model, rows, far + near)
    assert found["rmse"] == pytest.approx(np.sqrt(np.mean((model.predict(rows) - far - near) ** 2)), rel=1e-4)
    assert found["mean"] - far == pytest.approx(near.mean(), abs=1e-3)
    if hasattr(model, "predict_quantiles"):
        ends = model.predict_quantiles(SITES, [0.16, 0.84]) - far
        assert ends == pytest.approx(RATES[:, None] + [-0.1, 0.1], abs=0.06)
    if hasattr(model, "explore"):
        assert model.predict_interval(SITES).mean(axis=1) - far == pytest.approx(RATES, abs=0.1)
        assert model.explore(SITES, seed=0) - far == pytest.approx(RATES, abs=0.1)
