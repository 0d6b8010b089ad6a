import manyhot as mh
import numpy as np
import pyarrow as pa
import pytest
from zoo import CLICK_MODELS, REGRESSORS, click_log, each, output, same

LOG, LATER = click_log(2000), click_log(300, seed=1)


def beside(table, features):
    return pa.table(table.columns + features.columns, table.column_names + features.column_names)


@each(CLICK_MODELS | REGRESSORS)
def test_a_chain_is_its_steps_done_by_hand(make):
    chain = mh.Chain([mh.BlockEncoder([["site", "app"]])], make(), drop=["hour"]).fit(LOG, "click")
    encoder = mh.BlockEncoder([["site", "app"]], target="real" if make in REGRESSORS.values() else "auto")
    rows = beside(LOG, encoder.fit_transform(LOG, "click")).drop_columns(["hour"])
    model = make(binned=["site+app:count", "site+app:mean"]).fit(rows, "click")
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


def test_a_chain_learns_on_as_its_parts_would_and_a_refusal_changes_none():
    def chain():
        return mh.Chain(
            [mh.HistoryEncoder(["site"], "t", [50], ["count"])],
            mh.FTRL(numeric=["site:count:50"]),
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
