import copy

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from zoo import BLOCK_MODELS, CLICK_MODELS, EPOCH_MODELS, REGRESSORS, click_log, each, output, same

LOG, LATER = click_log(2000), click_log(300, seed=1)


def beside(table, features):
    return pa.table(table.columns + features.columns, table.column_names + features.column_names)


@each(CLICK_MODELS | REGRESSORS)
def test_a_chain_is_its_steps_done_by_hand(make):
    chain = mh.Chain([mh.BlockEncoder([["site", "hour"]])], make(), drop=["hour"]).fit(LOG, "click")
    encoder = mh.BlockEncoder([["site", "hour"]], target="real" if make in REGRESSORS.values() else "auto")
    rows = beside(LOG, encoder.fit_transform(LOG, "click")).drop_columns(["hour"])
    model = make(binned=["site+hour:count", "site+hour:mean"]).fit(rows, "click")
    later = beside(LATER, encoder.transform(LATER))
    wanted = output(model, later)[:, -1]
    assert [chain.predict_one(row) for row in LATER.to_pylist()] == wanted.tolist()
    assert mh.evaluate(chain, LATER) == mh.evaluate(model, later)
    assert chain.explain(LATER) == model.explain(later)


def test_the_holdout_keeps_a_chain_from_memorising_random_labels():
    rng = np.random.default_rng(0)
    train, test = mh.split_rows({"id": rng.integers(0, 3000, 6000), "click": rng.integers(0, 2, 6000)})

    def loss(holdout):
        chain = mh.Chain([mh.TargetEncoder(holdout=holdout)], mh.FTRL(), drop=["id"])
        return mh.evaluate(chain.fit(train, "click"), test)["log_loss"]

    assert loss(5) < 0.71 < 0.8 < loss(None)


def test_a_chain_learns_in_batches_what_one_fit_does_and_a_refused_batch_changes_nothing():
    def chain():
        return mh.Chain(
            [mh.HistoryEncoder(["site"], "t", [50], ["count"])],
            mh.FTRL(categorical=["site:count:50"]),
            drop=["t"],
        )

    timed = LOG.append_column("t", [range(2000)])
    whole, parts = chain().fit(timed, "click"), chain().fit(timed[:1000], "click")
    with pytest.raises(ValueError, match="third class"):
        parts.partial_fit(timed[1000:1001].set_column(3, "click", [[2]]), "click")
    parts.partial_fit(timed[1000:], "click")
    same(parts.predict_proba(timed[1000:]), whole.predict_proba(timed[1000:]))


def test_validation_rows_are_encoded_without_being_learned():
    timed = LOG.append_column("t", [range(2000)])
    chain = mh.Chain(
        [mh.HistoryEncoder(["site"], "t", [50]), mh.TargetEncoder(["app"])], mh.FFM(), drop=["t"]
    )
    chain.fit(timed[:1500], "click", validation=timed[1500:])
    assert chain.model_.best_epoch_ >= 1
    assert [encoder.rows_seen_ for encoder in chain.encoders_] == [1500, 1500]


def test_what_is_no_encoder_or_no_model_is_refused():
    with pytest.raises(TypeError, match="encoders must be"):
        mh.Chain(mh.CountEncoder(), mh.FTRL()).fit(LOG, "click")
    with pytest.raises(TypeError, match="model must be"):
        mh.Chain([mh.CountEncoder()], mh.ALS()).fit(LOG, "click")
    with pytest.raises(ValueError, match=r"two columns.*'site:count'"):
        mh.Chain([mh.CountEncoder(), mh.CountEncoder()], mh.FTRL()).fit(LOG, "click")


def test_a_dropped_struct_takes_its_fields_with_it():
    log = LOG.append_column("user", [[{"age": 3, "land": "de"}] * len(LOG)])
    for dropped, left in (("user", []), ("user.age", ["user.land"])):
        chain = mh.Chain([mh.CountEncoder(["site"])], mh.FTRL(bits=12), drop=[dropped]).fit(log, "click")
        assert [name for name in chain.model_.feature_names_in_ if "user" in name] == left


def test_a_first_batch_of_one_class_needs_only_the_classes_and_encoders_stay_the_chains():
    chain = mh.Chain([mh.TargetEncoder()], mh.FTRL(bits=12))
    [encoder] = chain.partial_fit({"word": ["a"] * 9}, ["ham"] * 9, classes=["ham", "spam"]).encoders_
    chain.partial_fit({"word": ["b"] * 9}, ["spam"] * 9)
    assert chain.encoders_[0] is encoder
    assert encoder.rows_seen_ == 18


@each(BLOCK_MODELS | {name: EPOCH_MODELS[name] for name in ("FM", "FFM")})
def test_a_model_that_learns_the_ids_gets_no_held_out_mean_of_them(make, tmp_path):
    chain = mh.Chain([mh.TargetEncoder()], make()).fit(LOG, "click")
    same(output(chain, LATER), output(make().fit(LOG, "click"), LATER))
    chain.save(tmp_path / "chain.mh")
    same(output(mh.load(tmp_path / "chain.mh").fit(LOG, "click"), LATER), output(chain, LATER))


@pytest.mark.parametrize(
    "model", [mh.Effects(binned="site:mean"), mh.Average([mh.FM(binned=["site:mean"]), mh.FM()])], ids=repr
)
def test_a_loaded_chain_remembers_the_outputs_that_its_model_named(model, tmp_path):
    chain = mh.Chain([mh.BlockEncoder(["site", "app"])], model).fit(LOG, "click")
    chain.save(tmp_path / "chain.mh")
    mh.load(tmp_path / "chain.mh").save(tmp_path / "again.mh")
    same(output(mh.load(tmp_path / "again.mh").fit(LOG, "click"), LATER), output(chain, LATER))


@pytest.mark.parametrize(
    ("model", "dropped", "given"),
    [
        (mh.FTRL(bits=12), [], ["site:mean", "site+app:mean"]),
        (mh.FTRL(bits=12, interactions="pairs"), [], ["site+app:mean"]),
        (mh.Effects(), [], ["site+app:mean"]),
        (mh.Effects(numeric=["site:mean"]), [], ["site:mean", "site+app:mean"]),
        (mh.BoostedEffects(), [], []),
        (mh.BoostedEffects(crosses=None), [], ["site+app:mean"]),
        (mh.BoostedEffects(), ["app"], ["site+app:mean"]),
    ],
    ids=repr,
)
def test_a_model_gets_the_means_that_it_cannot_read_labels_from(model, dropped, given):
    chain = mh.Chain([mh.BlockEncoder(["site", ["site", "app"]])], model, drop=dropped).fit(LOG, "click")
    names = chain.model_.feature_names_in_.tolist()
    assert [name for name in names if name.endswith("mean")] == given
    assert "site:count" in names


def test_each_member_of_an_average_gets_its_own_means():
    chain = mh.Chain([mh.TargetEncoder(["site"])], mh.Average([mh.FTRL(bits=12), mh.Effects()]))
    members = chain.fit(LOG, "click", validation=LATER).model_.models_
    assert ["site:mean" in member.feature_names_in_ for member in members] == [True, False]
    assert mh.evaluate(chain, LATER)["normalized_entropy"] < 0.95


def test_the_parameters_of_parts_are_reached_by_nested_names():
    chain = mh.Chain([mh.TargetEncoder()], mh.Average([mh.FTRL(bits=12), mh.FM()]))
    chain.set_params(encoders__0__smoothing=3, model__models__1__factors=2, seed=5)
    assert (chain.encoders[0].smoothing, chain.model.models[1].factors, chain.seed) == (3, 2, 5)
    assert clone(chain).get_params()["model__models__1__factors"] == 2
    with pytest.raises(ValueError, match="no parameter 'model__models__2__l2'"):
        chain.set_params(seed=6, model__models__2__l2=1)
    assert chain.seed == 5
    blend = mh.Blend([mh.ALS(4)]).set_params(models=[mh.ALS(4), mh.NMF(4)], models__1__factors=6)
    assert [model.factors for model in blend.models] == [4, 6]


def test_searches_reach_the_model_of_a_chain():
    chain, space = mh.Chain([mh.CountEncoder()], mh.FTRL(bits=12, l2=1e6)), {"model__l2": [1e6, 1.0]}
    search = GridSearchCV(chain, space, scoring="neg_log_loss", cv=2)
    assert search.fit(LOG.drop_columns(["click"]).to_pandas(), LOG["click"]).best_params_ == {"model__l2": 1}
    assert mh.tune(chain, LOG, "click", space=space, trials=2).model_.l2 == 1
    assert chain.model.l2 == 1e6


def returns(rows=4000):
    """A visitor who was there in the last 30 seconds clicks more."""
    rng = np.random.default_rng(0)
    users = rng.integers(0, 40, rows)
    is_back = np.array([user in users[max(row - 30, 0) : row] for row, user in enumerate(users)])
    clicks = rng.random(rows) < np.where(is_back, 0.7, 0.1)
    return pa.table({"user": users, "t": np.arange(rows), "click": clicks.astype(int)})


def with_history():
    encoders = [mh.HistoryEncoder(["user"], "t", [30], ["count", "mean"]), mh.CountEncoder(["user"])]
    return mh.Chain(encoders, mh.FTRL(bits=12), drop=["t", "user"])


def test_later_rows_are_judged_as_they_would_have_come(tmp_path):
    log = returns()
    chain, later = with_history().fit(log[:3000], "click"), log[3000:]
    saved, informed = chain._to_bytes(), copy.deepcopy(chain)
    informed.encoders_[0].partial_fit(later, "click")
    wanted = mh.evaluate(informed.predict_proba(later), later["click"])["log_loss"]
    pyarrow.parquet.write_table(later, tmp_path / "later.parquet")
    for model, rows in [
        (chain, later),
        (chain, tmp_path / "later.parquet"),
        (informed, later),
        (mh.Average([chain]), later),
    ]:
        assert mh.evaluate(model, rows)["log_loss"] == pytest.approx(wanted, rel=1e-9)
    assert chain.score(later) == informed.score(later) > 0.75
    assert mh.importance(chain, later, repeats=1) == mh.importance(informed, later, repeats=1)
    assert chain._to_bytes() == saved


@pytest.mark.parametrize("by_name", [True, False])
def test_a_retried_batch_teaches_no_part_of_a_chain_twice(by_name):
    log = returns()

    def after(*batches):
        chain = with_history().fit(log[:3000], "click")
        for batch in batches:
            chain.partial_fit(batch, "click" if by_name else batch["click"].to_numpy())
        return chain

    once = after(log[3000:3500], log[3500:])
    retried = after(log[3000:3500], log[3000:3500], log[3200:])
    same(output(retried, log[3500:]), output(once, log[3500:]))
    assert [part.rows_seen_ for part in (*retried.encoders_, retried.model_)] == [4000] * 3


def test_a_row_too_late_for_its_features_teaches_just_the_encoders():
    log = pa.table({"user": np.arange(30_100) % 7, "t": np.arange(30_100), "click": np.arange(30_100) % 2})
    chain = copy.deepcopy(with_history().fit(log[2:30_000], "click"))
    chain.partial_fit(pa.concat_tables([log[:1], log[30_000:]]), "click").partial_fit(log[1:2], "click")
    assert (chain.rows_seen_, chain.model_.rows_seen_) == (30_100, 30_098)


@pytest.mark.parametrize("holdout", [KFold(3), mh.Earlier("hour"), mh.Groups(1)], ids=repr)
def test_each_holdout_and_the_seed_reach_the_encoders_of_a_chain(holdout):
    encoder, model = mh.TargetEncoder(["site"], holdout=holdout, seed=1), mh.FTRL(bits=12)
    chain = mh.Chain([encoder], model, drop=["site", "app", "hour"], seed=2).fit(LOG, "click")
    features = encoder.set_params(seed=3).fit_transform(LOG, "click")
    model.set_params(binned=["site:mean"], seed=2).fit(features, LOG["click"])
    same(output(chain, LATER), output(model, encoder.transform(LATER)))


def test_a_chain_of_an_array_takes_positions_and_validation_pairs():
    X, y = np.array(LOG.select(["app", "hour"]).columns).T, LOG["click"].to_numpy()
    chain = mh.Chain([mh.TargetEncoder([0])], mh.FM(numeric=[0]), drop=[0])
    chain.fit(X[:1500], y[:1500], validation=(X[1500:], y[1500:])).partial_fit(X[1500:], y[1500:])
    assert chain.explain(X).column_names == ["(bias)", "x1", "x0:mean"]
    assert chain.rows_seen_ == chain.model_.rows_seen_ == 2000


def test_a_cross_that_is_named_by_position_is_known_to_reveal_its_mean():
    chain = mh.Chain([mh.TargetEncoder([["site", "app"]])], mh.BoostedEffects(crosses=[[0, 1]]))
    assert "site+app:mean" not in chain.fit(LOG, "click").model_.feature_names_in_


def test_a_dropped_column_need_not_be_readable_and_a_copy_of_the_label_stays_hidden():
    log = LOG.to_pydict() | {"odd": [object()] * len(LOG)}
    chain = mh.Chain([mh.CountEncoder(["site"])], mh.FTRL(bits=12), drop=["odd"]).fit(log, "click")
    assert chain.partial_fit(log, "click").rows_seen_ == 4000
    chain = mh.Chain([mh.CountEncoder()], mh.FTRL(bits=12), drop=["click"]).fit(LOG, LOG["click"])
    assert not any("click" in name for name in chain.model_.feature_names_in_)
