"""Saving, loading, and files that are damaged."""

import contextlib
import copy
import json
import pickle
import warnings

import numpy as np
import pytest
from zoo import EVERY, each, fit, is_recommender, output, same

import manyhot as mh
from manyhot import _core

every_estimator = each(EVERY)


@every_estimator
def test_every_copy_is_whole(make, tmp_path):
    model = fit(make(seed=3))
    model.save(tmp_path / "model")
    for twin in (mh.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert repr(twin) == repr(model)
        same(output(twin), output(model))
        twin.save(tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == (tmp_path / "model").read_bytes()
    assert repr(pickle.loads(pickle.dumps(make()))) == repr(make())


DAMAGE = {
    "cut short": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "checksum does not match": lambda data: data[:-20] + bytes([data[-20] ^ 1]) + data[-19:],
    "not a manyhot model": lambda data: pickle.dumps(list(range(100))),
    "newer format 9": lambda data: data.replace(b'"manyhot_format":"1"', b'"manyhot_format":"9"', 1),
}


@every_estimator
@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_is_refused_saying_how(make, cause, tmp_path):
    path = tmp_path / "model.mh"
    fit(make()).save(path)
    path.write_bytes(DAMAGE[cause](path.read_bytes()))
    with pytest.raises(ValueError, match=rf"model\.mh.*{cause}"):
        mh.load(path)


ODD_JSON = [None, -1, 0, 3, 10**6, 2**63, 1e300, "", "x", [], [0], [[]], {}, True]


def mutated_json(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        key = list(value)[rng.integers(len(value))] if isinstance(value, dict) else rng.integers(len(value))
        value[key] = mutated_json(value[key], rng)
        return value
    return copy.deepcopy(ODD_JSON[rng.integers(len(ODD_JSON))])


def mutated(data, rng):
    """The same file with one part changed, and its checksum made right again."""
    arrays = _core.unpack(data)
    name = "model" if rng.random() < 0.4 else list(arrays)[rng.integers(len(arrays))]
    array = arrays[name].copy()
    if name == "model":
        array = np.frombuffer(json.dumps(mutated_json(json.loads(array.tobytes()), rng)).encode(), np.uint8)
    elif name.startswith("member."):
        array = np.frombuffer(mutated(array.tobytes(), rng), np.uint8)
    elif len(array) and rng.random() < 0.7:
        array.view(np.uint8)[rng.integers(array.nbytes, size=3)] = rng.choice([0, 1, 127, 255], 3)
    else:
        array = np.resize(array, rng.integers(2 * len(array) + 2))
    return _core.pack(arrays | {name: array})


def try_mutants(make, seeds, path):
    """How many of the mutants were refused on loading. A panic or any unplanned error is raised."""
    fit(make()).save(path)
    data, refused = path.read_bytes(), 0
    for seed in seeds:
        path.write_bytes(mutated(data, np.random.default_rng(seed)))
        try:
            model = mh.load(path)
        except ValueError:
            refused += 1
            continue
        with contextlib.suppress(ValueError, TypeError), warnings.catch_warnings(action="ignore"):
            output(model)
            if is_recommender(model):
                model.recommend()
                model.recommend_for([1, 2])
            if hasattr(model, "partial_fit"):
                fit(model, method="partial_fit")
    return refused


@every_estimator
def test_damage_under_a_right_checksum_never_panics(make, tmp_path):
    assert try_mutants(make, range(150), tmp_path / "model") > 30


def test_a_save_that_cannot_work_names_the_path(tmp_path):
    with pytest.raises(OSError, match="does not exist"):
        fit(mh.FTRL()).save(tmp_path / "absent" / "model")
    with pytest.raises(OSError, match="is a folder"):
        fit(mh.FTRL()).save(tmp_path)
