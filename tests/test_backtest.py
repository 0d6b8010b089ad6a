"""A backtest is a plain loop over periods, in which no label is known before its time."""

import datetime
import functools
import pickle

import manyhot as mh
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from zoo import PREDICTORS, RECOMMENDERS, TIMED_MODELS, click_log, each, play_log

ROWS = 1200
PLAN = {"start": 200, "every": 25, "delay": 10}
MONDAY = np.datetime64("2026-01-05", "s")


def timed(table, seed=0):
    """With times from 0 to 299 that tie, in order."""
    return table.append_column("time", [np.sort(np.random.default_rng(seed).integers(0, 300, len(table)))])


def replaced(table, name, values):
    return table.set_column(table.column_names.index(name), name, [values])


LOG, PLAYS = timed(click_log(ROWS)), timed(play_log(ROWS))
TIMES = LOG["time"].to_numpy()


def ftrl():
    return mh.FTRL(bits=16, l1=0.1)


def with_history(model=None):
    return mh.Chain([mh.HistoryEncoder(["site", "app"], "time", [5, 50])], model or ftrl(), drop=["time"])


TIMED = {name: functools.partial(make, time="time") for name, make in TIMED_MODELS.items()}


def refitted():
    return mh.Average([ftrl(), with_history()])


def run(model=None, log=LOG, y="click", time="time", **changes):
    return mh.backtest(model or ftrl(), log, y, time, **PLAN | changes)


def figures(periods):
    return pa.table(periods).drop_columns(["start"]).to_pylist()


def by_hand(model, log, fit, measure):
    """The periods of PLAN."""
    times, learned = log["time"].to_numpy(), None
    for start in range(200, 300, 25):
        known = times < start - 10
        if learned is not None and hasattr(model, "partial_fit"):
            fit(model.partial_fit, log.filter(known & ~learned))
        else:
            fit(model.fit, log.filter(known))
        learned = known
        period = log.filter((times >= start) & (times < start + 25))
        yield {"start": start, "rows": len(period)} | measure(model, period)


@each(PREDICTORS | TIMED | {"history": with_history, "refitted": refitted})
def test_it_is_the_plain_loop(make):
    def measure(model, period):
        if not hasattr(model, "classes_"):
            return mh.evaluate(model, period)
        return mh.evaluate(model.predict_proba(period), period, "click")

    wanted = by_hand(make(), LOG, lambda learn, rows: learn(rows, "click"), measure)
    assert run(make()).to_pylist() == [pytest.approx(period, rel=1e-9) for period in wanted]


@each(RECOMMENDERS)
def test_it_is_the_plain_loop_for_a_recommender(make):
    def measure(model, period):
        found = mh.evaluate(model, period, n=5)
        return {name: figure for name, figure in found.items() if name != "by_activity"}

    wanted = by_hand(make(), PLAYS, lambda learn, rows: learn(rows, value="plays", time="time"), measure)
    assert run(make(), PLAYS, None, value="plays", n=5).to_pylist() == list(wanted)


def changed_labels(where):
    return replaced(LOG, "click", LOG["click"].to_numpy() ^ where)


# The third period is from 250 to 274, and knows the rows up to 239.
TOO_LATE = ((TIMES >= 240) & (TIMES < 250)) | (TIMES >= 275)


@each(TIMED | {"online": ftrl, "effects": mh.Effects, "refitted": refitted, "history": with_history})
def test_no_label_later_than_its_update_reaches_a_period(make):
    honest = run(make()).to_pylist()
    assert run(make(), changed_labels(TOO_LATE)).to_pylist()[2] == honest[2]
    assert run(make(), changed_labels(TIMES == 239)).to_pylist()[2] != honest[2]


def test_a_history_does_not_go_through_the_labels_of_its_own_period():
    def total_predicted(log):
        period = run(with_history(), log).to_pylist()[2]
        return period["calibration"] * period["positive_rate"]

    flipped = changed_labels((TIMES >= 250) & (TIMES < 275))
    assert total_predicted(flipped) == pytest.approx(total_predicted(LOG), rel=1e-12)


def test_no_event_later_than_its_update_reaches_a_recommender():
    def third_period(where):
        log = replaced(PLAYS, "item", np.where(where, 7, PLAYS["item"]))
        return run(mh.Neighbors(), log, None).to_pylist()[2]

    assert third_period(TOO_LATE) == third_period(False) != third_period((TIMES >= 235) & (TIMES < 240))


@each({"single": ftrl, "chain": with_history})
def test_the_model_is_left_as_it_was(make):
    blank, fitted = make(), make().fit(LOG[:100], "click")
    before = pickle.dumps([blank, fitted])
    assert run(blank) == run(fitted)
    assert pickle.dumps([blank, fitted]) == before


def test_the_order_of_the_rows_does_not_matter():
    log = replaced(LOG, "time", np.arange(ROWS) / 4)
    order = np.random.default_rng(0).permutation(ROWS)
    shuffled = log.take(order)
    assert run(log=shuffled) == run(log=log)
    assert run(log=shuffled.drop_columns(["click"]), y=shuffled["click"].to_pylist()) == run(log=log)


def test_frames_files_and_streams_give_the_same(tmp_path):
    pa.csv.write_csv(LOG, tmp_path / "log.csv")
    frame = LOG.to_pandas().astype({"site": "category"}).set_index(np.arange(ROWS)[::-1])
    answer = run(log=frame.drop(columns="click"), y=frame["click"])
    assert isinstance(answer, pd.DataFrame)
    assert figures(answer) == figures(run())
    assert run(log=tmp_path / "log.csv") == run()
    assert run(log=iter([LOG[:500], LOG[500:]]), drop="time") == run(drop="time")


def test_matrices_take_their_times_apart():
    X, y = np.eye(7)[LOG["app"]], LOG["click"].to_numpy()
    for matrix in (X, scipy.sparse.csr_matrix(X)):
        first = ftrl().fit(matrix[TIMES < 190], y[TIMES < 190])
        tested = (TIMES >= 200) & (TIMES < 225)
        wanted = mh.evaluate(first, matrix[tested], y[tested])["log_loss"]
        assert run(log=matrix, y=y, time=TIMES)["log_loss"][0].as_py() == wanted


def test_the_model_sees_the_time_unless_it_is_dropped():
    assert run(drop=["time"]) == run(log=LOG.drop_columns(["time"]), time=TIMES) != run()


HOURS = MONDAY + TIMES * 3600
HOURLY = {"start": "2026-01-13 08:00", "every": "25h", "delay": "10h"}
PARIS = pa.timestamp("ms", "Europe/Paris")


@pytest.mark.parametrize(
    ("times", "plan"),
    [
        (HOURS, HOURLY),
        (HOURS.astype("datetime64[ns]"), HOURLY | {"start": MONDAY + 200 * 3600}),
        (HOURS, {"start": pd.Timestamp(HOURLY["start"]), "every": pd.Timedelta("25h"), "delay": "600m"}),
        (HOURS.astype(str), HOURLY | {"delay": np.timedelta64(10, "h")}),
        (pa.array(HOURS).cast(PARIS), HOURLY | {"start": "2026-01-13T09:00+01:00"}),
        (pa.array(HOURS).cast(PARIS), HOURLY | {"start": pd.Timestamp("2026-01-13 03:00", tz="EST")}),
        (
            MONDAY.astype("datetime64[D]") + TIMES,
            {"start": datetime.date(2026, 7, 24), "every": "25d", "delay": "10d"},
        ),
        (HOURS - MONDAY, HOURLY | {"start": datetime.timedelta(hours=200)}),
        (TIMES / 1000, {"start": 0.2, "every": 0.025, "delay": 0.01}),
        (TIMES + 2**60, {"start": 2**60 + 200}),
        (TIMES.astype(str), {"start": "200"}),
    ],
)
def test_every_kind_of_time_cuts_the_same_periods(times, plan):
    periods = run(time=times, drop="time", **plan)
    assert figures(periods) == figures(run(drop="time"))
    assert mh.plot.backtest(periods, ax=Figure().subplots()).lines


def test_the_starts_are_times_of_the_columns_kind():
    starts = run(time=pa.array(HOURS).cast(PARIS), **HOURLY)["start"]
    assert (starts.type.tz, starts[1].as_py().isoformat()) == ("Europe/Paris", "2026-01-14T10:00:00+01:00")
    assert run(start=199.5, every=50)["start"].to_pylist() == [199.5, 249.5]


def test_empty_periods_are_skipped_and_a_wrong_clock_costs_one():
    times = np.where(TIMES >= 250, TIMES + 1000, TIMES)
    times[0], times[-1] = -(10**12), 10**12 + 7
    periods = run(time=times)
    assert periods["start"].to_pylist() == [200, 225, 1250, 1275, 10**12]
    assert sum(periods["rows"].to_pylist()) == (TIMES >= 200).sum()
    assert mh.plot.backtest(periods, ax=Figure().subplots()).get_xlim()[1] < 2000


def test_the_time_is_by_default_the_models_own():
    assert run(mh.Effects(time="time"), time=None) == run(mh.Effects(time="time"))
    assert run(mh.Effects(time=4), time=None) == run(mh.Effects(time=4), time=4)
    assert run(with_history(), time=None) == run(with_history())
    assert run(refitted(), time=None) == run(refitted())


def test_weights_and_exposures_go_with_their_rows():
    rng = np.random.default_rng(0)
    weights, years = rng.integers(1, 4, ROWS) / 2, rng.uniform(0.5, 2, ROWS)
    log = LOG.append_column("weight", [weights]).append_column("years", [years])
    roles = {"sample_weight": "weight", "exposure": "years"}

    def measure(model, period):
        return mh.evaluate(model, period, **roles) | {"weight": np.sum(period["weight"])}

    model = mh.FTRLRegressor(loss="poisson", bits=16)
    periods = run(model, log, **roles)
    assert run(model, sample_weight=weights, exposure=years) == periods
    assert periods.to_pylist() == list(
        by_hand(model, log, lambda learn, rows: learn(rows, "click", **roles), measure)
    )


def test_a_class_counts_once_the_model_has_met_it():
    is_new = (TIMES >= 225) & (LOG["app"].to_numpy() == 0)
    labels = np.where(is_new, "late", np.array(["no", "yes"])[LOG["click"]])
    unmet = is_new & (TIMES < 250)
    with pytest.warns(UserWarning, match=f"{unmet.sum()} row.* class that the model had not met"):
        periods = run(mh.Effects(), replaced(LOG, "click", labels))
    assert sum(periods["rows"].to_pylist()) == (TIMES >= 200).sum() - unmet.sum()
    assert periods["balanced_accuracy"].is_valid().to_pylist() == [False, False, True, True]
    assert periods["log_loss"].null_count == 0


def test_a_period_with_nothing_to_recommend_has_no_figures():
    is_repeat = (TIMES >= 250) & (TIMES < 275)
    log = PLAYS.take(np.where(is_repeat, 0, np.arange(ROWS)))
    periods = run(mh.Popularity(), replaced(log, "time", TIMES), None)
    assert periods["recall"].is_valid().to_pylist() == [True, True, False, True]
    assert periods["users"][2].as_py() == 0


def test_a_watched_effect_follows_a_jump():
    rng = np.random.default_rng(0)
    site, time = rng.integers(0, 5, 6000), np.arange(6000) // 20
    clicks = rng.random(6000) < np.where((site == 3) & (time >= 210), 0.95, 0.2)
    log = {"site": [f"s{code}" for code in site], "time": time, "click": clicks}
    periods = run(log=log, drop="time", watch={"site": ["s3", "s4"]})
    assert (
        np.diff(periods["site=s3"]).min() > 0 < periods["site=s3"][3].as_py() - periods["site=s4"][3].as_py()
    )
    line = mh.plot.effects(periods, Figure().subplots()).lines[1]
    assert (line.get_label(), list(line.get_ydata())) == ("site=s3", periods["site=s3"].to_pylist())


def test_watching_changes_no_figure_and_gives_the_part_of_explain():
    periods = run(with_history(), watch={"app": 3})
    assert periods.drop_columns(["app=3"]) == run(with_history())
    first = with_history().fit(LOG.filter(TIMES < 190), "click")
    row = LOG.filter((TIMES >= 200) & (LOG["app"].to_numpy() == 3))[:1]
    assert periods["app=3"][0] == first.explain(row)["app"][0]


def test_each_of_many_classes_has_its_watched_effect():
    periods = run(mh.Effects(), y="hour", watch={"app": 3})
    assert periods.column_names[-5:] == [f"app=3 for {label}" for label in range(5)]


def test_a_misspelt_value_is_warned_of():
    with pytest.warns(UserWarning, match="'site 3', which no row of column 'site' holds"):
        run(watch={"site": "site 3"})


def test_the_plot_has_a_line_for_each_model_and_smooths_many_periods():
    few, many = run(), run(every=1)
    ax = mh.plot.backtest({"few": few, "many": many}, ax=Figure().subplots())
    assert list(ax.lines[0].get_ydata()) == pytest.approx(few["log_loss"].to_pylist())
    assert ax.lines[1].get_ydata()[1] == pytest.approx(
        np.average(many["log_loss"][:3], weights=many["rows"][:3])
    )
    with pytest.raises(ValueError, match="figure must be one of 'log_loss'"):
        mh.plot.backtest(few, "loss", ax)
    with pytest.raises(ValueError, match="run it with watch="):
        mh.plot.effects(few, ax)


def test_one_bar_counts_the_periods(capsys):
    run(ftrl().set_params(progress=True))
    shown = capsys.readouterr().err
    assert "4/4" in shown
    assert "FTRL" not in shown


LAST = np.arange(ROWS) == ROWS - 1


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        (
            {"log": replaced(LOG, "time", pa.array(TIMES, mask=LAST))},
            ValueError,
            "'time'.*1,?199.*is missing",
        ),
        ({"log": replaced(LOG, "click", pa.array(TIMES % 2, mask=LAST))}, ValueError, "'click'.*1,?199"),
        ({"log": LOG[:0]}, ValueError, "no rows to replay"),
        ({"start": 0}, ValueError, "no row of column 'time' is before start"),
        ({"start": 300}, ValueError, "no row of column 'time' is as late as start"),
        ({"delay": 200}, ValueError, "shorten the delay"),
        ({"delay": -1}, ValueError, "delay must be"),
        ({"every": 0}, ValueError, "every must be above 0"),
        ({"every": 1e-12}, ValueError, "every must be at least"),
        ({"every": "1d"}, ValueError, "the times are plain numbers"),
        ({"every": "often"}, ValueError, "every must be a length of time"),
        ({"start": "2026-01-05"}, ValueError, "start must be a number"),
        ({"start": None}, TypeError, "start must be"),
        ({"time": HOURS}, ValueError, "start must be a date"),
        ({"time": HOURS, "start": "2026-01-10"}, ValueError, "needs a unit"),
        ({"time": None}, TypeError, "name one in time="),
        ({"time": "when"}, ValueError, "no column 'when'"),
        ({"time": TIMES[1:]}, ValueError, "time has 1199 values"),
        ({"y": None}, ValueError, "requires y"),
        ({"y": [0, 1]}, ValueError, "y has 2 values"),
        ({"y": TIMES // 140}, ValueError, "third class.*period from"),
        ({"model": mh.CountEncoder()}, TypeError, "backtest takes a classifier"),
        ({"model": mh.ALS(), "log": PLAYS, "y": "plays"}, TypeError, "a recommender takes value="),
        ({"model": refitted(), "watch": {"app": 1}}, TypeError, "has explain"),
        ({"watch": "site"}, TypeError, "watch must be a dict"),
        ({"watch": {"click": 1}}, ValueError, "no feature of the model"),
        ({"dealy": 3}, TypeError, "dealy"),
    ],
)
def test_a_mistake_is_refused(changes, error, words):
    plan = {"every": 5, "delay": 0}
    with pytest.raises(error, match=words):
        run(**plan | changes)


def test_too_many_periods_are_refused():
    log = {"time": np.arange(200_000), "click": np.arange(200_000) % 2}
    with pytest.raises(ValueError, match="every=1 makes over 100,000 periods"):
        run(log=log, every=1)
