"""The effects models with `time=`, and the boosted ones as they learn on."""

import pickle

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from scipy.stats import norm
from zoo import same

DAY = 86_400
START = np.datetime64("2026-01-01", "s")
both = pytest.mark.parametrize("make", [mh.Effects, mh.BoostedEffects])


def wandering(days, rows_a_day, seed, drift=1.0):
    """Each shop's score wanders, over about five days, and the whole log's jumps. Also the true scores."""
    rng = np.random.default_rng(seed)
    levels = np.zeros((days, 8))
    for day in range(days):
        levels[day] = 0.8 * levels[day - 1] + 0.6 * rng.normal(0, 0.4, 8)
    levels += np.repeat(rng.normal(0, 0.25, days), 15)[:days, None]
    seconds = np.sort(rng.integers(0, days * DAY, days * rows_a_day))
    shop, offer = rng.integers(0, 8, len(seconds)), rng.integers(0, 40, len(seconds))
    scores = -0.6 + rng.normal(0, 0.4, 40)[offer] + drift * levels[seconds // DAY, shop]
    columns = {"at": START + seconds, "shop": shop.astype(str), "offer": offer.astype(str)}
    return pa.table(columns | {"y": rng.normal(scores) > 0}), scores


def loss(model, rows):
    return mh.evaluate(model, rows)["log_loss"]


def nightly(
    model,
    log,
    first,
    rows_a_day,
    answer=lambda model, rows: model.predict_proba(rows)[:, 1],
    shaped=lambda rows: rows,
):
    """Each later day's answers, from the days before it."""
    model.fit(shaped(log[:first]), "y")
    answers = []
    for start in range(first, len(log), rows_a_day):
        answers.append(answer(model, log[start : start + rows_a_day]))
        model.partial_fit(shaped(log[start : start + rows_a_day]), "y")
    return np.concatenate(answers)


def error(chances, scores):
    return np.mean((chances - norm.cdf(scores[-len(chances) :])) ** 2)


@both
def test_a_month_at_a_new_rate_is_followed_and_a_stale_model_falls_back(make):
    rng = np.random.default_rng(0)
    day = np.arange(60_000) / 200
    log = pa.table(
        {
            "day": day,
            "shop": rng.integers(0, 5, 60_000).astype(str),
            "y": rng.random(60_000) < np.where(day < 270, 0.1, 0.3),
        }
    )
    model = make(time="day").fit(log, "y")
    tomorrow, years_on = model.predict_proba({"day": [301, 3000], "shop": ["1", "1"]})[:, 1]
    assert tomorrow == pytest.approx(0.3, abs=0.04)
    assert 0.1 < years_on < 0.25


@both
def test_a_drift_that_starts_after_the_fit_is_followed(make):
    rng = np.random.default_rng(0)
    day = np.arange(44_000) / 200
    log = pa.table(
        {"day": day, "x": rng.random(44_000), "y": rng.random(44_000) < np.where(day < 200, 0.1, 0.3)}
    )
    assert nightly(make(time="day"), log, 40_000, 200)[-1000:].mean() == pytest.approx(0.3, abs=0.04)


@both
def test_one_values_late_jump_is_found_among_many_columns(make):
    log = mh.datasets.clicks(52_000).drop_columns(["hour"])
    is_hit = log["site_category"].to_numpy() == log["site_category"][0].as_py()
    has_jumped = is_hit & (np.arange(52_000) > 41_000)
    y = log["click"].to_numpy() | (has_jumped & (np.random.default_rng(1).random(52_000) < 0.3))
    log = log.drop("click").append_column("second", [np.arange(52_000)])
    chances = make(time="second").fit(log[:50_000], y[:50_000]).predict_proba(log[50_000:])[:, 1]
    assert chances[is_hit[50_000:]].mean() == pytest.approx(y[has_jumped].mean(), abs=0.1)


@both
def test_wandering_rates_are_predicted_far_better_than_without_time(make):
    log, scores = wandering(100, 300, 0)
    timed, plain = (error(nightly(make(time=time), log, 24_000, 300), scores) for time in ("at", None))
    assert timed < 0.7 * plain


@both
@pytest.mark.parametrize("rare", [False, True])
def test_where_nothing_drifts_nothing_is_lost(make, rare):
    log, scores = wandering(100, 300, 0, drift=0)
    if rare:
        log = log.drop("y").append_column("y", [np.random.default_rng(0).normal(scores - 2) > 0])
    timed, plain = make(time="at").fit(log[:20_000], "y"), make().fit(log[:20_000], "y")
    assert loss(timed, log[20_000:]) < 1.003 * loss(plain, log[20_000:])


def test_intervals_cover_the_true_rates_fresh_and_stale():
    fresh, stale = [], []
    for seed in range(4):
        log, scores = wandering(150, 200, seed)
        rates = norm.cdf(scores[24_000:])
        for covered, (low, high) in [
            (fresh, nightly(mh.Effects(time="at"), log, 24_000, 200, mh.Effects.predict_interval).T),
            (stale, mh.Effects(time="at").fit(log[:24_000], "y").predict_interval(log[24_000:]).T),
        ]:
            covered.append((low <= rates) & (rates <= high))
    assert 0.85 <= np.mean(fresh) <= 0.95
    assert 0.85 <= np.mean(stale) <= 0.95


@pytest.mark.parametrize("boosted", [False, True])
@pytest.mark.parametrize("label", ["number", "count", "class"])
def test_every_label_follows_its_drift(label, boosted):
    log, scores = wandering(80, 200, 0)
    rng = np.random.default_rng(0)
    noisy = rng.normal(scores)
    y = {
        "number": 50 + 9 * noisy,
        "count": rng.poisson(np.exp(scores)),
        "class": np.digitize(noisy, [-1, 0]),
    }[label]
    log = log.drop("y").append_column("y", [y])
    if label == "class":
        make, settings = mh.BoostedEffects if boosted else mh.Effects, {}
        truth, answer = norm.cdf(scores), lambda model, rows: model.predict_proba(rows)[:, 2]
    else:
        make = mh.BoostedEffectsRegressor if boosted else mh.EffectsRegressor
        settings = {"loss": "poisson" if label == "count" else "squared"}
        truth, answer = np.exp(scores) if label == "count" else 50 + 9 * scores, make.predict
    timed = nightly(make(time="at", **settings), log, 13_000, 200, answer)
    plain = nightly(make(**settings), log.drop("at"), 13_000, 200, answer)
    assert np.mean((timed - truth[13_000:]) ** 2) < 0.75 * np.mean((plain - truth[13_000:]) ** 2)


@both
def test_the_order_of_the_rows_and_their_copies_change_nothing(make):
    log, _ = wandering(60, 200, 0)
    shuffled = log.take(np.random.default_rng(0).permutation(3 * len(log)) // 3)
    wanted = make(time="at").fit(log, "y").predict_proba(log[-300:])
    np.testing.assert_allclose(
        make(time="at").fit(shuffled, "y").predict_proba(log[-300:]), wanted, atol=1e-3
    )


@both
def test_late_rows_ties_and_wrong_clocks_cost_little(make):
    log, scores = wandering(100, 300, 0)
    rng = np.random.default_rng(0)

    def untidy(rows):
        times = rows["at"].to_numpy().astype("datetime64[h]").astype("datetime64[s]")
        off = rng.choice(
            [0, -3 * DAY, 40 * DAY, 30_000 * DAY, -20_000 * DAY],
            len(rows),
            p=[0.974, 0.02, 0.002, 0.002, 0.002],
        )
        return rows.set_column(0, "at", [times + off]).take(rng.permutation(len(rows)))

    tidy = error(nightly(make(time="at"), log, 24_000, 300), scores)
    assert error(nightly(make(time="at"), log, 24_000, 300, shaped=untidy), scores) < 1.15 * tidy


@both
def test_a_model_that_starts_from_one_row_ends_as_good_as_a_fit(make):
    log, scores = wandering(60, 200, 0)
    model = make(time="at")
    for start, end in zip([0, 1, *range(200, 10_000, 200)], [1, *range(200, 10_001, 200)], strict=True):
        model.partial_fit(log[start:end], "y")
    fitted = make(time="at").fit(log[:10_000], "y")
    grown, whole = (
        error(each.predict_proba(log[10_000:10_600])[:, 1], scores[:10_600]) for each in (model, fitted)
    )
    assert grown < 1.2 * whole


@pytest.mark.parametrize(
    ("make", "time"), [(mh.Effects, "at"), (mh.BoostedEffects, "at"), (mh.BoostedEffects, None)]
)
def test_saving_between_updates_and_the_thread_count_change_no_bit(make, time):
    log, _ = wandering(40, 200, 0)
    kept, saved = (make(time=time, threads=threads).fit(log[:5000], "y") for threads in (1, 3))
    for start in range(5000, 8000, 500):
        kept.partial_fit(log[start : start + 500], "y")
        saved = pickle.loads(pickle.dumps(saved)).partial_fit(log[start : start + 500], "y")
    same(saved.predict_proba(log), kept.predict_proba(log))


@both
def test_a_row_with_no_time_is_refused_and_changes_nothing(make):
    log, _ = wandering(10, 100, 0)
    model = make(time="at").fit(log, "y")
    before = model.predict_proba(log)
    broken = log.set_column(0, "at", [pa.array(log["at"].to_numpy(), mask=np.arange(1000) == 700)])
    for call in (
        lambda: model.fit(broken, "y"),
        lambda: model.partial_fit(broken, "y"),
        lambda: model.predict(broken),
    ):
        with pytest.raises(ValueError, match=r"'at'.*700.*the time is missing"):
            call()
    same(model.predict_proba(log), before)
    with pytest.raises(ValueError, match="'name'"):
        make(time="name").fit(log.append_column("name", [["a"] * 1000]), "y")


@both
def test_blocks_and_explanations_show_what_moves(make):
    log, _ = wandering(100, 300, 0)
    model = make(time="at").fit(log, "y")
    fading = {
        row["block"]: sum(life["variance"] for life in row["lifetimes"]) for row in model.blocks_.to_pylist()
    }
    assert fading["shop"] > 0.08 > 4 * fading["offer"]
    parts = model.explain(log[-50:])
    np.testing.assert_allclose(np.sum(parts.columns, axis=0), model.decision_function(log[-50:]), atol=1e-4)


def thresholds(rows, seed, flipped=False):
    rng = np.random.default_rng(seed)
    x, z, user = rng.random(rows), rng.random(rows), rng.integers(0, 3000, rows)
    scores = (
        -1 + 2 * (((x > 0.37) & (z < 0.81)) != flipped) + np.random.default_rng(7).normal(0, 0.5, 3000)[user]
    )
    return pa.table({"x": x, "z": z, "user": user.astype(str), "y": rng.normal(scores) > 0})


def test_a_rare_value_that_begins_to_matter_is_learned_from_few_rows():
    rng = np.random.default_rng(0)
    at = np.arange(2200)
    is_warm = rng.random(len(at)) < np.where(at < 2000, 0.002, 0.3)
    columns = {"at": at, "lead": np.where(is_warm, "warm", "cold"), "city": rng.integers(0, 5, len(at))}
    log = pa.table(columns | {"y": rng.random(len(at)) < np.where(is_warm & (at >= 2000), 0.8, 0.1)})
    model = mh.Effects(time="at").fit(log[:2000], "y")
    for first in range(2000, 2200, 20):
        model.partial_fit(log[first : first + 20], "y")
    warm, cold = model.predict_proba({"at": [2200] * 2, "lead": ["warm", "cold"], "city": [0, 0]})[:, 1]
    assert warm > 0.65
    assert cold < 0.17


def test_trees_learn_nothing_from_the_rest_of_a_visit():
    # Visits of three rows often buy, and those of two seldom do. Folds would show a row its visit's length.
    rng = np.random.default_rng(0)
    lengths = rng.integers(2, 4, 4000)
    visit = np.repeat(np.arange(len(lengths)), lengths)
    step = np.arange(len(visit)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    bought = np.where(lengths[visit] == 3, rng.random(len(visit)) < 0.5, rng.random(len(visit)) < 0.02)
    log = pa.table({"at": np.arange(len(visit)), "visit": visit.astype(str), "page": step % 2, "y": bought})
    losses = [
        loss(make(time="at").fit(log[:8000], "y"), log[8000:]) for make in (mh.Effects, mh.BoostedEffects)
    ]
    assert losses[1] < 1.01 * losses[0]


def test_boosted_batches_give_about_the_model_of_one_fit():
    log, later = thresholds(12_000, 0), thresholds(12_000, 1)
    model = mh.BoostedEffects()
    for start in range(0, 12_000, 400):
        model.partial_fit(log[start : start + 400], "y")
    assert loss(model, later) < 1.01 * loss(mh.BoostedEffects().fit(log, "y"), later)
    assert loss(model, later) < 0.99 * loss(mh.Effects().fit(log, "y"), later)


@pytest.mark.slow
def test_trees_are_renewed_once_the_rows_are_too_many_to_keep():
    model, later = mh.BoostedEffects().fit(thresholds(140_000, 0), "y"), thresholds(20_000, 99, True)
    for day in range(16):
        model.partial_fit(thresholds(5000, 1 + day, True), "y")
        if day == 3:
            model = pickle.loads(pickle.dumps(model))
    # Most of its rows followed the opposite rule, which the effects' sums still hold.
    assert loss(model, later) < 1.02 * loss(mh.BoostedEffects().fit(thresholds(40_000, 1, True), "y"), later)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "time"), [(mh.Effects, "at"), (mh.BoostedEffects, "at"), (mh.BoostedEffects, None)]
)
def test_a_long_unsorted_file_gives_as_good_a_model_as_its_table(make, time, tmp_path):
    log = wandering(200, 3500, 0)[0] if time else thresholds(700_000, 0)
    past, later = log[:-7000], log[-7000:]
    pyarrow.parquet.write_table(
        past.take(np.random.default_rng(0).permutation(len(past))), tmp_path / "log.parquet"
    )
    streamed, held = (
        loss(make(time=time).fit(rows, "y"), later) for rows in (tmp_path / "log.parquet", past)
    )
    assert streamed < 1.005 * held
