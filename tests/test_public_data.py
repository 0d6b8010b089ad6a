"""Quality on the public data sets, with default settings. `docs/quality.md` has the method."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import any_label
import manyhot as mh
import next_item
import numpy as np
import public_data
import pytest
import quality
import quality_peers
from sklearn.metrics import log_loss

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not os.environ.get("MANYHOT_DATA"), reason="set MANYHOT_DATA to the folder of the public data sets"
    ),
]
EXAMPLES = Path(__file__).parent.parent / "examples"

# The log loss of Vowpal Wabbit or xLearn on Amazon, bank and Avazu.
PEERS = [
    (mh.FTRL(), [0.1976, 0.3874, 0.4124]),
    (mh.FTRL(epochs=5), [0.1751, 0.2872, 0.4057]),
    (mh.FTRL(epochs=5, interactions="pairs"), [0.1473, 0.3276, 0.4832]),
    (mh.FM(), [0.1571, 0.2800, 0.4090]),
    (mh.FFM(), [0.1567, 0.2780, 0.4091]),
]


@pytest.mark.parametrize("name", public_data.CLICK_SETS)
@pytest.mark.parametrize(("model", "losses"), PEERS, ids=repr)
def test_click_models_match_their_peers(name, model, losses):
    train, test, label = public_data.clicks(name)
    if isinstance(model, mh.FTRL):
        model.set_params(categorical=[column for column in train.column_names if column != label])
    wanted = dict(zip(public_data.CLICK_SETS, losses, strict=True))[name]
    assert mh.evaluate(model.fit(train, label), test)["log_loss"] <= wanted + 0.002


@pytest.mark.parametrize("name", ["amazon", "avazu"])
def test_ftrl_equals_vowpal_wabbit_at_the_same_settings(name):
    train, test, label = public_data.clicks(name)
    theirs = log_loss(test[label], quality_peers.vowpal_wabbit(train, test, label))
    assert mh.evaluate(mh.FTRL().fit(train, label), test)["log_loss"] == pytest.approx(theirs, abs=0.001)


@pytest.mark.parametrize("name", ["lastfm", "retail"])
@pytest.mark.parametrize(("kind", "wanted"), [(mh.HPF, 0.20), (mh.ALS, 0.26)])
def test_recommenders_reach_their_precision(name, kind, wanted):
    train, test = public_data.ranking(name)
    models = [kind(seed=seed).fit(train, value="value") for seed in range(3)]
    assert np.mean([mh.evaluate(model, test)["normalized_precision"] for model in models]) >= wanted


@pytest.mark.parametrize(
    ("model", "file", "flags"),
    [
        ("ffm", "avazu/train.csv", "--label click --drop id"),
        ("boostedeffects", "amazon_access/train.csv", "--label ACTION"),
        ("effects", "avazu/train.csv", "--label click --crosses none"),
        ("fm", "amazon_access/train.csv", "--label ACTION"),
        ("ftrl", "bank_marketing/bank-additional-full.csv", "--label y --drop duration --shuffle"),
        ("als", "lastfm/user_artists.dat", "--user userID --item artistID --value weight"),
        ("hpf", "gowalla/gowalla.parquet", "--iterations 3"),
        (
            "nmf",
            "online_retail/*.gz",
            "--user CustomerID --item StockCode --value Quantity --where Quantity>0",
        ),
        ("ffm", "formats/*train.ffm", ""),
        ("fm", "formats/*train.svm", ""),
    ],
)
def test_each_file_trains_from_the_command_line_as_it_is(model, file, flags, tmp_path):
    arguments = ["train", model, public_data.path(file), *flags.split(), "--out", tmp_path / "model.mh"]
    subprocess.run([sys.executable, "-m", "manyhot", *arguments], check=True)
    assert mh.load(tmp_path / "model.mh").rows_seen_ >= 200


def test_the_amazon_example_beats_scikit_learns_encoder():
    assert runpy.run_path(EXAMPLES / "amazon.py")["main"](public_data.path("amazon_access/train.csv")) > 0.88


def test_the_insurance_example_never_rewards_a_worse_record():
    main = runpy.run_path(EXAMPLES / "insurance.py")["main"]
    deviance, premiums = main(public_data.path("motor_claims/motor_claims.parquet"))
    assert deviance < 0.54
    assert premiums == sorted(premiums)
    assert premiums[-1] > 2 * premiums[0]


def test_the_avazu_example_writes_exact_ids(tmp_path):
    train, test = (mh.read(public_data.path(f"avazu/{name}.csv")) for name in ("train", "test"))
    losses = runpy.run_path(EXAMPLES / "avazu.py")["main"](train, test, str(tmp_path / "out.csv"))
    assert max(losses.values()) < 0.45
    written, given = (
        path.read_text().splitlines()[1:]
        for path in (tmp_path / "out.csv", public_data.path("avazu/test.csv"))
    )
    assert [line.split(",")[0] for line in written] == [line.split(",")[0] for line in given]


def test_the_lastfm_example_prints_artists_by_name(capsys):
    runpy.run_path(EXAMPLES / "lastfm.py")["main"](public_data.path("lastfm"))
    assert "Lady Gaga" in capsys.readouterr().out


@pytest.mark.parametrize(("name", "catboost"), [("amazon", 0.1350), ("bank", 0.2771), ("avazu", 0.4000)])
def test_boosted_effects_match_catboost(name, catboost):
    train, test, label = public_data.clicks(name)
    assert mh.evaluate(mh.BoostedEffects().fit(train, label), test)["log_loss"] <= catboost + 0.0005


# The most that the boosted models may lose, and the effects alone.
MAX_LOSSES = {
    "salaries": (8500, 10_473),
    "wages": (0.7990, 0.8119),
    "airbnb": (0.3780, 0.3886),
    "motor_claims": (0.5352, 0.5410),
    "shelter": (0.7200, 0.7707),
    "lectures": (1.488, 1.525),
    "bird_strikes": (1.200, 1.234),
}


@pytest.mark.parametrize("name", public_data.TASKS)
@pytest.mark.parametrize("boosted", [True, False], ids=["boosted", "alone"])
def test_the_effects_models_reach_their_loss_on_any_label(name, boosted):
    train, test, task = public_data.labelled(name)
    loss = mh.evaluate(any_label.fitted(train, task, boosted), test)[task.metric]
    assert loss <= MAX_LOSSES[name][0 if boosted else 1]


@pytest.mark.parametrize("name", ["airbnb", "wages"])
def test_quantiles_cover_their_levels_and_beat_lightgbms(name):
    train, test, task = public_data.labelled(name)
    shares, losses = any_label.coverage_and_pinball(any_label.our_quantiles(train, test, task), test, task)
    np.testing.assert_allclose(shares, any_label.LEVELS, atol=0.02)
    _, theirs = any_label.coverage_and_pinball(any_label.lightgbm_quantiles(train, test, task), test, task)
    np.testing.assert_array_less(losses, theirs)


def test_a_premium_that_never_falls_with_the_record_costs_little():
    train, test, task = public_data.labelled("motor_claims")
    free, bound = (any_label.fitted(train, task, monotone=signs) for signs in (None, {"bm": 1}))
    assert any_label.falling_share(bound, test, "bm") == 0
    assert mh.evaluate(bound, test)[task.metric] < 1.001 * mh.evaluate(free, test)[task.metric]


@pytest.mark.parametrize(
    ("name", "neighbors", "ranker"), [("lastfm", 0.274, 0.293), ("retail", 0.363, 0.367)]
)
def test_neighbors_and_the_ranker_reach_their_precision(name, neighbors, ranker):
    train, test = public_data.ranking(name)
    for model, wanted in [(mh.Neighbors(), neighbors), (mh.Ranker(), ranker)]:
        assert mh.evaluate(model.fit(train, value="value"), test)["normalized_precision"] >= wanted


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("beauty", {"hit_rate": 0.105, "ndcg": 0.065}),
        ("lastfm_tags", {"hit_rate": 0.094, "ndcg": 0.053}),
        ("diginetica", {"hit_rate": 0.565, "mrr": 0.208}),
        ("news", {"hit_rate": 0.515, "mrr": 0.235}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*unknown user")
def test_the_next_item_is_found(name, least):
    found = next_item.TABLES[name]()
    assert all(found[figure] >= least[figure] for figure in least), found


def test_the_news_example_beats_the_most_read():
    result = runpy.run_path(EXAMPLES / "news.py")["main"](public_data.path("news/events.parquet"))
    assert result["hit_rate_difference_low"] > 0


def test_descriptions_alone_rank_new_products():
    found, chance = quality.new_products()
    assert found > 5 * chance


def test_the_shop_example_beats_what_sells_now():
    scores = runpy.run_path(EXAMPLES / "shop.py")["main"](
        public_data.path("online_retail/online_retail.csv.gz")
    )
    assert scores["Ranker"] > 2 * scores["Popularity"]
