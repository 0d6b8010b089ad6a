"""What `Effects` and `BoostedEffects` promise beyond the contract of every click model."""

import lightgbm
import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from reference import effects as reference
from scipy.stats import norm
from sklearn.metrics import log_loss
from zoo import BLOCK_MODELS, click_log, each, fit, output, same

both = each(BLOCK_MODELS)


def drawn(rows, seed=0, sizes=(300, 40, 6)):
    """Rows from a probit model with an effect for each value, and their true rates."""
    rng = np.random.default_rng(seed)
    columns = {f"c{size}": rng.integers(0, size, rows) for size in sizes}
    rates = norm.cdf(-0.7 + sum(rng.normal(0, 0.5, size)[columns[f"c{size}"]] for size in sizes))
    return pa.table(columns | {"click": rng.random(rows) < rates}), rates


def later_loss(model, table, **options):
    half = len(table) // 2
    return mh.evaluate(model.fit(table[:half], "click", **options), table[half:])["log_loss"]


def found_blocks(model):
    return model.blocks_["block"].to_pylist()


def test_the_effects_are_those_of_plain_expectation_propagation():
    table = click_log(700)
    names = ["site", "app", "hour"]
    model = mh.Effects([["site", "app"]], categorical=names).fit(table, "click")
    variances = {tuple(row["block"].split("+")): row["variance"] for row in model.blocks_.to_pylist()}
    later = [*click_log(50, seed=1).to_pylist(), {"site": "new", "app": 1, "hour": 99}]
    mean, variance = reference.scores(
        table.to_pylist(), reference.probit(table["click"].to_pylist()), variances, later
    )
    later = pa.Table.from_pylist(later)
    chances = norm.cdf(mean / np.sqrt(1 + variance))
    found = model.predict_proba(later)[:, 1]
    np.testing.assert_allclose(found[:-1], chances[:-1], atol=2e-3)
    # What the bias holds, as against all of a column's values, is the last thing to settle.
    assert found[-1] == pytest.approx(chances[-1], abs=0.02)
    ends = norm.cdf(mean[:, None] + np.sqrt(variance)[:, None] * norm.ppf([0.1, 0.9]))
    np.testing.assert_allclose(model.predict_interval(later, 0.8)[:-1], ends[:-1], atol=3e-3)


def test_the_intervals_cover_the_true_rates():
    covered = []
    for seed in range(8):
        table, rates = drawn(8000, seed)
        low, high = mh.Effects().fit(table[:4000], "click").predict_interval(table[4000:]).T
        covered.append((low <= rates[4000:]) & (rates[4000:] <= high))
    assert 0.87 <= np.mean(covered) <= 0.93


def test_exploring_draws_from_the_posterior():
    table, _ = drawn(2000)
    model = mh.Effects().fit(table, "click")
    rows = pa.concat_tables([table[:20], table[:1]])
    draws = np.array([model.explore(rows, seed=seed) for seed in range(400)])
    same(draws[:, 0], draws[:, -1])
    same(draws[3], model.explore(rows, seed=3))
    assert (model.explore(rows) != model.explore(rows)).any()
    np.testing.assert_allclose(draws.mean(axis=0), model.predict_proba(rows)[:, 1], atol=0.03)
    low, high = model.predict_interval(rows).T
    assert np.mean((low <= draws) & (draws <= high)) == pytest.approx(0.9, abs=0.03)


@both
@pytest.mark.parametrize(("rows", "rate"), [(600, 0.5), (6000, 0.2), (20_000, 0.01)])
def test_random_labels_give_the_base_rate(make, rows, rate):
    rng = np.random.default_rng(rows)
    columns = {f"c{size}": rng.integers(0, size, rows + 20_000) for size in (3, 30, 300, 3000)}
    table = pa.table(columns | {"x": rng.random(rows + 20_000), "click": rng.random(rows + 20_000) < rate})
    result = mh.evaluate(make().fit(table[:rows], "click"), table[rows:])
    assert 0.999 < result["normalized_entropy"] < 1.01


@both
def test_a_row_id_and_noise_do_no_harm(make):
    table, _ = drawn(16_000)
    rng = np.random.default_rng(1)
    noisy = table.append_column("id", [rng.permutation(16_000)]).append_column("x", [rng.random(16_000)])
    for size in (2, 10, 100, 1000, 10_000):
        noisy = noisy.append_column(f"noise{size}", [rng.integers(0, size, 16_000).astype(str)])
    assert later_loss(make(), noisy) < 1.005 * later_loss(make(), table)


def test_the_search_finds_a_pair_and_a_triple_and_no_more():
    rng = np.random.default_rng(0)
    columns = {name: rng.integers(0, 5, 30_000).astype(str) for name in "abcdefg"}
    a, b, c, d, e = (columns[name].astype(int) for name in "abcde")
    score = sum(rng.normal(0, 0.5, [5] * len(block))[block] for block in [(a, b), (c, d), (c, d, e)])
    model = mh.Effects().fit(columns, rng.random(30_000) < norm.cdf(score))
    strong = {row["block"] for row in model.blocks_.to_pylist() if row["gain"] > 20}
    assert {"a+b", "c+d+e"} <= strong <= {"a+b", "c+d", "c+e", "d+e", "c+d+e", *"abcde"}


@both
def test_named_crosses_are_the_only_ones(make):
    assert not any("+" in block for block in found_blocks(fit(make(None))))
    assert [block for block in found_blocks(fit(make([["app", "hour"]]))) if "+" in block] == ["app+hour"]
    with pytest.raises(ValueError, match="'nope'"):
        fit(make([["app", "nope"]]))
    with pytest.raises(ValueError, match=r"^crosses.*not 'all'"):
        fit(make("all"))


def test_a_named_cross_of_whole_ids_is_never_one_of_their_bins():
    """Bins of ids get a little evidence by chance, on some seeds."""
    for seed in range(12):
        rng = np.random.default_rng(seed)
        user, ad = rng.integers(0, 300, (2, 4000))
        logit = rng.normal(0, 1, 300)[user] + rng.normal(0, 1, 300)[ad]
        log = {"user": user, "ad": ad, "click": rng.random(4000) < 1 / (1 + np.exp(-logit))}
        assert "user+ad" in found_blocks(mh.Effects([["user", "ad"]]).fit(log, "click")), seed


def test_whole_numbers_are_quantities_where_the_data_says_so():
    rng = np.random.default_rng(0)
    amount = rng.integers(0, 100_000, 8000)
    table = pa.table({"amount": amount, "click": rng.random(8000) < 0.1 + 0.8 * amount / 100_000})
    assert later_loss(mh.Effects(), table) < 1.01 * later_loss(mh.Effects(binned=["amount"]), table) < 0.6
    assert later_loss(mh.Effects(categorical=["amount"]), table) > 0.68


@pytest.mark.parametrize("as_text", [False, True])
def test_a_timestamp_gives_its_hour_and_weekday(as_text):
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.integers(0, 200 * 86_400, 10_000))
    is_busy = (seconds // 3600 % 24 >= 18) | (seconds // 86_400 % 7 == 2)
    times = seconds.astype("datetime64[s]")
    table = pa.table({"at": times.astype(str) if as_text else times})
    assert (
        later_loss(mh.Effects(), table.append_column("click", [rng.random(10_000) < 0.1 + 0.7 * is_busy]))
        < 0.43
    )


def test_a_weight_counts_as_that_many_rows():
    table, _ = drawn(3000, sizes=(8, 3))
    weights = np.where(table["click"].to_numpy(), 3.0, 1.0)
    repeated = table.take(np.repeat(np.arange(3000), weights.astype(int)))
    weighted = mh.Effects(None).fit(table, "click", weights)
    np.testing.assert_allclose(
        output(weighted, table), output(fit(mh.Effects(None), repeated), table), atol=0.01
    )


def test_a_file_is_learned_about_as_well_as_a_table(tmp_path):
    table, _ = drawn(400_000, sizes=(20_000, 40))
    pyarrow.parquet.write_table(table[:350_000], tmp_path / "log.parquet")
    streamed, whole = (
        mh.evaluate(mh.Effects().fit(rows, "click"), table[350_000:])["log_loss"]
        for rows in (tmp_path / "log.parquet", table[:350_000])
    )
    assert streamed == pytest.approx(whole, abs=0.002)


def thresholds(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 6))
    x[rng.random(x.shape) < 0.05] = np.nan
    logit = -1 + 3 * ((x[:, 0] > 0.37) & (x[:, 1] < 0.81)) - 2 * (x[:, 2] > x[:, 3]) + 2 * np.isnan(x[:, 4])
    return x, rng.random(rows) < 1 / (1 + np.exp(-logit))


def test_on_quantities_with_sharp_thresholds_the_trees_match_lightgbms():
    x, y = thresholds(40_000)
    peer = lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(x[:20_000], y[:20_000]))
    theirs = log_loss(y[20_000:], peer.predict(x[20_000:]))
    plain, boosted = (
        mh.evaluate(make().fit(x[:20_000], y[:20_000]), x[20_000:], y[20_000:])["log_loss"]
        for make in (mh.Effects, mh.BoostedEffects)
    )
    assert boosted < 1.002 * theirs
    assert boosted < plain


def test_trees_that_cannot_help_do_no_harm():
    table, _ = drawn(20_000)
    assert later_loss(mh.BoostedEffects(), table) < 1.002 * later_loss(mh.Effects(), table)


def test_trees_count_for_little_if_the_validation_rows_speak_against_them():
    x, y = thresholds(5000)

    def steps(validation):
        return mh.BoostedEffects().fit(x, y, validation=validation).explain(x)["(trees)"].to_numpy()

    plain = mh.Effects().fit(x, y).predict_proba(x)[:, 1]
    assert np.std(steps("auto")) > 0.1
    assert np.std(steps((x, np.random.default_rng(1).random(5000) < plain))) < 0.3 * np.std(steps("auto"))


@both
def test_a_search_for_crosses_gives_the_same_bits_on_any_thread_count(make):
    table = mh.datasets.clicks(12_000).append_column("x", [thresholds(12_000)[0][:, 0]])
    first, *others = (output(fit(make(threads=threads), table), table) for threads in (1, 2, 8))
    for other in others:
        same(other, first)


def test_the_trees_of_a_wide_table_see_the_columns_that_matter():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(1200, 400))
    table = pa.table({f"c{place}": column for place, column in enumerate(numbers.T)})
    labels = numbers[:, -1] > 0.123
    model = mh.BoostedEffects().fit(table[:600], labels[:600])
    assert np.mean(model.predict(table[600:]) == labels[600:]) > 0.97
