"""Which source file uses which, in Rust and in Python. Run it to list the circles."""

import ast
import re
from pathlib import Path

from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

ROOT = Path(__file__).parent.parent
INDEX_FILES = {"lib", "mod", "__init__"}


def sources(folder, suffix):
    """The text of each module, by its path from the package's root, such as ("rank", "scan")."""
    found = {}
    for path in (ROOT / folder).rglob(f"*.{suffix}"):
        parts = path.relative_to(ROOT / folder).with_suffix("").parts
        found[parts[:-1] if parts[-1] in INDEX_FILES else parts] = path.read_text()
    return found


def spread(tree):
    """`a::{b, c::{d, e}}` as its paths."""
    tree = re.sub(r"\s+as\s+\w+|\s+", "", tree)
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        paths = ",".join(group[1] + name for name in group[2].split(",") if name)
        tree = tree.replace(group[0], paths, 1)
    return [tuple(path.split("::")) for path in tree.split(",")]


def rust_paths(module, text):
    """The paths, from the root, that a module uses; and those that it only passes on, by their names."""

    def absolute(path):
        if path[0] == "crate":
            return path[1:]
        steps = path.count("super")
        return module[: len(module) - steps] + tuple(part for part in path[steps:] if part != "self")

    # Comments link to, and unit tests use, whatever they like.
    text = re.sub(r"//.*|(?s:^#\[cfg\(test\)\]\n[^\n]*\{$.*?^\})", "", text, flags=re.M)
    passed_on = re.compile(r"^pub(?:\(\w+\))? use ([^;]+);", flags=re.M)
    exports = {path[-1]: absolute(path) for tree in passed_on.findall(text) for path in spread(tree)}
    text = passed_on.sub("", text)
    used = re.compile(r"\buse ([\w:]+::[^;]+);")
    paths = [absolute(path) for tree in used.findall(text) for path in spread(tree)]
    named = {path[-1]: path for path in paths} | exports
    text = used.sub("", text)
    for first, *rest in (path.split("::") for path in re.findall(r"\b\w+(?:::\w+)+", text)):
        paths.append((*named[first], *rest) if first in named else absolute((first, *rest)))
    return paths + [
        path for name, path in exports.items() if re.search(rf"\b{re.escape(name)}\b(?!;)", text)
    ], exports


def python_paths(module, text):
    paths = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            paths += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            paths += [f"{node.module}.{alias.name}" for alias in node.names]
    return [tuple(path.split(".")[1:]) for path in paths if path.split(".")[0] == "manyhot"], {}


def graph(texts, read_paths):
    """For each module, the others that define what it uses."""
    read = {module: read_paths(module, text) for module, text in texts.items()}

    def home(path):
        length = max(length for length in range(len(path) + 1) if path[:length] in texts)
        module, name = path[:length], "".join(path[length : length + 1])
        source = read[module][1].get(name, path)
        return module if source == path else home(source)

    return {module: {home(path) for path in paths} - {module} for module, (paths, _) in read.items()}


def rust():
    return graph(sources("src", "rs"), rust_paths)


def python():
    return graph(sources("python/manyhot", "py") | {("_core",): ""}, python_paths)


def circles(uses):
    """The groups of modules that each use all the others, at some remove."""
    modules = sorted(uses)
    matrix = csr_array([[used in uses[user] for used in modules] for user in modules])
    count, groups = connected_components(matrix, connection="strong")
    found = [[module for module, at in zip(modules, groups, strict=True) if at == g] for g in range(count)]
    return [group for group in found if len(group) > 1]


if __name__ == "__main__":
    for uses in (rust(), python()):
        for circle in circles(uses):
            print("a circle:")
            for module in circle:
                print(
                    f"  {'/'.join(module)} ->",
                    *sorted(used[-1] for used in uses[module] & set(circle) if used),
                )
