"""Judging a model, and finding what is wrong with it or with its rows."""

import warnings

import manyhot as mh
import numpy as np
import polars
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from sklearn import metrics
from zoo import CLICK_MODELS, EPOCH_MODELS, PREDICTORS, REGRESSORS, click_log, each, fit, output

LOG, TEST = click_log(3000), click_log(3000, seed=1)
Y = TEST["click"].to_numpy()
MODEL = mh.FTRL(bits=12).fit(LOG, "click")
CHANCES = MODEL.predict_proba(TEST)[:, 1]


def test_a_segment_has_the_figures_of_its_own_rows():
    segments = mh.evaluate(MODEL, iter([TEST]), by=["app", "hour"]).to_pylist()
    assert [row["rows"] for row in segments] == sorted((row["rows"] for row in segments), reverse=True)
    assert len(segments) == 35
    for row in segments:
        own = (TEST["app"].to_numpy() == row.pop("app")) & (TEST["hour"].to_numpy() == row.pop("hour"))
        assert row == mh.evaluate(MODEL, TEST.filter(own))


def test_plain_probabilities_are_judged_as_a_model_is():
    wanted = pytest.approx(mh.evaluate(MODEL, TEST))
    assert mh.evaluate(CHANCES, Y) == wanted
    assert mh.evaluate(CHANCES.tolist(), np.array(["no", "yes"])[Y].tolist()) == wanted
    assert mh.evaluate(MODEL.predict_proba(TEST), TEST, "click") == wanted
    with pytest.raises(ValueError, match="probabilities, not logits"):
        mh.evaluate(MODEL.decision_function(TEST), Y)
    with pytest.raises(ValueError, match="3000 test rows"):
        mh.evaluate(CHANCES[1:], Y)


def test_the_bootstrap_interval_is_that_of_the_paired_losses():
    other = np.full(3000, Y.mean())
    found = mh.evaluate(MODEL, TEST, against=other)
    gaps = np.log(np.where(Y, other, 1 - other)) - np.log(np.where(Y, CHANCES, 1 - CHANCES))
    assert found["log_loss_difference"] == pytest.approx(gaps.mean())
    width = found["log_loss_difference_high"] - found["log_loss_difference_low"]
    assert width == pytest.approx(2 * 1.96 * gaps.std() / 3000**0.5, rel=0.15)
    assert found["auc_difference_low"] < found["auc"] - 0.5 < found["auc_difference_high"]
    assert mh.evaluate(MODEL, TEST, against=MODEL)["log_loss_difference_high"] == 0


def test_sampled_negatives_are_made_up_for():
    sampled = TEST[:500]
    whole = pa.concat_tables([sampled, *[sampled.filter(Y[:500] == 0)] * 3])
    wanted = mh.evaluate(MODEL, whole) | {"rows": 500}
    assert mh.evaluate(MODEL, sampled, negative_rate=0.25) == pytest.approx(wanted)


@each(REGRESSORS)
def test_a_regressors_figures_equal_scikit_learns(make):
    model = fit(make())
    found, predicted = mh.evaluate(model, TEST), model.predict(TEST)
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(Y, predicted))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(Y, predicted))
    assert model.score(TEST) == pytest.approx(metrics.r2_score(Y, predicted))
    if model.loss == "poisson":
        assert found["poisson_deviance"] == pytest.approx(metrics.mean_poisson_deviance(Y, predicted))


@each(REGRESSORS)
def test_a_regressor_learns_the_same_in_any_unit(make):
    small, large = (
        make().fit(LOG.drop_columns("click"), LOG["click"].to_numpy() * unit) for unit in (1, 2**20)
    )
    np.testing.assert_allclose(large.predict(TEST), small.predict(TEST) * 2**20, rtol=1e-3, atol=100)
    assert small.score(TEST, Y) > 0.1
    with pytest.raises(ValueError, match="row 1: the label is -1"):
        make(loss="poisson").fit({"a": [1, 2]}, [1, -1])


@each(PREDICTORS)
def test_importance_finds_the_column_that_matters(make):
    found = mh.importance(fit(make(), LOG), TEST).to_pydict()
    assert found["column"][0] == "site"
    assert abs(found["importance"][found["column"].index("hour")]) < 0.1 * found["importance"][0]


@each(CLICK_MODELS | REGRESSORS)
def test_centred_parts_have_no_mean_and_the_same_sum(make):
    model = fit(make())
    plain, centred = (np.array(model.explain(TEST, center=center).columns) for center in (None, TEST))
    np.testing.assert_allclose(centred[1:].mean(axis=1), 0, atol=1e-9)
    np.testing.assert_allclose(centred.sum(axis=0), model._scores(TEST), atol=1e-4)
    np.testing.assert_allclose(centred.sum(axis=0), plain.sum(axis=0), atol=1e-9)


def test_drift_tells_new_values_and_moved_shares_from_noise():
    rng = np.random.default_rng(0)

    def day(moved):
        return {
            "steady": rng.integers(0, 5000, 20_000),
            "ad": [f"ad {code}" for code in rng.integers(0, 10, 20_000) + 2 * moved],
            "price": rng.random(20_000) + 0.5 * moved,
            "tags": [["a", None] if moved else ["a"]] * 20_000,
        }

    found = {row.pop("column"): row for row in mh.drift(day(0), day(1)).to_pylist()}
    shares = {name: (row["unseen"], row["shift"], row["missing_after"]) for name, row in found.items()}
    assert shares["ad"] == pytest.approx((0.2, 0.2, 0), abs=0.02)
    assert shares["price"] == pytest.approx((0.5, 0.5, 0), abs=0.03)
    assert shares["tags"] == (0, 0.5, 0.5)
    assert shares["steady"] == pytest.approx((np.exp(-4), 0, 0), abs=0.025)


DOUBTFUL = {
    "the label in words": (np.array(["missed", "hit"])[LOG["click"].to_numpy()], "gives the label away"),
    "a quantity after the click": (LOG["click"].to_numpy() * (1.5 + np.arange(3000)), "gives the label away"),
}


@each(EPOCH_MODELS)
@pytest.mark.parametrize(("values", "message"), DOUBTFUL.values(), ids=DOUBTFUL)
def test_a_doubtful_column_is_named(make, values, message):
    with pytest.warns(UserWarning, match=f"'extra'.*{message}"):
        fit(make(), LOG.append_column("extra", [values]))


@each(PREDICTORS)
def test_ordinary_logs_raise_no_doubt(make):
    with warnings.catch_warnings(action="error"):
        fit(make(), mh.datasets.clicks(3000))


@pytest.mark.parametrize("kind", [mh.FTRL, mh.FM, mh.FFM, mh.Effects])
@pytest.mark.parametrize("start", [0, 48])
def test_a_first_batch_of_one_row_leaves_the_bins_useful(kind, start):
    price = start + np.random.default_rng(0).random(20_000)
    table = pa.table({"price": price, "click": price > start + 0.3})
    model = kind().partial_fit(table[:1], "click").partial_fit(table[1:], "click")
    assert mh.evaluate(model, table)["auc"] > 0.95


@pytest.mark.parametrize("kind", [mh.FTRL, mh.FM, mh.FFM, mh.Effects])
def test_sampling_negatives_keeps_rare_labels_calibrated(kind):
    rng = np.random.default_rng(0)
    table = pa.table(
        {name: rng.integers(0, 500, 200_000) for name in "abcd"} | {"click": rng.random(200_000) < 0.004}
    )
    model = kind(negative_rate=0.01).fit(table[:150_000], "click")
    assert 0.7 < output(model, table[150_000:])[:, 1].mean() / 0.004 < 1.5


@pytest.mark.parametrize("later", [0.5, 2.5])
def test_a_quantity_that_leaves_its_one_value_has_shifted(later):
    assert mh.drift({"price": [1.5] * 50}, {"price": [later] * 50})["shift"].to_pylist() == [1]


def test_drift_leads_with_rare_ids_that_are_all_new_and_names_a_lost_column():
    before = {"site": ["a", "b"] * 250, "user": [f"u{row}" for row in range(500)], "price": [1.5] * 500}
    after = {"site": ["a"] * 300 + ["b"] * 200, "user": [f"v{row}" for row in range(500)]}
    found = mh.drift(before, after).to_pylist()
    assert [row["column"] for row in found] == ["user", "price", "site"]
    assert found[1] == {"column": "price", "unseen": 0, "shift": 1, "missing_before": 0, "missing_after": 1}


@pytest.mark.parametrize("convert", [pa.Table.to_pandas, polars.from_arrow], ids=["pandas", "polars"])
def test_a_diagnosis_comes_in_the_kind_of_frame_given(convert):
    given = convert(TEST)
    for diagnose, first, draw in ((mh.drift, LOG, mh.plot.drift), (mh.importance, MODEL, mh.plot.importance)):
        found = diagnose(first, given)
        assert type(found) is type(given)
        assert pa.table(found).to_pydict() == diagnose(first, TEST).to_pydict()
        assert len(draw(found, ax=Figure().subplots()).patches) == len(found)
