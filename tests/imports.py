"""Which source file uses which, in Rust and in Python. Run it to list the circles.

A path is a tuple of names from the package's root: ("rank", "scan") is the module in `src/rank/scan.rs`,
and ("rank", "scan", "Query") is a name in it. A graph gives, for each module, the others that it uses.
"""

import ast
import re
from pathlib import Path

from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

ROOT = Path(__file__).parent.parent
INDEX_FILES = {"lib", "mod", "__init__"}

# The patterns rely on rustfmt, which starts the line of a top-level item's last brace with it.
COMMENT_OR_STRING = re.compile(r"""//.*|'\\?"'|\br(#+)"(?s:.*?)"\1|\br"[^"]*"|"(?s:\\.|[^"\\])*\"""")
UNIT_TESTS = re.compile(r"^#\[cfg\(test\)\]\n[^\n]*\{$.*?^\}", re.M | re.S)
INLINE_MODULE = re.compile(r"^(?:pub\S* )?mod \w+ \{$.*?^\}", re.M | re.S)
RE_EXPORT = re.compile(r"^pub\S* use ([^;]+);", re.M)
USE = re.compile(r"\buse ([^;]+);")
QUALIFIED_NAME = re.compile(r"\b\w+(?:::\w+)+")
INHERENT_IMPL = re.compile(r"^impl(?:<[^\n]*?>)? (\w+)(?:<[^\n]*>)? \{$(.*?)^\}", re.M | re.S)


def sources(folder, suffix):
    """The text of each module."""
    texts = {}
    for file in (ROOT / folder).rglob(f"*.{suffix}"):
        path = file.relative_to(ROOT / folder).with_suffix("").parts
        texts[path[:-1] if path[-1] in INDEX_FILES else path] = file.read_text()
    return texts


def module_of(path, modules):
    """The longest start of a path that is a module."""
    return path if path in modules or not path else module_of(path[:-1], modules)


def python_graph(texts):
    def imported(node):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            return [f"{node.module}.{alias.name}" for alias in node.names]
        return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []

    graph = {}
    for module, text in texts.items():
        paths = [tuple(name.split(".")) for node in ast.walk(ast.parse(text)) for name in imported(node)]
        graph[module] = {module_of(path[1:], texts) for path in paths if path[0] == "manyhot"} - {module}
    return graph


def rust_code(text):
    """Without comments, strings and unit tests. In an inline module, `super` is the file itself."""
    text = UNIT_TESTS.sub("", COMMENT_OR_STRING.sub("", text))
    return INLINE_MODULE.sub(lambda inline: re.sub(r"(?<!::)super::", "self::", inline[0]), text)


def absolute(module, written):
    """The path of `crate::a`, `super::a` or `a`, as written in a module."""
    path = module
    for name in written.split("::"):
        path = {"crate": (), "super": path[:-1], "self": path}.get(name, (*path, name))
    return path


def declared(module, trees):
    """Each name that some trees such as `a::{b, c::{d as e}}` bring into a module, with its path."""
    tree = re.sub(r"\s", "", ",".join(trees).replace(" as ", "="))
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        tree = tree.replace(group[0], ",".join(group[1] + leaf for leaf in group[2].split(",") if leaf), 1)
    for leaf in filter(None, tree.split(",")):
        written, _, alias = leaf.partition("=")
        path = absolute(module, written)
        yield alias or "".join(path[-1:]), path


def used_paths(module, code):
    """To re-export a name is not yet to use it."""
    code, exported = RE_EXPORT.sub("", code), dict(declared(module, RE_EXPORT.findall(code)))
    code, imported = USE.sub("", code), list(declared(module, USE.findall(code)))
    in_scope = exported | dict(imported)
    yield from (path for _, path in imported)
    yield from (exported[word] for word in re.findall(r"\w+(?![\w;])", code) if word in exported)
    for written in QUALIFIED_NAME.findall(code):
        first, *rest = written.split("::")
        yield (*in_scope[first], *rest) if first in in_scope else absolute(module, written)


def rust_graph(texts):
    codes = {module: rust_code(text) for module, text in texts.items()}
    exports = {module: dict(declared(module, RE_EXPORT.findall(code))) for module, code in codes.items()}

    def defining_module(path):
        module = module_of(path, codes)
        name = "".join(path[len(module) :][:1])
        source = exports.get(module, {}).get(name, path)
        return module if source == path else defining_module(source)

    graph = {module: set(map(defining_module, used_paths(module, code))) for module, code in codes.items()}
    # A method that another file adds to a type needs no import.
    for module, code in codes.items():
        imported = dict(declared(module, USE.findall(code)))
        for kind, body in INHERENT_IMPL.findall(code):
            owner = defining_module(imported[kind]) if kind in imported else module
            methods = re.findall(r"pub\S* fn (\w+)", body)
            if any(
                re.search(rf"\b(self\.|Self::|{kind}::){method}\b(?!\.)", codes[owner]) for method in methods
            ):
                graph[owner].add(module)
    return {module: used - {module} for module, used in graph.items()}


def rust():
    return rust_graph(sources("src", "rs"))


def python():
    return python_graph(sources("python/manyhot", "py") | {("_core",): ""})


def circles(graph):
    """The groups of modules that each use all the others, directly or not."""
    modules = sorted(graph)
    matrix = csr_array([[used in graph[user] for used in modules] for user in modules])
    groups = {}
    for module, group in zip(modules, connected_components(matrix, connection="strong")[1], strict=True):
        groups.setdefault(group, []).append(module)
    return [group for group in groups.values() if len(group) > 1]


if __name__ == "__main__":
    for graph in (rust(), python()):
        for circle in circles(graph):
            print("a circle:")
            for module in circle:
                print(f"  {'/'.join(module)} ->", *sorted(map("/".join, graph[module] & set(circle))))
