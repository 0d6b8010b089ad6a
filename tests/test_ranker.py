"""`Neighbors` against its formula, and what `Ranker` learns from times and features."""

import json

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from mutants import packed, unpacked
from reference import factors as reference
from scipy import sparse
from zoo import play_log, same, shop_log

SHOP, CATALOGUE, CUSTOMERS = shop_log()


def all_scores(model, shape):
    users, items = np.indices(shape).reshape(2, -1)
    return model.predict({"user": users, "item": items}).reshape(shape)


def precision(model, test, **options):
    return mh.evaluate(model, test, n=5, **options)["precision"]


@pytest.fixture(scope="module")
def shop():
    return mh.Ranker().fit(SHOP, time="day", item_features=CATALOGUE, user_features=CUSTOMERS)


@pytest.mark.parametrize(("neighbors", "density"), [(1, 0.2), (17, 0.3), (40, 0.02)])
def test_neighbors_equal_their_formula(neighbors, density):
    counts = sparse.random(150, 90, density, "csr", random_state=0) * 9
    model = mh.Neighbors(neighbors, "log").fit(counts)
    wanted = reference.neighbor_scores(np.log2(1 + counts.toarray()), neighbors)
    np.testing.assert_allclose(all_scores(model, counts.shape), wanted, atol=1e-4)


def test_with_every_item_a_neighbour_it_is_ease():
    counts = sparse.random(80, 60, 0.08, "csr", random_state=1)
    wanted = reference.ease_scores((counts.toarray() > 0) * 1.0)
    np.testing.assert_allclose(all_scores(mh.Neighbors().fit(counts), counts.shape), wanted, atol=1e-5)


def test_the_reasons_are_of_the_history_and_sum_to_the_score():
    log = play_log()
    model = mh.Neighbors().fit(log)
    top = model.recommend("u003", 4)
    reasons = model.explain("u003", top["item"])
    assert reasons == model.explain(top["user"], top["item"])
    assert set(reasons["because"].to_pylist()) <= set(
        log.filter(pc.field("user") == "u003")["item"].to_pylist()
    )
    for row in top.to_pylist():
        weights = reasons.filter(pc.field("item") == row["item"])["weight"].to_pylist()
        assert weights == sorted(weights, reverse=True)
        assert sum(weights) == pytest.approx(row["score"], abs=1e-6)
    with pytest.raises(ValueError, match="in pairs"):
        model.explain(["u001", "u002"], [1, 2, 3])
    with pytest.raises(AttributeError, match="no factors"):
        _ = model.item_factors_


def test_the_ranker_is_as_good_as_the_best_single_model():
    train, test = mh.split_interactions(mh.datasets.plays(60_000), value="count")
    ranker, *others = (
        mh.evaluate(make().fit(train, value="count"), test)["ndcg"]
        for make in (mh.Ranker, mh.Neighbors, mh.ALS)
    )
    assert ranker > 0.99 * max(others)


def test_times_teach_it_trends_and_re_buying():
    past, later = mh.split_interactions(SHOP, time="day", at=90)
    timed = mh.Ranker().fit(past, time="day")
    plain = mh.Ranker().fit(past)
    with pytest.warns(UserWarning, match="were in training"):
        assert precision(timed, later) > 1.2 * precision(plain, later)
    assert precision(timed, later, include_seen=True) > 1.05 * precision(plain, later, include_seen=True)


def test_a_split_by_time_keeps_exactly_the_earlier_events():
    late = SHOP["day"].to_numpy() >= 90
    past, later = mh.split_interactions(SHOP, time="day", at=90)
    assert (past, later) == (SHOP.filter(~late), SHOP.filter(late))


@pytest.mark.parametrize("column", ["shelf", "title", "tags", "size"])
def test_items_with_no_events_are_ranked_by_each_kind_of_feature(column):
    new = list(range(0, 300, 7))
    log = SHOP.filter(~pc.field("item").isin(new))
    model = mh.Ranker().fit(log, item_features=CATALOGUE.select(["item", column]))
    top = model.recommend(n=2, allow=new)
    # A customer keeps to one shelf of six.
    assert np.mean(top["user"].to_numpy() % 6 == top["item"].to_numpy() % 6) > 0.55
    assert model.similar_items(7, n=1)["similar"][0].as_py() % 6 == 1 or column == "size"
    assert len(model.explain(1, 7)) > 0


def test_users_with_no_events_are_ranked_for_by_their_features(shop):
    top = shop.recommend(range(900, 930), n=3)
    assert np.mean(top["user"].to_numpy() % 6 == top["item"].to_numpy() % 6) > 0.8


def test_a_cap_keeps_the_best_items_of_each_category(shop):
    wanted = []
    for user in (0, 1):
        ranked = shop.recommend(user, n=300)["item"].to_pylist()
        ranks_on_shelf = [
            sum(other % 6 == item % 6 for other in ranked[:place]) for place, item in enumerate(ranked)
        ]
        wanted += [item for item, rank in zip(ranked, ranks_on_shelf, strict=True) if rank < 2]
    assert shop.recommend([0, 1], n=20, at_most=("shelf", 2))["item"].to_pylist() == wanted
    with pytest.raises(ValueError, match=r"'aisle'.*'shelf'"):
        shop.recommend(0, at_most=("aisle", 2))
    with pytest.raises(ValueError, match="item_features"):
        mh.ALS(2).fit(SHOP).recommend(0, at_most=("shelf", 2))


def with_record(model, path, change):
    """Saves the model, and loads it after `change` has edited the JSON of its scorer."""
    model.save(path)
    arrays = unpacked(path.read_bytes())
    manifest = json.loads(arrays["model"].tobytes())
    change(manifest["fitted"]["scorer"])
    path.write_bytes(packed(arrays | {"model": np.frombuffer(json.dumps(manifest).encode(), np.uint8)}))
    return mh.load(path)


def test_a_file_finds_its_members_and_features_by_name(shop, tmp_path):
    def list_repeats_first(record):
        place = [member["name"] for member in record["members"]].index("repeats")
        for each in (record["members"], record["reranker"]["weights"]):
            each.insert(0, each.pop(place))

    path, wanted = tmp_path / "shop", shop.recommend(range(50), include_seen=True)
    assert with_record(shop, path, list_repeats_first).recommend(range(50), include_seen=True) == wanted
    with pytest.raises(ValueError, match="unknown member 'oracle'; upgrade"):
        with_record(shop, path, lambda record: record["members"][-1].update(name="oracle"))
    with pytest.raises(ValueError, match=r"unknown feature 'walk\.speed'; upgrade"):
        with_record(shop, path, lambda record: record["reranker"]["trees"]["features"].append("walk.speed"))


def test_threads_row_order_and_saving_change_no_bit(shop, tmp_path):
    wanted = shop.recommend(include_seen=True)
    shop.save(tmp_path / "shop")
    assert mh.load(tmp_path / "shop").recommend(include_seen=True) == wanted
    shuffled = SHOP.take(np.random.default_rng(0).permutation(len(SHOP)))
    for threads in (1, 8):
        model = mh.Ranker(threads=threads)
        model.fit(shuffled, time="day", item_features=CATALOGUE[::-1], user_features=CUSTOMERS)
        assert model.recommend(include_seen=True) == wanted
    same(shop.predict(wanted), wanted["score"].to_numpy())


def test_an_update_takes_new_events_and_a_new_catalogue():
    past, later = mh.split_interactions(SHOP, time="day", at=90)
    model = mh.Ranker().fit(past, time="day", item_features=CATALOGUE[:-1])
    newcomer = CATALOGUE[:1].set_column(0, "item", [[1000]])
    model.partial_fit(later, item_features=pa.concat_tables([CATALOGUE, newcomer]))
    assert (model.rows_seen_, model.items_[-1]) == (len(SHOP), 1000)
    assert [user % 6 for user in model.audience(1000, n=3)["user"].to_pylist()] == [0] * 3


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"code": [1], "shelf": ["a"]}, "item_features needs the column of ids, 'item'"),
        ({"item": [1, 2, 1], "shelf": list("abc")}, "row 2: 1 has two rows"),
        ({"item": [1, None], "shelf": list("ab")}, "row 1: a row of features has no id"),
        ({"item": [1]}, "from 1 to 1000 columns"),
    ],
)
def test_a_bad_table_of_features_is_refused(features, message):
    with pytest.raises(ValueError, match=message):
        mh.Ranker().fit(SHOP[:50], item_features=features)


def test_new_rows_and_columns_of_features_add_to_the_old_ones():
    log = SHOP[:3000]
    whole = mh.Ranker().fit(log, item_features=CATALOGUE, user_features=CUSTOMERS)
    wrong = CATALOGUE[:280].set_column(1, "shelf", [["none"] * 280])
    model = mh.Ranker().fit(log[:100], item_features=wrong, user_features=CUSTOMERS[:900])
    model.partial_fit(log[:0], item_features=CATALOGUE[280:], user_features=CUSTOMERS[900:])
    model.partial_fit(log[100:], item_features=CATALOGUE.select(["item", "shelf"]))
    assert model.recommend(at_most=("shelf", 1)) == whole.recommend(at_most=("shelf", 1))


def test_one_new_product_is_read_as_the_catalogue_was():
    model = mh.Ranker().fit(SHOP[:3000], item_features=CATALOGUE.select(["item", "title", "size"]))
    model.partial_fit(SHOP[:0], item_features={"item": [1000], "title": ["Soap"], "size": [None]})
    assert {item % 6 for item in model.similar_items(1000)["similar"].to_pylist()} == {1}
    with pytest.raises(ValueError, match="'size'"):
        model.partial_fit(SHOP[:0], item_features={"item": [1001], "size": ["large"]})


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("width", [3, 5])
@pytest.mark.parametrize(("role", "table"), [("item", CATALOGUE), ("user", CUSTOMERS)], ids=["item", "user"])
def test_features_whose_ids_are_spelt_otherwise_are_refused(method, width, role, table):
    padded = table.set_column(0, role, [[f"{each:0{width}}" for each in range(len(table))]])
    model = mh.Ranker().fit(SHOP[:1000])
    with pytest.raises(ValueError, match=f"{role}_features.*'00.*alike"):
        getattr(model, method)(SHOP[:1000], **{f"{role}_features": padded})


def articles(events, readers, life):
    """Ten come out on each of 300 days, and each is read for about `life` days."""
    rng = np.random.default_rng(life)
    appeal = rng.lognormal(size=3000)
    item = rng.choice(3000, events, p=appeal / appeal.sum())
    day = item / 10 + rng.exponential(life, events)
    return pa.table({"user": rng.integers(readers, size=events), "item": item, "day": day}).filter(day < 300)


@pytest.mark.filterwarnings("ignore:1 unknown user")
@pytest.mark.parametrize(("readers", "life"), [(500, 1), (500, 4), (10**6, 2)])
def test_on_a_sparse_log_it_lists_what_is_in_season(readers, life):
    model = mh.Ranker().fit(articles(6000, readers, life), time="day")
    for users in (model.users_[:100], [-1]):
        assert np.median(300 - model.recommend(users, n=5)["item"].to_numpy() / 10) < 3 * life


@pytest.mark.filterwarnings("ignore:1 unknown user")
@pytest.mark.parametrize("events", [1, 30, 600, 1500, 20_000])
@pytest.mark.parametrize("time", [None, "day"])
def test_every_score_is_a_chance(events, time):
    model = mh.Ranker().fit(SHOP[:events], time=time)
    scores = model.recommend([*model.users_[:20], -1], n=300, include_seen=True)["score"].to_numpy()
    assert scores.min() > 0
    assert scores.max() <= 1


@pytest.mark.parametrize(("events", "users"), [(600, 40), (1500, 60), (20_000, 800)])
def test_its_chances_are_near_what_happens(events, users):
    train, test = mh.split_interactions(play_log(events, users=users, items=200), test=0.15)
    model = mh.Ranker().fit(train)
    said = model.recommend(pc.unique(test["user"]), n=20)["score"].to_numpy().mean()
    assert 0.5 < said / mh.evaluate(model, test, n=20)["precision"] < 2
