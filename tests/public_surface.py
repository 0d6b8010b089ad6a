"""Prints every public name, argument and flag. `test_compatibility.py` checks that none is lost."""

import inspect

import manyhot as mh
from manyhot._cli.commands import cli


def _call(name, function):
    """A line for the name, and one for each argument with its position and default."""
    yield name
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(parameters):
        default = "" if each.default is each.empty else f"={each.default!r}"
        yield f"{name}({'*' if each.kind is each.KEYWORD_ONLY else place}: {each.name}{default})"


def _members(name, thing):
    if inspect.ismodule(thing):
        for member in thing.__all__:
            yield from _members(f"{name}.{member}", getattr(thing, member))
        return
    yield from _call(name, thing)
    for member, value in inspect.getmembers(thing) if inspect.isclass(thing) else ():
        if not member.startswith("_"):
            yield from _call(f"{name}.{member}", value) if callable(value) else [f"{name}.{member}"]


def _flags(name, command):
    yield from (f"{name} {flag}" for each in command.params for flag in each.opts + each.secondary_opts)
    for word, below in getattr(command, "commands", {}).items():
        yield from _flags(f"{name} {word}", below)


def surface():
    modules = {"mh": mh, "mh.plot": mh.plot, "mh.ray": mh.ray}
    return [line for module in modules.items() for line in _members(*module)] + list(_flags("manyhot", cli))


if __name__ == "__main__":
    print("\n".join(surface()))
