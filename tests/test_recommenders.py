"""The contract that every recommender keeps."""

import datetime
import decimal

import manyhot as mh
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy import sparse
from zoo import RECOMMENDERS, each, fit, output, play_log, same

LOG = play_log()
every_model = each(RECOMMENDERS)
personal = each({name: make for name, make in RECOMMENDERS.items() if name != "Popularity"})


def items_of(user, log=LOG):
    return set(log.filter(pc.field("user") == user)["item"].to_pylist())


def same_model(found, wanted):
    for factors in ("user_factors_", "item_factors_"):
        same(getattr(found, factors, 0), getattr(wanted, factors, 0))
    assert found.recommend() == wanted.recommend()


@every_model
def test_repeats_are_summed_and_row_order_changes_nothing(make):
    summed = LOG.group_by(["user", "item"]).aggregate([("plays", "sum")])
    shuffled = LOG.take(np.random.default_rng(0).permutation(len(LOG)))
    same_model(fit(make(), shuffled), make().fit(summed, value="plays_sum"))


@every_model
def test_zeros_and_null_ids_are_no_interaction(make):
    more = pa.table({"user": ["u000", "new", None, "u001"], "item": [79, 1, 2, None], "plays": [0, 0, 1, 1]})
    with pytest.warns(UserWarning, match="2 rows with no 'user' or no 'item'") as caught:
        model = fit(make(), pa.concat_tables([LOG, more]))
    assert len(caught) == 1
    same_model(model, fit(make(), LOG))


@every_model
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("value", [-1.0, np.nan, np.inf])
def test_bad_values_are_refused_and_change_nothing(make, method, value):
    model = fit(make())
    before = output(model)
    with pytest.raises(ValueError, match="column 'plays', row 1"):
        fit(model, {"user": ["a", "b"], "item": [1, 2], "plays": [1, value]}, method)
    same(output(model), before)


@every_model
@pytest.mark.parametrize(
    "dense", [[[10**9, 1], [0, 10**9]], [[1, 2, 3]], [[1], [2]], [[1]], np.eye(3)[:, :2]]
)
def test_extreme_matrices_give_finite_factors(make, dense):
    model = make(counts="raw") if "scale" in make().get_params() else make()
    model.fit(sparse.csr_matrix(np.array(dense)))
    assert (len(model.users_), len(model.items_)) == np.shape(dense)
    assert np.isfinite(getattr(model, "user_factors_", 0)).all()
    assert np.isfinite(getattr(model, "item_factors_", 0)).all()
    assert np.isfinite(model.recommend(include_seen=True)["score"]).all()


def test_a_user_with_no_entries_keeps_the_prior():
    shapes = mh.HPF(4, a=0.5).fit(sparse.csr_matrix(np.eye(3)[:, :2])).posterior()["theta_shape"]
    assert shapes[2].tolist() == [0.5] * 4


@every_model
def test_every_sparse_format_gives_the_same_model(make):
    users = np.array([int(user[1:]) for user in LOG["user"].to_pylist()])
    items, plays, order = LOG["item"].to_numpy(), LOG["plays"].to_numpy(), np.argsort(users)
    repeats = sparse.coo_matrix((plays, (users, items)))
    unsorted = sparse.csr_matrix((plays[order], items[order], np.searchsorted(users[order], range(61))))
    for matrix in (repeats, repeats.tocsc(), unsorted, sparse.csr_array(repeats)):
        same_model(make().fit(matrix), make().fit(repeats.tocsr()))
    assert unsorted.nnz == len(LOG)


@every_model
@pytest.mark.parametrize("n", [1, 7, 10**6])
@pytest.mark.parametrize(
    "filters", [{}, {"include_seen": True}, {"allow": range(-5, 400), "deny": [3, 8, "x"]}]
)
def test_the_top_n_equal_a_full_sort(make, n, filters):
    log = play_log(4000, users=19, items=700)
    model = fit(make(), log)
    wanted = []
    for user in model.users_:
        items = [item for item in model.items_.tolist() if item in filters.get("allow", range(700))]
        barred = set(filters.get("deny", ())) | (set() if "include_seen" in filters else items_of(user, log))
        scores = model.predict({"user": [user] * len(items), "item": items}).tolist()
        best = sorted((-score, item) for score, item in zip(scores, items, strict=True) if item not in barred)
        wanted += [(user, item, -score, rank) for rank, (score, item) in enumerate(best[:n], 1)]
    assert [tuple(row.values()) for row in model.recommend(n=n, **filters).to_pylist()] == wanted


@every_model
def test_unknown_users_get_the_most_popular_items(make):
    model, popular = (
        fit(make()),
        fit(mh.Popularity(counts="binary")).recommend("u000", 3, include_seen=True)["item"],
    )
    with pytest.warns(UserWarning, match="2 unknown user") as caught:
        found = model.recommend(["who", "u001", "else"], n=3)
    assert len(caught) == 1
    assert found["user"].to_pylist() == ["who"] * 3 + ["u001"] * 3 + ["else"] * 3
    assert found["item"][:3] == found["item"][6:] == popular
    assert found[3:6] == model.recommend("u001", n=3)
    assert model.recommend_for([1, 5, "unknown"]) == model.recommend_for([1, 5])
    assert len(model.recommend([])) == len(model.recommend(allow=[])) == 0


@every_model
def test_a_user_folded_in_gets_nearly_their_fitted_ranking(make):
    model = fit(make())
    fitted, folded = (
        {(row["user"], row["item"]) for row in table.to_pylist()}
        for table in (model.recommend(), model.recommend_for(LOG))
    )
    assert len(fitted & folded) > 0.85 * len(fitted)


@personal
def test_tastes_are_learned(make):
    train, test = mh.split_interactions(LOG, value="plays")
    model = fit(make(), train)
    assert (
        mh.evaluate(model, test, n=5)["ndcg"]
        > 2 * mh.evaluate(fit(mh.Popularity(counts="binary"), train), test, n=5)["ndcg"]
    )
    assert [item % 4 for item in model.recommend_for({1: 2, 5: 1, 9: 3}, n=3)["item"].to_pylist()] == [1] * 3
    similar = model.similar_items([2], n=3)
    assert [item % 4 for item in similar["similar"].to_pylist() if item != 2] == [2] * 3
    if hasattr(model, "item_factors_"):
        cosines = model.item_factors_ / np.linalg.norm(model.item_factors_, axis=1, keepdims=True)
        np.testing.assert_allclose(similar["score"], np.sort(cosines @ cosines[2])[-2:-5:-1], rtol=1e-5)


@personal
def test_an_update_learns_new_users_and_items_and_keeps_the_old_scores(make, tmp_path):
    fit(make()).save(tmp_path / "old")
    model, fans = mh.load(tmp_path / "old"), [f"u{code:03}" for code in range(1, 56, 4)]
    events = {"user": ["a newcomer"] * 8 + fans, "item": [*range(2, 34, 4)] + [-1] * 14, "plays": [3] * 22}
    model.partial_fit(events)
    assert (model.users_[0], model.items_[0], model.rows_seen_) == ("a newcomer", -1, 1522)
    assert [item % 4 for item in model.recommend("a newcomer", 3)["item"].to_pylist()] == [2] * 3
    assert -1 in model.recommend("u057", 8)["item"].to_pylist()
    assert np.corrcoef(output(model), output(mh.load(tmp_path / "old")))[0, 1] > 0.9
    assert not items_of("u007") & set(model.recommend("u007", 100)["item"].to_pylist())


ID_TYPES = [
    pa.array([3, 1, 2], pa.int8()),
    pa.array([2**64 - 1, 1, 2], pa.uint64()),
    pa.array([17850.0, 1, 2]),
    pa.array(["007", "7", "x"]),
    pa.array(["c", "a", "b"], pa.string_view()),
    pa.array(["c", "a", "b"]).dictionary_encode(),
    pa.array([b"\xff", b"a", b"b"]),
    pa.array([decimal.Decimal(2**70), 1, 2], pa.decimal128(30)),
    pa.array([datetime.date(2020, 1, day) for day in (3, 1, 2)]),
]


@pytest.mark.parametrize("ids", ID_TYPES, ids=lambda ids: str(ids.type))
def test_ids_come_back_in_their_own_type(ids, tmp_path):
    mh.Popularity().fit({"user": ids, "item": ids}).save(tmp_path / "model")
    found = mh.load(tmp_path / "model").recommend(ids[:1])
    assert found.schema.types[:2] == [ids.type] * 2
    assert found["user"].to_pylist() == ids[:1].to_pylist() * 2
    assert set(found["item"].to_pylist()) == set(ids[1:].to_pylist())


@every_model
def test_frames_and_streams_give_the_same_model(make):
    for form in (LOG.to_pandas(), pl.from_arrow(LOG), LOG.to_reader(100)):
        same(output(fit(make(), form)), output(fit(make(), LOG)))


@every_model
def test_refusals_name_the_cause(make):
    with pytest.raises(ValueError, match="no column 'user'; name one of 'who'"):
        make().fit({"who": [1], "item": [1]})
    with pytest.raises(ValueError, match="no rows"):
        make().fit(LOG[:0])
    with pytest.raises(ValueError, match="n must be from 1"):
        fit(make()).recommend(n=0)
    with pytest.raises(ValueError, match="'nothing' were not in training"):
        fit(make()).similar_items(["nothing"])
    if "factors" in make().get_params():
        with pytest.raises(ValueError, match=r"would need.*GiB"):
            fit(make(factors=10**9))


def test_top_items_are_those_that_weigh_most_in_each_factor():
    model = fit(mh.HPF(4))
    wanted = model.items_[np.argsort(-model.item_factors_.T, axis=1, kind="stable")[:, :3]]
    assert model.top_items(3)["item"].to_pylist() == wanted.ravel().tolist()


def test_exploring_varies_around_the_posterior_mean():
    model = fit(mh.HPF(4))
    draws = [model.explore("u001", 80, include_seen=True, seed=seed).sort_by("item") for seed in range(300)]
    means = model.recommend("u001", 80, include_seen=True).sort_by("item")["score"]
    np.testing.assert_allclose(np.mean([draw["score"] for draw in draws], axis=0), means, rtol=0.3)
    assert draws[0]["rank"] != draws[1]["rank"]
    assert model.explore(seed=1) == model.explore(seed=1)
    assert not items_of("u001") & set(model.explore("u001", 80)["item"].to_pylist())


def test_a_series_of_counts_is_not_taken_for_ids():
    model, events = fit(mh.ALS(4), LOG), LOG.to_pandas()
    own = events[events["user"] == "u001"]
    assert model.recommend_for(own["item"]) == model.recommend_for(own["item"].tolist())
    for counts in (own["item"].value_counts(), own.set_index("item")["plays"]):
        with pytest.raises(TypeError, match="to_dict"):
            model.recommend_for(counts)
        with pytest.raises(TypeError, match="deny"):
            model.recommend(deny=counts)
    with pytest.raises(TypeError, match="one column"):
        model.recommend(own[["user"]])


@pytest.mark.parametrize("names", [["who", "item", "plays"], ["user", "item", "times"]])
def test_a_history_with_a_misnamed_column_is_refused(names):
    with pytest.raises(ValueError, match="name its columns as in fit"):
        fit(mh.ALS(4), LOG).recommend_for(LOG.rename_columns(names))


def test_test_pairs_that_were_in_training_are_counted_in_a_warning():
    train, test = mh.split_interactions(LOG, value="plays")
    model = fit(mh.Popularity(counts="binary"), train)
    with pytest.warns(UserWarning, match="^1 of the .* were in training"):
        mh.evaluate(model, pa.concat_tables([test, train[:1]]))


@pytest.mark.parametrize(
    ("role", "spelt", "message"),
    [
        ("item", "{:05}".format, "no item of the test set.*'00000'"),
        ("item", "{:02}".format, "the item '0.' where the events in training have ., and so for"),
        ("user", str.upper, "no user of the test set"),
        ("user", lambda user: user if user < "u030" else user.upper(), "the user 'U03"),
    ],
)
def test_a_test_set_whose_ids_are_spelt_otherwise_is_refused(role, spelt, message):
    train, test = mh.split_interactions(LOG, value="plays")
    columns = test.to_pydict()
    with pytest.raises(ValueError, match=message):
        mh.evaluate(fit(mh.Neighbors(), train), columns | {role: list(map(spelt, columns[role]))})


def test_new_ids_in_a_test_set_are_no_fault():
    train, test = mh.split_interactions(LOG, value="plays")
    model = fit(mh.Neighbors(), train)
    newcomers = pa.table(
        {"user": [f"new {user}" for user in range(99)], "item": range(99), "plays": [1] * 99}
    )
    found = mh.evaluate(model, pa.concat_tables([test, newcomers]))
    assert (found["users"], found["unknown_users"]) == (mh.evaluate(model, test)["users"] + 99, 99)


def few_links():
    """Item 9 is the most popular, and then 8. Item 0 and user 3 have nothing in common with the rest."""
    dense = np.zeros((60, 11))
    dense[10:, 9] = dense[40:, 8] = dense[55:, 7] = dense[3, 0] = 1
    return sparse.csr_matrix(dense)


@every_model
def test_a_list_with_no_reasons_is_filled_by_popularity(make):
    model = make().fit(few_links())
    for found in (model.recommend(0, n=2), model.recommend(0, allow=[8, 9])):
        assert found["item"].to_pylist() == [9, 8]


@pytest.mark.parametrize("make", [mh.Neighbors, mh.ALS, mh.Ranker])
def test_a_history_that_nobody_shares_gets_popular_items(make):
    model = make().fit(few_links())
    assert model.recommend(3, n=1)["item"] == model.recommend_for([0], n=1)["item"] == pa.chunked_array([[9]])


def test_neighbors_fills_up_with_popular_items_and_active_users():
    model = mh.Neighbors().fit(few_links())
    assert model.recommend(3, n=3)["item"].to_pylist() == [9, 8, 7]
    assert model.recommend(3, n=2, allow=[1, 7, 8])["item"].to_pylist() == [8, 7]
    assert model.audience(0, n=5)["user"].to_pylist() == [55, 56, 57, 58, 59]


@pytest.mark.parametrize("model", [mh.ALS(4), mh.Popularity(), mh.Blend([mh.Neighbors(), mh.Neighbors(2)])])
def test_nothing_is_like_an_item_or_a_user_with_no_events(model):
    model.fit(few_links())
    assert len(model.similar_items(10)) == len(model.similar_users(0)) == 0


def test_popularity_finds_similar_items_by_their_users():
    similar = mh.Popularity().fit(few_links()).similar_items(7)
    assert similar["similar"].to_pylist() == [8, 9]
    np.testing.assert_allclose(similar["score"], np.sqrt([5 / 20, 5 / 50]), rtol=1e-6)
