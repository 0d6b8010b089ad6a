"""Models that a release has saved. Files are added here, and never changed or removed."""

import json
from pathlib import Path

import manyhot as mh
import numpy as np
import pytest
from manyhot._base.estimator import KINDS
from zoo import fit, output

SAVED = sorted((Path(__file__).parent / "saved").glob("*/*.mh"))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_saved_model_opens_whole(path):
    model, expected = mh.load(path), json.loads(path.with_suffix(".json").read_text())
    assert repr(model) == expected["model"]
    np.testing.assert_allclose(output(model, expected["rows"]), expected["output"], rtol=1e-5, atol=1e-6)
    if "top" in expected:
        assert model.recommend(expected["rows"]["user"], n=2)["item"].to_pylist() == expected["top"]
    if hasattr(model, "partial_fit") and "compact" not in path.stem:
        before = model.rows_seen_
        assert before >= 300
        assert fit(model, expected["rows"], "partial_fit").rows_seen_ == before + 6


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
