"""The memory that saving and loading take, and what happens where there is too little."""

import manyhot as mh
import pytest
from child import linux_only, printed

pytestmark = [linux_only, pytest.mark.slow]
IDS = "ids = np.arange(3_000_000); rows = {'user': ids * 7919, 'item': ids % 50_000}"
LARGE = {
    "FTRL": "mh.FTRL(bits=23).fit(rows, ids % 2)",
    "packed FTRL": "mh.FTRL(bits=25).fit({'user': ids[:2_200_000]}, ids[:2_200_000] % 2)",
    "FM": "mh.FM(15, epochs=1).fit({'user': ids % 1_000_000}, ids % 2)",
    "CountEncoder": "mh.CountEncoder([['user', 'item']]).fit(rows)",
    "ALS": "mh.ALS(16, iterations=1).fit({name: column[:1_000_000] for name, column in rows.items()})",
}


@pytest.fixture(scope="module", params=LARGE)
def saved(request, tmp_path_factory):
    """The folder of a large model's file, and the megabytes that saving it took."""
    folder = tmp_path_factory.mktemp("large")
    code = f"{IDS}; model = {LARGE[request.param]}; print(peak_growth(lambda: model.save('a.mh'))[1])"
    return folder, float(printed(code, folder))


def test_saving_takes_little_beside_the_model(saved):
    folder, megabytes = saved
    assert megabytes < 0.3 * (folder / "a.mh").stat().st_size / 2**20


def test_loading_takes_about_what_the_model_then_holds(saved):
    code = """
        before = megabytes("VmRSS")
        model, peak = peak_growth(lambda: mh.load("a.mh"))
        print(peak / (megabytes("VmRSS") - before))
    """
    assert float(printed(code, saved[0])) < 1.3


def test_with_too_little_memory_a_save_works_and_a_load_raises(saved):
    code = """
        model = mh.load("a.mh")
        allow_only(10)
        model.save("b.mh")
        try:
            models = [mh.load("b.mh") for _ in range(10)]
        except MemoryError as error:
            print(error)
    """
    assert "more than is available" in printed(code, saved[0])


def test_a_small_compact_file_takes_little_memory_in_use(tmp_path):
    log = {"site": list(range(300)) * 20, "click": [0, 1] * 3000}
    mh.FTRL().fit(log, "click").save(tmp_path / "small.mh", compact=True)
    code = """
        rows = pa.table({"site": np.arange(100_000)})
        mh.FTRL(bits=8).fit(rows, np.arange(100_000) % 2).predict_proba(rows)
        print(peak_growth(lambda: mh.load("small.mh").predict_proba(rows))[1])
    """
    assert float(printed(code, tmp_path)) < 32


KINDS = ["Neighbors", "Ranker", "HPF", "FFM", "BoostedEffects", "TargetEncoder"]
# With more, the ids are read, and it runs out amid the tasks of millions of items.
LATE_SHORTAGES = [("Neighbors", 400), ("Ranker", 500)]


@pytest.mark.parametrize(("kind", "more"), [(kind, 150) for kind in KINDS] + LATE_SHORTAGES)
def test_a_fit_that_runs_out_of_memory_raises_and_a_smaller_one_then_works(kind, more):
    code = f"""
        ids = np.arange(3_000_000)
        rows = pa.table({{"user": ids // 200, "item": ids, "plays": 1 + ids % 2, "click": ids % 2}})
        model = fit(EVERY["{kind}"](threads=2), rows[:300])
        before = output(model, rows[:300])
        allow_only({more})
        try:
            fit(model, rows)
        except MemoryError as error:
            print(error)
        same(output(model, rows[:300]), before)
        same(output(fit(model, rows[:300]), rows[:300]), before)
    """
    assert "is available" in printed(code)


@pytest.mark.parametrize("more", [560, 650, 750])
def test_an_ordered_log_whose_copies_find_no_room_raises(more):
    code = f"""
        rng, count = np.random.default_rng(0), 6_000_000
        ids = {{"user": rng.integers(0, count // 3, count), "item": rng.integers(0, 30_000, count)}}
        rows = pa.table(ids | {{"plays": np.ones(count, np.int64)}})
        model = fit(mh.Ranker("next", threads=2), rows[:3000])
        before = output(model, rows[:300])
        allow_only({more})
        try:
            fit(model, rows[3000:], "partial_fit")
        except MemoryError as error:
            print(error)
        same(output(model, rows[:300]), before)
    """
    assert "is available" in printed(code)


def test_threads_that_find_no_room_raise():
    code = """
        rows = play_log()
        fit(mh.ALS(2, threads=1), rows)
        allow_only(20)
        try:
            fit(mh.ALS(2, threads=64), rows)
        except MemoryError as error:
            print(error)
    """
    assert "lower threads" in printed(code)
