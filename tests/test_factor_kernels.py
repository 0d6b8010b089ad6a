"""HPF, NMF, ALS and the ranking metrics against their formulas."""

import manyhot as mh
import numpy as np
import pytest
from reference import factors as plain
from scipy import optimize, sparse, stats

PRIORS = {"a": 0.4, "a_prime": 0.5, "b_prime": 1.5, "c": 0.2, "c_prime": 0.7, "d_prime": 0.8}
WIDTHS = pytest.mark.parametrize("factors", [1, 5, 16, 33, 64, 100, 128, 150])
_rng = np.random.default_rng(0)
Y = _rng.poisson(_rng.gamma(0.6, 1, (40, 3)) @ _rng.gamma(0.6, 1, (3, 30))) + np.eye(40, 30)
Y[30:, 0] += 1
MATRIX = sparse.csr_matrix(Y)


def posterior(model):
    return {name: values.astype(float) for name, values in model.posterior().items()}


def factors_of(model):
    return model.user_factors_.astype(float), model.item_factors_.astype(float)


@WIDTHS
@pytest.mark.parametrize("hierarchical", [True, False])
def test_an_iteration_of_hpf_equals_its_formulas(factors, hierarchical):
    settings = PRIORS | {"hierarchical": hierarchical}
    before, after = (mh.HPF(factors, counts="raw", iterations=n, **settings).fit(MATRIX) for n in (4, 5))
    for name, wanted in plain.hpf_iteration(Y, posterior(before), **settings).items():
        np.testing.assert_allclose(after.posterior()[name], wanted, rtol=1e-4, err_msg=name)
    assert after.elbo() == pytest.approx(plain.hpf_elbo(Y, posterior(after), **settings), rel=1e-5)


@pytest.mark.parametrize("hierarchical", [True, False])
def test_the_bound_never_falls(hierarchical):
    bounds = [mh.HPF(6, hierarchical, iterations=n).fit(MATRIX).elbo() for n in range(1, 40)]
    assert (np.diff(bounds) > 1e-6 * bounds[-1]).all()
    assert bounds[-1] > bounds[0] + 100


@pytest.mark.parametrize(
    ("counts", "scaled"), [("raw", 3 * Y), ("binary", 3.0 * (Y > 0)), ("log", 3 * np.log2(1 + Y))]
)
def test_counts_are_scaled_and_the_likelihood_is_that_of_the_dense_matrix(counts, scaled):
    model = mh.HPF(5, counts=counts, scale=3, iterations=10).fit(MATRIX)
    prepared = mh.HPF(5, counts="raw", iterations=10).fit(sparse.csr_matrix(scaled))
    np.testing.assert_allclose(model.user_factors_, prepared.user_factors_, rtol=1e-4)
    if counts != "log":
        users, items = factors_of(model)
        wanted = stats.poisson.logpmf(scaled, users @ items.T).sum()
        assert model.log_likelihood(MATRIX) == model.log_likelihood() == pytest.approx(wanted, rel=1e-5)


def test_auto_takes_logs_of_widely_spread_counts():
    assert [mh.HPF(2, iterations=1).fit(MATRIX.power(power)).counts_ for power in (1, 3)] == ["raw", "log"]


def test_the_stopping_rule():
    history = mh.HPF(10).fit(mh.datasets.plays(30_000), value="count").history_.to_pydict()
    assert history["iteration"] == list(range(30, history["iteration"][-1] + 1, 10))
    *_, first, second, last = [-np.inf, *history["held_out_log_likelihood"]]
    assert first > second > last or abs(last / second - 1) < 1e-6


@WIDTHS
def test_an_iteration_of_nmf_equals_its_formula(factors):
    before, after = (factors_of(mh.NMF(factors, n, "raw").fit(MATRIX)) for n in (3, 4))
    users = plain.nmf_half_step(Y, *before)
    np.testing.assert_allclose(after[0], users, rtol=1e-4, atol=1e-8)
    np.testing.assert_allclose(after[1], plain.nmf_half_step(Y.T, before[1], users), rtol=1e-4, atol=1e-8)


@WIDTHS
@pytest.mark.parametrize("alpha", [0, 2])
def test_an_iteration_of_als_equals_its_formula(factors, alpha):
    models = [mh.ALS(factors, alpha, 3, n, "raw").fit(MATRIX) for n in (2, 3)]
    before, after = map(factors_of, models)
    users = plain.als_half_step(Y, *before, alpha, 3)
    np.testing.assert_allclose(after[0], users, atol=1e-3)
    np.testing.assert_allclose(after[1], plain.als_half_step(Y.T, before[1], users, alpha, 3), atol=1e-3)
    folded = models[1].recommend_for(MATRIX[:1], n=30, include_seen=True).sort_by("item")["score"]
    np.testing.assert_allclose(folded, after[1] @ plain.als_exact_row(Y[0], after[1], alpha, 3), atol=1e-3)


def test_popularity_counts_users():
    scores = mh.Popularity().fit(MATRIX).recommend(0, 30, include_seen=True).sort_by("item")["score"]
    assert scores.to_pylist() == (Y > 0).sum(axis=0).tolist()


def test_a_blend_averages_scores_standardised_for_each_user():
    members = [mh.HPF(5).fit(MATRIX), mh.ALS(5).fit(MATRIX)]
    scores = [stats.zscore(users @ items.T, axis=1) for users, items in map(factors_of, members)]
    users, items = factors_of(mh.Blend(members, [1, 3]))
    np.testing.assert_allclose(users @ items.T, 0.25 * scores[0] + 0.75 * scores[1], atol=1e-4)


def share_within_range(check):
    bins = [row for table in check.values() for row in table.to_pylist() if row["observed"] or row["high"]]
    return np.mean([row["low"] <= row["observed"] <= row["high"] for row in bins])


def test_hpf_recovers_planted_factors_and_passes_its_own_check():
    rng = np.random.default_rng(0)
    theta, beta = (rng.gamma(0.3, 1 / rng.gamma(5, 1 / 5, (rows, 1)), (rows, 5)) for rows in (500, 400))
    matrix = sparse.csr_matrix(rng.poisson(theta @ beta.T))
    model = mh.HPF(5, counts="raw", iterations=300, a_prime=5, c_prime=5).fit(matrix)
    likeness = np.corrcoef(beta.T, model.item_factors_.T)[:5, 5:]
    assert likeness[optimize.linear_sum_assignment(-likeness)].min() > 0.98
    assert share_within_range(model.check(100)) == 1


def test_the_check_fails_on_data_that_hpf_cannot_explain():
    # Every user has exactly twenty items, each forty times.
    items = np.random.default_rng(0).permuted(np.tile(np.arange(400), (500, 1)), axis=1)[:, :20]
    events = {"user": np.repeat(np.arange(500), 20), "item": items.ravel(), "plays": np.full(10_000, 40)}
    assert share_within_range(mh.HPF(5, counts="raw").fit(events, value="plays").check()) < 0.2


@pytest.mark.filterwarnings("ignore")
def test_ranking_metrics_equal_those_of_ranx(monkeypatch, tmp_path):
    # Compiling it would take far longer than running it, and it makes a folder in the home.
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    monkeypatch.setenv("IR_DATASETS_HOME", str(tmp_path))
    import ranx

    train, test = mh.split_interactions(mh.datasets.plays(8000), value="count")
    model = mh.ALS(8).fit(train, value="count")
    held, ranked, known = {}, {}, set(model.users_.tolist())
    for row in (row for row in test.to_pylist() if row["user"] in known):
        held.setdefault(str(row["user"]), {})[str(row["item"])] = 1
    for row in model.recommend(list(held), n=3).to_pylist():
        ranked.setdefault(str(row["user"]), {})[str(row["item"])] = -row["rank"]
    names, found = ["precision", "recall", "ndcg", "map"], mh.evaluate(model, test, n=3)
    wanted = ranx.evaluate(ranx.Qrels(held), ranx.Run(ranked), [f"{name}@3" for name in names])
    assert [found[name] for name in names] == pytest.approx(list(wanted.values()))
    normalised = [len(held[user].keys() & ranked[user]) / min(3, len(held[user])) for user in held]
    assert found["normalized_precision"] == pytest.approx(np.mean(normalised))
    assert found["coverage"] == len(set().union(*ranked.values())) / len(model.items_)
    assert sum(group["users"] for group in found["by_activity"]) == found["users"] == len(held)
