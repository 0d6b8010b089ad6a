"""Columns of text in the effects models."""

import datetime
import hashlib
import pickle
import uuid

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from mutants import unpacked
from serving import serving
from sklearn.metrics import roc_auc_score

SCRIPTS = {
    "latin": ("ghijklmnopqrstuvwxyzéüñ", " "),
    "cyrillic": ("абвгдежзиклмнопрстуф", " "),
    "arabic": ("ابتثجحخدذرزسشصضطظعغف", " "),
    "chinese": ("".join(map(chr, range(0x4E00, 0x4F00))), ""),
    "japanese": ("".join(map(chr, range(0x3042, 0x3093))), ""),
    "thai": ("".join(map(chr, range(0x0E01, 0x0E2F))), ""),
}


def vocabulary(size=120, script="latin"):
    letters = np.random.default_rng(0).choice(list(SCRIPTS[script][0]), (size, 3))
    return np.array(["".join(word) for word in letters])


def titles(rows, seed=1, script="latin", length=5):
    """Texts that hardly ever come again, with labels that follow their words."""
    words = vocabulary(script=script)
    effects = np.random.default_rng(0).normal(0, 1.5, len(words))
    rng = np.random.default_rng(seed)
    picks = rng.integers(len(words), size=(rows, length))
    labels = effects[picks].sum(axis=1) + rng.logistic(size=rows) > 0
    return [SCRIPTS[script][1].join(row) for row in words[picks]], labels


def kinds(model):
    return {column.name: column.kind for column in model._fitted.columns()}


def chances(model, texts):
    return model.predict_proba({"title": texts})[:, 1]


@pytest.fixture(scope="module")
def fitted():
    texts, labels = titles(3000)
    texts = [
        f"{text} {7 if label else 8}" if row % 4 == 0 else text
        for row, (text, label) in enumerate(zip(texts, labels, strict=True))
    ]
    texts = [
        None if label and row % 9 == 0 else text
        for row, (text, label) in enumerate(zip(texts, labels, strict=True))
    ]
    return mh.Effects().fit({"title": texts}, labels)


@pytest.mark.parametrize("script", SCRIPTS)
def test_words_predict_texts_that_were_never_seen(script):
    texts, labels = titles(3000, script=script)
    fresh, truth = titles(1000, seed=2, script=script)
    model = mh.Effects().fit({"title": texts}, labels)
    assert kinds(model) == {"title": "text"}
    assert roc_auc_score(truth, chances(model, [text.upper() for text in fresh])) > 0.8


def test_the_boosted_model_reads_words_unless_they_are_named_as_ids():
    texts, labels = titles(2000)
    fresh, truth = titles(1000, seed=2)
    assert roc_auc_score(truth, chances(mh.BoostedEffects().fit({"title": texts}, labels), fresh)) > 0.8
    assert np.ptp(chances(mh.BoostedEffects(categorical=["title"]).fit({"title": texts}, labels), fresh)) == 0


def test_pairs_tell_the_order_of_words():
    def reviews(seed):
        texts, _ = titles(1500, seed)
        labels = np.random.default_rng(seed).random(1500) < 0.5
        endings = np.where(labels, "good, not poor", "poor, not good")
        return [f"{text} {ending}" for text, ending in zip(texts, endings, strict=True)], labels

    texts, labels = reviews(1)
    model = mh.Effects().fit({"title": texts}, labels)
    fresh, truth = reviews(2)
    assert roc_auc_score(truth, chances(model, fresh)) > 0.99
    assert model.blocks_["block"][0].as_py() == "title:pairs"


def columns_of_all_kinds(rows=1500):
    rng = np.random.default_rng(3)
    numbers = rng.integers(10**6, size=rows).tolist()
    digests = [hashlib.sha256(str(number).encode()).hexdigest() for number in numbers]
    letters = ["".join(row) for row in rng.choice(list("ghijklmnopqrstuvwxyz"), (rows, 10))]
    jobs = titles(150, length=2)[0]
    day = datetime.date(2020, 1, 1)
    return {
        "title": ("text", titles(rows)[0]),
        "job": ("ids and text", [jobs[number % 150] for number in numbers]),
        "street": ("ids and text", [f"{number % 3 + 1} {jobs[number % 80]}" for number in numbers]),
        "reviews": ("text", [[text] for text in titles(rows, seed=4)[0]]),
        "few": ("categorical", [jobs[number % 12] for number in numbers]),
        "word": ("categorical", vocabulary()[np.array(numbers) % 120].tolist()),
        "numbered": ("categorical", [f"Customer number {number % 900}" for number in numbers]),
        "uuid": ("categorical", [str(uuid.UUID(digest[:32])) for digest in digests]),
        "hash": ("categorical", digests),
        "fingerprint": ("categorical", [bytes.fromhex(digest[:12]).hex(" ") for digest in digests]),
        "url": ("categorical", [f"https://shop.example/{jobs[0][:3]}/item/{name}" for name in letters]),
        "code": ("categorical", [f"{'ABC'[number % 3]}-{number % 2000}" for number in numbers]),
        "order": ("categorical", [f"ORD-{['US', 'UK', 'NL'][number % 3]}-{number}" for number in numbers]),
        "address": ("categorical", [f"10.{number % 7}.{number % 250}.{number % 11}" for number in numbers]),
        "date": ("time", [f"{day + datetime.timedelta(number % 900):%d %B %Y}" for number in numbers]),
    }


@pytest.mark.parametrize("copies", ["none", "even", "uneven", "numbered"])
def test_the_data_tells_text_from_ids_whatever_is_copied(copies):
    columns = columns_of_all_kinds()
    table = pa.table({name: values for name, (_, values) in columns.items()})
    rows = np.repeat(np.arange(1500), {"none": 1, "uneven": 1 + np.arange(1500) % 3 * 2}.get(copies, 3))
    table = table.take(rows)
    if copies == "numbered":
        table = table.append_column("row", [np.arange(len(rows))])
    found = kinds(mh.Effects(None).fit(table, rows % 2))
    assert {name: found[name] for name in columns} == {name: kind for name, (kind, _) in columns.items()}


def test_a_job_title_has_an_effect_of_its_own_and_a_new_one_has_those_of_its_words():
    jobs, is_senior = titles(400, length=2)
    rng = np.random.default_rng(5)
    picks = rng.integers(300, size=6000)
    model = mh.Effects().fit({"title": np.array(jobs)[picks], "age": rng.random(6000)}, is_senior[picks])
    assert {"title", "title:words"} <= set(model._fitted.layout().fields)
    predicted = model.predict_proba({"title": jobs, "age": [0.5] * 400})[:, 1]
    assert roc_auc_score(is_senior[:300], predicted[:300]) > 0.99
    assert roc_auc_score(is_senior[300:], predicted[300:]) > 0.6


def test_naming_a_column_makes_it_text():
    X = {"title": ["very good", "very poor", "good", "poor"] * 100, "size": np.arange(400) / 7}
    model = mh.Effects(text=["title"]).fit(X, [1, 0] * 200)
    good, poor = model.predict_proba({"title": ["good enough", "poor enough"], "size": [1.0, 1.0]})[:, 1]
    assert good > 0.6 > 0.4 > poor
    assert pickle.loads(pickle.dumps(model)).get_params()["text"] == ["title"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"text": ["title"], "categorical": ["title"]}, "'title' cannot be text: it is categorical"),
        ({"text": ["title"], "numeric": ["title"]}, "'title' cannot be text: it is numeric"),
        ({"text": ["name"]}, "no column 'name'"),
        ({"text": ["pairs"]}, "'pairs'.*cannot be text"),
    ],
)
def test_wrong_names_are_refused(settings, message):
    pairs = pa.array([{"a": 1}, {"b": 2}], pa.map_(pa.string(), pa.int64()))
    with pytest.raises((ValueError, TypeError), match=message):
        mh.Effects(**settings).fit(pa.table({"title": ["a b", "c d"], "pairs": pairs}), [0, 1])


@pytest.mark.parametrize("model", [mh.FTRL, mh.FM, mh.FFM])
def test_the_other_models_read_text_as_ids(model):
    texts, labels = titles(300)
    assert kinds(model().fit({"title": texts}, labels)) == {"title": "categorical"}
    assert "text" not in model().get_params()


def test_every_way_in_gives_one_answer(fitted, tmp_path):
    texts = [*titles(20, seed=2)[0] * 2, None, "", "?!", "7", "Ünï 北京"]
    wanted = chances(fitted, texts)
    assert len(set(wanted)) > 20
    for kind in [pa.large_string(), pa.string_view(), pa.binary()]:
        np.testing.assert_array_equal(chances(fitted, pa.array(texts, kind)), wanted)
    np.testing.assert_array_equal(chances(fitted, pa.array(texts).dictionary_encode()), wanted)
    np.testing.assert_array_equal(chances(fitted, [[text] for text in texts]), wanted)
    np.testing.assert_allclose([fitted.predict_one({"title": text}) for text in texts], wanted, 1e-5)
    np.testing.assert_allclose(fitted.predict_candidates({}, {"title": texts}), wanted, 1e-5)
    fitted.save(tmp_path / "model.mh")
    np.testing.assert_array_equal(chances(mh.load(tmp_path / "model.mh"), texts), wanted)
    with serving(tmp_path / "model.mh") as server:
        answer = server.ask("/predict", {"rows": [{"title": text} for text in texts]})
    np.testing.assert_allclose(answer["predictions"], wanted, 1e-5)


def test_candidates_share_a_text():
    texts, labels = titles(1000)
    model = mh.Effects().fit({"title": texts, "slot": np.arange(1000) % 2 + labels}, labels)
    for title in [texts[0], texts[0][:3], None, texts[:2]]:
        wanted = model.predict_proba({"title": [title] * 3, "slot": [0, 1, 2]})[:, 1]
        np.testing.assert_allclose(
            model.predict_candidates({"title": title}, {"slot": [0, 1, 2]}), wanted, 1e-5
        )


def test_a_list_has_the_distinct_words_of_its_items(fitted):
    first, second = titles(2, seed=2)[0]
    lists = [[first, second], [second, None, first, first], [first], [], None]
    found = chances(fitted, lists)
    assert found[0] == found[1] != found[2]
    assert found[3] == found[4] == chances(fitted, [None])[0]
    np.testing.assert_allclose([fitted.predict_one({"title": items}) for items in lists], found, 1e-5)


def test_later_rows_of_another_type_are_read_as_their_text(fitted):
    seven, eight, unknown, missing = chances(fitted, ["7", "8", "unheard", ""])
    assert seven > unknown > eight
    assert missing > unknown
    assert chances(fitted, pa.nulls(1))[0] == chances(fitted, [np.nan])[0] == missing
    for numbers in [[7, 8], [7.0, 8.0], ["7.0", "8.0"]]:
        assert chances(fitted, numbers).tolist() == [seven, eight]
    day = datetime.date(2026, 7, 8)
    assert fitted.predict_one({"title": day}) == pytest.approx(chances(fitted, [day])[0])


def test_only_the_first_words_are_read(fitted):
    def after(words):
        return chances(fitted, ["pad " * words + "7", "pad " * words + "8"])

    assert np.ptp(after(4095)) > 0
    assert np.ptp(after(4096)) == 0


def test_a_model_stops_growing_however_many_words_come(tmp_path):
    words = np.arange(1_200_000).astype(str).reshape(-1, 400)
    texts = [" ".join(row) for row in words.tolist()]
    mh.Effects(None, text=["title"]).fit({"title": texts}, np.arange(len(texts)) % 2).save(
        tmp_path / "model.mh"
    )
    arrays = unpacked((tmp_path / "model.mh").read_bytes())
    sizes = [len(array) for name, array in arrays.items() if name.endswith(".keys")]
    assert 2**19 < max(sizes) <= 2**20


@pytest.mark.parametrize("first", [1, 30])
def test_a_first_batch_too_small_to_tell_still_gives_words(first):
    texts, labels = titles(3000)
    model = mh.Effects().partial_fit({"title": texts[:first]}, labels[:first], classes=[False, True])
    for start in range(first, 3000, 500):
        model.partial_fit({"title": texts[start : start + 500]}, labels[start : start + 500])
    fresh, truth = titles(1000, seed=2)
    assert roc_auc_score(truth, chances(model, fresh)) > 0.8


@pytest.mark.parametrize("opening", [None, "none given", "0"])
def test_text_is_found_after_first_rows_that_have_none(opening, tmp_path):
    texts, labels = titles(12_000)
    rows = 270_000
    table = pa.table({"title": [opening] * rows + texts, "y": np.r_[np.arange(rows) % 2 == 0, labels]})
    pyarrow.parquet.write_table(table, tmp_path / "log.parquet")
    fresh, truth = titles(1000, seed=2)
    assert roc_auc_score(truth, chances(mh.Effects().fit(tmp_path / "log.parquet", "y"), fresh)) > 0.8
