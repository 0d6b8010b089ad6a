"""The files of a command, and the flags that a saved model remembers of how to read them."""

import dataclasses
import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from typing import Any

import click
from click.core import ParameterSource

from manyhot._cli.models import Model
from manyhot._cli.options import READ_OPTIONS, Command, descriptions, flags, stacked, unless_none
from manyhot._io.files import Files, expand, format_of, read
from manyhot._io.inputs import ColumnEstimator
from manyhot._io.readers import CSV_OPTIONS, Options
from manyhot._io.source import matching


def _lists_of(model: Model) -> dict[str, str]:
    """Which of the columns that a model reads were split into lists in training."""
    marks = (model._flags or {}).get("lists")
    if not isinstance(model, ColumnEstimator) or not isinstance(marks, Mapping):
        return {}
    return {name: mark for name, mark in marks.items() if matching(name, model._fitted.inputs.used)}


@dataclasses.dataclass(frozen=True)
class Reading:
    paths: list[str]
    # Only the options of `read` that were given.
    options: dict[str, Any]
    threads: int | None

    def files(self) -> Files:
        return Files(self.paths, Options(**self.options), self.threads)

    def meaning_as_in_training(self, model: Model) -> "Reading":
        """With the options that tell what cells mean, which hold for any file that the model reads."""
        lists = _lists_of(model) | (self.options.get("lists") or {})
        meanings = {"date_order": (model._flags or {}).get("date_order")} | self.options | {"lists": lists}
        kept = {name: value for name, value in meanings.items() if value or name in self.options}
        return dataclasses.replace(self, options=kept)

    def as_in_training(self, model: Model) -> "Reading":
        """With the options of the model's last training, where none is given and they suit the format."""
        saved = model._flags or {}
        by_suffix = format_of(expand(self.paths)[0][0])
        kind = self.options.get("format") or by_suffix
        # Any suffix that is not known, and standard input, pass for CSV.
        is_alike = kind == saved.get("format") or (kind == "csv" and "format" not in self.options)
        suiting = (saved.keys() & READ_OPTIONS) - (set() if is_alike else {"format", *CSV_OPTIONS})
        options = {name: saved[name] for name in sorted(suiting - {"lists"})} | self.options
        return dataclasses.replace(self, options=options).meaning_as_in_training(model)


def _given_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Takes the options of `read` out of the arguments."""
    source_of = click.get_current_context().get_parameter_source
    every = {name: arguments.pop(name) for name in READ_OPTIONS}
    every["separator"] = {"\\t": "\t", "tab": "\t"}.get(every["separator"], every["separator"])
    every["where"] = unless_none(every["where"])
    return {name: value for name, value in every.items() if source_of(name) != ParameterSource.DEFAULT}


def reads_files(command: Command) -> Command:
    """Adds FILE... (- is standard input) and the options of `read`; the command gets `reading`."""

    @functools.wraps(command)
    def opened(paths: tuple[str, ...], threads: int | None, **arguments: object) -> None:
        options = _given_options(arguments)
        with tempfile.TemporaryDirectory() as folder:
            # Files are read more than once, and a pipe cannot be.
            spool = os.path.join(folder, "standard input")
            if "-" in paths:
                with open(spool, "wb") as file:
                    shutil.copyfileobj(sys.stdin.buffer, file)
            named = [spool if path == "-" else path for path in paths]
            command(reading=Reading(named, options, threads), threads=threads, **arguments)

    paths = click.argument("paths", metavar="FILE...", nargs=-1, required=True)
    return stacked(paths, flags(READ_OPTIONS, descriptions(read)))(opened)
