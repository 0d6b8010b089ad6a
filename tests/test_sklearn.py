import manyhot as mh
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from zoo import EVERY, ON_ROWS, SCORERS, click_log, each, fit, output, same

X = click_log(1000).to_pandas()
Y = X.pop("click")

WEIGHTS = "only the ratios of weights count, and 15 rows are too few to tell copies from separate events"
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": WEIGHTS,
    "check_sample_weight_equivalence_on_sparse_data": WEIGHTS,
}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        mh.FTRL(bits=16),
        mh.FM(),
        mh.FFM(),
        mh.Effects(),
        mh.BoostedEffects(),
        mh.EffectsRegressor(),
        mh.EffectsRegressor(loss="poisson"),
        mh.BoostedEffectsRegressor(),
        mh.Average([mh.FTRL(bits=16), mh.FM()]),
        mh.FTRLRegressor(bits=16),
        mh.FMRegressor(),
        mh.FFMRegressor(loss="poisson"),
        mh.Chain([mh.CountEncoder()], mh.FTRL(bits=16)),
    ],
    expected_failed_checks=lambda model: EXPECTED_FAILURES,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@each(EVERY)
def test_a_clone_is_unfitted_and_fits_alike(make):
    model = fit(make(seed=4))
    assert not clone(model).__sklearn_is_fitted__()
    same(output(fit(clone(model))), output(model))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (mh.FTRL(), "l2"),
        (mh.FM(), "l2"),
        (mh.FFM(), "l2"),
        (make_pipeline(mh.TargetEncoder(), LogisticRegression()), "targetencoder__smoothing"),
    ],
)
def test_a_grid_search_in_two_processes(model, name):
    search = GridSearchCV(model, {name: [1e6, 1e-3]}, scoring="neg_log_loss", n_jobs=2, cv=2).fit(X, Y)
    assert search.best_params_ == {name: 1e-3}


def test_encoders_in_a_column_transformer_keep_their_holdout_and_names():
    parts = [("t", mh.TargetEncoder(), ["site"]), ("c", mh.CountEncoder([["app", "hour"]]), ["app", "hour"])]
    features = ColumnTransformer(parts).set_output(transform="pandas").fit_transform(X, Y)
    assert list(features) == ["t__site:mean", "c__app+hour:count"]
    np.testing.assert_array_equal(features.iloc[:, :1], mh.TargetEncoder(["site"]).fit_transform(X, Y))


@each(SCORERS)
@pytest.mark.parametrize("pair", [("-1", "+1"), ("9", "10"), ("false", "True")])
def test_text_classes_that_its_metrics_would_swap_are_refused(make, pair):
    with pytest.raises(ValueError, match="pass y as numbers"):
        make().fit(X, np.array(pair)[Y])
    labels = np.array(["no", "yes"])[Y]
    assert get_scorer("roc_auc")(make().fit(X, labels), X, labels) > 0.6


@each(ON_ROWS)
def test_weights_are_routed_on_request_and_through_a_clone(make):
    weights = np.arange(1000) % 3 + 0.5
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(clone(make().set_fit_request(sample_weight=True)))
        routed.fit(X, Y, sample_weight=weights)
        with pytest.raises(ValueError, match="not explicitly set as requested"):
            make_pipeline(make()).fit(X, Y, sample_weight=weights)
    same(output(routed[-1], X), output(make().fit(X, Y, weights), X))


def test_a_column_transformer_names_the_outputs_of_numbered_columns():
    frame = pd.DataFrame([[5, 7], [5, 8]])
    joined = ColumnTransformer([("n", mh.CountEncoder(), [1])]).fit(frame)
    assert joined.get_feature_names_out().tolist() == ["n__x1:count"]
