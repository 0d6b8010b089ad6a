"""The contract that every click model keeps."""

import random

import manyhot as mh
import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import metrics
from zoo import CLICK_MODELS, EPOCH_MODELS, SCORERS, click_log, each, fit, output, same

LOG = click_log(1000)
X, Y = LOG.drop_columns(["click"]), LOG["click"].to_numpy()
MIXED = X.append_column("price", [np.random.default_rng(0).lognormal(size=1000)]).append_column(
    "tags", [[None if row % 7 == 0 else list("abc"[: row % 4]) for row in range(1000)]]
)
MAPS = pa.schema(dict.fromkeys("abc", pa.map_(pa.int64(), pa.float64())))
every_model = each(CLICK_MODELS)
every_scorer = each(SCORERS)
with_epochs = each(EPOCH_MODELS)
machines = each({name: CLICK_MODELS[name] for name in ("FM", "FFM")})


def changed(values, row, value):
    return [value if place == row else old for place, old in enumerate(values)]


@every_model
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"X": {"x": changed([0.5] * 1000, 700, np.inf)}}, "'x', row 700.*infinity"),
        ({"X": {"x": changed(["0.5"] * 1000, 700, "dear")}}, "'x', row 700: 'dear' is not a number"),
        ({"y": changed(Y.tolist(), 700, None)}, "row 700: the label is missing"),
        ({"y": changed(Y.tolist(), 700, 0.5)}, "row 700: the labels are continuous"),
        ({"sample_weight": changed([1.0] * 1000, 700, -1.0)}, "row 700: the weight is -1"),
        ({"sample_weight": changed([1.0] * 1000, 700, np.nan)}, "row 700: the weight is missing"),
    ],
)
def test_bad_values_are_refused_by_row_and_change_nothing(make, method, fault, message):
    good = {"X": {"x": np.linspace(0, 1, 1000)}, "y": Y}
    model = make(numeric=["x"]).fit(**good)
    before = model.predict_proba(good["X"])
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(**good | fault)
    same(model.predict_proba(good["X"]), before)
    assert model.rows_seen_ == 1000


@every_model
def test_extreme_values_never_give_nan(make):
    table = X.append_column("x", [np.where(Y, 1e30, -1e30)]).append_column("z", [np.full(1000, 1e300)])
    assert np.isfinite(make(numeric=["x", "z"]).fit(table, Y).decision_function(table)).all()


@with_epochs
def test_an_extreme_rate_never_gives_nan(make):
    rate = {"alpha" if "alpha" in make().get_params() else "learning_rate": 1e6}
    assert np.isfinite(make(**rate).fit(X, Y).decision_function(X)).all()


def test_a_fit_that_overflows_says_so():
    table = pa.table({name: [[(0, 1e30 if label else -1e30)] for label in Y] for name in "abc"}, MAPS)
    with pytest.raises(ValueError, match=r"diverged.*lower learning_rate"):
        mh.FM(learning_rate=1e6).fit(table, Y)


@every_scorer
def test_missing_unseen_and_lone_fields_get_a_prediction(make, tmp_path):
    model = make().fit(MIXED, Y)
    model.save(tmp_path / "before")
    for value in (None, "12345"):
        assert 0 < model.predict_one(dict.fromkeys(MIXED.column_names, value)) < 1
        assert np.isfinite(model.predict_proba({name: [value] for name in MIXED.column_names})).all()
    model.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()
    assert mh.evaluate(make().fit(X.select(["site"]), Y), X, Y)["auc"] > 0.6


@every_model
@pytest.mark.parametrize("classes", [(0, 1), (-1, 1), (False, True), ("no", "yes"), ("click", "skip")])
def test_any_two_classes_are_sorted_and_given_back(make, classes):
    model, wanted = make().fit(X, np.array(classes)[Y]), make().fit(X, Y)
    assert model.classes_.tolist() == list(classes)
    same(model.predict_proba(X), wanted.predict_proba(X))
    assert model.predict(X).tolist() == np.array(classes)[wanted.predict(X)].tolist()


@every_model
def test_a_batch_of_one_class_is_learned(make):
    assert make().partial_fit(X, [1] * 1000).predict_proba(X)[:, 1].min() > 0.8
    assert make().partial_fit(X, ["b"] * 1000, classes=["a", "b"]).predict(X)[0] == "b"
    with pytest.raises(ValueError, match="classes="):
        make().partial_fit(X, ["b"] * 1000)
    with pytest.raises(ValueError, match="only one class"):
        make().fit(X, [1] * 1000)


def test_to_ftrl_a_row_of_weight_zero_is_no_row():
    kept = np.arange(1000) % 3 > 0
    same(output(mh.FTRL().fit(X, Y, kept)), output(mh.FTRL().fit(X.filter(kept), Y[kept])))


@every_model
def test_learning_resumes_exactly_from_a_file(make, tmp_path):
    more = click_log(1000, seed=1).set_column(1, "app", [np.arange(1000) % 40])
    model = fit(make(), LOG)
    model.save(tmp_path / "half")
    resumed = fit(mh.load(tmp_path / "half"), more, "partial_fit")
    same(output(resumed, more), output(fit(model, more, "partial_fit"), more))
    assert resumed.rows_seen_ == 2000
    if isinstance(model, mh.FTRL):
        same(output(resumed, more), output(fit(make(), pa.concat_tables([LOG, more])), more))


@every_model
def test_new_values_are_learned_and_old_ones_kept(make):
    model = make().fit({"site": ["good", "bad"] * 500}, [1, 0] * 500)
    model.partial_fit({"site": ["worse", "better"] * 500}, [0, 1] * 500)
    assert model.predict({"site": ["good", "bad", "worse", "better"]}).tolist() == [1, 0, 0, 1]


@machines
def test_a_rare_value_gets_its_own_weights_once_it_reaches_min_count(make):
    model = make(min_count=3).fit({"x": ["a", "b"] * 20 + ["rare", "rare"]}, [0, 1] * 21)
    assert model.predict_one({"x": "rare"}) == model.predict_one({"x": "unseen"})
    model.partial_fit({"x": ["rare"]}, [1])
    assert model.predict_one({"x": "rare"}) > model.predict_one({"x": "unseen"})
    untrained = make(min_count=1).fit({"x": ["a", "b"], "z": [1, 2]}, [0, 1])
    assert untrained.explain({"x": ["unseen"], "z": [1]})["x"].to_pylist() == [0]


@with_epochs
@pytest.mark.parametrize(("metric", "best"), [("log_loss", min), ("auc", max)])
def test_early_stopping_keeps_the_best_epoch(make, metric, best, tmp_path):
    def noisy(log, seed):
        return log.append_column("noise", [np.random.default_rng(seed).integers(0, 400, len(log))])

    held = noisy(click_log(500, seed=1), 1)
    model = make(epochs=200, metric=metric).fit(noisy(LOG, 0), "click", validation=held)
    history = model.history_["validation_" + metric.removeprefix("log_")].to_pylist()
    assert len(history) == model.best_epoch_ + 2 < 200
    assert history[model.best_epoch_ - 1] == best(history)
    model.save(tmp_path / "best")
    for kept in (model, mh.load(tmp_path / "best")):
        assert mh.evaluate(kept, held)[metric] == pytest.approx(best(history), abs=1e-6)


@with_epochs
def test_each_form_of_validation(make):
    held = click_log(300, seed=1)
    by_table = make(epochs=4).fit(LOG, "click", validation=held)
    assert make(epochs=4).fit(X, Y, validation=(held, held["click"])).history_ == by_table.history_
    assert make(epochs=4).fit(X, Y, validation=0.3).best_epoch_ is not None
    unchecked = make(epochs=4).fit(X, Y, validation=None)
    assert (unchecked.best_epoch_, len(unchecked.history_)) == (None, 4)
    assert (make().fit(X, Y).best_epoch_ is None) == isinstance(make(), mh.FTRL)


@every_model
def test_no_global_random_state_is_read_or_set(make):
    shuffled = {"shuffle": True} if "shuffle" in make().get_params() else {}
    outputs = []
    for seed in (1, 2):
        np.random.seed(seed)
        random.seed(seed)
        model = fit(make(**shuffled))
        fit(make(seed=5))
        outputs.append(output(model))
        assert np.random.random() == np.random.RandomState(seed).random()
        assert random.random() == random.Random(seed).random()
    same(*outputs)
    assert (output(fit(make(**shuffled, seed=5))) != outputs[0]).any()


@pytest.mark.parametrize("model", [mh.FTRL(bits=40), mh.FM(factors=10**9), mh.FFM(factors=10**9)], ids=repr)
def test_an_absurd_size_is_refused_with_the_memory_it_needs(model):
    with pytest.raises(ValueError, match=r"would need [\d.,]+ GiB"):
        model.fit(X, Y)


def test_too_many_pairs_are_refused():
    with pytest.raises(ValueError, match=r"49,995,000 crosses.*MiB"):
        mh.FTRL(interactions="pairs").fit(np.zeros((2, 10_000), int), [0, 1])
    with pytest.raises(ValueError, match="up to 512 fields"):
        mh.FFM().fit(np.zeros((2, 10_000), int), [0, 1])


@with_epochs
def test_a_column_with_fractions_is_binned_unless_named(make):
    x = np.random.default_rng(0).random(1000)
    model = make(bins=4).fit({"x": x}, x > 0.5)
    assert len(np.unique(model.decision_function({"x": x}))) == 4
    same(model.predict_proba({"x": [*map(str, x), "NA"]}), model.predict_proba({"x": [*x, None]}))
    assert model.predict({"x": [-5, 5]}).tolist() == [False, True]
    numeric = make(numeric="x").fit({"x": x}, x > 0.5).decision_function({"x": [0, 1, 2]})
    assert numeric[2] - numeric[1] == pytest.approx(numeric[1] - numeric[0], abs=1e-4)
    as_ids = make(categorical="x").fit({"x": x}, x > 0.5)
    assert as_ids.predict_one({"x": 0.001}) == as_ids.predict_one({"x": 0.999})


@every_model
def test_sparse_matrices_of_any_format(make):
    matrix = sparse.random(2000, 30, 0.2, "csr", random_state=0)
    labels = matrix[:, 3].toarray()[:, 0] > 0
    model = make(**{"epochs": 10} if "epochs" in make().get_params() else {}).fit(matrix, labels)
    assert mh.evaluate(model, matrix, labels)["auc"] > 0.9
    for other in (matrix.tocsc(), sparse.coo_array(matrix)):
        same(model.predict_proba(other), model.predict_proba(matrix))


@every_model
def test_sampled_negatives_stay_calibrated(make):
    log = mh.datasets.clicks(60_000).select(["click", "site_id", "C18", "app_category"])
    train, test = mh.split_rows(log)
    sampled = fit(make(negative_rate=0.2), train)
    assert mh.evaluate(sampled, test)["calibration"] == pytest.approx(1, abs=0.12)
    assert (output(sampled, test) != output(fit(make(), train), test)).any()


@each(SCORERS | {"pairs": lambda: mh.FTRL(interactions="pairs", numeric="price")})
def test_one_row_and_a_compact_model_give_the_same_bits(make, tmp_path):
    model = make().fit(MIXED, Y)
    model.save(tmp_path / "full")
    model.save(tmp_path / "compact", compact=True)
    compact, wanted = mh.load(tmp_path / "compact"), model.predict_proba(MIXED)
    same(compact.predict_proba(MIXED), wanted)
    for served in (model, compact):
        assert list(map(served.predict_one, MIXED.to_pylist())) == wanted[:, 1].tolist()
    if not isinstance(model, mh.BoostedEffects):
        assert (tmp_path / "compact").stat().st_size < (tmp_path / "full").stat().st_size
    with pytest.raises(ValueError, match="no column 'app'"):
        model.predict_one({"site": "a"})
    if hasattr(compact, "partial_fit"):
        with pytest.raises(ValueError, match="compact=True cannot learn"):
            compact.partial_fit(MIXED, Y)


@each(CLICK_MODELS | {"pairs": lambda **more: mh.FTRL(interactions="pairs", **more)})
def test_an_explanation_sums_to_the_score(make):
    model = make(numeric="price").fit(MIXED, Y)
    parts = model.explain(MIXED)
    np.testing.assert_allclose(np.sum(parts.columns, axis=0), model.decision_function(MIXED), atol=1e-5)
    assert parts.column_names[:6] == ["(bias)", *MIXED.column_names]
    assert np.std(parts["site"].to_numpy()) > np.std(parts["hour"].to_numpy())


def test_ftrl_lists_its_weights_by_column_and_value():
    model = mh.FTRL(l1=0, interactions=[["site", "app"]]).fit(MIXED, Y)
    weights = {(row["column"], row["value"]): row["weight"] for row in model.weights(MIXED).to_pylist()}
    row, parts = MIXED.to_pylist()[2], model.explain(MIXED).to_pylist()[2]
    assert weights["site", row["site"]] == parts["site"]
    assert weights["site+app", f"{row['site']}+{row['app']}"] == parts["site+app"]
    assert weights["tags", "a"] + weights["tags", "b"] == pytest.approx(parts["tags"])
    assert sum(column == "price" for column, _ in weights) == 32


def test_an_average_is_the_mean_of_the_logits():
    members = [mh.FTRL().fit(X, Y), mh.FM().fit(X.select(["app"]), Y)]
    wanted = 0.25 * members[0].decision_function(X) + 0.75 * members[1].decision_function(X)
    np.testing.assert_allclose(mh.Average(members, [1, 3]).decision_function(X), wanted)
    with pytest.raises(ValueError, match="differ"):
        mh.Average([members[0], mh.FTRL().fit(X, 2 * Y - 1)]).predict(X)


def test_metrics_equal_scikit_learns():
    model, weights = fit(mh.FTRL()), np.random.default_rng(0).random(1000)
    found, scores = mh.evaluate(model, LOG, sample_weight=weights), model.predict_proba(LOG)[:, 1]
    rate, loss = np.average(Y, weights=weights), metrics.log_loss(Y, scores, sample_weight=weights)
    assert found == pytest.approx(
        {
            "log_loss": loss,
            "auc": metrics.roc_auc_score(Y, scores, sample_weight=weights),
            "average_precision": metrics.average_precision_score(Y, scores, sample_weight=weights),
            "normalized_entropy": loss / metrics.log_loss(Y, np.full(1000, rate), sample_weight=weights),
            "calibration": np.average(scores, weights=weights) / rate,
            "accuracy": metrics.accuracy_score(Y, scores > 0.5, sample_weight=weights),
            "positive_rate": rate,
            "rows": 1000,
        }
    )


def test_partial_fit_refuses_changed_settings():
    with pytest.raises(ValueError, match="bits changed"):
        fit(fit(mh.FTRL()).set_params(bits=10), method="partial_fit")


def test_each_member_of_an_average_is_validated_on_a_stream():
    held = click_log(300, seed=1)
    average = mh.Average([mh.FM(epochs=2), mh.FFM(epochs=2)])
    wanted = [member.history_ for member in average.fit(LOG, "click", validation=held).models_]
    for validation in (held.to_reader(), (held.to_reader(), "click")):
        assert [
            member.history_ for member in average.fit(LOG, "click", validation=validation).models_
        ] == wanted
