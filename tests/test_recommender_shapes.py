"""The same events in another shape give nearly the same recommender, and noise gives no skill."""

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from zoo import RECOMMENDERS, each, play_log

every_model = each(RECOMMENDERS)
LOG = play_log(6000, users=200, items=240)
TRAIN, TEST = mh.split_interactions(LOG, value="plays")


def with_values(log, values):
    return log.set_column(2, "plays", [values])


def fitted(make, log=TRAIN, **options):
    return make(threads=1).fit(log, value="plays", **options)


def in_batches(make, log, ends, **options):
    model = make(threads=1)
    for start, end in zip([0, *ends], [*ends, len(log)], strict=True):
        model.partial_fit(log[start:end], value="plays", **options)
    return model


def skill(model, test=TEST):
    return mh.evaluate(model, test, n=30)["recall"]


@every_model
def test_sorted_repeated_and_saved_rows_give_the_same_model(make, tmp_path):
    wanted = fitted(make).recommend()
    repeated = TRAIN.take(np.repeat(np.arange(len(TRAIN)), TRAIN["plays"].to_numpy()))
    pyarrow.csv.write_csv(TRAIN, tmp_path / "log.csv")
    pyarrow.parquet.write_table(TRAIN, tmp_path / "log.parquet", row_group_size=100)
    for log in (TRAIN.sort_by("item"), TRAIN.sort_by("plays"), *tmp_path.iterdir()):
        assert fitted(make, log).recommend().to_pydict() == wanted.to_pydict()
    assert make(threads=1).fit(repeated).recommend() == wanted


@every_model
@pytest.mark.parametrize("scale", [2.0**-20, 128, 2.0**20])
def test_the_unit_of_the_values_changes_next_to_nothing(make, scale, tmp_path):
    plain = fitted(make)
    fitted(make, with_values(TRAIN, scale * TRAIN["plays"].to_numpy())).save(tmp_path / "model")
    scaled = mh.load(tmp_path / "model")
    assert skill(scaled) == pytest.approx(skill(plain), rel=0.05)
    if scale > 1:
        assert scaled.recommend() == plain.recommend()
        assert scaled.recommend_for([1, 5]) == plain.recommend_for([1, 5])


@every_model
@pytest.mark.parametrize(
    "ends", [[1], [3, 100], list(range(200, 4000, 400))], ids=["one row", "tiny", "even"]
)
def test_batches_give_nearly_the_model_of_one_fit(make, ends):
    assert skill(in_batches(make, TRAIN, ends)) > 0.93 * skill(fitted(make))


@every_model
def test_a_first_batch_decides_nothing_for_good(make):
    """Its values are all alike, and its events are all of one day."""
    values = np.r_[[50] * 20, np.ceil(np.random.default_rng(0).lognormal(2, 2, len(TRAIN) - 20))]
    log = with_values(TRAIN, values).append_column("day", [np.arange(len(TRAIN)) // 40])
    whole, cut = fitted(make, log, time="day"), in_batches(make, log, [20], time="day")
    assert (cut.counts_, cut.half_life_) == (whole.counts_, whole.half_life_)
    assert cut.recommend() == whole.recommend()


@every_model
@pytest.mark.parametrize("shape", ["plain", "scaled", "timed", "batches"])
def test_noise_gives_no_skill_on_fresh_pairs(make, shape):
    rng = np.random.default_rng(0)
    pairs = rng.choice(300 * 200, 9000, replace=False)
    values = rng.integers(1, 4, 9000) * (1000 if shape == "scaled" else 1)
    log = pa.table({"user": pairs // 200, "item": pairs % 200, "plays": values, "day": np.arange(9000) // 99})
    ends = [10, 3000, 5000] if shape == "batches" else []
    model = in_batches(make, log[:6000], ends, time="day" if shape == "timed" else None)
    # Of a user's 180 unseen items, 30 are listed.
    assert skill(model, log[6000:]) == pytest.approx(30 / 180, abs=0.025)
