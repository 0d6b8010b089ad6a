"""Saves a small model of every kind, with its output. Run it for each new kind or format: old files stay.

python tests/saved/make.py FOLDER [--pickles]

A release also gets its pickles.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

sys.path.insert(0, str(Path(__file__).parent.parent))

import manyhot as mh
from zoo import click_log, fit, funnel_log, is_recommender, output, play_log, shop_log, visit_log

LOG, PLAYS = click_log(300), play_log(300, users=20, items=24)
MIXED = LOG.append_column("price", [[row % 17 / 4 for row in range(300)]]).append_column(
    "tags", [[list("abc"[: row % 4]) for row in range(300)]]
)
STEPPED = MIXED.append_column("x", [[row * 37 % 100 / 7 for row in range(300)]]).set_column(
    3, "click", [[int((row * 37 % 100 > 40) == (row % 17 > 7)) for row in range(300)]]
)
ORDERS, CATALOGUE, CUSTOMERS = shop_log()
SHOP = ORDERS.filter((pc.field("user") < 200) & (pc.bit_wise_and(pc.field("user"), 1) == 0))
SHOP = SHOP.append_column("plays", [[1] * len(SHOP)])
VISITS = visit_log(300, items=60)[5:].append_column("plays", [[1] * 1495])
FUNNEL = funnel_log(3000).append_column("plays", [[1] * 3000])
# With noise the trees stop early, and the files stay small.
NOISE = np.random.default_rng(0).random(300)
KINDS = MIXED.set_column(3, "click", [(np.arange(300) % 17 // 6 + (NOISE < 0.25)) % 3])
AMOUNTS = STEPPED.set_column(3, "click", [STEPPED["click"].to_numpy() + NOISE])
OPTIONS = {
    "ranker": {"time": "day", "item_features": CATALOGUE, "user_features": CUSTOMERS[:200]},
    "ranker-next": {"time": "second", "session": "visit"},
    "ranker-kinds": {"time": "day", "kind": "event", "wanted": "buy", "unwanted": "return"},
    "als-faded": {"time": "day"},
}
MODELS = {
    "block": (mh.BlockEncoder(["site", ["site", "app"]], unique="hour", holdout=mh.Earlier("hour")), LOG),
    "count": (mh.CountEncoder(), LOG),
    "target": (mh.TargetEncoder(smoothing="auto", holdout=mh.Groups("site")), LOG),
    "hierarchical": (mh.HierarchicalEncoder(["site", "app"]), LOG),
    "ftrl": (mh.FTRL(bits=12, l1=0.1, interactions=[["site", "app"]], bins=4), MIXED),
    "ftrl-compact": (mh.FTRL(bits=12, l1=0.1), LOG),
    "fm": (mh.FM(3, numeric=["price"]), MIXED),
    "ffm": (mh.FFM(2, min_count=20, bins=4), MIXED),
    "ffm-compact": (mh.FFM(2), LOG),
    "effects": (mh.Effects([["site", "app"]]), MIXED),
    "effects-compact": (mh.Effects(), LOG),
    "boosted": (mh.BoostedEffects(), STEPPED),
    "average": (mh.Average([mh.FTRL(bits=12), mh.FM(2)], [1, 2]), LOG),
    "history": (mh.HistoryEncoder(["site", ["site", "app"]], "hour", [2, None], ["count", "mean"], 1), LOG),
    "lists": (mh.BlockEncoder(["site", ["tags", "app"]], holdout=mh.Earlier("hour", True, 0.3)), MIXED),
    "chain": (mh.Chain([mh.TargetEncoder(["site", "tags"])], mh.FFM(2, bins=4), drop=["tags"]), MIXED),
    "ftrl-sampled": (mh.FTRL(bits=12, l1=0.1, negative_rate=0.5), LOG),
    "ftrl-regressor": (mh.FTRLRegressor(bits=12, l1=0.1), LOG),
    "fm-regressor": (mh.FMRegressor(2, loss="poisson"), LOG),
    "ffm-regressor": (mh.FFMRegressor(2), LOG),
    "effects-classes": (mh.Effects(), KINDS),
    "boosted-classes": (mh.BoostedEffects(), KINDS),
    "effects-regressor": (mh.EffectsRegressor(loss="poisson", monotone={"price": 1}), MIXED),
    "boosted-regressor": (mh.BoostedEffectsRegressor(), AMOUNTS),
    "effects-timed": (mh.Effects(time="hour"), LOG),
    "boosted-timed": (mh.BoostedEffects(time="hour"), LOG),
    "hpf": (mh.HPF(3), PLAYS),
    "als": (mh.ALS(3), PLAYS),
    "nmf": (mh.NMF(3), PLAYS),
    "popularity": (mh.Popularity(), PLAYS),
    "neighbors": (mh.Neighbors(5), PLAYS),
    "ranker": (mh.Ranker(), SHOP),
    "ranker-next": (mh.Ranker(), VISITS),
    "ranker-kinds": (mh.Ranker(horizon=7), FUNNEL),
    "als-faded": (mh.ALS(2, half_life=20), SHOP[:300]),
    "blend": (mh.Blend([mh.HPF(2), mh.ALS(2)]), PLAYS),
}


def save_pickles(folder):
    """Pickles hold a model file and the attributes beside it, so the large kinds are fitted on little."""
    models = {name: pair for name, pair in MODELS.items() if "compact" not in name}
    models |= {"boosted": (mh.BoostedEffects(), LOG[:40]), "ranker": (mh.Ranker(), PLAYS[:40])}
    plain = models.keys() - OPTIONS.keys() | {"ranker"}
    fitted = {name: (fit(model, data), data) for name, (model, data) in models.items() if name in plain}
    fitted["tuned"] = mh.tune(mh.FTRL(bits=12), LOG, "click", space={"l1": [0.1, 1.0]}, trials=2), LOG
    fitted["average-of-fitted"] = mh.Average([fitted["ftrl-sampled"][0], fit(mh.FM(2), LOG)]), LOG
    fitted["blend-of-fitted"] = mh.Blend([fitted["als"][0], fitted["nmf"][0]]), PLAYS
    fitted["unfitted"] = mh.Chain([mh.TargetEncoder(holdout=mh.Groups("site"))], mh.FM(2), seed=3), None
    folder.mkdir()
    answers = {}
    for name, (model, data) in fitted.items():
        answers[name] = {"model": repr(model)}
        if data is not None:
            answers[name] |= {"rows": data[:6].to_pydict(), "output": output(model, data[:6]).tolist()}
        if name == "tuned":
            answers[name]["trials"] = model.trials_.to_pylist()
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
    (folder / "answers.json").write_text(json.dumps(answers) + "\n")


def save_models(folder):
    folder.mkdir(exist_ok=True)
    for name, (model, data) in MODELS.items():
        if (folder / f"{name}.mh").exists():
            continue
        fit(model, data, **OPTIONS.get(name, {})).save(
            folder / f"{name}.mh", **({"compact": True} if "compact" in name else {})
        )
        rows = data[:6].to_pydict()
        expected = {"model": repr(mh.load(folder / f"{name}.mh")), "rows": rows}
        expected["output"] = output(model, pa.table(rows)).tolist()
        if is_recommender(model):
            expected["top"] = model.recommend(rows["user"], n=2)["item"].to_pylist()
        (folder / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    if "--pickles" in sys.argv:
        save_pickles(Path(sys.argv[1]) / "pickles")
    else:
        save_models(Path(sys.argv[1]))
