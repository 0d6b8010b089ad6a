"""The same information in another shape gives an encoder the same statistics, and noise gives it no skill."""

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from sklearn.metrics import roc_auc_score
from zoo import CLICK_MODELS, ENCODERS, HISTORIES, click_log, each, same

LOG = click_log(3000)
FRESH = click_log(2000, seed=1).set_column(2, "hour", [[4] * 2000])
WITH_LABELS = {name: make for name, make in (ENCODERS | HISTORIES).items() if name != "CountEncoder"}
CHAINS = {
    name: lambda make=make: mh.Chain([make()], mh.Effects(), drop=["site", "app"])
    for name, make in WITH_LABELS.items()
}


def weighted(log, weights):
    return log.append_column("w", [np.broadcast_to(weights, len(log)).astype(float)])


def summed(log, scale=1.0):
    sums = log.group_by(log.column_names, use_threads=False).aggregate([([], "count_all")])
    return weighted(sums.select(log.column_names), scale * sums["count_all"].to_numpy())


def shuffled(log):
    return log.take(np.random.default_rng(0).permutation(len(log)))


def oversampled(log, at_random=False):
    clicks = np.flatnonzero(log["click"])
    more = np.random.default_rng(0).choice(clicks, 3 * len(clicks)) if at_random else np.tile(clicks, 3)
    return log.take(np.r_[np.arange(len(log)), more])


SHAPES = {
    "weights of 1000": lambda log: weighted(log, 1000),
    "weights that sum to 1": lambda log: weighted(log, 1 / len(log)),
    "each row thrice": lambda log: log.take(np.repeat(np.arange(len(log)), 3)),
    "five shuffled copies": lambda log: shuffled(pa.concat_tables([log] * 5)),
    "summed": summed,
    "summed and scaled": lambda log: summed(log, 0.003),
    "sorted by label": lambda log: log.sort_by("click"),
}
UNEVEN_SHAPES = {
    "as it is": lambda log: log,
    "clicks oversampled": oversampled,
    "clicks oversampled at random": lambda log: oversampled(log, at_random=True),
    "weights by class": lambda log: weighted(log, 1 + 4 * log["click"].to_numpy()),
}


def shapes(named):
    return pytest.mark.parametrize("shape", named.values(), ids=named)


def learned(model, log, method="fit"):
    return getattr(model, method)(log, "click", "w" if "w" in log.column_names else None)


def means(features):
    names = [name for name in features.column_names if "mean" in name or "hierarchy" in name]
    return np.array(features.select(names).columns).T


def skill(log, feature):
    weights = log["w"] if "w" in log.column_names else None
    return roc_auc_score(log["click"], feature, sample_weight=weights) - 0.5


def noise(sizes, rows=6000, seed=0):
    rng = np.random.default_rng(seed)
    columns = {name: rng.integers(0, size, rows) for name, size in sizes.items()}
    return pa.table(columns | {"click": (rng.random(rows) < 0.3).astype(int)})


@each(WITH_LABELS)
@shapes(SHAPES)
def test_another_shape_gives_the_same_means(make, shape):
    found, wanted = (means(learned(make(), log).transform(FRESH)) for log in (shape(LOG), LOG))
    # A history smooths by rows, since only later ones could prove the earlier to be copies.
    is_repeated_history = make in HISTORIES.values() and len(shape(LOG)) > len(LOG)
    np.testing.assert_allclose(found, wanted, atol=0.035 if is_repeated_history else 1e-9)


@each(WITH_LABELS)
def test_batches_and_files_give_the_same_means(make, tmp_path):
    log = weighted(LOG.sort_by("hour"), np.random.default_rng(0).lognormal(0, 1, len(LOG)))
    wanted = means(learned(make(), log).transform(FRESH))
    in_batches = make()
    for rows in np.split(np.arange(len(log)), [1, 100, 1700]):
        learned(in_batches, log.take(rows), "partial_fit")
    pyarrow.csv.write_csv(log, tmp_path / "log.csv")
    for model in (in_batches, make().fit(tmp_path / "log.csv", "click", "w")):
        np.testing.assert_allclose(means(model.transform(FRESH)), wanted)
    assert make().fit_transform(tmp_path / "log.csv", "click", "w") == learned(make(), log, "fit_transform")


@each(WITH_LABELS)
@pytest.mark.parametrize("scale", [1e-6, 37.0])
def test_the_scale_of_uneven_weights_changes_no_training_feature(make, scale):
    weights = np.random.default_rng(0).lognormal(0, 1, len(LOG))
    found, wanted = (means(make().fit_transform(LOG, "click", each)) for each in (scale * weights, weights))
    np.testing.assert_allclose(found, wanted)


def test_a_summed_log_with_no_small_count_is_smoothed_by_events():
    log = LOG.select(["site", "click"])
    found, wanted = (learned(mh.TargetEncoder(), rows).transform(FRESH) for rows in (summed(log, 0.1), log))
    np.testing.assert_allclose(means(found), means(wanted))


@each(CHAINS)
@shapes(SHAPES)
def test_another_shape_gives_a_chain_nearly_the_same_loss(make, shape):
    found, wanted = (mh.evaluate(learned(make(), log), FRESH)["log_loss"] for log in (shape(LOG), LOG))
    assert found == pytest.approx(wanted, rel=0.03)


@each(ENCODERS | HISTORIES)
@shapes(SHAPES | UNEVEN_SHAPES)
def test_noise_gives_no_feature_any_skill(make, shape):
    log = shape(noise({"user": 4000, "site": 300, "hour": 50}))
    features = learned(make(), log, "fit_transform")
    for name in features.column_names:
        # Ids are numbered by first appearance, which follows the order of the rows.
        assert name.endswith(":id") or abs(skill(log, features[name])) < 0.035, name


@shapes(SHAPES | {"clicks oversampled": oversampled})
@pytest.mark.parametrize(
    "sizes", [{"ad": 10**6}, {"ad": 3000}, {"ad": 300}, {"ad": 60}, {"ad": 300, "slot": 20}], ids=str
)
def test_noise_in_few_columns_gives_a_mean_no_skill(sizes, shape):
    log = shape(noise(sizes))
    assert abs(skill(log, learned(mh.TargetEncoder(["ad"]), log, "fit_transform")["ad:mean"])) < 0.04


@each(CLICK_MODELS)
@shapes({name: SHAPES[name] for name in ("each row thrice", "summed")} | {"as it is": lambda log: log})
def test_noise_leaves_a_chain_no_worse_than_a_constant(make, shape):
    sizes = {"user": 2000, "site": 100, "hour": 5}
    chain = learned(mh.Chain([mh.TargetEncoder()], make(), drop=list(sizes)), shape(noise(sizes, 3000)))
    assert mh.evaluate(chain, noise(sizes, seed=1))["normalized_entropy"] < 1.03


@each({name: make for name, make in ENCODERS.items() if name != "CountEncoder"})
@shapes({name: SHAPES[name] for name in ("five shuffled copies", "summed")})
def test_no_feature_depends_on_the_labels_or_weights_of_a_rows_cell(make, shape):
    log = shape(noise({"user": 500, "site": 10, "hour": 3}, 1500))
    is_own = np.logical_and.reduce(
        [log[name].to_numpy() == log[name][0].as_py() for name in log.column_names[:3]]
    )
    changed = log.set_column(3, "click", [np.where(is_own, 1 - log["click"].to_numpy(), log["click"])])
    if "w" in log.column_names:
        changed = changed.set_column(4, "w", [np.where(is_own, 0.77, log["w"])])
    before, after = (means(learned(make(), rows, "fit_transform")) for rows in (log, changed))
    same(after[is_own], before[is_own])
    assert (after != before).any()


@pytest.mark.parametrize("ads", [3, 50, 1000])
@pytest.mark.parametrize("copies", [1, 3])
def test_equal_rows_that_are_separate_events_get_useful_means(ads, copies):
    rng = np.random.default_rng(0)
    ad = rng.integers(0, ads, 8000)
    log = pa.table({"ad": ad, "click": (rng.random(8000) < np.where(ad % 2, 0.7, 0.1)).astype(int)})
    log = shuffled(pa.concat_tables([log] * copies))
    assert skill(log, mh.TargetEncoder().fit_transform(log, "click")["ad:mean"]) > 0.25


@pytest.mark.parametrize("first", [[0, 0], [0, 1], [5, 5]], ids=str)
@each(WITH_LABELS)
def test_first_labels_of_one_or_two_values_decide_nothing(make, first):
    labels = np.r_[first, np.random.default_rng(0).poisson(3, len(LOG) - 2)]
    rows = LOG.drop_columns(["click"])
    model = make().partial_fit(rows[:2], labels[:2]).partial_fit(rows[2:], labels[2:])
    np.testing.assert_allclose(
        means(model.transform(FRESH)), means(make().fit(rows, labels).transform(FRESH))
    )


@pytest.mark.parametrize("later", [["a", "b", "a"], [1.5, 2.5, 1.5], [["a", "b"], [], ["a"]]], ids=str)
def test_a_column_that_starts_empty_decides_nothing(later):
    def encoder():
        return mh.BlockEncoder(["site", "tag", ["site", "tag"]], unique="site")

    rows = pa.table({"site": [1, 2, 1, 2, 2], "tag": [None, None, *later], "click": [0, 1, 1, 0, 1]})
    model = encoder().partial_fit(rows[:2].set_column(1, "tag", pa.nulls(2)), "click")
    assert model.partial_fit(rows[2:], "click").transform(rows) == encoder().fit(rows, "click").transform(
        rows
    )


@pytest.mark.parametrize("by_name", [True, False])
def test_a_chain_learns_the_means_of_a_log_that_is_summed_by_its_one_column(by_name):
    def log(seed):
        rng = np.random.default_rng(seed)
        ad = rng.integers(0, 200, 10_000)
        return pa.table({"ad": ad, "click": (rng.random(10_000) < np.where(ad % 2, 0.6, 0.1)).astype(int)})

    rows = summed(log(0))
    given = (rows, "click", "w") if by_name else (rows.select(["ad"]), rows["click"], rows["w"])
    chain = mh.Chain([mh.BlockEncoder()], mh.FTRL(bits=12), drop=["ad"])
    wanted = mh.evaluate(chain.fit(log(0), "click"), log(1))["log_loss"]
    assert mh.evaluate(chain.fit(*given), log(1), "click")["log_loss"] < 1.01 * wanted
    assert chain.rows_seen_ == len(rows)


def test_a_column_that_is_not_used_need_not_be_readable(tmp_path):
    wanted = mh.TargetEncoder(["site"]).fit_transform(LOG, "click")
    assert (
        mh.TargetEncoder(["site"]).fit_transform(LOG.to_pydict() | {"odd": [object()] * len(LOG)}, "click")
        == wanted
    )
    pyarrow.parquet.write_table(LOG[:100].append_column("gone", [range(100)]), tmp_path / "a.parquet")
    pyarrow.parquet.write_table(LOG[100:], tmp_path / "b.parquet")
    assert mh.TargetEncoder(["site"]).fit_transform(tmp_path / "*.parquet", "click") == wanted


def sparse_ids(rows, seed):
    """Only the site matters. Most devices come a few times."""
    rng = np.random.default_rng(seed)
    columns = {"site": rng.integers(0, 10, rows), "device": rng.integers(0, 1500, rows).astype(str)}
    return pa.table(columns | {"x": rng.random(rows), "y": rng.random(rows) < 0.1 + 0.03 * columns["site"]})


@pytest.mark.parametrize("make", [mh.Effects, mh.BoostedEffects, mh.FFM])
def test_counts_of_oversampled_rows_do_not_spoil_a_model_that_knows_the_ids(make):
    log, later = sparse_ids(5000, 0), sparse_ids(5000, 1)
    rows = log.take(np.repeat(np.arange(5000), 1 + 2 * log["y"].to_numpy()))
    chain = mh.Chain([mh.CountEncoder(["site", "device"])], make())
    chain.fit(rows, "y", np.where(rows["y"].to_numpy(), 1 / 3, 1))
    assert mh.evaluate(chain, later)["log_loss"] < 1.01 * mh.evaluate(make().fit(log, "y"), later)["log_loss"]


@pytest.mark.parametrize("first", [3, 100])
def test_a_small_first_batch_does_not_spoil_a_chain(first):
    log, later = sparse_ids(5000, 0), sparse_ids(5000, 1)
    whole, cut = (
        mh.Chain([mh.TargetEncoder(["site", "device"])], mh.FTRL(), drop=["site"]) for _ in range(2)
    )
    cut.partial_fit(log[:first], "y").partial_fit(log[first:], "y")
    assert mh.evaluate(cut, later)["log_loss"] < 1.01 * mh.evaluate(whole.fit(log, "y"), later)["log_loss"]


def test_a_history_of_sampled_negatives_is_refused_and_one_with_class_weights_is_not():
    log = sparse_ids(1000, 0).append_column("time", [np.arange(1000)])
    clicks = log["y"].to_numpy()
    chain = mh.Chain([mh.HistoryEncoder(["site"], "time", [50])], mh.FTRL(), drop=["time"])
    with pytest.raises(ValueError, match="negative_rate="):
        chain.fit(log, "y", np.where(clicks, 1, 5))
    assert chain.fit(log, "y", np.where(clicks, 5, 1)).rows_seen_ == 1000


@pytest.mark.parametrize("times", [1, 2])
def test_a_large_table_has_its_copies_found_too(times):
    rng = np.random.default_rng(0)
    events = 300_000 // times
    log = pa.table(
        {"user": rng.integers(0, 40_000, events), "x": rng.random(events), "y": rng.random(events) < 0.3}
    )
    rows = log.take(rng.permutation(300_000) % events)
    means = mh.TargetEncoder(["user"]).fit_transform(rows, "y").column(0)
    assert abs(np.corrcoef(means, rows["y"].to_numpy())[0, 1]) < 0.015
