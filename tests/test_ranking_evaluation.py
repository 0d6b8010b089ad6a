"""A recommender's figures, against rankings that are asked for one by one."""

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from zoo import play_log, visit_log

TRAIN, TEST = mh.split_interactions(play_log(users=120), value="plays")
STRANGERS = pa.table({"user": ["x", "x", "y"], "item": [1, 2, 999], "plays": [1, 1, 1]}).cast(TEST.schema)

pytestmark = pytest.mark.filterwarnings("ignore:.*unknown user")


def reciprocal_rank(ranking, wanted):
    ranks = [rank for rank, item in enumerate(ranking["item"].to_pylist(), 1) if item in wanted]
    return 1 / ranks[0] if ranks else 0


def reciprocal_ranks(model, test):
    lists = test.group_by("user", use_threads=False).aggregate([("item", "list")]).to_pylist()
    return np.array([reciprocal_rank(model.recommend(row["user"], 5), row["item_list"]) for row in lists])


def test_hits_and_ranks_count_unknown_users_too():
    model = mh.Neighbors().fit(TRAIN)
    test = pa.concat_tables([TEST, STRANGERS])
    found, ranks = mh.evaluate(model, test, n=5), reciprocal_ranks(model, test)
    assert (found["mrr"], found["hit_rate"]) == pytest.approx((ranks.mean(), np.mean(ranks > 0)))
    assert (found["users"], found["rankings"], found["unknown_users"]) == (len(ranks), len(ranks), 2)


def test_the_interval_is_that_of_the_users_differences():
    ours, theirs = mh.Neighbors().fit(TRAIN), mh.Popularity().fit(TRAIN[5:])
    found = mh.evaluate(ours, TEST, n=5, against=theirs)
    gaps = reciprocal_ranks(ours, TEST) - reciprocal_ranks(theirs, TEST)
    margin = 1.96 * gaps.std(ddof=1) / len(gaps) ** 0.5
    ends = [found[f"mrr_difference{end}"] for end in ("_low", "", "_high")]
    assert ends == pytest.approx([gaps.mean() - margin, gaps.mean(), gaps.mean() + margin])
    assert ends[0] > 0


def test_a_segment_has_the_figures_of_its_own_rows():
    model, other = mh.Neighbors().fit(TRAIN), mh.Popularity().fit(TRAIN)
    test = TEST.append_column("shelf", [np.minimum(TEST["item"].to_numpy() % 5, 2)])
    segments = mh.evaluate(model, test, by="shelf", against=other).to_pylist()
    assert segments[0]["shelf"] == 2
    for row in segments:
        alone = mh.evaluate(model, test.filter(pc.field("shelf") == row.pop("shelf")), against=other)
        assert row == pytest.approx({name: alone[name] for name in row})


def test_each_next_event_is_told_only_what_came_before_it():
    visits, later = visit_log(400).drop_columns("user"), visit_log(20, seed=30).drop_columns("user")
    model = mh.Ranker().fit(visits, time="second", session="visit")
    clicks = later.drop_columns("visit")
    lists = (model.recommend_for(clicks[row - row % 5 : row], 5, True) for row in range(len(later)))
    ranks = [reciprocal_rank(*pair) for pair in zip(lists, later["item"].to_numpy()[:, None], strict=True)]
    found = mh.evaluate(model, later.take(np.arange(len(later))[::-1]), n=5, include_seen=True)
    assert (found["rankings"], found["users"], found["unknown_users"]) == (100, 20, 20)
    assert found["mrr"] == pytest.approx(np.mean(ranks))


@pytest.mark.parametrize("include_seen", [False, True])
def test_learned_rows_are_refused(include_seen):
    visits = visit_log(100)
    model = mh.Ranker().fit(visits[:400], time="second", session="visit")
    with pytest.raises(ValueError, match="has learned 10 of the test rows"):
        mh.evaluate(model, visits[390:], include_seen=include_seen)
    with pytest.raises(ValueError, match="has learned all the test pairs"):
        mh.evaluate(mh.Neighbors().fit(TRAIN), TRAIN[:50], include_seen=include_seen)
    with pytest.raises(ValueError, match="has learned all the test pairs"):
        mh.evaluate(mh.Neighbors().fit(TRAIN), TEST, against=mh.Neighbors().fit(TEST))
