import manyhot as mh
import numpy as np
import pytest
from matplotlib.figure import Figure
from zoo import click_log, fit, play_log

TEST = click_log(2000, seed=1)


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture(scope="module")
def ffm():
    return fit(mh.FFM(), click_log(20_000))


def test_the_learning_curve_is_the_history(ffm, ax):
    assert mh.plot.learning_curve(ffm, ax) is ax
    assert list(ax.lines[1].get_ydata()) == ffm.history_["validation_loss"].to_pylist()


def test_a_calibrated_model_lies_on_the_diagonal(ffm, ax):
    np.testing.assert_allclose(*mh.plot.calibration(ffm, TEST, bins=4, ax=ax).lines[1].get_data(), atol=0.06)


def test_the_area_under_the_roc_curve_is_the_auc(ffm, ax):
    x, y = mh.plot.roc(ffm, TEST, ax=ax).lines[1].get_data()
    assert np.diff(x) @ (y[1:] + y[:-1]) / 2 == pytest.approx(mh.evaluate(ffm, TEST)["auc"])


def test_the_planted_pair_is_the_strongest(ffm, ax):
    strengths = mh.plot.field_pairs(ffm, TEST, ax).images[0].get_array()
    assert strengths[0, 1] == strengths.max()


def test_the_check_shows_every_user_on_log_axes(ax):
    mh.plot.predictive_check(fit(mh.HPF(4)), ax=ax)
    assert (sum(ax.lines[1].get_ydata()), ax.get_xscale(), ax.get_yscale()) == (60, "log", "log")


def test_the_bars_are_the_precision_of_each_group(ax):
    model, test = fit(mh.ALS(4)), play_log(seed=1)
    wanted = [group["normalized_precision"] for group in mh.evaluate(model, test)["by_activity"]]
    assert [bar.get_height() for bar in mh.plot.precision_by_activity(model, test, ax=ax).patches] == wanted


def test_a_plot_for_another_kind_of_model_is_refused(ax):
    with pytest.raises(TypeError, match="this plot is for FFM"):
        mh.plot.field_pairs(fit(mh.FTRL()), TEST, ax)


def test_the_bars_are_the_strongest_blocks(ax):
    model = fit(mh.Effects())
    assert [bar.get_width() for bar in mh.plot.blocks(model, 2, ax).patches] == model.blocks_[
        "gain"
    ].to_pylist()[:2]


def test_the_bars_are_the_importances(ffm, ax):
    widths = [bar.get_width() for bar in mh.plot.importance(ffm, TEST, ax=ax).patches]
    assert widths == mh.importance(ffm, TEST)["importance"].to_pylist()


def test_the_column_that_drifted_comes_first(ax):
    moved = TEST.set_column(1, "app", [TEST["app"].to_numpy() + 100])
    mh.plot.drift(TEST, moved, ax=ax)
    assert (ax.get_yticklabels()[0].get_text(), ax.patches[0].get_width()) == ("app", 1)


def test_an_explanations_bars_reach_the_rows_score(ffm, ax):
    scores = ffm.decision_function(TEST)
    widths = [bar.get_width() for bar in mh.plot.explanation(ffm, TEST, row=3, ax=ax).patches]
    assert sum(widths) == pytest.approx(scores[3] - scores.mean(), abs=1e-4)
