"""Flags made from the parameters of models and of `read`."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

import click

from manyhot._io.readers import FORMATS, Options
from manyhot._predict.ftrl import FTRL

Command = Callable[..., None]
Decorator = Callable[[Command], Command]
Value = TypeVar("Value")

READ_OPTIONS = dataclasses.asdict(Options())
_TYPES = {"threads": int, "iterations": int, "format": click.Choice(list(FORMATS))}
_NAME_LISTS = ("numeric", "binned", "categorical", "text", "names", "unique", "stats")
# The other flags that a message may name as arguments.
_IN_MESSAGES = ("drop", "user", "item", "time", "session", "kind", "weight", "exposure", "loss", "monotone")
_CROSS_WORDS = {"interactions": ["pairs"], "crosses": ["auto", "none"]}


def commas(values: tuple[str, ...]) -> list[str]:
    """A flag that may be repeated, each time with a list."""
    return [name for value in values for name in value.split(",")]


def unless_none(word: str | None) -> str | None:
    """The word "none" stands for None, which also takes back a flag that a model remembers."""
    return None if word is None or word.lower() == "none" else word


def number_or_word(value: object) -> str | float | None:
    text = str(value)
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return unless_none(text)


def default_of(function: Callable[..., object], name: str) -> object:
    return inspect.signature(function).parameters[name].default


def descriptions(*documented: object) -> dict[str, str]:
    """What the docstrings say of each argument; the later ones win."""
    text = "\n".join(inspect.getdoc(thing) or "" for thing in documented)
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", text, re.MULTILINE)
    return {name: " ".join(words.replace("`", "").split()) for name, words in entries}


def flag(name: str, default: object, description: str) -> Decorator:
    option = functools.partial(click.option, help=description, show_default=default is not None)
    if isinstance(default, bool) or name in ("progress", "header"):
        return option(f"--{name}/--no-{name}", default=default)
    option = functools.partial(option, *dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"]), name)
    if name in _NAME_LISTS:
        return option(multiple=True, metavar="A,B", callback=lambda _, __, values: commas(values) or default)
    if name in _CROSS_WORDS:
        words = _CROSS_WORDS[name]
        return option(
            multiple=True,
            metavar="|".join(["A,B", *words]),
            callback=lambda _, __, values: _crosses(values, words) if values else default,
        )
    if name == "lists":
        return option(
            multiple=True, metavar="COLUMN=MARK", callback=lambda _, __, values: _marks(values) or None
        )
    if name == "class_weight":
        return option(
            multiple=True,
            metavar="balanced|CLASS=WEIGHT",
            callback=lambda _, __, values: _class_weights(values),
        )
    if name == "monotone":
        return option(multiple=True, metavar="COLUMN=1|-1", callback=lambda _, __, values: _signs(values))
    if name == "half_life":
        return option(type=number_or_word, metavar="30d|NUMBER")
    if name == "horizon":
        return option(default=default, type=number_or_word, metavar="auto|next|28d|NUMBER")
    if name == "smoothing" or (name in ("l2", "alpha", "learning_rate") and default == "auto"):
        return option(default=default, type=number_or_word, metavar="FLOAT|auto")
    return option(default=default, type=_TYPES.get(name, str if default is None else type(default)))


def _crosses(values: tuple[str, ...], words: list[str]) -> str | list[list[str]] | None:
    if len(values) == 1 and values[0] in words:
        return unless_none(values[0])
    return [value.split(",") for value in values]


def _marks(values: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in value for value in values):
        raise click.BadParameter("write it like 'genres=|'")
    return {name: mark for name, _, mark in (value.partition("=") for value in values)}


def _as_label(text: str) -> int | str:
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]*", text) else text


def _class_weights(values: tuple[str, ...]) -> str | dict[int | str, float] | None:
    entries = commas(values)
    if entries in ([], ["none"]):
        return None
    if entries == ["balanced"]:
        return "balanced"
    try:
        pairs = [entry.rsplit("=", 1) for entry in entries]
        return {_as_label(label): float(weight) for label, weight in pairs}
    except ValueError:
        raise click.BadParameter("write it like 'balanced', or '0=1,1=5'") from None


def _signs(values: tuple[str, ...]) -> dict[str, int] | None:
    try:
        pairs = [entry.rsplit("=", 1) for entry in commas(values)]
        return {column: int(sign) for column, sign in pairs} or None
    except ValueError:
        raise click.BadParameter("write it like 'age=1,price=-1'") from None


def stacked(*decorators: Decorator) -> Decorator:
    """The same as writing them one above the other."""
    return lambda command: functools.reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


def flags(defaults: Mapping[str, object], described: Mapping[str, str]) -> Decorator:
    return stacked(*(flag(name, default, described.get(name, "")) for name, default in defaults.items()))


def option_of(function: Callable[..., object], name: str, description: str) -> Decorator:
    """The flag of one of a function's parameters, with its default."""
    return flag(name, default_of(function, name), description)


def list_option(name: str, description: str) -> Decorator:
    """The command gets a list of names, or of ids."""
    return click.option(
        name, multiple=True, metavar="A,B", help=description, callback=lambda _, __, values: commas(values)
    )


model_argument = click.argument("model_path", metavar="MODEL")
keep_option = list_option("--keep", "Columns to copy to the output as they are.")
running_options = flags({"threads": None, "progress": None}, descriptions(FTRL))
feature_options = stacked(
    click.option("--item-features", metavar="FILE", help="For a Ranker, a file with a row for each item."),
    click.option("--user-features", metavar="FILE", help="Likewise, for each user."),
)
event_options = stacked(
    click.option("--session", help="For a Ranker, the column of sessions."),
    click.option("--kind", help="For a Ranker, the column that tells views, purchases and the like apart."),
)
aim_options = stacked(
    list_option("--wanted", "The kinds to aim for; by default all that are not unwanted."),
    list_option("--unwanted", "The kinds that count against an item."),
)


def given(**flags: Value | None) -> dict[str, Value]:
    return {name: value for name, value in flags.items() if value is not None}


def in_flag_words(message: str) -> str:
    """A message of the library, with its arguments spelled as flags."""
    message = re.sub(r"'[^']*/standard input'", "standard input", message)
    message = (
        message.replace("header=False", "--no-header")
        .replace("header=True", "--header")
        .replace("sample_weight=", "weight=")
        .replace("=[...]", "=A,B,...")
    )
    message = re.sub(
        r'with where=(".*?") in manyhot\.read or (--where \1) on the command line', r"with \2", message
    )
    names = "|".join((*READ_OPTIONS, *_NAME_LISTS, *_IN_MESSAGES))
    message = re.sub(rf"(?<![\w'\"-])({names})=(?=[ ,;)]|$)", r"--\1", message)
    return " ".join(re.sub(rf"(?<![\w'\"-])({names})=", r"--\1 ", message).split("\n"))
