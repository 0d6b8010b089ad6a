"""`TargetEncoder` with more than two classes."""

import pickle

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from reference import encoders as plain
from serving import serving
from sklearn import preprocessing
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

PETS = np.array(["cat", "dog", "fish", "newt"])


def pets(rows, seed=0, towns=40):
    """Each town has tastes of its own."""
    tastes = np.random.default_rng(9).dirichlet(np.full(4, 0.5), towns)
    rng = np.random.default_rng(seed)
    town = rng.integers(towns, size=rows)
    pet = (rng.random((rows, 1)) > tastes[town].cumsum(axis=1)[:, :3]).sum(axis=1)
    return pa.table({"town": town, "age": rng.integers(3, size=rows), "pet": PETS[pet]})


def numbered(table):
    return table.set_column(2, "pet", [np.searchsorted(PETS, table["pet"].to_numpy()) * 10])


def matrix(features):
    return np.column_stack(list(pa.table(features).columns))


def names(block, classes=PETS):
    return [f"{block}:mean:{label}" for label in classes]


@pytest.mark.parametrize("smoothing", [0, 2.5, "auto"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_each_class_has_the_mean_of_its_flag(smoothing, is_weighted):
    table = pets(150, towns=25)
    weights = np.random.default_rng(1).random(100) + 0.1 if is_weighted else None
    splitter = KFold(3, shuffle=True, random_state=0)
    encoder = mh.TargetEncoder(["town", ["town", "age"]], smoothing, splitter)
    held_out, features = encoder.fit_transform(table[:100], "pet", weights), encoder.transform(table)
    assert features.column_names == names("town") + names("town+age")
    assert encoder.classes_.tolist() == PETS.tolist()
    weights = weights if is_weighted else np.ones(100)
    for block in ("town", "town+age"):
        keys = list(zip(*(table[name].to_pylist() for name in block.split("+")), strict=True))
        for pet, name in zip(PETS, names(block), strict=True):
            flags = table["pet"].to_numpy()[:100] == pet
            means = [plain.smoothed_mean(key, keys, flags, weights, range(100), smoothing) for key in keys]
            np.testing.assert_allclose(features[name], means, rtol=1e-9, atol=1e-12)
            for others, rows in splitter.split(flags):
                means = [
                    plain.smoothed_mean(keys[row], keys, flags, weights, others, smoothing) for row in rows
                ]
                np.testing.assert_allclose(held_out[name].take(rows), means, rtol=1e-9, atol=1e-12)


def test_it_agrees_with_scikit_learn():
    frame, fresh = pets(2000).to_pandas(), pets(200, seed=1, towns=50).to_pandas().drop(columns="pet")
    labels = frame.pop("pet")
    wanted = preprocessing.TargetEncoder(smooth="auto").fit(frame, labels).transform(fresh)
    np.testing.assert_allclose(mh.TargetEncoder(smoothing="auto").fit(frame, labels).transform(fresh), wanted)


HELD_OUT = "fit_transform holds each row's label out, and transform does not"
EXPECTED_FAILURES = {
    "check_transformer_general": HELD_OUT,
    "check_transformer_data_not_an_array": HELD_OUT,
    "check_all_zero_sample_weights_error": "an encoder counts rows of no weight, to which more may be added",
}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [mh.TargetEncoder(target="classes")], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_whole_numbers_are_classes_only_when_that_is_said():
    table = numbered(pets(500))
    assert mh.TargetEncoder(["town"]).fit_transform(table, "pet").column_names == ["town:mean"]
    wanted = matrix(mh.TargetEncoder(["town"]).fit(pets(500), "pet").transform(table))
    for encoder in [
        mh.TargetEncoder(["town"], target="classes").fit(table, "pet"),
        mh.TargetEncoder(["town"]).partial_fit(table, "pet", classes=[30, 0, 10, 20]),
    ]:
        assert encoder.get_feature_names_out().tolist() == names("town", [0, 10, 20, 30])
        np.testing.assert_array_equal(matrix(encoder.transform(table)), wanted)


def repeated(kind, classes):
    """Users whose labels are coins, in rows that are not one event each."""
    rng = np.random.default_rng(2)
    users, labels, weights = np.arange(4000), rng.integers(classes, size=4000), None
    if kind == "sums":
        counts = rng.multinomial(4, np.full(classes, 1 / classes), 4000)
        users, labels = np.nonzero(counts)
        weights = counts[users, labels]
    elif kind == "weights":
        weights = 1 + 9 * (labels == 1)
    else:
        copies = {"even": 3, "uneven": rng.integers(1, 5, 4000), "oversampled": 1 + 5 * (labels == 1)}[kind]
        users, labels = np.repeat(users, copies), np.repeat(labels, copies)
    return {"user": users}, labels, weights


@pytest.mark.parametrize("classes", [3, 20])
@pytest.mark.parametrize("kind", ["even", "uneven", "oversampled", "sums", "weights"])
def test_copies_and_weights_give_no_label_away(kind, classes):
    X, labels, weights = repeated(kind, classes)
    features = matrix(mh.TargetEncoder(target="classes").fit_transform(X, labels, weights))
    areas = [roc_auc_score(labels == label, features[:, label]) for label in range(classes)]
    assert abs(np.mean(areas) - 0.5) < 0.045
    # With nothing else known of a user, only the folds' priors differ.
    assert len(np.unique(features[:, 1])) <= 5


@pytest.mark.parametrize("towns", [40, 600])
def test_separate_events_keep_their_means(towns):
    table = pets(6000, towns=towns).drop("age")
    features = matrix(mh.TargetEncoder().fit_transform(table, "pet"))
    assert log_loss(table["pet"].to_pylist(), features) < 1.2


def test_a_repeated_table_and_scaled_weights_change_no_mean():
    table = pets(600)
    wanted = matrix(mh.TargetEncoder().fit(table, "pet").transform(table))
    for rows, weights in [(pa.concat_tables([table] * 5), None), (table, np.full(600, 0.25))]:
        np.testing.assert_allclose(
            matrix(mh.TargetEncoder().fit(rows, "pet", weights).transform(table)), wanted
        )


def test_the_first_period_has_even_shares():
    table = pets(300)
    features = matrix(mh.TargetEncoder(["town"], holdout=mh.Earlier("age")).fit_transform(table, "pet"))
    np.testing.assert_array_equal(features[table["age"].to_numpy() == 0], 0.25)
    np.testing.assert_allclose(features.sum(axis=1), 1)
    with pytest.raises(ValueError, match="prior of Earlier is one number"):
        mh.TargetEncoder(["town"], holdout=mh.Earlier("age", prior=0.1)).fit_transform(table, "pet")


def arriving(table):
    """Batches of two classes, then three, and then all four, which come out of their order."""
    kinds = table["pet"].to_numpy()
    stages = [["dog", "newt"], ["cat", "newt"], PETS]
    parts = np.array_split(np.arange(len(table)), 3)
    return [table.take(rows[np.isin(kinds[rows], stage)]) for rows, stage in zip(parts, stages, strict=True)]


@pytest.mark.parametrize("weights", [None, "w"])
def test_later_classes_give_what_one_fit_would(weights):
    table = pets(900).append_column("w", [np.random.default_rng(3).random(900)])
    batches = arriving(table)
    blocks = ["town", ["town", "age"]]
    wanted = mh.TargetEncoder(blocks).fit(pa.concat_tables(batches), "pet", weights).transform(table)
    grown, told = mh.TargetEncoder(blocks), mh.TargetEncoder(blocks)
    for batch, width in zip(batches, [2, 6, 8], strict=True):
        assert len(grown.partial_fit(batch, "pet", weights).transform_one({"town": 1, "age": 1})) == width
        assert told.partial_fit(batch, "pet", weights, PETS).transform(batch).num_columns == 8
        grown = pickle.loads(pickle.dumps(grown)) if width == 6 else grown
    first, second, third = (mh.TargetEncoder(blocks).fit(batch, "pet", weights) for batch in batches)
    streamed = mh.TargetEncoder(blocks).fit(iter(batches), "pet", weights)
    for encoder in [grown, told, streamed, third.merge(first).merge(second)]:
        features = encoder.transform(table)
        assert features.column_names == wanted.column_names
        np.testing.assert_allclose(matrix(features), matrix(wanted), atol=1e-12)


def test_a_refused_batch_adds_no_class():
    first, second, _ = arriving(pets(300))
    encoder = mh.TargetEncoder(["town"]).fit(first, "pet")
    wanted = encoder.transform(first)
    with pytest.raises(ValueError, match="too large to be an exact id"):
        encoder.partial_fit({"town": [1e300], "pet": ["cat"]}, "pet")
    with pytest.raises(ValueError, match="the same blocks"):
        encoder.merge(mh.TargetEncoder(["age"]).fit(second, "pet"))
    assert encoder.transform(first) == wanted


def test_the_most_classes_are_256():
    labels = [f"c{place:03}" for place in range(257)]
    encoder = mh.TargetEncoder().fit({"id": [1] * 256}, labels[:256])
    assert list(encoder.transform_one({"id": 1}).values()) == [1 / 256] * 256
    with pytest.raises(ValueError, match="the most is 256"):
        encoder.partial_fit({"id": [1]}, labels[256:])
    with pytest.raises(ValueError, match="the most is 256"):
        mh.TargetEncoder().fit({"id": [1] * 257}, labels)


@pytest.mark.parametrize(
    "encoder", [mh.BlockEncoder(), mh.HierarchicalEncoder(), mh.HistoryEncoder(None, "age", None)], ids=repr
)
def test_the_other_encoders_say_what_takes_more_classes(encoder):
    first, second, third = arriving(pets(300))
    with pytest.raises(ValueError, match=r"third class.*TargetEncoder"):
        encoder.fit(third, "pet")
    with pytest.raises(ValueError, match=r"third class.*TargetEncoder"):
        encoder.fit(first, "pet").partial_fit(second, "pet")


def test_lists_files_and_the_server_give_the_same_means(tmp_path):
    table = pets(400)
    table = table.append_column("near", [[[town, town + 1] for town in table["town"].to_pylist()]])
    encoder = mh.TargetEncoder(["near", "age"]).fit(table, "pet")
    wanted = encoder.transform(table[:5])
    assert wanted.column_names == names("near") + names("age")
    flags = table["pet"].to_numpy() == "fish"
    two = mh.TargetEncoder(["near", "age"]).fit(table, flags).transform(table[:5])
    np.testing.assert_allclose(matrix(wanted)[:, [2, 6]], matrix(two))
    rows = table[:5].drop("pet").to_pylist()
    assert [encoder.transform_one(row) for row in rows] == wanted.to_pylist()
    encoder.save(tmp_path / "encoder.mh")
    assert mh.load(tmp_path / "encoder.mh").transform(table[:5]) == wanted
    with serving(tmp_path / "encoder.mh") as server:
        np.testing.assert_allclose(server.ask("/transform", {"rows": rows})["features"], matrix(wanted))
    pyarrow.csv.write_csv(table.drop("near"), tmp_path / "pets.csv")
    from_file = mh.TargetEncoder(["age"]).fit(tmp_path / "pets.csv", "pet")
    assert from_file.transform(table[:5]) == wanted.select(names("age"))


def chain():
    return mh.Chain([mh.TargetEncoder(["town"])], mh.Effects(), drop=["town"])


def test_a_chain_of_many_classes_has_a_mean_for_each(tmp_path):
    model, fresh = chain().fit(numbered(pets(4000)), "pet"), numbered(pets(1000, seed=1))
    assert model.encoders_[0].get_feature_names_out().tolist() == names("town", [0, 10, 20, 30])
    chances = model.predict_proba(fresh)
    assert log_loss(fresh["pet"].to_numpy(), chances) < 1.1
    model.save(tmp_path / "chain.mh")
    np.testing.assert_array_equal(mh.load(tmp_path / "chain.mh").predict_proba(fresh), chances)
    np.testing.assert_allclose(model.predict_one(fresh.to_pylist()[0]), chances[0], rtol=1e-5)
    with pytest.raises(ValueError, match="TargetEncoder"):
        mh.Chain([mh.BlockEncoder()], mh.Effects()).fit(fresh, "pet")


def test_a_chain_learns_a_later_class_with_the_means_that_it_has():
    table, fresh = pets(6000), pets(1000, seed=1)
    first = table[:1000].filter(table["pet"][:1000].to_numpy() != "dog")
    model = chain().partial_fit(first, "pet").partial_fit(table[1000:], "pet")
    assert model.classes_.tolist() == model.encoders_[0].classes_.tolist() == PETS.tolist()
    assert list(model.model_.feature_names_in_) == ["age", *names("town", ["cat", "fish", "newt"])]
    assert log_loss(fresh["pet"].to_pylist(), model.predict_proba(fresh)) < 1.25


@pytest.mark.parametrize("spelled", [numbered, pa.table])
def test_a_chain_of_two_classes_takes_a_third_only_if_it_was_told(spelled):
    first, second, _ = map(spelled, arriving(pets(900)))
    model = chain().partial_fit(first, "pet")
    wanted = model.predict_proba(first)
    with pytest.raises(ValueError, match=r"third class.*classes="):
        model.partial_fit(second, "pet")
    np.testing.assert_array_equal(model.predict_proba(first), wanted)
    classes = np.unique(spelled(pets(900))["pet"])
    told = chain().partial_fit(first, "pet", classes=classes).partial_fit(second, "pet")
    assert told.predict_proba(first).shape == (len(first), 4)
