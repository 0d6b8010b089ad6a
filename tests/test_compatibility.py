"""Models that a release has saved or pickled. Files are added here, and never changed or removed."""

import json
import pickle
from pathlib import Path

import manyhot as mh
import numpy as np
import pytest
from manyhot._base.estimator import KINDS
from sklearn.base import clone
from zoo import fit, output

SAVED = sorted((Path(__file__).parent / "saved").glob("*/*.mh"))
PICKLES = sorted((Path(__file__).parent / "saved").glob("*/pickles/*.pickle"))


def check_learning_on(model, rows, release):
    before = model.rows_seen_
    if isinstance(model, mh.BoostedEffects) and release == "2":
        with pytest.raises(TypeError, match="fit it again"):
            fit(model, rows, "partial_fit")
        assert model.rows_seen_ == before
    else:
        assert fit(model, rows, "partial_fit").rows_seen_ == before + 6


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_saved_model_opens_whole(path):
    model, expected = mh.load(path), json.loads(path.with_suffix(".json").read_text())
    assert repr(model) == expected["model"]
    np.testing.assert_allclose(output(model, expected["rows"]), expected["output"], rtol=1e-5, atol=1e-6)
    if "top" in expected:
        assert model.recommend(expected["rows"]["user"], n=2)["item"].to_pylist() == expected["top"]
    if hasattr(model, "partial_fit") and "compact" not in path.stem:
        assert model.rows_seen_ >= 300
        check_learning_on(model, expected["rows"], path.parent.name)


@pytest.mark.parametrize("path", PICKLES, ids=lambda path: f"{path.parent.parent.name}/{path.stem}")
def test_a_pickle_opens_whole(path):
    model = pickle.loads(path.read_bytes())
    expected = json.loads(path.with_name("answers.json").read_text())[path.stem]
    assert repr(model) == repr(clone(model)) == expected["model"]
    if path.stem == "unfitted":
        assert not model.__sklearn_is_fitted__()
        assert np.isfinite(output(fit(model))).all()
        return
    for twin in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(output(twin, expected["rows"]), expected["output"], rtol=1e-5, atol=1e-6)
    if path.stem == "tuned":
        assert model.trials_.to_pylist() == expected["trials"]
    if hasattr(model, "partial_fit"):
        check_learning_on(model, expected["rows"], path.parent.parent.name)


@pytest.mark.parametrize("release", ["1", "2"])
def test_every_kind_of_a_release_has_a_pickle(release):
    saved = {type(mh.load(path)) for path in SAVED if path.parent.name == release}
    pickled = [pickle.loads(path.read_bytes()) for path in PICKLES if path.parent.parent.name == release]
    assert saved == set(map(type, pickled))


def test_a_model_of_the_first_format_keeps_its_rules_for_text():
    """Its keys were made before " UTC" was read as a zone, so such text must stay text."""
    old = mh.load(Path(__file__).parent / "saved" / "1" / "ftrl.mh")
    first, *others = old.feature_names_in_
    spellings = ["2014-10-21 07:00:00", "2014-10-21 07:00:00 UTC"]
    rows = {first: spellings * 200} | {name: [1] * 400 for name in others}
    labels = old.classes_.tolist() * 200
    plain, zoned = mh.FTRL().fit(rows, labels).decision_function(rows)[:2]
    assert plain == zoned
    plain, zoned = old.partial_fit(rows, labels).decision_function(rows)[:2]
    assert plain < zoned


def test_every_kind_has_a_saved_model():
    assert {type(mh.load(path)) for path in SAVED} == set(KINDS.values())
