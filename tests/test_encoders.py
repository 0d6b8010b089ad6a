import manyhot as mh
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reference import encoders as plain
from sklearn import preprocessing
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, LeaveOneOut, StratifiedKFold, TimeSeriesSplit
from zoo import ENCODERS, click_log, each, fit, output, same

LOG = click_log()
WITH_LABELS = {name: make for name, make in ENCODERS.items() if name != "CountEncoder"}
SPELLINGS = [
    lambda code: code,
    lambda code: code - 2**62,
    lambda code: code + 0.5,
    lambda code: f"{code:x}z",
    lambda code: f"an id too long to be its own key, {code}",
]


def random_table(seed, rows):
    """Columns of random types with nulls, as lists and as a table of random chunks."""
    rng, columns = np.random.default_rng(seed), {}
    for name in "abc":
        spell = SPELLINGS[rng.integers(len(SPELLINGS))]
        codes = rng.integers(0, rng.choice([2, 9, rows]), rows).tolist()
        columns[name] = [None if code == 1 else spell(code) for code in codes]
    table = pa.Table.from_batches(pa.table(columns).to_batches(int(rng.integers(rows // 20 + 1, rows))))
    return columns, table, rng


def keys_of(columns, block):
    return list(zip(*(columns[name] for name in block), strict=True))


@pytest.mark.parametrize("seed", range(12))
def test_partition_equals_a_dictionary(seed):
    columns, table, _ = random_table(seed, 70_000 if seed < 4 else 300)
    for block in ("a", "ab", "cab"):
        groups = mh.partition(table, list(block), threads=1 + seed % 5)
        wanted = plain.partition(keys_of(columns, block))
        assert groups.ids.tolist() == wanted
        assert groups.sizes.tolist() == np.bincount(wanted).tolist()
        assert np.concatenate(list(groups)).tolist() == np.argsort(wanted, kind="stable").tolist()


@pytest.mark.parametrize("seed", range(16))
def test_block_statistics_equal_a_dictionary(seed):
    columns, table, rng = random_table(seed, 150)
    labels = rng.normal(5, 2, 100) if seed % 2 else rng.integers(0, 2, 100)
    weights, smoothing = rng.random(100) + 0.1 if seed % 3 else np.ones(100), [0, 2.5, "auto", 10][seed % 4]
    splitter = KFold(3, shuffle=True, random_state=seed)
    stats = ["id", "count", "mean"]
    encoder = mh.BlockEncoder(["a", ["a", "b"]], stats, "c", smoothing, splitter, threads=1 + seed % 5)
    held_out, features = encoder.fit_transform(table[:100], labels, weights), encoder.transform(table)
    for block in ("a", "a+b"):
        keys = keys_of(columns, block.split("+"))
        ids = plain.partition(keys)
        assert features[f"{block}:id"].to_pylist() == [n if n <= max(ids[:100]) else -1 for n in ids]
        assert features[f"{block}:count"].to_pylist() == plain.counts(keys[:100], keys)
        assert features[f"{block}:unique"].to_pylist() == plain.uniques(keys[:100], columns["c"], keys)
        assert held_out[f"{block}:unique"].to_pylist() == features[f"{block}:unique"].to_pylist()[:100]
        means = [plain.smoothed_mean(key, keys, labels, weights, range(100), smoothing) for key in keys]
        np.testing.assert_allclose(features[f"{block}:mean"], means, rtol=1e-9, atol=1e-12)
        for others, rows in splitter.split(labels):
            means = [plain.smoothed_mean(keys[row], keys, labels, weights, others, smoothing) for row in rows]
            np.testing.assert_allclose(held_out[f"{block}:mean"].take(rows), means, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("holdout", [3, 60, mh.Earlier("day", counts=True)], ids=repr)
def test_labels_of_0_and_1_give_the_same_bits_with_no_weights_as_with_weights_of_1(holdout):
    _, table, rng = random_table(0, 150)
    table, labels = table.append_column("day", [rng.integers(0, 9, 150)]), rng.integers(0, 2, 150)
    encoder = mh.BlockEncoder(["a", ["a", "b"]], ["count", "mean"], smoothing="auto", holdout=holdout)
    assert encoder.fit_transform(table, labels) == encoder.fit_transform(table, labels, np.ones(150))


@pytest.mark.parametrize("seed", range(6))
def test_the_hierarchy_equals_its_formula(seed):
    columns, table, rng = random_table(seed, 150)
    labels, keys, jumps = rng.integers(0, 2, 100), keys_of(columns, "abc"), [None, [1, 3], [2]][seed % 3]
    encoder = mh.HierarchicalEncoder(list("abc"), jumps, midpoint=3, holdout=KFold(2))
    found = encoder.fit_transform(table[:100], labels).column(0)

    def wanted(keys_asked, rows):
        return [plain.hierarchy(key, keys, labels, rows, jumps or [1, 2, 3], 3) for key in keys_asked]

    np.testing.assert_allclose(found, wanted(keys[:50], range(50, 100)) + wanted(keys[50:100], range(50)))
    np.testing.assert_allclose(encoder.transform(table).column(0), wanted(keys, range(100)))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("smoothing", [0.0, 7.0, "auto"])
def test_the_target_encoder_equals_scikit_learns(smoothing):
    X, y = LOG.drop_columns(["click"]).to_pandas(), LOG["click"].to_numpy()
    ours = mh.TargetEncoder(smoothing=smoothing, holdout=StratifiedKFold(5, shuffle=True, random_state=3))
    theirs = preprocessing.TargetEncoder(smooth=smoothing, random_state=3)
    np.testing.assert_allclose(ours.fit_transform(X, y), theirs.fit_transform(X, y))
    np.testing.assert_allclose(ours.transform(X), theirs.transform(X))


@each(WITH_LABELS)
@pytest.mark.parametrize("holdout", [2, 5, KFold(4), mh.Earlier("hour"), mh.Groups("site")], ids=repr)
@pytest.mark.parametrize("real", [False, True])
def test_a_rows_label_never_changes_its_own_features(make, holdout, real):
    X = LOG.drop_columns(["click"]).append_column("rare", [np.arange(600) // 2]).to_pandas()
    labels = np.random.default_rng(0).normal(size=600) if real else LOG["click"].to_numpy()
    encoder = make(holdout=holdout)
    if "smoothing" in encoder.get_params():
        encoder.set_params(smoothing="auto")
    before = encoder.fit_transform(X, labels).to_numpy()
    for row in np.flatnonzero(X["hour"] < 4)[::60]:
        after = encoder.fit_transform(X, np.where(np.arange(600) == row, 1 - labels, labels)).to_numpy()
        same(after[row], before[row])
        assert (after != before).any()


@each(WITH_LABELS)
def test_unique_keys_with_random_labels_have_no_skill(make):
    labels, X = np.random.default_rng(0).integers(0, 2, 20_000), {"id": np.arange(20_000)}
    assert roc_auc_score(labels, make().fit_transform(X, labels).columns[-1]) == pytest.approx(0.5, abs=0.02)
    assert roc_auc_score(labels, make(holdout=None).fit_transform(X, labels).columns[-1]) == 1


@pytest.mark.parametrize("hours", [[9, 10, 2, 10, 9], ["9", "10", "2", "10", "9"]])
def test_earlier_counts_only_strictly_earlier_rows(hours):
    encoder, X = mh.TargetEncoder(["site"], 0, mh.Earlier("hour")), {"site": list("aaaba"), "hour": hours}
    assert encoder.fit_transform(X, [0, 1, 1, 0, 0]).column(0).to_pylist() == [1, 1 / 3, 0.5, 1 / 3, 1]
    assert encoder.fit_transform(X, [2, 3, 4, 5, 6]).column(0).to_pylist() == [4, 4, 0, 4, 4]


def test_groups_are_held_out_whole():
    features = mh.TargetEncoder(["site"], holdout=mh.Groups("site")).fit_transform(LOG, "click").column(0)
    # No row sees its own site, so only the folds' priors are left.
    assert 2 <= len(set(features.to_pylist())) <= 5


@pytest.mark.parametrize(
    ("holdout", "message"),
    [
        (LeaveOneOut(), "leave-one-out"),
        (600, "leave-one-out"),
        (1, "holdout must be from 2"),
        (TimeSeriesSplit(), "Earlier"),
        (mh.Earlier("one"), "single period"),
        (mh.Groups("one"), "more groups"),
        (mh.Earlier("site"), "'site', row 0: it must hold numbers"),
        (mh.Groups("click"), "is the label"),
    ],
)
def test_holdouts_that_cannot_work_are_refused(holdout, message):
    with pytest.raises(ValueError, match=message):
        mh.TargetEncoder(holdout=holdout).fit_transform(LOG.append_column("one", [[1] * 600]), "click")


@each(ENCODERS | {"unique": lambda: mh.BlockEncoder([["site", "app"], "app"], unique="hour")})
@pytest.mark.parametrize("cut", [1, 300])
def test_parts_learned_in_turn_or_merged_equal_one_fit(make, cut, tmp_path):
    wanted = output(fit(make(), LOG), LOG)
    fit(make(), LOG[:cut]).save(tmp_path / "first")
    same(output(fit(mh.load(tmp_path / "first"), LOG[cut:], "partial_fit"), LOG), wanted)
    merged = fit(make(), LOG[:cut]).merge(fit(make(), LOG[cut:]))
    same(output(merged, LOG), wanted)
    assert merged.rows_seen_ == 600


def test_different_encoders_cannot_be_merged():
    with pytest.raises(ValueError, match="same blocks"):
        mh.CountEncoder(["site"]).fit(LOG).merge(mh.CountEncoder(["app"]).fit(LOG))


def test_a_huge_group_is_counted_exactly():
    rows = 2**24 + 3
    labels = np.ones(rows, np.int8)
    labels[0] = 0
    encoder = mh.BlockEncoder(smoothing=0).fit({"x": np.zeros(rows, np.int8)}, labels)
    assert encoder.transform_one({"x": 0}) == {"x:count": rows, "x:mean": (rows - 1) / rows}


@pytest.mark.parametrize("classes", [(-1, 1), (False, True), ("no", "yes"), (1, 2)])
def test_any_two_classes_give_the_share_of_the_second(classes):
    encoder = mh.TargetEncoder(smoothing=0).fit({"x": [0] * 4}, [classes[at] for at in (1, 0, 0, 0)])
    assert encoder.transform_one({"x": 0}) == {"x:mean": 0.25}
    assert encoder.classes_.tolist() == list(classes)


@pytest.mark.parametrize(("labels", "row"), [([0, None, 1], 1), ([0, np.inf, 1], 1), (["a", "b", None], 2)])
def test_unusable_labels_are_refused_by_row(labels, row):
    with pytest.raises(ValueError, match=f"row {row}: "):
        mh.TargetEncoder().fit({"x": [1, 2, 3]}, labels)


@each(ENCODERS)
def test_one_row_equals_its_row_in_a_table(make):
    encoder = fit(make(), LOG[:20])
    assert list(map(encoder.transform_one, LOG.to_pylist())) == encoder.transform(LOG).to_pylist()


def test_each_kind_of_frame_comes_back_as_itself():
    encoder, names = mh.BlockEncoder([["site", "hour"]]), ["site+hour:count", "site+hour:mean"]
    frame = LOG.to_pandas().set_axis(np.arange(600)[::-1] // 2)
    for features in (encoder.fit_transform(frame, "click"), encoder.transform(frame)):
        assert features.index.equals(frame.index)
        assert list(features) == names == encoder.get_feature_names_out().tolist()
    assert isinstance(encoder.transform(pl.from_arrow(LOG)), pl.DataFrame)
    assert isinstance(encoder.transform(LOG.to_pydict()), pa.Table)
    assert isinstance(mh.CountEncoder().fit_transform(np.eye(3)), np.ndarray)
    assert isinstance(encoder.set_output(transform="pandas").transform(LOG), pd.DataFrame)


def test_too_many_blocks_are_refused():
    with pytest.raises(ValueError, match="the most is 100000"):
        mh.combinations(range(10_000), 3)
