"""`manyhot train`: a command for each model, with a flag for each of its parameters."""

from typing import Any

import click

import manyhot as mh
from manyhot._cli.options import (
    Command,
    commas,
    descriptions,
    flags,
    number_or_word,
    reading,
    running_options,
)
from manyhot._cli.output import check_target
from manyhot._cli.summary import as_lines, describe
from manyhot._clicks.regressors import Regressor
from manyhot._io.files import Files
from manyhot._recommend.base import Recommender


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
    check_target(
        out, [*files.paths, *getattr(roles.get("validation"), "paths", []), *_features(dict(roles)).values()]
    )
    model = kind(**arguments)
    if address is not None:
        roles = {name: value for name, value in roles.items() if not name.endswith("_features")}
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
    @click.option("--label", help="The label's column. libffm, libsvm and Vowpal Wabbit files need none.")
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

    documented: list[type] = [mh.Effects, mh.FTRLRegressor, mh.FTRL]
    if kind in (mh.FM, mh.FMRegressor, mh.FFMRegressor):
        documented.append(mh.FFM)
    label = "spent" if issubclass(kind, Regressor) else "click"
    _register(kind, command, f"train.csv --label {label} --drop id", documented)


def _describing(command: Command) -> Command:
    for side in ("user", "item"):
        words = f"For a Ranker, a file with a row of features for each {side}."
        command = click.option(f"--{side}-features", metavar="FILE", help=words)(command)
    return command


def _features(arguments: dict[str, Any]) -> dict[str, str]:
    """Takes the files of features out of the arguments."""
    given = {name: arguments.pop(name, None) for name in ("user_features", "item_features")}
    return {name: path for name, path in given.items() if path is not None}


@train.command()
@reading
@click.option("--from", "old", required=True, metavar="MODEL", help="The saved model to go on from.")
@click.option("--kind", hidden=True)
@click.option(
    "--label", help="For a click model or an encoder, the label's column; by default that of its fit."
)
@click.option("--drop", multiple=True, metavar="A,B", help="Columns to leave out.")
@click.option("--weight", help="The column of row weights.")
@_describing
@click.option("--out", required=True, metavar="FILE", help="Where to save the model; it may be MODEL.")
@running_options
def more(
    files: Files,
    old: str,
    kind: str | None,
    label: str | None,
    weight: str | None,
    out: str,
    **arguments: Any,
) -> None:
    """Teach a saved model more rows. The word `more` may be left out.

    \b
    manyhot train more --from yesterday.mh today.csv --out today.mh
    """
    features = _features(arguments)
    files = files.without(commas(arguments.pop("drop")))
    check_target(out, [*files.paths, *features.values()])
    model = mh.load(old)
    if kind not in (None, model._kind.lower()):
        raise ValueError(f"'{old}' holds {model!r}, which is no {kind}")
    if not hasattr(model, "partial_fit"):
        raise ValueError(f"{type(model).__name__} cannot learn more; train it afresh on all the rows")
    if features and not isinstance(model, mh.Ranker):
        raise ValueError(f"only a Ranker takes files of features, and '{old}' holds {model!r}")
    saved = {name: getattr(model, name) for name in arguments}
    model.set_params(**{name: value for name, value in arguments.items() if value is not None})
    if isinstance(model, Recommender):
        model.partial_fit(files, **features)
    else:
        model.partial_fit(files, label or model._fitted.inputs.label, weight)
    model.set_params(**saved).save(out)
    click.echo(as_lines(describe(model) | {"saved": out}))


def _recommender_command(kind: type) -> None:
    @click.option("--user", default="user", show_default=True, help="The column of users.")
    @click.option("--item", default="item", show_default=True, help="The column of items.")
    @click.option("--value", help="The column of counts. Without it each row counts 1.")
    @click.option("--time", help="The column of times, for a Ranker or for --half-life.")
    @_finishing
    def command(files: Files, **arguments: Any) -> None:
        roles = {name: arguments.pop(name) for name in ("user", "item", "value", "time")}
        _fit(kind, files, roles | _features(arguments), arguments)

    if kind is mh.Ranker:
        command = _describing(command)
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
