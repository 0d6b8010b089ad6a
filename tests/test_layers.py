"""The shape of the source: layers, no circles of imports, and one type for each name."""

import re
from collections import Counter

import imports
import pytest

# Each module may use only itself and the layers before its own.
RUST = [
    ["error", "hash", "simd"],
    ["math", "memory", "settings"],
    ["normal", "runtime"],
    ["archive"],
    ["cluster", "linalg", "loss"],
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
    ["_chain"],
    ["_selection"],
    ["__init__"],
    ["plot", "ray"],
    ["_cli"],
    ["__main__"],
]


LANGUAGES = {"Rust": (imports.rust, RUST), "Python": (imports.python, PYTHON)}


@pytest.mark.parametrize(("read_graph", "layers"), LANGUAGES.values(), ids=LANGUAGES)
def test_each_layer_uses_only_earlier_ones(read_graph, layers):
    depths = {name: depth for depth, names in enumerate(layers) for name in names}

    def top(module):
        return module[0] if module else "__init__"

    assert not [
        (module, used)
        for module, uses in read_graph().items()
        for used in uses
        if top(used) != top(module) and depths[top(used)] >= depths[top(module)]
    ]


@pytest.mark.parametrize("read_graph", [imports.rust, imports.python], ids=LANGUAGES)
def test_no_files_use_each_other_in_a_circle(read_graph):
    assert imports.circles(read_graph()) == []


def test_no_two_rust_types_share_a_name():
    # An indented `type` is an associated one.
    definition = re.compile(r"(?:\b(?:struct|enum|trait|union)|^(?:pub\S* )?type) (\w+)", re.M)
    code = "".join(map(imports.rust_code, imports.sources("src", "rs").values()))
    counts = Counter(definition.findall(code))
    assert len(counts) > 100
    assert {name for name, count in counts.items() if count > 1} <= {"Error"}


def test_only_the_bindings_know_python():
    knowing = {module[:1] for module, text in imports.sources("src", "rs").items() if "pyo3" in text}
    assert knowing == {("bindings",)}


CRATE = {
    (): "pub mod a;",
    ("a",): "mod b;\nmod c;\npub use b::{Thing, make as build};",
    ("a", "b"): "pub struct Thing;\npub fn make() {}",
    ("z",): "",
}


@pytest.mark.parametrize(
    ("code", "used"),
    [
        ("use crate::z::f;", ["z"]),
        ("use crate::{\n    a::{b::{self, make}},\n    z as y,\n};", ["a/b", "z"]),
        ("use super::b::*;", ["a/b"]),
        ("use super::super::z;", ["z"]),
        ("use super::Thing;", ["a/b"]),
        ("use crate::a::build;", ["a/b"]),
        ("use crate::a as short;\nfn f() { short::Thing::new() }", ["a", "a/b"]),
        ("fn f() {\n    use crate::z::g;\n}", ["z"]),
        ("fn f() { crate::z::g::<super::Thing>() }", ["a/b", "z"]),
        ("macro_rules! m { () => { $crate::z::g() } }", ["z"]),
        ('fn f() { g("http://", crate::z::H) }', ["z"]),
        ("mod inner {\n    use super::Thing;\n}", []),
        ("mod inner {\n    use super::super::b;\n}", ["a/b"]),
        ("pub use crate::z::G;", []),
        ("pub use crate::z::G;\nfn f(_: G) {}", ["z"]),
        ("use std::sync::Arc;\n/// See [`crate::z`].", []),
        ("#[cfg(test)]\nmod tests {\n    use crate::z;\n}", []),
    ],
)
def test_each_form_of_use_in_rust_is_seen(code, used):
    assert sorted(map("/".join, imports.rust_graph(CRATE | {("a", "c"): code})["a", "c"])) == used


def test_a_call_of_a_method_that_another_file_adds_closes_a_circle():
    adding = {("z",): "use crate::a::Thing;\nimpl Thing {\n    pub fn more(&self) {}\n}"}
    calling = {("a", "b"): "pub struct Thing;\nimpl Thing {\n    fn own(&self) { self.more() }\n}"}
    assert imports.circles(imports.rust_graph(CRATE | adding)) == []
    assert imports.circles(imports.rust_graph(CRATE | adding | calling)) == [[("a", "b"), ("z",)]]


def test_each_form_of_use_in_python_is_seen():
    code = (
        "import manyhot.ray, numpy\nfrom manyhot import plot, FM\ndef f(): from manyhot._cli.train import x"
    )
    used = {(), ("ray",), ("plot",), ("_cli", "train")}
    assert imports.python_graph(dict.fromkeys(used, "") | {("user",): code})["user",] == used
