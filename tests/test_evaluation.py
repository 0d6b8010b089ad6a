"""Judging predictions of numbers, of counts with an exposure, and of more than two classes."""

import html
import json

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from click.testing import CliRunner
from manyhot._cli.commands import cli
from matplotlib.figure import Figure
from scipy.special import softmax
from sklearn import metrics
from sklearn.model_selection import cross_val_score

# Names that a page or a formula would swallow, in their sorted order.
CLASSES = np.array(["$a^$", "<b>", "_c", "d"])


def rows_of(count, seed):
    """Labels of three kinds, which follow `shop` and not `noise`; and the classes' true probabilities."""
    rng = np.random.default_rng(seed)
    shop, years = rng.integers(0, 8, count), rng.uniform(0.1, 2, count)
    scores = np.random.default_rng(0).normal(0, 1.2, (8, 4))[shop]
    table = {
        "shop": [f"shop {code}" for code in shop],
        "noise": rng.integers(0, 3, count),
        "kind": CLASSES[(scores + rng.gumbel(size=scores.shape)).argmax(axis=1)],
        "price": 30_000 + 10_000 * (scores[:, 0] + rng.normal(size=count)),
        "claims": rng.poisson(years * np.exp(scores[:, 1])),
        "years": years,
    }
    return pa.table(table), softmax(scores, axis=1)


TRAIN, _ = rows_of(3000, seed=1)
TEST, CHANCES = rows_of(2000, seed=2)
KIND, PRICE, CLAIMS, YEARS = (TEST[name].to_numpy() for name in ("kind", "price", "claims", "years"))
WEIGHTS = np.random.default_rng(0).random(len(TEST))


def training(*targets):
    return TRAIN.select(["shop", "noise", *targets])


@pytest.fixture(scope="module", params=[mh.Effects, mh.BoostedEffects])
def classifier(request):
    return request.param().fit(training("kind"), "kind")


@pytest.fixture(scope="module", params=[mh.EffectsRegressor, mh.BoostedEffectsRegressor])
def regressor(request):
    return request.param().fit(training("price"), "price")


@pytest.fixture(scope="module", params=[mh.EffectsRegressor, mh.BoostedEffectsRegressor, mh.FMRegressor])
def counter(request):
    return request.param(loss="poisson").fit(training("claims", "years"), "claims", exposure="years")


@pytest.fixture
def ax():
    return Figure().subplots()


def overall(found):
    return {name: value for name, value in found.items() if name != "by_class"}


def votes():
    """A forest's probabilities: full of ties and zeros."""
    return np.random.default_rng(0).multinomial(10, CHANCES) / 10


@pytest.mark.parametrize("chances", [CHANCES, votes()], ids=["smooth", "tied"])
def test_the_figures_of_many_classes_equal_scikit_learns(chances):
    found = mh.evaluate(chances, KIND, sample_weight=WEIGHTS)
    weighted = {"sample_weight": WEIGHTS}
    chosen, one_hot = CLASSES[chances.argmax(axis=1)], KIND[:, None] == CLASSES
    rates = np.average(one_hot, axis=0, weights=WEIGHTS)
    # The two clip a probability of 0 a little differently.
    assert found["log_loss"] == pytest.approx(
        metrics.log_loss(KIND, chances, **weighted), rel=0.02 * (chances == 0).any()
    )
    wanted = {
        "log_loss": found["log_loss"],
        "auc": metrics.roc_auc_score(KIND, chances, multi_class="ovr", **weighted),
        "average_precision": metrics.average_precision_score(one_hot, chances, **weighted),
        "normalized_entropy": found["log_loss"] / -(rates @ np.log(rates)),
        "accuracy": metrics.accuracy_score(KIND, chosen, **weighted),
        "balanced_accuracy": metrics.balanced_accuracy_score(KIND, chosen, **weighted),
        "rows": 2000,
    }
    assert overall(found) == pytest.approx(wanted)
    classes = pa.Table.from_pylist(found["by_class"]).to_pydict()
    assert classes["class"] == CLASSES.tolist()
    assert classes["rate"] == pytest.approx(rates)
    assert classes["calibration"] == pytest.approx(np.average(chances, axis=0, weights=WEIGHTS) / rates)
    assert classes["auc"] == pytest.approx(metrics.roc_auc_score(one_hot, chances, average=None, **weighted))
    assert classes["precision"] == pytest.approx(
        metrics.precision_score(KIND, chosen, average=None, **weighted)
    )
    assert classes["recall"] == pytest.approx(metrics.recall_score(KIND, chosen, average=None, **weighted))


def test_plain_numbers_are_told_from_probabilities():
    guesses = PRICE + np.random.default_rng(0).normal(0, 5000, len(PRICE))
    for given in (guesses, guesses.tolist(), guesses[:, None]):
        assert mh.evaluate(given, PRICE)["rmse"] == pytest.approx(
            metrics.root_mean_squared_error(PRICE, guesses)
        )
    is_dear, coins = PRICE > 30_000, np.full(len(PRICE), 0.5)
    assert mh.evaluate(coins, is_dear)["log_loss"] == pytest.approx(np.log(2))
    assert mh.evaluate(coins, is_dear, loss="squared")["rmse"] == 0.5


def test_labels_far_from_zero_keep_their_digits():
    assert mh.evaluate(1e12 + np.array([1, 2, 6]), 1e12 + np.array([1, 2, 3]))["mae"] == 1


def test_plain_rates_are_multiplied_by_the_exposure():
    rates = np.full(len(TEST), CLAIMS.sum() / YEARS.sum())
    wanted = pytest.approx(metrics.mean_poisson_deviance(CLAIMS, rates * YEARS))
    assert mh.evaluate(rates, TEST, "claims", exposure="years")["poisson_deviance"] == wanted
    assert mh.evaluate(rates, CLAIMS, exposure=YEARS)["poisson_deviance"] == wanted
    assert mh.evaluate(rates * YEARS, CLAIMS, loss="poisson")["poisson_deviance"] == wanted
    with pytest.warns(UserWarning, match="divide them by it"):
        mh.evaluate(rates * YEARS, CLAIMS, exposure=YEARS)


def test_a_row_with_no_exposure_counts_for_nothing():
    found = mh.evaluate([1.0, 2.0, 9.0], [1, 2, 0], exposure=[1, 1, 0])
    assert (found["poisson_deviance"], found["mean"]) == pytest.approx((0, 1.5))


def test_named_classes_may_come_in_any_order_and_be_absent():
    has_three = KIND != "d"
    found = mh.evaluate(CHANCES[has_three, ::-1], KIND[has_three], classes=CLASSES[::-1])
    assert found["log_loss"] == pytest.approx(
        metrics.log_loss(KIND[has_three], CHANCES[has_three], labels=CLASSES)
    )
    absent, *present = found["by_class"]
    assert (absent["class"], absent["rate"], absent["auc"]) == ("d", 0, None)
    assert found["auc"] == pytest.approx(np.mean([each["auc"] for each in present]))


THIRDS = np.full((3, 3), 1 / 3)
REFUSED = {
    "a class is absent": (THIRDS, ["a", "b", "a"], {}, "3 column.*2 classes in the test rows.*classes="),
    "too few columns": (np.full((3, 2), 0.5), [1, 2, 3], {}, "2 column.*3 classes"),
    "one column": ([0.1, 0.2, 0.3], ["a", "b", "c"], {}, "1 column.*3 classes"),
    "too few rows": (THIRDS[:2], [1, 2, 3], {}, r"shape \(2, 3\).*3 test rows"),
    "three axes": (THIRDS[..., None], [1, 2, 3], {}, "shape"),
    "ragged rows": ([[0.5, 0.5], [1.0], [1.0]], [0, 1, 0], {}, "as many for each row"),
    "chosen classes": (np.array(["a", "b", "c"]), ["a", "b", "c"], {}, "no classes"),
    "a wrong sum": (THIRDS * [[1], [2], [1]], [1, 2, 3], {}, "row 1 sum to 2"),
    "logits": (np.log(THIRDS), [1, 2, 3], {}, "not logits"),
    "a missing probability": (THIRDS * np.nan, [1, 2, 3], {}, "NaN"),
    "a missing number": ([1.0, np.nan, 2.0], [1, 2, 3], {}, "row 1 is NaN"),
    "an unnamed class": (THIRDS, ["a", "b", "z"], {"classes": ["a", "b", "c"]}, "z"),
    "columns of numbers": (THIRDS, [1, 2, 3], {"loss": "squared"}, "a regressor's have one"),
    "a negative rate": ([1.0, -1.0], [1, 2], {"loss": "poisson"}, "row 1 is -1"),
    "a negative count": ([1.0, 1.0], [1, -2], {"loss": "poisson"}, "row 1: the label is -2"),
    "a claim with no exposure": ([1.0, 1.0], [1, 2], {"exposure": [1, 0]}, "row 1.*exposure"),
    "an exposure of classes": (THIRDS, [1, 2, 3], {"exposure": [1, 1, 2], "loss": "logistic"}, "exposure"),
    "no such loss": ([1.0], [1], {"loss": "huber"}, "loss must be one of"),
    "no weight": ([1.0, 2.0], [0, 1], {"sample_weight": [0, 0], "loss": "squared"}, "no rows"),
}


@pytest.mark.parametrize(("predictions", "labels", "options", "message"), REFUSED.values(), ids=REFUSED)
def test_predictions_that_cannot_be_judged_are_refused(predictions, labels, options, message):
    with pytest.raises(ValueError, match=message):
        mh.evaluate(predictions, labels, **options)


def assert_paired(found, metric, gaps):
    assert found[f"{metric}_difference"] == pytest.approx(gaps.mean(), rel=1e-5)
    width = found[f"{metric}_difference_high"] - found[f"{metric}_difference_low"]
    assert width == pytest.approx(2 * 1.96 * gaps.std() / len(gaps) ** 0.5, rel=0.15)


def test_the_bootstrap_of_classes_is_that_of_the_paired_rows():
    found = mh.evaluate(CHANCES, KIND, against=np.full_like(CHANCES, 0.25))
    assert_paired(found, "log_loss", -np.log(4 * CHANCES[KIND[:, None] == CLASSES]))
    assert_paired(found, "accuracy", 1.0 * (CLASSES[CHANCES.argmax(axis=1)] == KIND) - (CLASSES[0] == KIND))
    assert found["auc_difference"] == pytest.approx(found["auc"] - 0.5)
    assert 0 < found["auc_difference_low"] < found["auc_difference"] < found["auc_difference_high"]


def test_the_bootstrap_of_numbers_is_that_of_the_paired_rows():
    ours, theirs = YEARS * CLAIMS.mean(), np.full(len(TEST), 2.0)
    found = mh.evaluate(ours, CLAIMS, against=theirs)
    assert_paired(found, "mse", (ours - CLAIMS) ** 2 - (theirs - CLAIMS) ** 2)
    assert_paired(found, "mae", abs(ours - CLAIMS) - abs(theirs - CLAIMS))
    assert found["rmse_difference"] == pytest.approx(found["rmse"] - mh.evaluate(theirs, CLAIMS)["rmse"])
    found = mh.evaluate(ours, CLAIMS, against=theirs, loss="poisson")
    assert_paired(found, "poisson_deviance", 2 * (CLAIMS * np.log(theirs / ours) + ours - theirs))


def test_a_classifier_is_judged_as_its_probabilities_are(classifier):
    chances = classifier.predict_proba(TEST)
    assert overall(mh.evaluate(classifier, TEST)) == pytest.approx(overall(mh.evaluate(chances, KIND)))
    assert mh.evaluate(classifier, TEST, against=CHANCES)["log_loss_difference"] < 0.03
    # The model tells the classes that these rows lack.
    has_two = KIND > "<b>"
    for sides in ((classifier, chances[has_two]), (chances[has_two], classifier)):
        found = mh.evaluate(sides[0], TEST.filter(has_two), against=sides[1])
        assert found["log_loss_difference_high"] == pytest.approx(0, abs=1e-9)


def test_a_segment_has_the_figures_of_its_own_rows(classifier):
    for row in mh.evaluate(classifier, TEST, by="kind", against=CHANCES).to_pylist():
        own = row.pop("kind") == KIND
        assert row == overall(mh.evaluate(classifier, TEST.filter(own), against=CHANCES[own]))
        assert row["auc"] is row["auc_difference"] is None


def test_counts_are_judged_with_the_exposure_of_the_fit(counter):
    rates = counter.predict(TEST)
    found = mh.evaluate(counter, TEST, against=rates)
    assert found["poisson_deviance"] == pytest.approx(metrics.mean_poisson_deviance(CLAIMS, rates * YEARS))
    assert found["poisson_deviance_difference_high"] == pytest.approx(0, abs=1e-9)
    assert found["calibration"] == pytest.approx(1, abs=0.08)
    doubled = mh.evaluate(counter, TEST, exposure=2 * YEARS, by="noise")
    assert doubled["calibration"].to_pylist() == pytest.approx([2] * 3, abs=0.2)


def test_a_rival_of_another_loss_is_measured_by_the_models(counter):
    rival = mh.EffectsRegressor().fit(training("claims"), "claims")
    theirs = metrics.mean_poisson_deviance(CLAIMS, rival.predict(TEST))
    found = mh.evaluate(counter, TEST, exposure="years", against=rival)
    assert found["poisson_deviance"] - found["poisson_deviance_difference"] == pytest.approx(theirs)
    assert mh.evaluate(rival, TEST, loss="poisson")["poisson_deviance"] == pytest.approx(theirs)
    assert mh.evaluate(rival, TEST, against=counter)["mse_difference_low"] > 0


def test_arguments_for_another_kind_of_label_are_refused():
    classifier = mh.Effects().fit(training("kind"), "kind")
    regressor = mh.FTRLRegressor().fit(training("price"), "price")
    for model, options, message in [
        (classifier, {"negative_rate": 0.5}, "for two classes"),
        (classifier, {"loss": "squared"}, "cannot be measured"),
        (classifier, {"classes": CLASSES}, "knows its own"),
        (regressor, {"against": classifier}, "cannot be measured"),
        (classifier, {"exposure": "years"}, "exposure"),
        (regressor, {"exposure": "years"}, "exposure"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            mh.evaluate(model, TEST, **options)


def assert_only_the_shop_matters(model):
    found = mh.importance(model, TEST).to_pydict()
    assert found["column"][0] == "shop"
    assert all(abs(other) < 0.05 * found["importance"][0] for other in found["importance"][1:])


def test_importance_knows_classes(classifier):
    assert_only_the_shop_matters(classifier)


def test_importance_knows_numbers(regressor):
    assert_only_the_shop_matters(regressor)


def test_importance_keeps_each_rows_exposure(counter):
    assert_only_the_shop_matters(counter)


@pytest.mark.parametrize("kind", [mh.EffectsRegressor, mh.FMRegressor])
def test_tuning_takes_an_exposure_by_name_or_as_an_array(kind):
    tuned = [
        mh.tune(kind(loss="poisson"), table, "claims", exposure=exposure, space={"seed": [0, 1]})
        for table, exposure in [(training("claims", "years"), "years"), (training("claims"), TRAIN["years"])]
    ]
    assert tuned[0].trials_ == tuned[1].trials_
    assert tuned[0].trials_["poisson_deviance"][0].as_py() < 1.2
    assert mh.evaluate(tuned[1], TEST, exposure="years")["calibration"] == pytest.approx(1, abs=0.08)


def test_tuning_survives_a_class_that_only_the_held_rows_have():
    late = {"shop": ["shop 0"], "noise": [3], "kind": ["new"]}
    table = pa.concat_tables([training("kind"), pa.table(late)])
    best = mh.tune(mh.Effects(), table, "kind", time="noise")
    assert "new" in best.classes_
    assert best.trials_["log_loss"][0].as_py() < 1.2


def test_cross_validation_scores_classes_and_counts():
    X = training().to_pandas()
    losses = -cross_val_score(mh.Effects(), X, TRAIN["kind"].to_numpy(), cv=2, scoring="neg_log_loss")
    assert losses == pytest.approx(metrics.log_loss(KIND, CHANCES), abs=0.06)
    model, X, y = (
        mh.EffectsRegressor(loss="poisson"),
        training("years").to_pandas(),
        TRAIN["claims"].to_numpy(),
    )
    exposed = cross_val_score(model, X, y, cv=2, params={"exposure": "years"})
    assert exposed.min() > cross_val_score(model, X.drop(columns="years"), y, cv=2).max()


def legend_of(ax):
    ax.figure.draw_without_rendering()
    return [text.get_text() for text in ax.get_legend().get_texts()[1:]]


def test_each_class_has_its_line_of_calibration(classifier, ax):
    mh.plot.calibration(classifier, TEST, bins=3, ax=ax)
    assert legend_of(ax) == [f"class {name}" for name in CLASSES]
    for line in ax.lines[1:]:
        np.testing.assert_allclose(*line.get_data(), atol=0.06)


def test_a_named_class_has_its_own_roc_curve(classifier, ax):
    auc = mh.evaluate(classifier, TEST)["by_class"][2]["auc"]
    assert legend_of(mh.plot.roc(classifier, TEST, ax=ax, label="_c")) == [f"class _c, AUC {auc:.3f}"]
    with pytest.raises(ValueError, match="'e'"):
        mh.plot.roc(classifier, TEST, ax=ax, label="e")


def test_a_line_of_counts_includes_the_exposure(counter, ax):
    np.testing.assert_allclose(
        *mh.plot.calibration(counter, TEST, bins=3, ax=ax).lines[1].get_data(), rtol=0.2
    )


def test_each_dot_is_a_prediction_and_its_label(regressor, ax):
    dots = mh.plot.predictions(regressor, TEST, ax=ax).collections[0].get_offsets()
    np.testing.assert_allclose(dots[dots[:, 1].argsort(), 0], regressor.predict(TEST)[PRICE.argsort()])
    with pytest.raises(TypeError, match="for classifiers"):
        mh.plot.roc(regressor, TEST, ax=ax)


@pytest.mark.parametrize("label", [None, "$a^$"])
def test_the_bars_of_a_class_reach_its_score(classifier, label, ax):
    scores = classifier.decision_function(TEST)
    place = scores[3].argmax() if label is None else 0
    widths = [
        bar.get_width() for bar in mh.plot.explanation(classifier, TEST, row=3, ax=ax, label=label).patches
    ]
    assert sum(widths) == pytest.approx(scores[3, place] - scores[:, place].mean(), abs=1e-4)
    assert ax.get_title().endswith(f"for class {CLASSES[place]}")
    ax.figure.draw_without_rendering()


REPORTED = {
    "classes": (mh.Effects(), ["kind"], "log_loss"),
    "a chain of numbers": (mh.Chain([mh.CountEncoder()], mh.EffectsRegressor()), ["price"], "rmse"),
    "counts": (mh.BoostedEffectsRegressor(loss="poisson"), ["claims", "years"], "poisson_deviance"),
}


@pytest.mark.parametrize(("model", "targets", "metric"), REPORTED.values(), ids=REPORTED)
def test_the_report_knows_each_kind_of_label(model, targets, metric, tmp_path):
    saved, test, page = (str(tmp_path / name) for name in ("model.mh", "test.csv", "report.html"))
    exposed = {"exposure": "years"} if "years" in targets else {}
    model.fit(training(*targets), targets[0], **exposed).save(saved)
    pa.csv.write_csv(TEST, test)
    arguments = ["evaluate", saved, test, "--by", "kind", "--against", saved, "--json", "--report", page]
    result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert json.loads(result.stdout)[metric] == pytest.approx(mh.evaluate(model, TEST)[metric])
    contents = (tmp_path / "report.html").read_text()
    assert 'alt="Calibration"' in contents
    assert ("The classes" in contents) == (metric == "log_loss")
    assert html.escape("<b>") in contents
    assert "<b>" not in contents
