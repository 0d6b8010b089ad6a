"""`manyhot train`: a command for each model, with a flag for each of its parameters."""

from typing import Any

import click

import manyhot as mh
from manyhot._cli.options import Command, commas, descriptions, flags, number_or_word, reading
from manyhot._cli.output import check_target
from manyhot._cli.summary import as_lines, describe
from manyhot._io.files import Files


@click.group()
def train() -> None:
    """Train a model on files, and save it.

    \b
    manyhot train boostedeffects train.csv --label click --drop id --out model.mh
    manyhot train hpf plays.tsv --user listener --item artist --out model.mh
    """


def _finishing(command: Command) -> Command:
    for option in (
        click.option(
            "--checkpoint",
            metavar="FILE",
            help="With --ray: write this after each round, and resume from it.",
        ),
        click.option("--workers", type=int, help="With --ray: the number of workers; by default one a node."),
        click.option(
            "--ray", is_flag=False, flag_value="", metavar="[ADDRESS]", help="Train on a Ray cluster."
        ),
        click.option("--out", required=True, metavar="FILE", help="Where to save the model."),
    ):
        command = option(command)
    return command


def _fit(kind: type, files: Files, roles: dict[str, Any], arguments: dict[str, Any], **saving: bool) -> None:
    out = arguments.pop("out")
    address = arguments.pop("ray")
    cluster = {name: arguments.pop(name) for name in ("workers", "checkpoint")}
    check_target(out, [*files.paths, *getattr(roles.get("validation"), "paths", [])])
    model = kind(**arguments)
    if address is not None:
        mh.ray.fit(model, files, **roles, address=address or None, **cluster)
    elif any(value is not None for value in cluster.values()):
        raise click.UsageError("--workers and --checkpoint need --ray")
    else:
        model.fit(files, **roles)
    model.save(out, **saving)
    click.echo(as_lines(describe(model) | {"saved": out}))


def _register(kind: Any, command: Command, example: str, documented: list[type]) -> None:
    name = kind.__name__.lower()
    summary = (kind.__doc__ or "").splitlines()[0].replace("`", "")
    command = flags(kind._defaults(), descriptions(*documented, kind))(reading(command))
    train.command(name, help=f"{summary}\n\n\b\nmanyhot train {name} {example} --out model.mh")(command)


def _click_command(kind: type) -> None:
    @click.option("--label", help="The label's column. libffm and libsvm files need none.")
    @click.option("--drop", multiple=True, metavar="A,B", help="Columns that are no features.")
    @click.option("--weight", help="The column of row weights.")
    @click.option("--validation", default="auto", metavar="FILE|SHARE|none", help="What to stop early on.")
    @click.option("--compact", is_flag=True, help="Save for serving only, without the optimiser's state.")
    @_finishing
    def command(
        files: Files,
        label: str | None,
        drop: tuple[str, ...],
        weight: str | None,
        validation: str,
        compact: bool,
        **arguments: Any,
    ) -> None:
        if label is None and files.default_label is None:
            raise click.UsageError("Missing option '--label'.")
        held = number_or_word(validation)
        held = Files(held, files.options) if isinstance(held, str) and held != "auto" else held
        _fit(
            kind,
            files.without(commas(drop)),
            {"y": label, "sample_weight": weight, "validation": held},
            arguments,
            compact=compact,
        )

    documented: list[type] = [mh.Effects, mh.FTRL]
    if kind is mh.FM:
        documented.append(mh.FFM)
    _register(kind, command, "train.csv --label click --drop id", documented)


def _recommender_command(kind: type) -> None:
    @click.option("--user", default="user", show_default=True, help="The column of users.")
    @click.option("--item", default="item", show_default=True, help="The column of items.")
    @click.option("--value", help="The column of counts. Without it each row counts 1.")
    @_finishing
    def command(files: Files, user: str, item: str, value: str | None, **arguments: Any) -> None:
        _fit(kind, files, {"user": user, "item": item, "value": value}, arguments)

    _register(kind, command, "plays.tsv --user listener --item artist --value plays", [mh.HPF])


for _kind in (mh.BoostedEffects, mh.Effects, mh.FTRL, mh.FM, mh.FFM):
    _click_command(_kind)
for _recommender in (mh.HPF, mh.ALS, mh.NMF):
    _recommender_command(_recommender)
