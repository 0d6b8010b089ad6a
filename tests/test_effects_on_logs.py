"""The effects models on logs that are weighted, repeated, summed, sorted, and that keep growing."""

import pickle

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from scipy.special import expit, logit
from zoo import BLOCK_MODELS, each, same

both = each(BLOCK_MODELS)


def shown(rows, seed, users=2000):
    """The shop, the offer and the price matter, and the user does not."""
    truth, rng = np.random.default_rng(7), np.random.default_rng(seed)
    shop, offer, price = rng.integers(0, 25, rows), rng.integers(0, 60, rows), rng.integers(0, 4, rows) + 0.5
    score = -1.2 + truth.normal(0, 0.8, 25)[shop] + truth.normal(0, 0.5, 60)[offer] - 0.3 * (price - 2)
    columns = {"shop": shop.astype(str), "offer": offer.astype(str), "price": price}
    return pa.table(
        columns | {"user": rng.integers(0, users, rows).astype(str), "y": rng.random(rows) < expit(score)}
    )


def chances(model, rows):
    return model.predict_proba(rows)[:, 1]


def loss(model, rows):
    return mh.evaluate(model, rows)["log_loss"]


def labels(table):
    return table["y"].to_numpy()


def repeated(table, times):
    return table.take(np.repeat(np.arange(len(table)), times))


def summed(table):
    return table.group_by(table.column_names).aggregate([([], "count_all")])


LOGS = {"mostly distinct rows": 2000, "rows that recur": 1}
SAME_EVENTS = {
    "scaled up": lambda log: (log, np.full(len(log), 1e6)),
    "scaled down": lambda log: (log, np.full(len(log), 1 / len(log))),
    "seven times": lambda log: (repeated(log, 7), None),
    "summed": lambda log: (summed(log), "count_all"),
    "summed and scaled": lambda log: (summed(log).drop("count_all"), summed(log)["count_all"].to_numpy() / 8),
    "sorted": lambda log: (log.sort_by("y"), None),
}


@both
@pytest.mark.parametrize("users", LOGS.values(), ids=LOGS)
def test_the_same_events_in_any_shape_give_the_same_model(make, users):
    log, later = shown(4000, 0, users), shown(500, 1, users)
    plain = chances(make().fit(log, "y"), later)
    for name, shape in SAME_EVENTS.items():
        rows, weights = shape(log)
        np.testing.assert_allclose(
            chances(make().fit(rows, "y", weights), later), plain, atol=1e-3, err_msg=name
        )


@both
@pytest.mark.parametrize("users", LOGS.values(), ids=LOGS)
@pytest.mark.parametrize("factor", [1.1, 4, 50])
def test_a_class_weight_or_oversampling_only_multiplies_the_odds(make, users, factor):
    log, later = shown(4000, 0, users), shown(500, 1, users)
    wanted = logit(chances(make().fit(log, "y"), later)) + np.log(factor)
    weights = np.where(labels(log), factor, 1)
    np.testing.assert_allclose(make().fit(log, "y", weights).decision_function(later), wanted, atol=0.02)
    if factor == int(factor):
        oversampled = make().fit(repeated(log, weights), "y")
        np.testing.assert_allclose(oversampled.decision_function(later), wanted, atol=0.02)


UNEVEN = {
    "a join": lambda log, rng: (repeated(log, rng.integers(1, 8, len(log))), None),
    "whole weights": lambda log, rng: (log, rng.integers(1, 100, len(log))),
    "lognormal weights": lambda log, rng: (log, rng.lognormal(0, 1, len(log))),
    "sampled negatives": lambda log, rng: (
        log,
        np.where(labels(log), 1, 4 * (rng.random(len(log)) < 0.25)),
    ),
}


@both
@pytest.mark.parametrize("users", LOGS.values(), ids=LOGS)
@pytest.mark.parametrize("shape", UNEVEN.values(), ids=UNEVEN)
def test_uneven_weights_and_copies_cost_little(make, users, shape):
    log, later = shown(8000, 0, users), shown(8000, 1, users)
    rows, weights = shape(log, np.random.default_rng(2))
    assert loss(make().fit(rows, "y", weights), later) < 1.025 * loss(make().fit(log, "y"), later)


@both
def test_weights_that_tell_the_label_reach_no_feature(make):
    log, later = shown(6000, 0), shown(6000, 1)
    weights = np.where(labels(log), np.random.default_rng(2).uniform(2, 6, len(log)), 1)
    plain, weighted = (mh.evaluate(make().fit(log, "y", given), later)["auc"] for given in (None, weights))
    assert weighted > plain - 0.01


@both
@pytest.mark.parametrize("days", [1, 10])
def test_sums_of_billions_of_events_give_each_rate(make, days):
    rng = np.random.default_rng(0)
    rates = expit(rng.normal(-4, 1, 300))
    views = rng.integers(10**4, 10**7, (days, 300))
    clicks = rng.binomial(views, rates)
    ads = np.tile(np.arange(300).astype(str), 2 * days)
    model = make().fit({"ad": ads}, np.repeat([1, 0], views.size), np.r_[clicks, views - clicks].ravel())
    found = chances(model, {"ad": ads[:300]})
    assert np.quantile(np.abs(found / rates - 1), 0.9) < 0.03


def test_a_long_sorted_file_gives_as_good_a_model_as_its_table_on_any_thread_count(tmp_path):
    """It is too long to be fitted in memory, and a cross matters only in its last rows."""
    rng = np.random.default_rng(0)
    columns = {
        name: rng.integers(0, size, 700_000) for name, size in {"a": 3, "b": 3, "user": 400_000}.items()
    }
    columns["y"] = rng.random(700_000) < 0.05 + 0.3 * (columns["a"] == columns["b"])
    table = pa.table(columns)
    pyarrow.parquet.write_table(table[:680_000].sort_by("y"), tmp_path / "log.parquet")
    one, two = (mh.Effects(threads=threads).fit(tmp_path / "log.parquet", "y") for threads in (1, 2))
    same(chances(one, table[680_000:]), chances(two, table[680_000:]))
    assert loss(one, table[680_000:]) < 1.002 * loss(mh.Effects().fit(table[:680_000], "y"), table[680_000:])


def test_lists_come_back_from_the_temporary_file(tmp_path):
    rng = np.random.default_rng(0)
    tags = rng.integers(0, 40, 1_100_000)
    lists = pa.ListArray.from_arrays(np.r_[0, np.cumsum(np.arange(550_000) % 2 * 2 + 1)], tags)
    has_tag = np.logical_or.reduceat(tags < 4, lists.offsets.to_numpy()[:-1])
    table = pa.table({"tags": lists, "y": rng.random(550_000) < 0.1 + 0.5 * has_tag})
    pyarrow.parquet.write_table(table, tmp_path / "log.parquet")
    streamed, held = (mh.Effects().fit(rows, "y") for rows in (tmp_path / "log.parquet", table))
    np.testing.assert_allclose(chances(streamed, table[:500]), chances(held, table[:500]), atol=1e-3)


def crossed(rows, seed, strength):
    rng = np.random.default_rng(seed)
    a, b, price = rng.integers(0, 6, rows), rng.integers(0, 6, rows), rng.uniform(0, 100, rows)
    score = -1 + 0.3 * a + strength * (a == b) - price / 50
    return pa.table(
        {"a": a.astype(str), "b": b.astype(str), "price": price, "y": rng.random(rows) < expit(score)}
    )


@pytest.mark.parametrize("size", [100, 1500])
def test_batches_give_about_the_model_of_one_fit(size):
    log, later = crossed(9000, 0, 2), crossed(9000, 1, 2)
    model = mh.Effects()
    for start in range(0, len(log), size):
        model.partial_fit(log[start : start + size], "y")
    assert "a+b" in model.blocks_["block"].to_pylist()
    assert loss(model, later) < 1.003 * loss(mh.Effects().fit(log, "y"), later)


def test_a_cross_that_comes_after_the_first_fit_is_found():
    model = mh.Effects().fit(crossed(5000, 0, 0), "y")
    assert "a+b" not in model.blocks_["block"].to_pylist()
    for day in range(20):
        model.partial_fit(crossed(500, 1 + day, 2), "y")
    assert model.blocks_["block"].to_pylist().count("a+b") == 1
    later = crossed(9000, 99, 2)
    assert loss(model, later) < 1.015 * loss(mh.Effects().fit(crossed(10_000, 98, 2), "y"), later)


def test_users_who_each_came_once_in_the_first_fit_are_learned_later():
    rng = np.random.default_rng(0)
    rates = rng.choice([0.1, 0.8], 1500)

    def day():
        return {"user": np.arange(1500).astype(str), "y": rng.random(1500) < rates}

    model = mh.Effects().fit(day(), "y")
    for _ in range(12):
        model.partial_fit(day(), "y")
    assert np.corrcoef(chances(model, day()), rates)[0, 1] > 0.9


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_saving_between_batches_changes_no_bit(first):
    log = crossed(6000, 0, 2)
    kept, saved = (getattr(mh.Effects(), first)(log[:1000], "y") for _ in range(2))
    for start in range(1000, 6000, 200):
        kept.partial_fit(log[start : start + 200], "y")
        saved = pickle.loads(pickle.dumps(saved)).partial_fit(log[start : start + 200], "y")
    same(chances(saved, log), chances(kept, log))


def test_a_later_batch_on_another_scale_is_not_taken_for_more_events():
    log, later = shown(6000, 0), shown(6000, 1)
    model = mh.Effects().fit(log[:1000], "y").partial_fit(log[1000:], "y", np.full(5000, 1000))
    assert loss(model, later) < 1.01 * loss(mh.Effects().fit(log, "y"), later)


def test_a_new_id_never_has_the_effect_of_a_known_one():
    """With 32 bits of hash, about thirty of these would."""
    known = np.arange(600_000) // 2
    labels = np.random.default_rng(0).random(600_000) < np.where(known % 2, 0.9, 0.1)
    model = mh.Effects(categorical=["user"]).fit({"user": known}, labels)
    [unknown] = np.unique(chances(model, {"user": np.arange(10**6, 1_450_000)}))
    assert np.mean(chances(model, {"user": known[:1000]}) != unknown) > 0.9


@both
@pytest.mark.parametrize(("values", "new", "near"), [(40, 40, 39), (40, 2.5, 2), (6, 6, 5), (6, 0.5, 0)])
def test_a_new_value_of_a_whole_quantity_is_scored_like_its_neighbours(make, values, new, near):
    rng = np.random.default_rng(0)
    size = rng.integers(0, values, 10_000)
    model = make().fit({"size": size}, rng.random(10_000) < 0.1 + 0.6 * size / values)
    found, wanted = chances(model, {"size": [new, near]})
    assert found == pytest.approx(wanted, abs=0.1)


@both
@pytest.mark.parametrize("spelt", [np.asarray, lambda numbers: numbers.astype(str)], ids=["numbers", "text"])
def test_copies_are_found_beside_a_row_id(make, spelt):
    log, later = shown(4000, 0), shown(4000, 1)
    joined = repeated(log, 4).append_column("id", [spelt(np.arange(16_000))])
    found = loss(make().fit(joined, "y"), later.append_column("id", [spelt(np.arange(16_000, 20_000))]))
    assert found < 1.003 * loss(make().fit(log, "y"), later)


def test_a_weighted_quantity_that_never_repeats_is_no_row_id():
    rng = np.random.default_rng(0)
    cents = rng.choice(10**6, 4000, replace=False)
    log = pa.table({"cents": cents, "shop": cents % 3, "y": rng.random(4000) < 0.1 + 0.8 * (cents > 500_000)})
    assert loss(mh.Effects().fit(log[:3000], "y", rng.lognormal(0, 1, 3000)), log[3000:]) < 0.42
