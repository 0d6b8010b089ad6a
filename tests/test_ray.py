"""Real Ray processes, on a local cluster of two nodes."""

import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import manyhot as mh
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import ray
from manyhot.ray import _workers
from ray.cluster_utils import Cluster
from zoo import click_log, fit, output, policies_for, same

pytestmark = pytest.mark.slow
LOG = click_log(5000)
PLAYS = mh.datasets.plays(40_000).rename_columns(["user", "item", "plays"])


@pytest.fixture(scope="module", autouse=True)
def cluster():
    node = {"num_cpus": 2, "object_store_memory": 400 << 20}
    nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    nodes.add_node(**node)
    ray.init(nodes.address, log_to_driver=False)
    yield nodes
    ray.shutdown()
    nodes.shutdown()


def as_files(table, folder):
    for part, rows in enumerate((table[: len(table) // 3], table[len(table) // 3 :])):
        pa.parquet.write_table(rows, folder / f"part-{part}.parquet")
    return str(folder / "*.parquet")


def collected(dataset):
    return pa.concat_tables(ray.get(dataset.to_arrow_refs())).combine_chunks()


def test_workers_are_dealt_to_the_nodes_in_turn():
    class NodeTeller:
        def answer(self, *_):
            return ray.get_runtime_context().get_node_id()

    with _workers.Workers(6, lambda _: NodeTeller(), None) as workers:
        workers.send(b"", [(number, b"") for number in range(6)])
        nodes = [next(filter(None, map(workers.reply, itertools.repeat(number)))) for number in range(6)]
    assert nodes[0] != nodes[1]
    assert nodes == nodes[:2] * 3


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_hpf_matches_one_machine(workers, tmp_path):
    model = mh.ray.fit(mh.HPF(20, iterations=10), as_files(PLAYS, tmp_path), value="plays", workers=workers)
    for name, wanted in fit(mh.HPF(20, iterations=10), PLAYS).posterior().items():
        np.testing.assert_allclose(model.posterior()[name], wanted, rtol=1e-3)
    model.save(tmp_path / "model.mh")
    assert mh.load(tmp_path / "model.mh").recommend() == model.recommend()


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(
    "model", [mh.ALS(8, iterations=3), mh.Neighbors(), mh.Neighbors(counts="log")], ids=repr
)
def test_als_and_neighbors_match_one_machine(model, workers, tmp_path):
    log = PLAYS[:12_000].append_column("day", [np.arange(12_000) // 100])
    wanted = model.fit(log, value="plays", time="day").recommend(n=3)
    mh.ray.fit(model, as_files(log, tmp_path), value="plays", time="day", workers=workers)
    close = np.isclose(model.predict(wanted), wanted["score"], rtol=0.01)
    # Near ties may go either way when neighbours are chosen.
    assert close.mean() > 0.95


def visits(count, seed):
    """Each walks through neighbouring pages, and buys at every fifth step."""
    rng = np.random.default_rng(seed)
    pages = (rng.integers(0, 900, (count, 1)) + rng.integers(1, 4, (count, 6)).cumsum(axis=1)) % 900
    kinds = np.where(np.arange(pages.size) % 5, "view", "buy")
    return pa.table({"visit": np.arange(pages.size) // 6, "item": pages.ravel(), "kind": kinds})


@pytest.mark.parametrize("has_users", [False, True])
def test_the_next_item_keeps_the_order_of_rows_across_shards(has_users, tmp_path):
    log = visits(2000, 0)
    if has_users:
        log = log.append_column(
            "user", [pa.array(np.arange(len(log)) // 12, mask=np.arange(len(log)) % 24 > 11)]
        )
    roles = {"session": "visit", "kind": "kind", "unwanted": []}
    alone = mh.Ranker().fit(log, **roles)
    together = mh.ray.fit(mh.Ranker(), as_files(log, tmp_path), **roles, workers=3)
    same(together.users_, alone.users_)
    for page in (5, 400, 800):
        recent = {"item": [page - 2, page], "visit": [-1, -1]} | ({"user": [-1, -1]} if has_users else {})
        assert set(together.recommend(recent=recent, n=3)["item"].to_pylist()) == {
            page + 1,
            page + 2,
            page + 3,
        }
    ours, theirs = (model.recommend(n=3)["item"].to_numpy().reshape(-1, 3) for model in (together, alone))
    assert np.mean(np.sort(ours) == np.sort(theirs)) > 0.95


def test_a_ranker_learns_its_trees_on_a_sample_and_its_members_on_all(tmp_path):
    train, test = mh.split_interactions(mh.datasets.plays(800_000))
    alone = mh.evaluate(mh.Ranker().fit(train), test)["precision"]
    together = mh.ray.fit(mh.Ranker(), as_files(train, tmp_path), workers=3)
    assert mh.evaluate(together, test)["precision"] > 0.98 * alone
    together.save(tmp_path / "model.mh")
    users = together.users_[:50]
    assert mh.load(tmp_path / "model.mh").recommend(users) == together.recommend(users)
    assert together.partial_fit({"user": [-5], "item": train["item"][:1]}).recommend(-5).num_rows


def test_a_ranker_takes_features_and_checks_kinds_in_all_the_rows(tmp_path):
    log = PLAYS[:4000].append_column("kind", [["view"] * 3000 + ["buy"] * 1000])
    items = log["item"].unique().to_pylist()
    features = {"item": [*items, max(items) + 1], "shelf": [f"s{item % 7}" for item in [*items, 0]]}
    files = as_files(log, tmp_path)
    model = mh.ray.fit(mh.Ranker(), files, kind="kind", wanted="buy", item_features=features, workers=3)
    same(model.items_, mh.Ranker().fit(log, kind="kind", wanted="buy", item_features=features).items_)
    assert model.similar_items(max(items) + 1).num_rows
    with pytest.raises(ValueError, match=r"wanted names .*by.*, which column 'kind' never has"):
        mh.ray.fit(mh.Ranker(), files, kind="kind", wanted="by", workers=2)


@pytest.mark.parametrize(
    "model", [mh.Ranker(), mh.Ranker("next"), mh.HPF(2, iterations=3), mh.ALS(2)], ids=repr
)
def test_a_worker_may_have_no_users_and_dropped_rows_are_told_of(model):
    log = pa.table({"user": ["a", "a", None, "a"], "item": [1, 2, 2, 3], "day": [1, 2, 3, 4]})
    with pytest.warns(UserWarning, match="1 rows with no 'user'"):
        wanted = model.fit(log, time="day").recommend(include_seen=True)
    with pytest.warns(UserWarning, match="1 rows with no 'user'.* among rows 2 to 3"):
        mh.ray.fit(model, ray.data.from_arrow(log), time="day", workers=3)
    np.testing.assert_allclose(model.predict(wanted), wanted["score"], atol=1e-3)


def test_hpf_stops_where_one_machine_does():
    model, wanted = mh.ray.fit(mh.HPF(10), ray.data.from_arrow(PLAYS), value="plays"), fit(mh.HPF(10), PLAYS)
    np.testing.assert_allclose(model.history_.columns, wanted.history_.columns, rtol=1e-3)


@pytest.mark.parametrize(
    ("workers", "encoder"),
    [
        (1, mh.CountEncoder()),
        (2, mh.BlockEncoder(["site", ["site", "app"]], ["id", "count", "mean"], "hour", "auto")),
        (3, mh.TargetEncoder(holdout=mh.Earlier("hour"))),
        (3, mh.HierarchicalEncoder(holdout=mh.Groups("site"))),
        (2, mh.TargetEncoder(holdout=None)),
    ],
    ids=repr,
)
def test_encoders_match_one_machine_exactly(workers, encoder, tmp_path):
    local, files = type(encoder)(**encoder.get_params()), as_files(LOG, tmp_path)
    features = collected(mh.ray.fit_transform(encoder, files, "click", keep=["click"], workers=workers))
    assert features == local.fit_transform(LOG, "click").add_column(0, "click", LOG["click"])
    same(output(mh.ray.fit(encoder, files, "click", workers=workers)), output(local))


@pytest.mark.parametrize("copies", [1, 2])
def test_a_target_encoder_has_the_classes_of_all_the_shards(copies, tmp_path):
    kinds = np.random.default_rng(0).choice(["cat", "dog", "newt"], len(LOG))
    kinds[:3000] = np.where(kinds[:3000] == "cat", "dog", kinds[:3000])
    rows = LOG.append_column("user", [np.arange(len(LOG)) // 2]).append_column("pet", [kinds])
    rows = rows.take(np.repeat(np.arange(len(rows)), copies))
    encoder, local = mh.TargetEncoder(["user", "site"]), mh.TargetEncoder(["user", "site"])
    found = mh.ray.fit_transform(encoder, as_files(rows, tmp_path), "pet", workers=3)
    assert collected(found) == local.fit_transform(rows, "pet")
    assert encoder.transform(rows) == local.transform(rows)


def test_encoders_keep_copies_in_one_fold_as_one_machine_does(tmp_path):
    rows = LOG.append_column("user", [np.arange(len(LOG)) // 2])
    rows = pa.concat_tables([rows] * 2).append_column("w", [np.full(2 * len(LOG), 8)])
    found = mh.ray.fit_transform(
        mh.TargetEncoder(["user"]), as_files(rows, tmp_path), "click", sample_weight="w", workers=2
    )
    assert collected(found) == mh.TargetEncoder(["user"]).fit_transform(rows, "click", "w")


@pytest.mark.parametrize("model", [mh.FTRL(), mh.FM(min_count=10), mh.FFM(min_count=10)], ids=repr)
def test_four_workers_come_close_to_one_machine(model, tmp_path):
    train, test = mh.split_rows(mh.datasets.clicks(250_000), time="hour")
    alone = mh.evaluate(model.fit(train, "click"), test)["log_loss"]
    together = mh.evaluate(mh.ray.fit(model, as_files(train, tmp_path), "click", workers=4), test)["log_loss"]
    assert together <= alone + 0.003


def test_effects_add_up_across_shards(tmp_path):
    train, test = mh.split_rows(mh.datasets.clicks(600_000), time="hour")
    files = as_files(train, tmp_path)
    alone, together = mh.Effects().fit(files, "click"), mh.ray.fit(mh.Effects(), files, "click", workers=4)
    strongest, found = (model.blocks_["block"].to_pylist() for model in (alone, together))
    assert set(strongest[:8]) <= set(found)
    assert together.rows_seen_ == len(train)
    assert abs(mh.evaluate(together, test, against=alone)["log_loss_difference"]) < 5e-4
    few = mh.ray.fit(mh.Effects(), as_files(LOG, tmp_path), "click", workers=2)
    np.testing.assert_allclose(output(few), output(fit(mh.Effects(), LOG)), atol=1e-6)


def test_the_boosted_model_comes_close_to_one_machine_and_learns_on(tmp_path):
    train, test = mh.split_rows(mh.datasets.clicks(600_000), time="hour")
    files = as_files(train, tmp_path)
    alone = mh.evaluate(mh.BoostedEffects().fit(files, "click"), test)["log_loss"]
    together = mh.ray.fit(mh.BoostedEffects(), files, "click", workers=3)
    assert together.rows_seen_ == len(train)
    assert mh.evaluate(together, test)["log_loss"] == pytest.approx(alone, rel=0.005)
    together.save(tmp_path / "model.mh")
    later = mh.load(tmp_path / "model.mh").partial_fit(test[:1000], "click")
    assert mh.evaluate(later, test[1000:])["log_loss"] == pytest.approx(alone, rel=0.01)


@pytest.mark.parametrize(("label", "loss"), [("cost", "squared"), ("claims", "poisson")])
def test_the_boosted_regressor_comes_close_to_one_machine(label, loss, tmp_path):
    files, test = as_files(policies_for(label, 300_000), tmp_path), policies_for(label, 5000, seed=1)
    exposure = "years" if loss == "poisson" else None
    alone = mh.BoostedEffectsRegressor(loss=loss).fit(files, label, exposure=exposure)
    together = mh.ray.fit(mh.BoostedEffectsRegressor(loss=loss), files, label, exposure=exposure, workers=3)
    assert together.score(test) > alone.score(test) - 0.005
    ours, theirs = (model.predict_quantiles(test, [0.9], exposure=exposure) for model in (together, alone))
    assert np.mean(test[label] <= ours[:, 0]) == pytest.approx(np.mean(test[label] <= theirs[:, 0]), abs=0.02)


@pytest.mark.parametrize("make", [mh.Effects, mh.BoostedEffects])
@pytest.mark.parametrize("rows", [10_000, 300_000])
def test_copies_in_different_shards_give_no_skill_and_no_harm(make, rows, tmp_path):
    def noise(seed):
        rng = np.random.default_rng(seed)
        ids = {"user": rng.integers(0, rows // 2, rows).astype(str), "ad": rng.integers(0, 50, rows)}
        return pa.table(ids | {"click": 1 * (rng.random(rows) < 0.2)})

    model = mh.ray.fit(make(), as_files(pa.concat_tables([noise(0)] * 3), tmp_path), "click", workers=3)
    constant = mh.evaluate(np.full(rows, 0.2), noise(1), "click")["log_loss"]
    assert mh.evaluate(model, noise(1))["log_loss"] < 1.005 * constant


@pytest.mark.parametrize(
    "model", [mh.FTRLRegressor(bits=16), mh.FFMRegressor(loss="poisson", epochs=2)], ids=repr
)
def test_a_regressor_comes_close_to_one_machine_and_scores_on_the_cluster(model, tmp_path):
    log = click_log(20_000)
    alone = model.fit(log, "click").score(LOG)
    files = as_files(log, tmp_path)
    assert mh.ray.fit(model, files, "click", workers=2).score(LOG) > alone - 0.02
    same(collected(mh.ray.predict(model, files))["prediction"].to_numpy(), model.predict(log))


def test_a_class_may_be_in_a_late_shard_alone(tmp_path):
    rows, test = policies_for("fate", 300_000), policies_for("fate", seed=1)
    late = [{"town": "port", "record": 1, "car": "old van", "fate": "emigrates"}]
    rows = pa.concat_tables([rows[:295_000], pa.Table.from_pylist(late * 50, rows.schema), rows[295_000:]])
    files = as_files(rows, tmp_path)
    alone, together = mh.Effects().fit(files, "fate"), mh.ray.fit(mh.Effects(), files, "fate", workers=3)
    same(together.classes_, alone.classes_)
    assert together.predict(late) == ["emigrates"]
    assert abs(mh.evaluate(together, test, against=alone)["log_loss_difference"]) < 2e-3
    chances = collected(mh.ray.predict_proba(together, as_files(test, tmp_path)))
    assert chances.column_names == [f"probability:{name}" for name in alone.classes_]
    same(np.array(chances.columns).T, together.predict_proba(test))


@pytest.mark.parametrize(
    ("label", "loss", "exposure"), [("cost", "squared", None), ("claims", "poisson", "years")]
)
def test_the_effects_regressor_adds_up_across_shards(label, loss, exposure, tmp_path):
    files, test = as_files(policies_for(label, 300_000), tmp_path), policies_for(label, 5000, seed=1)
    settings = {"loss": loss, "text": ["car"], "monotone": {"record": -1}}
    alone = mh.EffectsRegressor(**settings).fit(files, label, exposure=exposure)
    together = mh.ray.fit(mh.EffectsRegressor(**settings), files, label, exposure=exposure, workers=3)
    assert together.score(test) > alone.score(test) - 0.005
    # The label rises with the record, so only the sign keeps the predictions from it.
    assert (np.diff(together.predict_candidates(test.to_pylist()[0], {"record": range(10)})) <= 0).all()
    ours, theirs = (model.predict_quantiles(test, [0.9], exposure=exposure) for model in (together, alone))
    assert np.mean(test[label] <= ours[:, 0]) == pytest.approx(np.mean(test[label] <= theirs[:, 0]), abs=0.02)


def test_counts_are_scored_in_their_exposures(tmp_path):
    rows = policies_for("claims")
    files = as_files(rows, tmp_path)
    model = mh.BoostedEffectsRegressor(loss="poisson").fit(rows, "claims", exposure="years")
    for data, exposure in ((files, "years"), (ray.data.from_arrow(rows), None)):
        found = collected(mh.ray.predict(model, data, exposure=exposure))
        same(found["prediction"].to_numpy(), model.predict(rows, exposure=exposure))
        found = collected(mh.ray.predict_quantiles(model, data, [0.5, 0.9], exposure=exposure))
        same(np.array(found.columns).T, model.predict_quantiles(rows, [0.5, 0.9], exposure=exposure))
    rates = mh.ray.fit(mh.FTRLRegressor(loss="poisson", bits=16), files, "claims", exposure="years")
    assert rates.predict(rows, exposure="years").mean() == pytest.approx(np.mean(rows["claims"]), rel=0.1)
    with pytest.raises((TypeError, ValueError), match="have quantiles"):
        mh.ray.predict_quantiles(rates, files, [0.5])


def test_what_needs_one_machine_is_refused_with_the_reason(tmp_path):
    chain = mh.Chain([mh.CountEncoder()], mh.BoostedEffects())
    for model, reason in (
        (mh.Effects(time="hour"), "one after another"),
        (mh.NMF(), "all the pairs"),
        (chain, "encoders must"),
    ):
        with pytest.raises(TypeError, match=reason):
            mh.ray.fit(model, "absent.csv")
    with pytest.raises(ValueError, match="earlier rows"):
        mh.ray.fit_transform(mh.HistoryEncoder(None, "hour", 1), "absent.csv")
    scores = collected(mh.ray.predict_proba(fit(chain), as_files(LOG, tmp_path)))
    same(scores["probability"].to_numpy(), chain.predict_proba(LOG)[:, 1])
    ranker = fit(mh.Ranker(), PLAYS[:3000])
    scores = collected(mh.ray.predict(ranker, as_files(PLAYS[:300], tmp_path)))
    same(scores["prediction"].to_numpy(), ranker.predict(PLAYS[:300]))


def test_scoring_matches_the_models_own(tmp_path):
    model, encoder, recommender = fit(mh.FFM()), fit(mh.TargetEncoder()), fit(mh.ALS(4), PLAYS)
    for data in (as_files(LOG, tmp_path), ray.data.from_arrow([LOG[:999], LOG[999:]])):
        scores = collected(mh.ray.predict_proba(model, data, keep=["site"]))
        assert scores == pa.table({"site": LOG["site"], "probability": model.predict_proba(LOG)[:, 1]})
        assert collected(mh.ray.transform(encoder, data)) == encoder.transform(LOG)
    assert collected(mh.ray.recommend(recommender, n=3)) == recommender.recommend(n=3)


def test_a_model_with_a_time_is_scored_on_the_cluster(tmp_path):
    model = fit(mh.BoostedEffects(time="hour"))
    scores = collected(mh.ray.predict_proba(model, as_files(LOG, tmp_path)))
    same(scores["probability"].to_numpy(), model.predict_proba(LOG)[:, 1])


def run_hpf(folder, **options):
    model = mh.ray.fit(mh.HPF(5, iterations=30), as_files(PLAYS, folder), value="plays", workers=2, **options)
    return model.user_factors_


def run_ffm(folder, **options):
    return output(mh.ray.fit(mh.FFM(epochs=3), as_files(LOG, folder), "click", workers=2, **options))


def run_boosted(folder, **options):
    files = as_files(click_log(20_000), folder)
    return output(mh.ray.fit(mh.BoostedEffects(), files, "click", workers=2, **options))


def run_ranker(folder, **options):
    model = mh.ray.fit(mh.Ranker(), as_files(PLAYS[:8000], folder), workers=2, **options)
    return model.recommend()["score"].to_numpy()


def before_each_request(monkeypatch, act):
    send = _workers.Workers.send
    monkeypatch.setattr(_workers.Workers, "send", lambda workers, *both: (act(workers), send(workers, *both)))


@pytest.mark.parametrize(
    ("run", "requests"), [(run_hpf, [20]), (run_ffm, [3]), (run_boosted, [3]), (run_ranker, [9, 45])]
)
def test_a_fit_survives_a_killed_worker(run, requests, tmp_path, monkeypatch):
    wanted, counter, killed = run(tmp_path), itertools.count(), []

    def kill(workers):
        if next(counter) in requests:
            killed.append(ray.get(workers._actors[1].__ray_call__.remote(lambda _: os.getpid())))
            os.kill(killed[-1], signal.SIGKILL)

    before_each_request(monkeypatch, kill)
    same(run(tmp_path), wanted)
    assert len(killed) == len(requests)


def test_a_fit_survives_the_loss_of_a_node_with_its_rows(cluster, tmp_path, monkeypatch):
    def lists():
        return mh.ray.fit(mh.Neighbors(), as_files(PLAYS, tmp_path), workers=3).recommend()

    node, counter = cluster.add_node(num_cpus=2, object_store_memory=200 << 20), itertools.count()
    wanted = lists()
    before_each_request(monkeypatch, lambda _: next(counter) == 6 and cluster.remove_node(node))
    assert lists() == wanted
    assert not node.any_processes_alive()


@pytest.mark.parametrize("run", [run_hpf, run_ffm, run_boosted])
def test_a_run_resumes_from_its_checkpoint(run, tmp_path, monkeypatch):
    path, requests = tmp_path / "checkpoint", []

    def interrupt(_):
        if path.exists():
            raise KeyboardInterrupt

    before_each_request(monkeypatch, requests.append)
    wanted, in_full = run(tmp_path), len(requests)
    with monkeypatch.context() as patch:
        before_each_request(patch, interrupt)
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path, checkpoint=path)
    with pytest.raises(ValueError, match=r"cannot resume from .* no checkpoint of these settings"):
        mh.ray.fit(mh.HPF(3), as_files(PLAYS, tmp_path), checkpoint=path)
    requests.clear()
    same(run(tmp_path, checkpoint=path), wanted)
    assert len(requests) < in_full
    assert not path.exists()


def test_an_error_in_a_worker_keeps_its_own_message(tmp_path):
    bad = pa.concat_tables([LOG, LOG[:1].set_column(3, "click", [[7]])])
    with pytest.raises(ValueError, match=r"^column 'click', row 5000: 7 is a third class"):
        mh.ray.fit(mh.FTRL(), as_files(bad, tmp_path), "click", workers=2)


def test_the_command_line_trains_on_a_cluster(cluster, tmp_path):
    line = f"train hpf {as_files(PLAYS, tmp_path)} --value plays --factors 5 --iterations 30 --out model.mh"
    command = [sys.executable, "-m", "manyhot", *line.split(), "--ray", cluster.address, "--workers", "2"]
    subprocess.run(command, cwd=tmp_path, check=True)
    same(mh.load(tmp_path / "model.mh").user_factors_, run_hpf(tmp_path))


def test_bad_values_in_several_parts_give_one_error(cluster, tmp_path):
    files = as_files(pa.table({"user": range(9), "item": range(9), "plays": [-1] * 9}), tmp_path)
    line = f"train hpf {files} --value plays --out model.mh --ray {cluster.address} --workers 3"
    ended = subprocess.run(
        [sys.executable, "-m", "manyhot", *line.split()], cwd=tmp_path, capture_output=True
    )
    assert ended.stderr.count(b"column 'plays'") == 1


def test_a_file_after_the_flag_is_not_taken_for_an_address(tmp_path):
    files = as_files(PLAYS, tmp_path)
    line = f"train hpf {files} --out model.mh --ray {files}"
    ended = subprocess.run(
        [sys.executable, "-m", "manyhot", *line.split()], cwd=tmp_path, capture_output=True
    )
    assert b"name the files before --ray" in ended.stderr


def test_all_the_files_decide_whether_a_column_is_numbers(tmp_path):
    (tmp_path / "1.csv").write_text("version,y\n1.10,1\n1.25,0\n")
    (tmp_path / "2.csv").write_text("version,y\n1.2b,0\n1.10,1\n")
    encoder = mh.ray.fit(mh.CountEncoder(), str(tmp_path / "*.csv"), "y", workers=2)
    assert encoder.transform_one({"version": "1.10"}) == {"version:count": 2}


def test_the_fields_of_a_datasets_struct_are_columns():
    log = pa.table({"user": [{"land": "a"}, {"land": "b"}, {"land": "a"}]})
    encoder = mh.ray.fit(mh.CountEncoder(), ray.data.from_arrow(log), workers=2)
    found = collected(mh.ray.transform(encoder, ray.data.from_arrow(log)))
    assert found.to_pydict() == {"user.land:count": [2, 1, 2]}


def test_a_validation_file_may_lack_a_namespace(tmp_path):
    (tmp_path / "train.vw").write_text("1 |a x |b y\n-1 |a z |b w\n" * 200)
    (tmp_path / "held.vw").write_text("1 |a x\n-1 |a z\n" * 20)
    train, held = tmp_path / "train.vw", tmp_path / "held.vw"
    model = mh.ray.fit(mh.FTRL(), train, validation=held, workers=1)
    wanted = mh.FTRL().fit(train, validation=held)
    assert model.history_["validation_loss"].to_pylist() == pytest.approx(
        wanted.history_["validation_loss"].to_pylist(), rel=1e-3
    )


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        (mh.HPF(), {"sample_weight": "plays"}, "sample_weight; name the weight of each event in value="),
        (mh.FTRL(), {"y": "click", "time": "hour"}, "no use of time"),
        (mh.Neighbors(), {"session": "visit", "checkpoint": "run.tmp"}, "no use of session, checkpoint"),
        (mh.CountEncoder(), {"checkpoint": "run.tmp"}, "no use of checkpoint"),
    ],
)
def test_an_argument_that_would_change_nothing_is_refused(model, given, message):
    with pytest.raises(TypeError, match=message):
        mh.ray.fit(model, "absent.csv", **given)


@pytest.mark.parametrize("name", ["absent/run.tmp", "."])
def test_a_checkpoint_that_cannot_be_written_is_refused_before_any_row_is_read(tmp_path, name):
    with pytest.raises(ValueError, match="name a file in a folder that exists"):
        mh.ray.fit(mh.HPF(), "absent.csv", checkpoint=tmp_path / name)


def test_empty_blocks_are_passed_over():
    log = pd.DataFrame({"user": [{"land": "a"}, {"land": "b"}, {"land": "a"}], "ad": [1, 1, 2]})
    data = ray.data.from_pandas([pd.DataFrame(), log[:1], pd.DataFrame(), log[1:], log[:0]])
    encoder = mh.ray.fit(mh.CountEncoder(), data, workers=2)
    found = mh.ray.transform(encoder, data).take_all()
    assert found == mh.CountEncoder().fit_transform(log).to_dict("records")


def test_the_cluster_has_the_home_that_keeps_it_from_asking_where_it_runs():
    read = ray.remote(lambda: (Path.home(), Path("~/ray_bootstrap_config.yaml").expanduser().read_text()))
    assert ray.get(read.remote()) == (Path(os.environ["HOME"]), "{}")


@pytest.mark.parametrize("model", [mh.FTRL(bits=12), mh.FTRLRegressor(bits=12)], ids=repr)
def test_files_that_are_sorted_by_the_label_give_the_same_model(model, tmp_path):
    log, fresh = click_log(20_000), click_log(5000, seed=1)
    metric = "rmse" if model._regresses() else "log_loss"
    wanted = mh.evaluate(model.fit(log, "click"), fresh)[metric]
    files = as_files(log.sort_by("click"), tmp_path)
    first, again = (
        mh.evaluate(mh.ray.fit(model, files, "click", workers=2), fresh)[metric] for _ in range(2)
    )
    assert first == again == pytest.approx(wanted, rel=0.01)


def test_hpf_fades_its_events_as_one_machine_does(tmp_path):
    log = PLAYS[:5000].append_column("day", [np.arange(5000) // 50])
    model = mh.ray.fit(mh.HPF(5, iterations=10), as_files(log, tmp_path), time="day", workers=2)
    wanted = mh.HPF(5, iterations=10).fit(log, time="day")
    assert model.half_life_ == wanted.half_life_
    np.testing.assert_allclose(model.item_factors_, wanted.item_factors_, rtol=1e-3)
