"""More than two classes: how they are found, added, weighted and refused."""

import functools
import pickle
import warnings

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from zoo import BLOCK_MODELS, EPOCH_MODELS, each, same

both = each(BLOCK_MODELS)
WINDOW = 2**18
KINDS = np.array(["ant", "bee", "cat", "dog"])


def animals(rows=3000, seed=0, kinds=KINDS):
    """Each site has a favourite kind, which three of its rows in four are sure to be."""
    rng = np.random.default_rng(seed)
    site = rng.integers(0, 3 * len(kinds), rows)
    place = np.where(rng.random(rows) < 0.75, site % len(kinds), rng.integers(0, len(kinds), rows))
    return pa.table(
        {"site": [f"s{code}" for code in site], "app": rng.integers(0, 5, rows), "kind": kinds[place]}
    )


LOG, FRESH = animals(), animals(seed=1)
FAVOURITES = {"site": ["s0", "s1", "s2", "s3"], "app": [0] * 4}


def only(log, kinds):
    return log.filter(np.isin(log["kind"].to_numpy(), kinds))


@functools.cache
def fitted(make):
    return make().fit(LOG, "kind")


@functools.cache
def latecomers():
    """Its classes came in another order than the sorted one."""
    model = mh.Effects().partial_fit(only(LOG[:200], ["bee", "dog"]), "kind")
    return model.partial_fit(only(LOG[200:400], ["bee", "cat", "dog"]), "kind").partial_fit(LOG[400:], "kind")


MODELS = {name: functools.partial(fitted, make) for name, make in BLOCK_MODELS.items()} | {"late": latecomers}


@each(MODELS)
def test_every_answer_has_the_classes_in_sorted_order(make):
    model = make()
    chances, scores = model.predict_proba(FRESH), model.decision_function(FRESH)
    assert model.classes_.tolist() == model.predict(FAVOURITES).tolist() == KINDS.tolist()
    assert np.diag(model.predict_proba(FAVOURITES)) == pytest.approx(0.8125, abs=0.08)
    np.testing.assert_allclose(chances, np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True))
    assert model.predict_one(FRESH.to_pylist()[7]) == chances[7].tolist()
    for candidates in ({"site": FAVOURITES["site"]}, pa.table({"site": FAVOURITES["site"]})):
        same(model.predict_candidates({"app": 0}, candidates), model.predict_proba(FAVOURITES))
    assert model.score(FRESH) == np.mean(model.predict(FRESH) == FRESH["kind"].to_numpy()) > 0.78
    assert model.predict_proba(FRESH[:0]).shape == (0, 4)
    same(pickle.loads(pickle.dumps(model)).predict_proba(FRESH), chances)


@each({"at once": MODELS["Effects"], "late": latecomers})
def test_intervals_and_draws_are_for_each_class(make):
    model = make()
    chances, ends = model.predict_proba(FAVOURITES), model.predict_interval(FAVOURITES, 0.99)
    assert ends.shape == (4, 4, 2)
    assert (ends[..., 0] < chances).all()
    assert (chances < ends[..., 1]).all()
    draws = model.explore(FAVOURITES, seed=1)
    assert draws.sum(axis=1) == pytest.approx(1)
    assert 0 < np.abs(draws - chances).max() < 0.2


@each(MODELS)
@pytest.mark.parametrize("center", [None, LOG])
def test_an_explanation_sums_to_the_score_of_its_class(make, center):
    model = make()
    scores = model.decision_function(FRESH)
    of_cats = np.array(model.explain(FRESH, label="cat", center=center).columns)
    np.testing.assert_allclose(of_cats.sum(axis=0), scores[:, 2], atol=1e-4)
    likeliest = model.explain(FRESH, center=center)
    assert likeliest.column_names[:2] == ["(class)", "(bias)"]
    assert likeliest["(class)"].to_pylist() == model.predict(FRESH).tolist()
    np.testing.assert_allclose(np.sum(likeliest.columns[1:], axis=0), scores.max(axis=1), atol=1e-4)
    if center is not None:
        assert of_cats[0] == pytest.approx(model.decision_function(center)[:, 2].mean(), abs=1e-4)


def test_either_of_two_classes_can_be_explained_and_no_other():
    model = mh.FTRL().fit(only(LOG, ["ant", "bee"]), "kind")
    assert model.explain(FRESH, label="bee") == model.explain(FRESH)
    same(np.array(model.explain(FRESH, label="ant").columns), -np.array(model.explain(FRESH).columns))
    with pytest.raises(ValueError, match="one of the classes 'ant', 'bee', not 'cat'"):
        model.explain(FRESH, label="cat")
    with pytest.raises(TypeError, match="a regressor has no classes"):
        mh.FTRLRegressor().fit(LOG, "app").explain(FRESH, label=1)


@both
@pytest.mark.parametrize(
    "kinds", [[-5, 2, 10, 300], [0.0, 1.0, 2.0, 10.0], ["1", "10", "2", "x"], [b"a", b"b", b"c", b"d"]]
)
def test_labels_of_any_type_give_the_same_model(make, kinds):
    model = make().fit(LOG.drop_columns("kind"), animals(kinds=np.array(kinds))["kind"].to_pylist())
    assert model.classes_.tolist() == kinds
    same(model.predict_proba(FRESH), fitted(make).predict_proba(FRESH))


@both
def test_a_class_of_one_last_row_is_known_and_rare(make):
    log = animals(6000)
    model = make().fit(log.drop_columns("kind"), [*log["kind"].to_pylist()[:-1], "bat"])
    assert model.classes_.tolist() == ["ant", "bat", "bee", "cat", "dog"]
    assert 0 < model.predict_proba(FRESH)[:, 1].mean() < 0.003
    assert model.score(FRESH, "kind") > 0.78


def test_the_most_classes_are_learned_and_one_more_is_refused():
    labels = np.arange(256 * 20) % 256
    model = mh.Effects(None).fit({"id": labels.astype(str)}, labels + 1)
    assert model.predict({"id": ["0", "255"]}).tolist() == [1, 256]
    for learn in (model.partial_fit, mh.Effects().fit):
        with pytest.raises(ValueError, match=r"row 256: 257 is one class too many.*EffectsRegressor"):
            learn({"id": ["0"] * 300}, np.arange(1, 301))


@pytest.mark.parametrize("origin", ["stream", "file"])
@pytest.mark.parametrize("first", [[5, 7], [7]])
def test_classes_may_first_come_in_a_later_window(origin, first, tmp_path):
    kind = np.r_[np.resize(first, WINDOW), np.resize([10, 5, 3], 3000)]
    log = pa.table({"site": kind * 2, "kind": kind})
    pyarrow.csv.write_csv(log, tmp_path / "log.csv")
    if origin == "stream" and first == [7]:
        with pytest.raises(ValueError, match="only one class, 7"):
            mh.Effects().fit(iter([log]), "kind")
        return
    model = mh.Effects(class_weight={3: 2}).fit(
        iter([log]) if origin == "stream" else tmp_path / "log.csv", "kind"
    )
    assert model.classes_.tolist() == model.predict({"site": [6, 10, 14, 20]}).tolist() == [3, 5, 7, 10]


def test_a_fit_keeps_no_class_that_was_only_guessed():
    log = pa.table({"site": np.arange(WINDOW + 9) % 5, "kind": np.r_[[1] * WINDOW, [2] * 9]})
    with pytest.raises(ValueError, match="taken to be 0, and no row has that"):
        mh.Effects().fit(iter([log]), "kind")


def test_a_first_batch_of_one_class_takes_a_list_of_them():
    model = mh.Effects().partial_fit(only(LOG[:100], ["cat"]), "kind", classes=["dog", "cat", "bee"])
    assert model.predict_proba(FRESH).shape == (3000, 3)
    model.partial_fit(LOG, "kind", classes=["dog", "cat", "bee"])
    assert model.predict(FAVOURITES).tolist() == KINDS.tolist()
    with pytest.raises(ValueError, match="differ from"):
        model.partial_fit(LOG, "kind", classes=["cat", "eel"])


def test_a_new_class_spoils_nothing_that_was_learned():
    model = mh.Effects().fit(only(LOG, ["bee", "dog"]), "kind")
    before = model.predict_proba(FAVOURITES)
    model.partial_fit({"site": ["elsewhere"], "app": [0]}, ["ant"])
    np.testing.assert_allclose(model.predict_proba(FAVOURITES)[:, 1:], before, atol=0.06)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"y": [2, None]}, "row 1: the label is missing"),
        ({"y": [2, 2.5]}, "row 1: the labels are continuous"),
        ({"y": [2, np.inf]}, "row 1: the label is infinity"),
        ({"y": ["1", "yes"]}, "row 1: 'yes' is a third class.*write the labels as in training"),
        ({"sample_weight": [1, -1]}, "row 1: the weight is -1"),
        ({"X": {"x": ["0.5", "dear"]}}, "row 1: 'dear' is not a number"),
    ],
)
def test_a_refused_batch_adds_no_class(fault, message):
    model = mh.Effects(numeric=["x"]).fit({"x": np.linspace(0, 1, 100)}, np.arange(100) % 2)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(**{"X": {"x": [0.1, 0.2]}, "y": [2, 3]} | fault)
    assert pickle.dumps(model) == before


@both
@pytest.mark.parametrize(
    ("class_weight", "shares"), [(None, [6, 3, 1]), ("balanced", [1, 1, 1]), ({"b": 2, "c": 12}, [1, 1, 2])]
)
def test_class_weights_set_the_shares_of_the_classes(make, class_weight, shares):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(["a", "b", "c"], [2400, 1200, 400]))
    model = make(class_weight=class_weight).fit({"noise": rng.integers(0, 50, 4000)}, labels)
    found = model.predict_proba({"noise": range(50)}).mean(axis=0)
    assert found == pytest.approx(np.divide(shares, sum(shares)), abs=0.03)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"class_weight": {"eel": 2}}, "names the label 'eel'"),
        ({"class_weight": dict.fromkeys(KINDS.tolist(), 0)}, "0 for all classes"),
        ({"negative_rate": 0.5}, "negative_rate is for two classes"),
    ],
)
def test_settings_that_do_not_suit_the_classes_are_refused(method, settings, message):
    with pytest.raises(ValueError, match=message):
        getattr(mh.Effects(**settings), method)(LOG, "kind")


@both
def test_test_rows_of_an_unknown_class_are_refused(make):
    strange = animals(20, kinds=np.array(["eel"]))
    message = "'kind', row 0: 'eel' is an unknown class, beside 'ant', 'bee', 'cat', 'dog'"
    with pytest.raises(ValueError, match=message):
        make().fit(LOG, "kind", validation=strange)
    with pytest.raises(ValueError, match=message):
        fitted(make).score(strange)


@each(EPOCH_MODELS)
def test_a_model_of_two_classes_names_those_that_take_more(make):
    model = make().fit(only(LOG, ["ant", "bee"]), "kind")
    for learn in (make().fit, model.partial_fit, functools.partial(make().partial_fit, classes=KINDS)):
        with pytest.raises(ValueError, match="Effects and BoostedEffects take more classes"):
            learn(LOG, "kind")
    assert model.classes_.tolist() == ["ant", "bee"]


@each(BLOCK_MODELS | EPOCH_MODELS)
def test_amounts_are_sent_to_a_regressor(make):
    with pytest.raises(ValueError, match=r"continuous.*BoostedEffectsRegressor"):
        make().fit(LOG, np.arange(3000) % 7 / 4)


def test_whole_numbers_that_hardly_repeat_raise_a_doubt():
    with pytest.warns(UserWarning, match="50 classes in 60 rows.*Regressor"):
        mh.Effects().fit(LOG[:60], np.arange(60) % 50)


def test_only_a_column_that_tells_every_class_is_called_a_leak():
    place = np.searchsorted(KINDS, LOG["kind"].to_numpy())
    for leak in (place * 7, place + np.linspace(0, 0.5, 3000)):
        with pytest.warns(UserWarning, match="'extra' alone gives the label away"):
            mh.Effects(None).fit(LOG.append_column("extra", [leak]), "kind")
    with warnings.catch_warnings(action="error"):
        mh.Effects(None).fit(LOG.append_column("extra", [(place == 0) + np.linspace(0, 0.5, 3000)]), "kind")


def test_an_average_takes_models_of_the_same_classes_in_any_order_of_arrival():
    members = [latecomers(), fitted(mh.BoostedEffects)]
    average = mh.Average(members, [1, 3])
    wanted = 0.25 * members[0].decision_function(FRESH) + 0.75 * members[1].decision_function(FRESH)
    np.testing.assert_allclose(average.decision_function(FRESH), wanted)
    assert average.predict_one(FRESH.to_pylist()[0]) == average.predict_proba(FRESH)[0].tolist()
    with pytest.raises(ValueError, match="differ from"):
        mh.Average([members[0], mh.Effects().fit(only(LOG, KINDS[:3]), "kind")]).predict(FRESH)


@pytest.mark.parametrize("kinds", [KINDS, np.array([3, 0, 2, 1])])
def test_a_chain_learns_the_classes_from_their_means_alone(kinds):
    chain = mh.Chain([mh.TargetEncoder(["site"])], mh.Effects(), drop=["site"]).fit(
        animals(kinds=kinds), "kind"
    )
    assert len(chain.model_.feature_names_in_) == 1 + 4
    assert (
        chain.predict(FAVOURITES).tolist()
        == chain.explain(FAVOURITES)["(class)"].to_pylist()
        == kinds.tolist()
    )
    assert chain.predict_one(FRESH.to_pylist()[0]) == chain.predict_proba(FRESH)[0].tolist()


@pytest.mark.parametrize(("encoder", "known"), [(mh.CountEncoder, 2), (mh.TargetEncoder, 3)])
@pytest.mark.parametrize("kinds", [KINDS, np.arange(4)])
def test_a_chain_takes_a_later_class(encoder, kinds, known):
    log = animals(kinds=kinds)
    chain = mh.Chain([encoder([["site", "app"]])], mh.Effects()).partial_fit(
        only(log[:300], kinds[-known:]), "kind"
    )
    chain = pickle.loads(pickle.dumps(chain.partial_fit(log[300:], "kind")))
    assert chain.predict(FAVOURITES).tolist() == kinds.tolist()
