"""`choose` draws with the chance that it reports, and `evaluate_choices` estimates from such a log."""

import warnings
from collections import Counter

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from scipy.stats import chisquare, norm

SITES, ADS = 6, 4
NAMES = np.array(["a", "b", "c", "d"])
CANDIDATES = pa.table({"ad": [*NAMES, "new"]})
# Each site has an ad that suits it.
RATES = 0.2 + 0.15 * (np.arange(SITES)[:, None] % ADS == np.arange(ADS))
EVEN = np.full((SITES, ADS), 1 / ADS)
GRID = {"site": np.repeat(np.arange(SITES), ADS), "ad": np.tile(NAMES, SITES)}
CHOOSERS = {
    "Effects": mh.Effects,
    "BoostedEffects": mh.BoostedEffects,
    "EffectsRegressor": mh.EffectsRegressor,
    "poisson": lambda: mh.BoostedEffectsRegressor(loss="poisson"),
    "timed": lambda: mh.Effects(time="decision"),
    "Chain": lambda: mh.Chain([mh.CountEncoder()], mh.Effects()),
    "Average": lambda: mh.Average([mh.Effects(), mh.BoostedEffects()]),
}
each_chooser = pytest.mark.parametrize("make", CHOOSERS.values(), ids=CHOOSERS)


def logged(decisions, seed=0, rates=RATES, chances=EVEN, amounts=False):
    """A row for each candidate. Only the chosen ones have a propensity and a label."""
    rng = np.random.default_rng(seed)
    sites = rng.integers(len(rates), size=decisions)
    ads = (rng.random((decisions, 1)) > chances[sites].cumsum(axis=1)[:, :-1]).sum(axis=1)
    clicks = (rng.random(decisions) < rates[sites, ads]) * (rng.exponential(size=decisions) if amounts else 1)
    chosen = (ads[:, None] == np.arange(ADS)).ravel()
    return pa.table(
        {
            "decision": np.repeat(np.arange(decisions), ADS),
            "site": np.repeat(sites, ADS),
            "ad": CANDIDATES["ad"].take(np.tile(np.arange(ADS), decisions)),
            "chosen": chosen,
            "propensity": pa.array(np.repeat(chances[sites, ads], ADS), mask=~chosen),
            "click": pa.array(np.repeat(clicks, ADS), mask=~chosen),
        }
    )


def trained(model, log):
    columns = ["site", "ad", "click", *["decision"] * bool(getattr(model, "time", None))]
    return model.fit(log.filter(log["chosen"]).select(columns), "click")


def changed(log, name, values):
    return log.set_column(log.column_names.index(name), name, [values])


def chances_of(model, context, candidates, **options):
    """Each candidate's propensity, found by drawing until all have come."""
    found = {}
    for seed in range(20_000):
        found.update([model.choose(context, candidates, seed=seed, **options)])
        if len(found) == len(candidates):
            return np.array([found[index] for index in range(len(found))])
    raise AssertionError(f"only {found} were drawn")


@each_chooser
def test_a_propensity_is_the_chance_of_its_choice(make):
    model, context = trained(make(), logged(150)), {"site": 1, "decision": 150}
    draws = Counter(model.choose(context, CANDIDATES, 0.2, seed) for seed in range(3000))
    assert sorted(index for index, _ in draws) == list(range(5))
    chances = np.array([propensity for _, propensity in draws])
    assert chances.sum() == pytest.approx(1, abs=1e-12)
    assert chances.min() >= 0.2 / 5
    assert chisquare(list(draws.values()), 3000 * chances).pvalue > 1e-3
    predicted = model.predict_candidates(context, CANDIDATES)
    assert predicted[max(draws, key=lambda draw: draw[1])[0]] == predicted.max()


@each_chooser
def test_one_candidate_is_certain_and_equal_ones_are_even(make):
    model, context = make(), {"site": 1, "decision": 150}
    assert chances_of(model, context, CANDIDATES) == pytest.approx(0.2)
    trained(model, logged(150))
    assert model.choose(context, {"ad": ["a"]}) == (0, pytest.approx(1))
    assert chances_of(model, context, pa.table({"ad": ["a"] * 3}), floor=0) == pytest.approx(1 / 3)
    assert chances_of(model, context, pa.table({"ad": ["new", "newer"]})) == pytest.approx(1 / 2)
    assert chances_of(model, context, CANDIDATES, floor=1) == pytest.approx(0.2)


def test_a_seed_fixes_the_choice_whatever_holds_the_candidates(tmp_path):
    model = trained(mh.Effects(), logged(150))
    model.save(tmp_path / "model.mh")
    other = mh.load(tmp_path / "model.mh").set_params(threads=1)
    for seed in range(20):
        wanted = model.choose({"site": 1}, CANDIDATES, seed=seed)
        for candidates in (CANDIDATES.to_pandas(), CANDIDATES.to_pydict() | {"site": [1] * 5}):
            assert other.choose({"site": 1}, candidates, seed=seed) == pytest.approx(wanted, rel=1e-6)
        assert other.choose({"site": 1}, CANDIDATES, seed=seed) == wanted
    assert len({model.choose({"site": 1}, CANDIDATES, floor=1) for _ in range(50)}) > 1


def test_the_best_may_be_far_down_a_long_list():
    model = mh.Effects().fit({"ad": ["a", "b"] * 500, "click": [0, 1] * 500}, "click")
    index, propensity = model.choose({}, {"ad": ["a"] * 20_000 + ["b"]}, floor=0)
    assert (index, propensity) == (20_000, pytest.approx(1))


def test_two_candidates_are_drawn_by_the_chance_that_each_is_better():
    rng = np.random.default_rng(0)
    shops, ads = rng.integers(30, size=600), rng.integers(30, size=600)
    spent = rng.normal(size=30)[shops] + rng.normal(0, 0.5, 30)[ads] + rng.normal(size=600)
    model = mh.EffectsRegressor(None, categorical=["shop", "ad"]).fit({"shop": shops, "ad": ads}, spent)
    pair = pa.table(
        {
            "shop": [-1, -1],
            "ad": np.argsort(model.predict_candidates({"shop": -1}, {"ad": range(30)}))[[10, 15]],
        }
    )
    gaps = [np.diff(model.explore(pair, seed=seed))[0] for seed in range(2000)]
    # The deviation is narrowed on purpose.
    wanted = norm.cdf(np.mean(gaps) / (0.35 * np.std(gaps)))
    assert 0.6 < wanted < 0.99
    assert chances_of(model, {}, pair, floor=0)[1] == pytest.approx(wanted, abs=0.02)


def test_only_what_differs_between_candidates_is_a_reason_to_explore():
    rng = np.random.default_rng(0)
    users, ads = rng.integers(300, size=20_000), rng.integers(20, size=20_000)
    spent = rng.normal(0, 3, 300)[users] + 0.05 * ads + rng.normal(size=20_000)
    log = {"user": users.astype(str), "ad": ads.astype(str), "spent": spent}
    model = mh.EffectsRegressor(None, categorical=["user", "ad"]).fit(log, "spent")
    known = pa.table({"ad": ["5", "15"]})
    for candidates in (known, known.append_column("user", [["stranger"] * 2])):
        assert chances_of(model, {"user": "stranger"}, candidates) == pytest.approx([0.025, 0.975])
    assert chances_of(model, {}, known.append_column("user", [["stranger", "other"]]))[0] > 0.3
    # A new ad may be better or worse than ad 10. Ad 1 may beat the new one, but is surely not the best.
    better, worse, new = chances_of(model, {"user": "1"}, pa.table({"ad": ["10", "1", "new"]}))
    assert worse == pytest.approx(0.05 / 3)
    assert min(better, new) > 0.1


def test_choosing_and_learning_find_the_best_ad_of_each_site():
    rng, model, regrets = np.random.default_rng(0), mh.Effects(), []
    rates, candidates = 3 * RATES - 0.5, CANDIDATES[:ADS]
    for batch in range(30):
        sites = rng.integers(SITES, size=100)
        ads = [
            model.choose({"site": site}, candidates, seed=100 * batch + row)[0]
            for row, site in enumerate(sites)
        ]
        model.partial_fit({"site": sites, "ad": NAMES[ads]}, rng.random(100) < rates[sites, ads])
        regrets.append(rates.max() - rates[sites, ads].mean())
    # The floor alone costs 0.017, and the best single ad 0.3.
    assert np.mean(regrets[-10:]) < 0.04


def test_updates_find_the_cross_that_a_policy_hides():
    # Each site likes one ad, and the policy has nearly always shown the first.
    liked = np.arange(40) % 2
    rates = np.where(liked[:, None] == np.arange(ADS), 0.6, 0.15)
    found = []
    for seed in range(10):
        log = logged(1500, seed, rates, np.tile([0.955, 0.015, 0.015, 0.015], (40, 1)))
        shown = log.filter(log["chosen"]).select(["site", "ad", "click"])
        model = mh.Effects(categorical=["site"]).partial_fit(shown, "click")
        found.append("site+ad" in model.blocks_["block"].to_pylist())
    assert sum(found) >= 8


@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"floor": -0.1}, ValueError, "floor must be a share from 0 to 1"),
        ({"floor": 5}, ValueError, "floor must be a share from 0 to 1"),
        ({"floor": np.nan}, ValueError, "floor must be a share from 0 to 1"),
        ({"floor": "0.1"}, TypeError, "floor must be a number"),
        ({"seed": -1}, ValueError, "seed must be"),
        ({"candidates": CANDIDATES[:0]}, ValueError, "no candidates"),
        ({"candidates": {"ad": []}}, ValueError, "no candidates"),
        ({"context": [1]}, TypeError, "must be a dict"),
    ],
)
def test_a_bad_request_is_refused(is_fitted, arguments, error, words):
    model = trained(mh.Effects(), logged(150)) if is_fitted else mh.Effects()
    with pytest.raises(error, match=words):
        model.choose(**{"context": {"site": 1}, "candidates": CANDIDATES} | arguments)


def test_a_model_that_cannot_choose_says_why():
    log = logged(150)
    with pytest.raises(ValueError, match="no column 'site'"):
        trained(mh.Effects(), log).choose({}, CANDIDATES)
    with pytest.raises(ValueError, match="none of the model's columns"):
        trained(mh.Effects(), log).choose({"site": 1, "ad": "a"}, pa.table({"other": [1]}))
    with pytest.raises(TypeError, match="FTRL cannot choose"):
        trained(mh.Chain([mh.CountEncoder()], mh.FTRL()), log).choose({"site": 1}, CANDIDATES)
    many = mh.Effects().fit(log.select(["ad", "site"]), "site")
    with pytest.raises(ValueError, match="6 classes cannot choose"):
        many.choose({}, CANDIDATES)
    with pytest.raises(ValueError, match="6 classes cannot choose"):
        mh.evaluate_choices(many, log)


@pytest.fixture(scope="module")
def model():
    return trained(mh.Effects(), logged(3000, seed=1))


def best_shares(model):
    """For each site, the model's chance of each ad."""
    predicted = model.predict_candidates({}, GRID).reshape(SITES, ADS)
    is_best = predicted == predicted.max(axis=1, keepdims=True)
    return is_best / is_best.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("columns", [["site", "ad"], ["site"]], ids=["one best", "all tie"])
def test_the_value_is_the_doubly_robust_formula(columns):
    log, earlier = logged(1000), logged(3000, seed=1)
    model = mh.Effects().fit(earlier.filter(earlier["chosen"]).select([*columns, "click"]), "click")
    frame = log.to_pandas().assign(predicted=model.predict_proba(log)[:, 1])
    frame["best"] = frame.groupby("decision").predicted.transform("max")
    is_best = frame.predicted == frame.best
    frame["weight"] = is_best / is_best.groupby(frame.decision).transform("sum") / frame.propensity
    rows = frame[frame.chosen]
    found = mh.evaluate_choices(model, log)
    assert found["value"] == pytest.approx((rows.best + rows.weight * (rows.click - rows.predicted)).mean())
    assert found["low"] < found["value"] < found["high"]
    assert (found["logged"], found["decisions"]) == (pytest.approx(rows.click.mean()), 1000)
    assert found["effective_decisions"] == pytest.approx(rows.weight.sum() ** 2 / (rows.weight**2).sum())


def test_a_log_gives_the_same_in_any_form(model, tmp_path):
    log = logged(1000)
    filled = log
    for name in ("propensity", "click"):
        filled = changed(filled, name, np.repeat(log[name].drop_null(), ADS))
    pyarrow.csv.write_csv(log, tmp_path / "log.csv")
    pyarrow.parquet.write_table(log[:1001], tmp_path / "1.parquet")
    pyarrow.parquet.write_table(log[1001:], tmp_path / "2.parquet")
    forms = [
        filled,
        log.to_pandas(),
        log.to_reader(),
        log.take(np.random.default_rng(0).permutation(len(log))),
        changed(log, "chosen", log["chosen"].cast("int8")),
        changed(log, "decision", [f"id-{number}" for number in log["decision"].to_pylist()]),
        tmp_path / "log.csv",
        str(tmp_path / "*.parquet"),
    ]
    wanted = mh.evaluate_choices(model, log, "click")
    for form in forms:
        assert mh.evaluate_choices(model, form, "click") == pytest.approx(wanted)
    assert mh.evaluate_choices(model, log.drop_columns("click"), log["click"]) == wanted
    assert mh.evaluate_choices(mh.Effects(), tmp_path / "log.csv", "click") == pytest.approx(
        mh.evaluate_choices(mh.Effects(), log, "click"), rel=0.1
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the model foresees")
@pytest.mark.parametrize(
    ("decisions", "scale", "least", "amounts", "widest"),
    [
        (1000, 1, 0.25, False, 0.14),
        (2000, 0.02, 0.25, False, 0.022),
        (4000, 1, 0.0125, False, 0.3),
        (4000, 0.03, 0.0125, False, 0.12),
        (4000, 0.3, 0.02, True, 0.5),
    ],
    ids=["plain", "rare", "skewed", "rare and skewed", "skewed amounts"],
)
def test_the_interval_holds_the_true_value(decisions, scale, least, amounts, widest):
    # The model has learned another world, so its own predictions are no guide.
    kind = mh.EffectsRegressor if amounts else mh.Effects
    model = trained(kind(), logged(5000, seed=1000, rates=scale * (2 * RATES - 0.3), amounts=amounts))
    rates = scale * RATES * np.linspace(0.5, 1.5, SITES)[:, None]
    chances = np.tile([1 - 3 * least, least, least, least], (SITES, 1))
    truth = (best_shares(model) * rates).sum(axis=1).mean()
    found = [
        mh.evaluate_choices(model, logged(decisions, seed, rates, chances, amounts)) for seed in range(200)
    ]
    values, lows, highs = np.array([[each["value"], each["low"], each["high"]] for each in found]).T
    assert np.mean((lows <= truth) & (truth <= highs)) >= 0.9
    assert values.mean() == pytest.approx(truth, abs=3 * values.std() / np.sqrt(200))
    assert np.mean(highs - lows) < widest


def test_a_model_that_has_learned_the_log_is_warned_of_and_an_unfitted_one_is_fair(model):
    # Sites differ, and so does each one's best ad, but each is seen only a few times.
    rates = np.random.default_rng(0).uniform(0.05, 0.6, (300, ADS))
    log = logged(4000, 0, rates, np.full(rates.shape, 1 / ADS))
    unfitted = mh.Effects([["site", "ad"]], categorical=["site"])
    with warnings.catch_warnings(action="error"):
        mh.evaluate_choices(model, logged(4000))
        fair = mh.evaluate_choices(unfitted, log, "click")
    assert not hasattr(unfitted, "classes_")
    learned = trained(unfitted, log)
    with pytest.warns(UserWarning, match="has learned them"):
        flattered = mh.evaluate_choices(learned, log)
    grid = {"site": np.repeat(np.arange(300), ADS), "ad": np.tile(NAMES, 300)}
    truth = rates[np.arange(300), learned.predict_proba(grid)[:, 1].reshape(300, ADS).argmax(axis=1)].mean()
    assert fair["low"] < truth < fair["high"] < flattered["low"]


def with_cell(name, value, is_chosen=True):
    """Changes a row of decision 7."""

    def change(log):
        cells = log[name].to_pylist()
        cells[7 * ADS + log["chosen"][7 * ADS :].to_pylist().index(is_chosen)] = value
        return changed(log, name, cells)

    return change


def with_propensities(factor):
    return lambda log: changed(log, "propensity", factor * log["propensity"].to_numpy())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        *(
            (with_cell("propensity", bad), "decision 7 has the propensity")
            for bad in (0, -1, 1.5, None, np.inf)
        ),
        (with_cell("chosen", False), "decision 7 has 0 chosen rows"),
        (with_cell("chosen", True, is_chosen=False), "decision 7 has 2 chosen rows"),
        (lambda log: changed(log, "chosen", log["site"]), "which takes true or false"),
        (with_cell("click", None), "decision 7 has no label"),
        (with_cell("click", 2), "2"),
        (with_cell("decision", None), "'decision' has a missing value"),
        (lambda log: log.drop_columns("propensity"), "no column 'propensity'"),
        (lambda log: log.drop_columns("site"), "no column 'site'"),
        (lambda log: log[:0], "no rows"),
        (lambda log: log[: 40 * ADS], "too few effective decisions"),
        (with_propensities(2), "too little overlap"),
        (with_propensities(0.5), "propensities are too low"),
        (lambda _: logged(1000, chances=np.eye(ADS)[[0] * SITES]), "too little overlap"),
    ],
)
def test_a_log_that_cannot_support_an_estimate_is_refused(model, change, words):
    with pytest.raises(ValueError, match=words):
        mh.evaluate_choices(model, change(logged(1000)))


@pytest.mark.parametrize(("no", "yes"), [("no", "yes"), ("-1", "+1"), (False, True), ("skip", "click")])
def test_the_best_class_is_sought_or_the_words_are_refused(no, yes):
    model = mh.Effects().fit({"ad": ["a", "b"] * 500, "y": [no, yes] * 500}, "y")
    if yes != "click":
        assert model.choose({}, {"ad": ["a", "b"]}, floor=0)[0] == 1
        return
    with pytest.raises(ValueError, match="do not say which is the best"):
        model.choose({}, {"ad": ["a", "b"]})


def test_a_column_that_only_chosen_rows_have_is_refused():
    log = logged(300, 0, np.full((2, ADS), 0.3), np.full((2, ADS), 1 / ADS))
    log = log.append_column("dwell", [np.where(log["chosen"], 1.0, np.nan)])
    with pytest.raises(ValueError, match="'dwell' has values only on chosen rows"):
        mh.evaluate_choices(mh.Effects(), log, "click")
