"""What surrounds a model that has `time=`: its settings, its blocks, chains, and the tools that take it."""

import pickle

import manyhot as mh
import numpy as np
import pyarrow as pa
import pytest
from manyhot._cli.summary import describe
from zoo import BLOCK_MODELS, BLOCK_REGRESSORS, each, fit, output, same

every_kind = each(BLOCK_MODELS | BLOCK_REGRESSORS)


def drifting(rows=8000):
    """Each site's rate is drawn anew each day. The apps' last."""
    rng = np.random.default_rng(0)
    site, app, minute = rng.integers(0, 5, rows), rng.integers(0, 5, rows), np.arange(rows) * 4
    chance = 0.3 * app / 4 + 0.7 * rng.integers(0, 2, (5, minute[-1] // 1440 + 1))[site, minute // 1440]
    time = np.datetime64("2026-01-05", "s") + 60 * minute
    return pa.table(
        {"site": site, "app": app, "time": time, "click": (rng.random(rows) < chance).astype(int)}
    )


LOG = drifting()
PAST, LATER = LOG[:7000], LOG[7000:]


@every_kind
def test_the_time_is_a_setting_by_name_or_by_position(make, tmp_path):
    model = fit(make(time="time"), PAST[:1000])
    model.save(tmp_path / "timed.mh")
    assert mh.load(tmp_path / "timed.mh").get_params() == model.get_params()
    same(output(fit(make(time=2), PAST[:1000]), LATER), output(model, LATER))
    with pytest.raises(ValueError, match="no column 'time'"):
        model.predict(LATER.drop_columns(["time"]))
    with pytest.raises(ValueError, match="time"):
        fit(model.set_params(time=None), LATER, "partial_fit")


@every_kind
def test_a_pickle_from_before_the_setting_has_no_time(make):
    old = fit(make())
    del old.time
    assert pickle.loads(pickle.dumps(old)).time is None


def test_a_summary_names_only_what_drifts():
    [fading] = describe(fit(mh.Effects(time="time"), LOG))["fading_most"]
    assert fading.startswith("site (lifetime ")


def test_the_blocks_say_what_fades_and_how_fast():
    blocks = fit(mh.Effects(time="time"), LOG).blocks_
    lifetimes = dict(zip(blocks["block"].to_pylist(), blocks["lifetimes"].to_pylist(), strict=True))
    strongest = max(lifetimes["site"], key=lambda fading: fading["variance"])
    assert 3600 < strongest["lifetime"] < 7 * 86_400
    assert strongest["variance"] > 5 * sum(fading["variance"] for fading in lifetimes["app"])
    untimed = fit(mh.Effects(), LOG).blocks_
    assert untimed.schema == blocks.schema
    assert not any(untimed["lifetimes"].to_pylist())


@every_kind
def test_a_chain_of_it_learns_on_as_its_saved_copy_does(make, tmp_path):
    chain = fit(mh.Chain([mh.CountEncoder(["app"])], make(time="time")), PAST[:1000])
    chain.save(tmp_path / "chain.mh")
    before, batch = mh.evaluate(chain, LATER), PAST[1000:2000]
    after = mh.evaluate(fit(chain, batch, "partial_fit"), LATER)
    assert before != after == mh.evaluate(fit(mh.load(tmp_path / "chain.mh"), batch, "partial_fit"), LATER)


def test_a_chain_may_not_drop_its_models_time():
    with pytest.raises(ValueError, match="time"):
        fit(mh.Chain([mh.CountEncoder(["app"])], mh.Effects(time="time"), drop=["time"]), PAST)


def test_fading_pays_in_a_backtest():
    def loss(model, drop=None):
        periods = mh.backtest(model, LOG, "click", "time", start="2026-01-22", every="2h", drop=drop)
        return np.average(periods["log_loss"], weights=periods["rows"])

    assert loss(mh.Effects(time="time")) < 0.9 * loss(mh.Effects(), drop="time")


def test_tune_holds_out_the_latest_rows():
    def trials(**split):
        return mh.tune(mh.Effects(time="time"), PAST[:2000], "click", trials=1, **split).trials_

    assert trials() == trials(time="time")


def test_importance_credits_the_column_that_drifts():
    found = mh.importance(fit(mh.Effects(time="time"), LOG[:7000]), LOG[7000:7100])
    assert found["column"][0].as_py() == "site"
    assert np.isfinite(found["importance"]).all()
