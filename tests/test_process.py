"""Threads, forks, signals, limits and instruction sets."""

import inspect
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import manyhot as mh
import numpy as np
import pyarrow as pa
import pytest
from child import TESTS, linux_only, run_python
from manyhot import _core
from zoo import EVERY, data_for, each, fit, is_recommender, output, same

every_estimator = each(EVERY)


@pytest.fixture(scope="module")
def large():
    """Enough rows that every parallel path is taken."""
    plays = mh.datasets.plays(150_000).rename_columns(["user", "item", "plays"])
    return {False: mh.datasets.clicks(70_000), True: plays}


@each(EVERY | {"pairs": lambda **more: mh.FTRL(interactions="pairs", **more)})
def test_the_same_bits_on_any_thread_count(make, large):
    data, results = large[is_recommender(make())], []
    for threads in (1, 2, 5):
        model = make(threads=threads)
        if hasattr(model, "fit_transform"):
            results.append(model.fit_transform(data, "click"))
        elif is_recommender(model):
            results.append(fit(model, data).recommend())
        else:
            results.append(pa.table([output(fit(model, data), data)[:, -1]], ["p"]))
    assert results[0] == results[1] == results[2]


@pytest.mark.slow
@pytest.mark.parametrize("level", _core.simd_levels()[1][:-1])
def test_every_simd_level_equals_the_formulas(level):
    code = f"""
        import pytest
        assert mh._core.simd_levels()[0] == {level!r}
        files = ["test_click_kernels.py", "test_factor_kernels.py", "test_recommenders.py"]
        chosen = ["-q", "-p", "no:cacheprovider", "-k", "formula or (full_sort and 7 and ALS)"]
        raise SystemExit(pytest.main([*chosen, *({str(TESTS)!r} + "/" + name for name in files)]))
    """
    done = run_python(code, MANYHOT_SIMD=level)
    assert done.returncode == 0, done.stdout + done.stderr


@linux_only
@every_estimator
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_predicts_and_fits(make):
    model = fit(make(threads=2))
    wanted = output(model)

    def child():
        same(output(model), wanted)
        same(output(fit(make(threads=2))), wanted)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0


ENDLESS = {"epochs": 10**9, "patience": 10**9, "iterations": 10**9}


def endless_batches(model):
    batch = data_for(model, 100_000)
    while True:
        yield batch


@linux_only
@each({name: make for name, make in EVERY.items() if name != "Average"})
def test_ctrl_c_stops_a_fit_and_leaves_the_model_as_it_was(make):
    model = fit(make())
    before = output(model)
    forever = {name: value for name, value in ENDLESS.items() if name in model.get_params()}
    data = data_for(model, 100_000) if forever else endless_batches(model)
    # A shell's background job starts with this signal ignored, and the fit would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        fit(model.set_params(**forever), data)
    same(output(model), before)


@each({name: make for name, make in EVERY.items() if hasattr(make(), "partial_fit")})
def test_threads_predict_while_another_learns(make):
    model, twin, asked = fit(make()), fit(make()), data_for(make(), 200)
    batches, allowed = [data_for(model, 2000, seed) for seed in range(1, 6)], {output(twin, asked).tobytes()}
    allowed |= {output(fit(twin, batch, "partial_fit"), asked).tobytes() for batch in batches}
    done = threading.Event()

    def predict():
        seen = set()
        while not done.is_set() or not seen:
            seen.add(output(model, asked).tobytes())
        return seen

    with ThreadPoolExecutor(8) as pool:
        readers = [pool.submit(predict) for _ in range(8)]
        try:
            for batch in batches:
                fit(model, batch, "partial_fit")
        finally:
            done.set()
    assert set().union(*(reader.result() for reader in readers)) <= allowed


@linux_only
def test_the_default_threads_are_the_cpus_that_the_process_may_use():
    code = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    code += "; print(mh._core.default_threads())"
    assert run_python(code).stdout == "1\n"


@linux_only
@pytest.mark.parametrize("reaction", ["SIG_IGN", "SIG_DFL"])
def test_a_save_that_fills_the_disk_or_dies_leaves_the_old_file(reaction, tmp_path):
    path = tmp_path / "model.mh"
    fit(mh.FTRL()).save(path)
    before = path.read_bytes()
    code = f"""
        import resource, signal
        model = fit(mh.HPF())
        signal.signal(signal.SIGXFSZ, signal.{reaction})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        model.save({str(path)!r})
    """
    done = run_python(code)
    if reaction == "SIG_IGN":
        assert "File too large" in done.stderr
        assert list(tmp_path.iterdir()) == [path]
    else:
        assert done.returncode == -signal.SIGXFSZ
    assert path.read_bytes() == before


@linux_only
@pytest.mark.slow
def test_under_a_cap_on_memory_large_requests_are_refused():
    code = """
        import resource
        ids = np.arange(2_000_000)
        rows = {name: ids for name in "abcdefgh"}
        resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))
        for work in (
            lambda: mh.FTRL(bits=30, threads=2).fit(rows, ids % 2),
            lambda: mh.FFM(factors=64, threads=2).fit({name: ids // 2 for name in rows}, ids % 2),
            lambda: mh.HPF(factors=1000, threads=2).fit(rows, "a", "b"),
            lambda: mh.CountEncoder(mh.combinations([*"abcdefgh"], 3, 4, 5), threads=2).fit_transform(rows),
            lambda: mh.Popularity(threads=2).fit(rows, "a", "b").recommend(n=10**6),
        ):
            try:
                work()
            except ValueError as error:
                print(error)
    """
    done = run_python(code)
    assert (done.returncode, done.stdout.count("GiB of memory, more than is available")) == (0, 5), done


def test_importing_and_fitting_load_no_heavy_library():
    code = """
        import sys
        ids = pa.Array.from_buffers(pa.int64(), 600, [None, pa.py_buffer(np.arange(600) % 2)])
        rows = pa.Table.from_arrays([ids] * 5, ["user", "item", "plays", "hour", "click"])
        for make in EVERY.values():
            assert fit(make(), rows).__sklearn_is_fitted__()
        heavy = {"sklearn", "pandas", "scipy", "matplotlib", "duckdb", "ray", "polars", "tqdm"}
        heavy |= {"pyarrow.compute"}
        print(heavy & set(sys.modules))
    """
    done = run_python(code)
    assert done.stdout == "set()\n", done.stderr


@pytest.mark.parametrize(
    ("module", "call", "cure"),
    [
        ("matplotlib", "mh.plot.learning_curve(fit(mh.FTRL()))", "pip install matplotlib"),
        ("sklearn", "mh.tune(mh.FTRL(), click_log(), 'click')", "pip install scikit-learn"),
        ("ray", "import manyhot.ray", 'pip install "ray[data]"'),
    ],
)
def test_a_missing_extra_gives_the_command_that_installs_it(module, call, cure):
    assert cure in run_python(f"import sys; sys.modules[{module!r}] = None; {call}").stderr


@every_estimator
def test_progress_is_shown_only_when_asked_for(make, capsys):
    fit(make())
    assert capsys.readouterr() == ("", "")
    fit(make(progress=True))
    assert " fit" in capsys.readouterr().err


@every_estimator
def test_every_parameter_is_checked_by_name(make):
    for name in make().get_params(deep=False):
        for value, shown in ((object(), "<object object at"), (np.nan, "nan")):
            with pytest.raises((ValueError, TypeError), match=rf"^{name} must .*, not {shown}"):
                fit(make().set_params(**{name: value}))


@every_estimator
def test_the_cores_defaults_are_the_signatures(make):
    model = make()
    needed = [name for name, default in model._defaults().items() if default is inspect.Parameter.empty]
    plain = type(model)(**{name: getattr(model, name) for name in needed})
    given = {name: value for name, value in plain._arguments().items() if name in needed}
    assert _core.Settings(model._kind, given).values() == plain._settings().values()


def test_an_unknown_simd_level_gives_a_warning():
    assert "MANYHOT_SIMD is 'avx-2'" in run_python("", MANYHOT_SIMD="avx-2").stderr
    assert run_python("", MANYHOT_SIMD="baseline").stderr == ""


@each({name: make for name, make in EVERY.items() if hasattr(make(), "partial_fit")})
def test_threads_that_learn_at_once_lose_no_rows(make):
    batches = [data_for(make(), 20_000, seed) for seed in range(4)]
    for _ in range(3):
        model = make(threads=1)
        gate = threading.Barrier(len(batches), timeout=60)

        def learn(batch, model=model, gate=gate):
            gate.wait()
            fit(model, batch, "partial_fit")

        with ThreadPoolExecutor(len(batches)) as pool:
            list(pool.map(learn, batches))
        assert model.rows_seen_ == 80_000
