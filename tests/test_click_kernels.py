"""FTRL, FM and FFM against their formulas."""

import itertools

import manyhot as mh
import numpy as np
import pyarrow as pa
import pytest
from mutants import unpacked
from reference import clicks as plain
from sklearn.metrics import log_loss


def random_rows(seed, fields, rows=200, mixed=False):
    """A table, its rows as features, labels and weights. `mixed` makes field 0 numeric and field 1 a list."""
    rng = np.random.default_rng(seed)
    columns = [rng.integers(0, 4, rows).tolist() for _ in range(fields)]
    features = [[[(field, code, 1.0)] for code in column] for field, column in enumerate(columns)]
    if mixed:
        columns[0] = rng.normal(size=rows).astype(np.float32).tolist()
        columns[1] = [rng.permutation(4)[: rng.integers(4)].tolist() for _ in range(rows)]
        features[0] = [[(0, 1, x)] for x in columns[0]]
        features[1] = [[(1, code, 1.0) for code in codes] for codes in columns[1]]
    table = pa.table(columns, [f"c{field}" for field in range(fields)])
    listed = [list(itertools.chain(*row)) for row in zip(*features, strict=True)]
    labels = (rng.random(rows) < 0.2 + 0.2 * np.array(columns[-1])).astype(int)
    weights = rng.uniform(0.5, 2, rows)
    # At the scale that the models bring any weights to.
    return table, listed, labels, weights / weights.mean()


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(
    ("fields", "crosses"),
    [(3, []), (16, []), (17, []), (30, []), (35, []), (5, [(0, 1), (1, 2, 4)]), (6, "pairs")],
)
def test_ftrl_equals_its_formula_row_by_row(fields, crosses, mixed):
    table, rows, labels, weights = random_rows(fields, fields, mixed=mixed)
    rates = {"alpha": 0.3, "beta": 0.5, "l1": 0.2, "l2": 0.7}
    pairs = list(itertools.combinations(range(fields), 2))
    slow = plain.FTRL(**rates, crosses=pairs if crosses == "pairs" else crosses)
    wanted = list(map(slow.learn, rows, labels, weights))
    model = mh.FTRL(**rates, interactions=crosses, numeric=["c0"] * mixed)
    np.testing.assert_allclose(model.fit_predict(table, labels, sample_weight=weights), wanted, atol=1e-5)
    model.fit(table, labels, weights)
    np.testing.assert_allclose(model.decision_function(table), list(map(slow.score, rows)), atol=2e-5)
    assert model.progressive_loss_ == pytest.approx(log_loss(labels, wanted, sample_weight=weights), 1e-5)


def test_the_batch_model_is_one_pass_in_sorted_order():
    table, rows, labels, _ = random_rows(0, 4)
    labels = [None if row % 3 == 0 else int(label) for row, label in enumerate(labels)]
    logits = np.zeros(len(rows))
    for order in ([0, 1], [2]):
        slow = plain.FTRL(l1=0.1)
        for row in sorted(range(len(rows)), key=lambda row: [rows[row][field] for field in order]):
            logits[row] += slow.score(rows[row]) / 2
            slow.learn(rows[row], labels[row])
    found = mh.FTRL(l1=0.1).fit_predict(table, labels, sort_by=[["c0", "c1"], ["c2"]])
    np.testing.assert_allclose(found, list(map(plain.sigmoid, logits)), atol=1e-5)


def saved_weights(model, path):
    """Each feature's parameters, from the model file."""
    model.save(path)
    arrays, weights = unpacked(path.read_bytes()), {}
    for field in range(model.n_features_in_):
        keys = arrays[f"field.{field}.keys"]
        slots = arrays[f"field.{field}.weights"].reshape(len(keys) + 1, -1).astype(float)
        weights |= {(field, int(key) % 2**62): row for key, row in zip(keys, slots[1:], strict=True)}
    return weights


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize(("fields", "factors"), [(3, 4), (4, 1), (9, 6), (6, 16), (5, 35)])
@pytest.mark.parametrize("kind", ["FM", "FFM"])
def test_a_machine_equals_its_formula_at_batch_size_one(kind, fields, factors, mixed, tmp_path):
    table, rows, labels, weights = random_rows(fields, fields, mixed=mixed)
    settings = {"min_count": 1, "epochs": 1, "batch_size": 1, "shuffle": False, "numeric": ["c0"] * mixed}

    def fitted(rate):
        model = getattr(mh, kind)(factors, rate, 0.01, **settings)
        return model.fit(table, labels, weights, validation=None)

    # At this rate the weights stay where they start.
    slow = getattr(plain, kind)(saved_weights(fitted(1e-12), tmp_path / "m"), fields, factors, 0.1, 0.01)
    for example in zip(rows, labels, weights, strict=True):
        slow.learn(*example)
    model = fitted(0.1)
    for feature, parameters in saved_weights(model, tmp_path / "m").items():
        np.testing.assert_allclose(parameters, slow.weights[feature], atol=2e-5)
    np.testing.assert_allclose(model.decision_function(table), list(map(slow.score, rows)), atol=1e-4)


@pytest.mark.parametrize(("kind", "width"), [(plain.FM, 3 + 1), (plain.FFM, 3 * 4 + 1)])
def test_the_references_gradient_is_the_slope_of_its_score(kind, width):
    rng = np.random.default_rng(0)
    row = [(0, 0, 1.7), (1, 0, 1.0), (1, 1, 1.0), (2, 0, 1.0), (4, 0, -0.6)]
    slow = kind({feature[:2]: rng.normal(size=width) for feature in row}, 5, 3, 0, 0)
    for feature, slopes, _ in list(slow.slopes(row)):
        for place, slope in enumerate(slopes):
            before = slow.score(row)
            slow.weights[feature][place] += 1e-6
            assert (slow.score(row) - before) / 1e-6 == pytest.approx(slope, abs=1e-4)


def test_only_models_of_pairs_learn_a_signal_that_lies_in_pairs():
    rng = np.random.default_rng(0)
    a, b, noise = rng.integers(0, 10, (3, 30_000))
    clicks = rng.random(30_000) < np.where((a + b) % 2, 0.9, 0.1)
    train, test = mh.split_rows({"a": a, "b": b, "noise": noise, "click": clicks})
    assert mh.evaluate(mh.FTRL().fit(train, "click"), test)["auc"] < 0.53
    for model in (mh.FM(), mh.FFM(), mh.FTRL(interactions="pairs"), mh.FTRL(interactions=[["a", "b"]])):
        assert mh.evaluate(model.fit(train, "click"), test)["auc"] > 0.88


def test_sorting_by_site_wins_where_an_effect_differs_by_site():
    rng = np.random.default_rng(0)
    site, ad = rng.integers(0, 10, 40_000), rng.integers(0, 2, 40_000)
    clicks, later = rng.random(40_000) < np.where((site + ad) % 2, 0.8, 0.2), np.arange(40_000) >= 32_000
    X, y = {"site": site, "ad": ad}, pa.array(clicks, mask=later)
    in_time, by_site = (mh.FTRL(alpha=0.5).fit_predict(X, y, sort_by) for sort_by in (None, "site"))
    assert log_loss(clicks[later], by_site[later]) < log_loss(clicks[later], in_time[later]) - 0.1


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("kind", ["FTRL", "FM", "FFM"])
def test_a_regressor_equals_its_formula(kind, mixed, loss, tmp_path):
    table, rows, clicks, weights = random_rows(0, 6, mixed=mixed)
    labels = np.random.default_rng(0).poisson(3 + 20 * clicks).astype(float)
    settings = {"loss": loss, "epochs": 1, "shuffle": False, "numeric": ["c0"] * mixed}

    def fitted(rate):
        own = (rate,) if kind == "FTRL" else (4, rate, 0.01, True, 1)
        model = getattr(mh, f"{kind}Regressor")(
            *own, **settings, **({} if kind == "FTRL" else {"batch_size": 1})
        )
        return model.fit(table, labels, weights, validation=None)

    if kind == "FTRL":
        slow = plain.FTRL(l1=0)
    else:
        slow = getattr(plain, kind)(saved_weights(fitted(1e-12), tmp_path / "m"), 6, 4, 0.1, 0.01)
    slow.objective = plain.Values(loss, labels, weights)
    for example in zip(rows, labels, weights, strict=True):
        slow.learn(*example)
    wanted = [slow.objective.mean(slow.score(row)) for row in rows]
    np.testing.assert_allclose(fitted(0.1).predict(table), wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("interactions", [None, [["site_id", "device_ip"]]])
@pytest.mark.parametrize("lists", [False, True])
def test_ftrl_learns_the_same_while_its_table_grows(interactions, lists, tmp_path):
    """Early batches are packed and later ones not. With lists, a whole fit changes over on its way."""
    log = mh.datasets.clicks(100_000).select(["site_id", "device_ip", "click"])
    if lists:
        tags = np.arange(8 * len(log)) % 1009
        log = log.append_column("tags", pa.FixedSizeListArray.from_arrays(tags, 8))
    whole, parts = (mh.FTRL(bits=21 if lists else 19, interactions=interactions) for _ in range(2))
    whole.fit(log, "click")
    for start in range(0, len(log), 10_000):
        parts.partial_fit(log[start : start + 10_000], "click")
        if start == 0:
            parts.save(tmp_path / "packed.mh")
            parts = mh.load(tmp_path / "packed.mh")
    np.testing.assert_array_equal(parts.predict_proba(log), whole.predict_proba(log))


@pytest.mark.parametrize("own", [["c0"], ["c5", "c6"], ["c9"], ["c3", "c8"]])
def test_ffm_scores_plain_candidates_as_their_whole_rows(own):
    rng = np.random.default_rng(0)
    table = pa.table({f"c{field}": rng.integers(0, 9, 600) for field in range(10)})
    model = mh.FFM(6, min_count=1, epochs=2).fit(table, rng.integers(0, 2, 600), validation=None)
    context = table.to_pylist()[0]
    whole = pa.Table.from_pylist([context | row for row in table.select(own).to_pylist()])
    np.testing.assert_array_equal(
        model.predict_candidates(context, table.select(own)), model.predict_proba(whole)[:, 1]
    )
