"""Each layer uses only those above it, and no family uses another."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
RUST = [
    ["error", "hash", "simd"],
    ["math", "memory", "settings"],
    ["normal", "runtime"],
    ["archive"],
    ["linalg", "loss"],
    ["data"],
    ["formats"],
    ["features", "metrics", "partition", "rank"],
    ["trees"],
    ["predict", "encode", "recommend"],
    ["model"],
    ["server"],
    ["bindings", "main"],
]
PYTHON = [
    ["_core"],
    ["_base"],
    ["_io", "datasets"],
    ["_predict", "_encode", "_recommend"],
    ["_chain", "_selection"],
    ["__init__"],
    ["plot", "ray"],
    ["_cli"],
    ["__main__"],
]


def rust_uses(text, parts):
    """The top modules that a file names, whether by `crate::`, in a group, or by enough of `super::`."""
    levels = len(parts) - (parts[-1] == "mod.rs")
    # Within an inline module, `super` is the file itself.
    text = re.sub(
        r"^mod \w+ \{.*?^\}", lambda inline: inline[0].replace("super::", ""), text, flags=re.M | re.S
    )
    paths = re.findall(rf"\b(?:crate::|(?<!::)(?:super::){{{levels}}})(\w+|\{{[^;]*\}})", text)
    return {name for path in paths for name in re.findall(r"\w+", re.sub(r"::(\w+|\{[^}]*\})", "", path))}


def python_uses(text, parts):
    modules = {module for layer in PYTHON for module in layer}
    paths = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            paths += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            paths += [f"{node.module}.{alias.name}" for alias in node.names]
    ours = ([*path.split("."), ""] for path in paths if path.split(".")[0] == "manyhot")
    return {path[1] if path[1] in modules else "__init__" for path in ours}


def test_every_form_of_use_is_seen():
    code = "use crate::{a, b::{c, d}}; crate::e::f(); use super::super::g; use super::sibling;"
    assert rust_uses(code, ("rank", "scan.rs")) == {"a", "b", "e", "g"}
    code = "import manyhot.ray; from manyhot import plot, FM\ndef f(): from manyhot._cli.x import y"
    assert python_uses(code, ()) == {"ray", "plot", "__init__", "_cli"}


@pytest.mark.parametrize(
    ("folder", "suffix", "layers", "uses"),
    [("src", "rs", RUST, rust_uses), ("python/manyhot", "py", PYTHON, python_uses)],
)
def test_the_layers_hold(folder, suffix, layers, uses):
    depth = {module: place for place, modules in enumerate(layers) for module in modules}
    for path in (ROOT / folder).rglob(f"*.{suffix}"):
        parts = path.relative_to(ROOT / folder).parts
        module = parts[0].split(".")[0]
        if module != "lib":
            below = {used for used in uses(path.read_text(), parts) if depth[used] >= depth[module]}
            assert below <= {module}, f"{path} uses {below}"


def test_only_the_bindings_know_python():
    knowing = {path.parent.name for path in (ROOT / "src").rglob("*.rs") if "pyo3" in path.read_text()}
    assert knowing == {"bindings"}
