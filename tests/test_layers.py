"""Each layer uses only those above it, and no family uses another."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
RUST = [
    ["error", "hash", "simd"],
    ["math", "memory", "archive", "runtime"],
    ["data"],
    ["features", "metrics", "partition", "rank"],
    ["clicks", "encode", "recommend"],
    ["bindings"],
]
PYTHON = [
    ["_core"],
    ["_base"],
    ["_io", "datasets"],
    ["_clicks", "_encode", "_recommend"],
    ["_selection"],
    ["plot", "ray"],
    ["_cli"],
]


@pytest.mark.parametrize(
    ("folder", "suffix", "layers", "use"),
    [("src", "rs", RUST, r"crate::(\w+)"), ("python/manyhot", "py", PYTHON, r"from manyhot\.(\w+)")],
)
def test_the_layers_hold(folder, suffix, layers, use):
    depth = {module: place for place, modules in enumerate(layers) for module in modules}
    for path in (ROOT / folder).rglob(f"*.{suffix}"):
        module = path.relative_to(ROOT / folder).parts[0].split(".")[0]
        if module not in ("lib", "__init__", "__main__"):
            below = {used for used in re.findall(use, path.read_text()) if depth[used] >= depth[module]}
            assert below <= {module}, f"{path} uses {below}"


def test_only_the_bindings_know_python():
    knowing = {path.parent.name for path in (ROOT / "src").rglob("*.rs") if "pyo3" in path.read_text()}
    assert knowing == {"bindings"}
