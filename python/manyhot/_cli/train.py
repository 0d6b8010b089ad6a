"""`manyhot train`: a command for each model, with a flag for each of its parameters."""

from typing import Any

import click

import manyhot as mh
from manyhot._cli.continuing import more
from manyhot._cli.options import (
    Command,
    commas,
    describing,
    descriptions,
    feature_files,
    flags,
    number_or_word,
)
from manyhot._cli.output import check_target
from manyhot._cli.reading import Reading, reads_files
from manyhot._cli.summary import as_lines, describe
from manyhot._io.files import Files
from manyhot._predict.regressors import Regressor


class Training(click.Group):
    """With `--from`, the saved model says what kind it is."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if any(word.partition("=")[0] == "--from" for word in args):
            kind = ["--kind", args.pop(0)] if args[0] in self.commands.keys() - {"more"} else []
            args = ["more", *kind, *args[args[:1] == ["more"] :]]
        return super().parse_args(ctx, args)


@click.group(cls=Training)
def train() -> None:
    """Train a model on files, and save it.

    \b
    manyhot train boostedeffects train.csv --label click --drop id --out model.mh
    manyhot train ranker orders.csv --user customer --item product --time date --out model.mh
    manyhot train --from yesterday.mh today.csv --out today.mh
    """


train.add_command(more)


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


def _fit(
    kind: type,
    reading: Reading,
    files: Files,
    roles: dict[str, Any],
    arguments: dict[str, Any],
    **saving: bool,
) -> None:
    out = arguments.pop("out")
    address = arguments.pop("ray")
    cluster = {name: arguments.pop(name) for name in ("workers", "checkpoint")}
    check_target(
        out,
        [*files.paths, *getattr(roles.get("validation"), "paths", []), *feature_files(dict(roles)).values()],
    )
    model = kind(**arguments)
    if address is not None:
        roles = {name: value for name, value in roles.items() if not name.endswith("_features")}
        mh.ray.fit(model, files, **roles, address=address or None, **cluster)
    elif any(value is not None for value in cluster.values()):
        raise click.UsageError("--workers and --checkpoint need --ray")
    else:
        model.fit(files, **roles)
    model._flags = reading.options or None
    model.save(out, **saving)
    click.echo(as_lines(describe(model) | {"saved": out}))


def _register(kind: Any, command: Command, example: str, documented: list[type]) -> None:
    name = kind.__name__.lower()
    summary = (kind.__doc__ or "").splitlines()[0].replace("`", "")
    command = flags(kind._defaults(), descriptions(*documented, kind))(reads_files(command))
    train.command(name, help=f"{summary}\n\n\b\nmanyhot train {name} {example} --out model.mh")(command)


def _click_command(kind: type) -> None:
    @click.option("--label", help="The label's column. libffm, libsvm and Vowpal Wabbit files need none.")
    @click.option("--drop", multiple=True, metavar="A,B", help="Columns that are no features.")
    @click.option("--weight", help="The column of row weights.")
    @click.option("--validation", default="auto", metavar="FILE|SHARE|none", help="What to stop early on.")
    @click.option("--compact", is_flag=True, help="Save for serving only, without the optimiser's state.")
    @_finishing
    def command(
        reading: Reading,
        label: str | None,
        drop: tuple[str, ...],
        weight: str | None,
        validation: str,
        compact: bool,
        **arguments: Any,
    ) -> None:
        files = reading.files()
        if label is None and files.default_label is None:
            raise click.UsageError("Missing option '--label'.")
        held = number_or_word(validation)
        held = Files(held, files.options) if isinstance(held, str) and held != "auto" else held
        _fit(
            kind,
            reading,
            files.without(commas(drop)),
            {"y": label, "sample_weight": weight, "validation": held},
            arguments,
            compact=compact,
        )

    documented: list[type] = [mh.Effects, mh.FTRLRegressor, mh.FTRL]
    if kind in (mh.FM, mh.FMRegressor, mh.FFMRegressor):
        documented.append(mh.FFM)
    label = "spent" if issubclass(kind, Regressor) else "click"
    _register(kind, command, f"train.csv --label {label} --drop id", documented)


def _recommender_command(kind: type) -> None:
    @click.option("--user", default="user", show_default=True, help="The column of users.")
    @click.option("--item", default="item", show_default=True, help="The column of items.")
    @click.option("--value", help="The column of counts. Without it each row counts 1.")
    @click.option("--time", help="The column of times, for a Ranker or for --half-life.")
    @_finishing
    def command(reading: Reading, **arguments: Any) -> None:
        roles = {name: arguments.pop(name) for name in ("user", "item", "value", "time")}
        _fit(kind, reading, reading.files(), roles | feature_files(arguments), arguments)

    if kind is mh.Ranker:
        command = describing(command)
    _register(kind, command, "plays.tsv --user listener --item artist --value plays", [mh.HPF])


for _kind in (
    mh.BoostedEffects,
    mh.Effects,
    mh.FTRL,
    mh.FM,
    mh.FFM,
    mh.FTRLRegressor,
    mh.FMRegressor,
    mh.FFMRegressor,
):
    _click_command(_kind)
for _recommender in (mh.Ranker, mh.Neighbors, mh.HPF, mh.ALS, mh.NMF, mh.Popularity):
    _recommender_command(_recommender)
