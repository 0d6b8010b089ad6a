"""The rows of the speed table. A contestant prepares its input, then does its work `with clock:`.

It returns its quality: a holdout loss, a normalised precision, or a checksum of its output.
"""

import os
import re
import tempfile
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import any_label
import future
import inputs
import manyhot as mh
import next_item
import numpy as np
import pandas  # noqa: F401  pyarrow would import it on first use, inside a timer.
import public_data
import pyarrow as pa
import quality_peers as peers
from inputs import THREADS
from ranking_peers import hpfrec_model, matrix, precision

BLOCKS = [["site_id"], ["device_ip"], ["device_ip", "device_model"], ["site_id", "C14", "hour"]]
WINDOWS = ["1h", "1d"]
MACHINE_EPOCHS, HPF_ITERATIONS, PEER_HPF_ITERATIONS = 4, 20, 2


def log_loss(probabilities: np.ndarray, test: pa.Table) -> float:
    labels = test["click"].to_numpy()
    return float(-np.mean(np.log(np.where(labels == 1, probabilities, 1 - probabilities))))


def our_ftrl(clock, rows, from_text=False):
    train, test = inputs.split_clicks(rows)
    source = inputs.csv(f"train-{rows}", train) if from_text else train
    with clock:
        model = mh.FTRL(threads=THREADS).fit(source, "click")
    return mh.evaluate(model, test)["log_loss"]


def datatable_ftrl(clock, rows):
    import datatable
    from datatable.models import Ftrl

    datatable.options.nthreads, datatable.options.progress.enabled = THREADS, False
    train, test = inputs.split_clicks(rows)
    X, later = (datatable.Frame(table.drop_columns(["click"]).to_pydict()) for table in (train, test))
    y = datatable.Frame(train["click"].to_numpy().astype(bool))
    with clock:
        model = Ftrl(alpha=0.1, beta=1.0, lambda1=1.0, lambda2=1.0, nbins=2**24)
        model.fit(X, y)
    return log_loss(model.predict(later)[:, "True"].to_numpy()[:, 0], test)


def _vw_files(rows):
    tables = zip(("train", "test"), inputs.split_clicks(rows), strict=True)
    return [
        inputs.cached(f"{name}-{rows}.vw", partial(inputs.write_vw, table=table, label="click"))
        for name, table in tables
    ]


def vw_ftrl(clock, rows):
    from vowpalwabbit import Workspace

    train, test = _vw_files(rows)
    with clock:
        workspace = Workspace(f"-d {train} {peers.FTRL_FLAGS}")
    return log_loss(peers.vw_predictions(workspace, test), inputs.split_clicks(rows)[1])


def our_machine(clock, rows, field_aware, from_text=False):
    train, test = inputs.split_clicks(rows)
    settings = {"min_count": 10, "epochs": MACHINE_EPOCHS, "threads": THREADS, "l2": 2e-5}
    model = mh.FFM(4, 0.2, **settings) if field_aware else mh.FM(8, 0.2 / 22**0.5, **settings)
    train, test = inputs.ffm_files(rows, field_aware) if from_text else (train, test)
    with clock:
        model.fit(train, None if from_text else "click", validation=None)
    return mh.evaluate(model, test)["log_loss"]


def xlearn_machine(clock, rows, field_aware, from_text=False):
    train, test = inputs.ffm_files(rows, field_aware)
    model = peers.xlearn_model(field_aware)
    settings = {
        "task": "binary",
        "lr": 0.2,
        "lambda": 2e-5,
        "k": 4 if field_aware else 8,
        "epoch": MACHINE_EPOCHS,
        "nthread": THREADS,
    }
    with tempfile.TemporaryDirectory() as folder:
        # It keeps a binary copy beside its input, and would read that the next time.
        os.symlink(train, f"{folder}/train")
        model.setTrain(f"{folder}/train")
        with inputs.printing_to(f"{folder}/log"), clock:
            model.fit(settings, f"{folder}/model")
        if not from_text:
            # Only the epochs count, as xLearn itself times them: not reading, setting up or saving.
            with open(f"{folder}/log") as log:
                epochs = re.findall(r"%.*\s(\d+\.\d+)$", log.read(), re.MULTILINE)
            assert len(epochs) == MACHINE_EPOCHS
            clock.seconds = sum(map(float, epochs))
        return log_loss(peers.xlearn_predictions(model, folder, test), inputs.split_clicks(rows)[1])


def our_effects(clock, rows, kind=mh.Effects, from_text=False, time=None):
    train, test = inputs.split_clicks(rows)
    source = inputs.csv(f"train-{rows}", train) if from_text else train
    with clock:
        model = kind(crosses=None if from_text else "auto", time=time, threads=THREADS).fit(source, "click")
    return mh.evaluate(model, test)["log_loss"]


def on_table(clock, rows, name, contestant):
    train, test, task = public_data.labelled(name, rows)
    return any_label.loss(contestant(train, test, task, clock), train, test, task)


def on_clicks(clock, _, name, contestant):
    train, test, label = public_data.clicks(name)
    with clock:
        chances = contestant(train, test, label)
    return mh.evaluate(chances, {"click": peers.labels(test, label)}, "click")["log_loss"]


def our_boosted(train, test, label):
    return mh.BoostedEffects(threads=THREADS).fit(train, label).predict_proba(test)[:, 1]


def on_replay(clock, rows, contestant):
    return contestant(public_data.replay("flights_hourly", rows), clock)


def our_blocks(clock, rows):
    table = inputs.clicks(rows)
    encoder = mh.BlockEncoder(BLOCKS, unique="app_id", smoothing=0, holdout=None, threads=THREADS)
    with clock:
        features = encoder.fit_transform(table, "click")
    return float(sum(column.to_numpy().mean() for column in features.columns))


def polars_blocks(clock, rows):
    import polars as pl

    frame = pl.from_arrow(inputs.clicks(rows))
    stats = {"count": pl.len(), "mean": pl.col("click").mean(), "unique": pl.col("app_id").n_unique()}
    with clock:
        features = frame.select(
            stat.over(block).alias(f"{block}{name}") for block in BLOCKS for name, stat in stats.items()
        )
    return float(sum(column.mean() for column in features))


def _timed_clicks(rows):
    """Ten days, in which no two rows share a time."""
    times = np.datetime64("2014-10-21", "us") + np.arange(rows) * (10 * 86_400 * 10**6 // rows)
    return inputs.clicks(rows).append_column("time", [times])


def our_history(clock, rows):
    table = _timed_clicks(rows)
    encoder = mh.HistoryEncoder(BLOCKS[:3], "time", WINDOWS, smoothing=0, threads=THREADS)
    with clock:
        features = encoder.fit_transform(table, "click")
    return float(sum(features[name].to_numpy().mean() for name in features.column_names if ":count" in name))


def polars_history(clock, rows):
    import polars as pl

    frame = pl.from_arrow(_timed_clicks(rows)).with_columns(one=1, click=pl.col("click").cast(float))
    stats = {"since": pl.col("time").diff()}
    for window in WINDOWS:
        stats[f"count{window}"] = pl.col("one").rolling_sum_by("time", window, closed="left")
        stats[f"mean{window}"] = pl.col("click").rolling_mean_by("time", window, closed="left")
    with clock:
        features = frame.select(
            stat.over(block).alias(f"{block}{name}") for block in BLOCKS[:3] for name, stat in stats.items()
        )
    return float(sum(column.fill_null(0).mean() for column in features if "count" in column.name))


def our_candidates(clock, rows, shared=True):
    """Requests of 200 candidates each."""
    train, test = inputs.split_clicks(rows)
    model = mh.FFM(min_count=10, epochs=1, threads=THREADS).fit(train, "click")
    requests = [inputs.request(test, number) for number in range(len(test) // 200)]
    with clock:
        if shared:
            chances = [model.predict_candidates(request.context, request.candidates) for request in requests]
        else:
            chances = [model.predict_proba(request.rows)[:, 1] for request in requests]
    clock.seconds /= len(requests)
    return float(np.mean(chances))


def our_target_encoder(clock, rows):
    table = inputs.split_clicks(rows)[0]
    with clock:
        features = mh.TargetEncoder(smoothing="auto", threads=THREADS).fit_transform(table, "click")
    return float(np.mean([column.to_numpy().mean() for column in features.columns]))


def sklearn_target_encoder(clock, rows):
    from sklearn.preprocessing import TargetEncoder

    X = inputs.split_clicks(rows)[0].to_pandas()
    y = X.pop("click")
    with clock:
        features = TargetEncoder().fit_transform(X, y)
    return float(features.mean())


def our_hpf(clock, _):
    events = public_data.pairs("gowalla")
    with clock:
        mh.HPF(counts="raw", iterations=HPF_ITERATIONS, threads=THREADS).fit(events, value="value")
    clock.seconds /= HPF_ITERATIONS


def hpfrec_hpf(clock, _):
    entries, seconds = matrix(public_data.pairs("gowalla"))[0].tocoo(), []
    # The difference of two fits leaves out its setting up, while ours stays in.
    for iterations in (1, 1 + PEER_HPF_ITERATIONS):
        with clock:
            hpfrec_model(iterations, THREADS).fit(entries)
        seconds.append(clock.seconds)
    clock.seconds = (seconds[1] - seconds[0]) / PEER_HPF_ITERATIONS


def our_als(clock, _, ranking=False):
    train, test = public_data.ranking("gowalla")
    model = mh.ALS(100 if ranking else 64, alpha=9, l2=10, counts="binary", threads=THREADS)
    with clock:
        model.fit(train)
    if ranking:
        with clock:
            model.recommend(n=20)
    return mh.evaluate(model, test)["normalized_precision"]


def implicit_als(clock, _, ranking=False):
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    train, test = public_data.ranking("gowalla")
    seen, users, items = matrix(train)
    # It asks for one BLAS thread while it fits. Its confidence is alpha * y, and ours 1 + alpha * y.
    with threadpool_limits(1, "blas"), clock:
        model = AlternatingLeastSquares(
            100 if ranking else 64, 10, alpha=10, num_threads=THREADS, random_state=0
        )
        model.fit(seen, show_progress=False)
    fitting = clock.seconds
    with clock:
        ranked, _ = model.recommend(np.arange(len(users)), seen, N=20)
    clock.seconds = clock.seconds if ranking else fitting
    return precision(users, items[ranked].tolist(), test)


def our_item_model(clock, _, kind):
    train, test = public_data.published_gowalla()
    with clock:
        model = kind(threads=THREADS).fit(train)
        model.recommend(n=20)
    return mh.evaluate(model, test)["normalized_precision"]


def implicit_cosine(clock, _):
    from implicit.nearest_neighbours import CosineRecommender

    train, test = public_data.published_gowalla()
    seen, users, items = matrix(train)
    with clock:
        model = CosineRecommender(K=100, num_threads=THREADS)
        model.fit(seen, show_progress=False)
        ranked, _ = model.recommend(np.arange(len(users)), seen, N=20)
    return precision(users, items[ranked].tolist(), test)


def our_one_user(clock, _, kind):
    train, test = public_data.published_gowalla()
    model = kind(threads=THREADS).fit(train)
    users = train["user"].unique().to_pylist()[::30]
    # The first call packs the items.
    model.recommend(users[:1])
    with clock:
        for user in users:
            model.recommend([user], n=10)
    clock.seconds /= len(users)
    return mh.evaluate(model, test)["normalized_precision"]


def our_predict_one(clock, rows):
    train, test = inputs.split_clicks(rows)
    model, requests = mh.FTRL().fit(train, "click"), test.drop_columns(["click"]).to_pylist()
    with clock:
        probabilities = [model.predict_one(request) for request in requests]
    clock.seconds /= len(requests)
    return log_loss(np.array(probabilities), test)


def vw_predict_one(clock, rows):
    from vowpalwabbit import Workspace

    train, test = _vw_files(rows)
    workspace = Workspace(f"-d {train} {peers.FTRL_FLAGS}")
    with open(test) as lines:
        requests = [line.split(" ", 1)[1].strip() for line in lines]
    with clock:
        logits = [workspace.predict(request) for request in requests]
    clock.seconds /= len(requests)
    return log_loss(1 / (1 + np.exp(-np.array(logits))), inputs.split_clicks(rows)[1])


class Contest(NamedTuple):
    work: str
    # Rows or events; 0 for a public set that is always whole.
    size: int
    ours: Callable
    peer_name: str
    peer: Callable


def _both(work, size, ours, peer_name, peer, **options):
    return Contest(work, size, partial(ours, **options), peer_name, partial(peer, **options))


CLICKS = 2_000_000
FLIGHTS = 327_346
VW = "Vowpal Wabbit"
CONTESTS = {
    "effects": Contest(
        "Effects, search included", CLICKS, our_effects, "our FFM", partial(our_machine, field_aware=True)
    ),
    "replay": Contest(
        "BoostedEffects, the hourly replay of flights",
        FLIGHTS,
        partial(on_replay, contestant=future.ours),
        "LightGBM",
        partial(on_replay, contestant=future.lightgbm),
    ),
    "boosted": Contest(
        "BoostedEffects", CLICKS, partial(our_effects, kind=mh.BoostedEffects), "our Effects", our_effects
    ),
    "timed": Contest(
        "Effects, in time", CLICKS, partial(our_effects, time="hour"), "our Effects", our_effects
    ),
    "effects-text": Contest(
        "Effects from CSV, no crosses", CLICKS, partial(our_effects, from_text=True), VW, vw_ftrl
    ),
    "ftrl": Contest("FTRL, one pass", CLICKS, our_ftrl, "datatable", datatable_ftrl),
    "ftrl-text": Contest("FTRL from CSV", CLICKS, partial(our_ftrl, from_text=True), VW, vw_ftrl),
    "ffm": _both("FFM, four epochs", CLICKS, our_machine, "xLearn", xlearn_machine, field_aware=True),
    "ffm-text": _both(
        "FFM from text", CLICKS, our_machine, "xLearn", xlearn_machine, field_aware=True, from_text=True
    ),
    "fm": _both("FM, four epochs", CLICKS, our_machine, "xLearn", xlearn_machine, field_aware=False),
    "blocks": Contest("Block statistics", 10_000_000, our_blocks, "polars", polars_blocks),
    "history": Contest("HistoryEncoder", 10_000_000, our_history, "polars", polars_history),
    "target": Contest("TargetEncoder", CLICKS, our_target_encoder, "scikit-learn", sklearn_target_encoder),
    "hpf": Contest("HPF iteration, Gowalla", 0, our_hpf, "hpfrec", hpfrec_hpf),
    "top": _both("Top 20, Gowalla", 0, our_als, "implicit", implicit_als, ranking=True),
    "als": Contest("ALS, Gowalla", 0, our_als, "implicit", implicit_als),
    "neighbors": Contest(
        "Neighbors, fit and top 20",
        0,
        partial(our_item_model, kind=mh.Neighbors),
        "implicit",
        implicit_cosine,
    ),
    "ranker": Contest(
        "Ranker, fit and top 20", 0, partial(our_item_model, kind=mh.Ranker), "implicit", implicit_cosine
    ),
    "one-user": Contest(
        "Ranker, one user's top 10",
        0,
        partial(our_one_user, kind=mh.Ranker),
        "our ALS",
        partial(our_one_user, kind=mh.ALS),
    ),
    "next": Contest(
        "Ranker for the next item, Beauty",
        0,
        partial(next_item.beauty_fit, horizon="next"),
        "an epoch of RecTools' SASRec",
        next_item.sasrec_epoch,
    ),
    "next-list": Contest(
        "Ranker, one next-item list",
        0,
        partial(next_item.beauty_list, horizon="next"),
        "our list for a period",
        next_item.beauty_list,
    ),
    "one-event": Contest(
        "Ranker.partial_fit of one event, news", 0, next_item.news_event, "our fit", next_item.news_fit
    ),
    "candidates": Contest(
        "predict_candidates, FFM",
        1_000_000,
        our_candidates,
        "our predict_proba",
        partial(our_candidates, shared=False),
    ),
    "one": Contest("predict_one", 200_000, our_predict_one, VW, vw_predict_one),
}
CLICK_CONTESTS = {
    name: Contest(
        f"BoostedEffects, {name}",
        0,
        partial(on_clicks, name=name, contestant=our_boosted),
        "CatBoost",
        partial(on_clicks, name=name, contestant=peers.catboost),
    )
    for name in public_data.CLICK_SETS | public_data.LARGE_CLICK_SETS
}
TABLE_CONTESTS = {
    name: Contest(
        f"Boosted effects, {name.replace('_', ' ')}",
        task.rows,
        partial(on_table, name=name, contestant=any_label.ours),
        "CatBoost",
        partial(on_table, name=name, contestant=any_label.catboost),
    )
    for name, task in public_data.TASKS.items()
    if name not in any_label.TOO_SLOW_FOR_CATBOOST
}
CONTESTS = CLICK_CONTESTS | TABLE_CONTESTS | CONTESTS
GROUPS = {"clicks": list(CLICK_CONTESTS), "tables": list(TABLE_CONTESTS)}
# The rows of the table on more threads and more rows.
SCALED = [
    "effects",
    "boosted",
    "timed",
    "ftrl",
    "ffm",
    "blocks",
    "target",
    "hpf",
    "als",
    "neighbors",
    "ranker",
    "next",
]
