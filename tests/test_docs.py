"""Every example in the manual and the docstrings runs."""

import doctest
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import manyhot as mh
import pytest

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if EXAMPLE.search(page.read_text())]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[] if page.name == "README.md" else pytest.mark.slow)
        for page in sorted(PAGES)
    ],
    ids=lambda page: page.name,
)
def test_the_examples_of_a_page_run_in_order(page, tmp_path):
    script = [
        code if kind == "python" else f"import subprocess; subprocess.run({code!r}, shell=True, check=True)"
        for kind, text in EXAMPLE.findall(page.read_text())
        for code in ([text] if kind == "python" else re.findall(r"^\$ (.*)", text, re.MULTILINE))
    ]
    path = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    command = [sys.executable, "-c", "\n".join(script)]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("name", [name for name in mh.__all__ if ">>>" in getattr(mh, name).__doc__])
def test_the_example_in_a_docstring_is_right(name):
    example = doctest.DocTestParser().get_doctest(getattr(mh, name).__doc__, {}, name, None, None)
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.slow
def test_the_contests_method_beats_one_pass_and_keeps_long_ids(tmp_path):
    example = runpy.run_path(ROOT / "examples" / "avazu.py")
    train, test = example["generated"](60_000)
    first, *_, last = example["main"](train, test, str(tmp_path / "out.csv")).values()
    assert last < first
    assert len(mh.load(tmp_path / "out.mh").predict_proba(test)) == len(test)
    assert mh.read(tmp_path / "out.csv")["id"].to_pylist() == list(map(str, test["id"].to_pylist()))
