import manyhot as mh
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from zoo import EVERY, click_log, each, fit, output, same

X = click_log(1000).to_pandas()
Y = X.pop("click")

WEIGHTS = "a weight scales one step or one label sum; it does not repeat a row, or move its bin or fold"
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
        mh.Average([mh.FTRL(bits=16), mh.FM()]),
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
