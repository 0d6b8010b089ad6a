"""Flags made from the parameters of models and of `read`."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

import click

from manyhot._io.options import FORMATS
from manyhot._predict.ftrl import FTRL

Command = Callable[..., Any]

READ_OPTIONS = (
    "separator",
    "header",
    "names",
    "skip",
    "encoding",
    "quote",
    "escape",
    "decimal",
    "where",
    "format",
    "lists",
    "date_order",
)
_TYPES = {"threads": int, "iterations": int, "format": click.Choice(list(FORMATS))}
_NAME_LISTS = ("numeric", "binned", "categorical", "names", "unique", "stats")
_CROSS_WORDS = {"interactions": ["pairs"], "crosses": ["auto", "none"]}


def commas(values: tuple[str, ...]) -> list[str]:
    """A flag that may be repeated, each time with a list."""
    return [name for value in values for name in value.split(",")]


def number_or_word(text: Any) -> Any:
    if not isinstance(text, str):
        return text
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return None if text.lower() == "none" else text


def descriptions(*documented: Any) -> dict[str, str]:
    """What the docstrings say of each argument; the later ones win."""
    text = "\n".join(inspect.getdoc(thing) or "" for thing in documented)
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", text, re.MULTILINE)
    return {name: " ".join(words.replace("`", "").split()) for name, words in entries}


def flag(name: str, default: Any, description: str) -> Callable[[Command], Command]:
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
    if name == "half_life":
        return option(type=number_or_word, metavar="30d|NUMBER")
    if name in ("l2", "alpha", "learning_rate") and default == "auto":
        return option(default=default, type=number_or_word, metavar="FLOAT|auto")
    return option(default=default, type=_TYPES.get(name, str if default is None else type(default)))


def _crosses(values: tuple[str, ...], words: list[str]) -> str | list[list[str]] | None:
    if len(values) == 1 and values[0] in words:
        return number_or_word(values[0])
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


def flags(defaults: dict[str, Any], described: dict[str, str]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for name, default in reversed(defaults.items()):
            command = flag(name, default, described.get(name, ""))(command)
        return command

    return decorate


model_argument = click.argument("model_path", metavar="MODEL")
running_options = flags({"threads": None, "progress": None}, descriptions(FTRL))


def describing(command: Command) -> Command:
    for side in ("user", "item"):
        words = f"For a Ranker, a file with a row of features for each {side}."
        command = click.option(f"--{side}-features", metavar="FILE", help=words)(command)
    return command


def feature_files(arguments: dict[str, Any]) -> dict[str, str]:
    """Takes the files of features out of the arguments."""
    given = {name: arguments.pop(name, None) for name in ("user_features", "item_features")}
    return {name: path for name, path in given.items() if path is not None}


def in_flag_words(message: str) -> str:
    """A message of the library, with its arguments spelled as flags."""
    message = re.sub(r"'[^']*/standard input'", "standard input", message)
    message = (
        message.replace("header=False", "--no-header")
        .replace("header=True", "--header")
        .replace("=[...]", "=A,B,...")
    )
    message = re.sub(
        r'with where=(".*?") in manyhot\.read or (--where \1) on the command line', r"with \2", message
    )
    names = "|".join((*READ_OPTIONS, *_NAME_LISTS, "drop", "user", "item", "time"))
    message = re.sub(rf"(?<![\w'\"-])({names})=(?=[ ,;)]|$)", r"--\1", message)
    return " ".join(re.sub(rf"(?<![\w'\"-])({names})=", r"--\1 ", message).split("\n"))
