"""`manyhot train`: a command for each model, with a flag for each of its parameters."""

import glob
import os
from collections.abc import Mapping
from typing import Any

import click

import manyhot as mh
from manyhot._base.writing import check_target
from manyhot._cli.choosing import model_for
from manyhot._cli.continuing import more
from manyhot._cli.options import (
    Command,
    Decorator,
    aim_options,
    default_of,
    descriptions,
    event_options,
    feature_options,
    flags,
    given,
    list_option,
    number_or_word,
    stacked,
)
from manyhot._cli.reading import Reading, reads_files
from manyhot._cli.summary import as_lines, describe
from manyhot._io.files import Files
from manyhot._predict.base import SinglePredictor
from manyhot._predict.effects import BlockModel
from manyhot._predict.regressors import Regressor
from manyhot._recommend.base import Recommender
from manyhot._recommend.interactions import PAIR_ROLES

# What only a Ranker's `fit` takes.
_EVENT_ROLES = ("session", "kind", "wanted", "unwanted")


def _is_word(argument: str) -> bool:
    """Whether it is no file and no flag, and so may be a misspelt kind."""
    return argument.isalpha() and not os.path.exists(argument)


class Training(click.Group):
    """With `--from`, the saved model says what kind it is. With no kind named, the label does."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if any(word.partition("=")[0] == "--from" for word in args):
            kind = ["--model-kind", args.pop(0)] if args[0] in self.commands.keys() - {"more"} else []
            args = ["more", *kind, *args[args[:1] == ["more"] :]]
        elif args and args[0] not in (*self.commands, *ctx.help_option_names) and not _is_word(args[0]):
            args = ["auto", *args]
        return super().parse_args(ctx, args)


@click.group(cls=Training)
def train() -> None:
    """Train a model on files, and save it.

    \b
    manyhot train train.csv --label price --drop id --out model.mh
    manyhot train effects train.csv --label click --drop id --out model.mh
    manyhot train ranker orders.csv --user customer --item product --time date --out model.mh
    manyhot train --from yesterday.mh today.csv --out today.mh
    """


train.add_command(more)


def _address(_: click.Context, __: click.Parameter, word: str | None) -> str | None:
    if word and word not in ("auto", "local") and glob.glob(word):
        raise click.BadParameter(f"'{word}' is a file, not a cluster's address; name the files before --ray")
    return word


_finishing = stacked(
    click.option("--out", required=True, metavar="FILE", help="Where to save the model."),
    click.option(
        "--ray",
        is_flag=False,
        flag_value="",
        callback=_address,
        metavar="[ADDRESS]",
        help="Train on a Ray cluster.",
    ),
    click.option("--workers", type=int, help="With --ray: the number of workers; by default one a node."),
    click.option(
        "--checkpoint",
        metavar="FILE",
        help="With --ray, for HPF or a predictor: write this each round, to resume from.",
    ),
)


def _fit(
    kind: type[SinglePredictor | Recommender],
    reading: Reading,
    files: Files,
    roles: Mapping[str, Any],
    *,
    out: str,
    ray: str | None,
    workers: int | None,
    checkpoint: str | None,
    compact: bool = False,
    item_features: str | None = None,
    user_features: str | None = None,
    **params: object,
) -> None:
    """`roles` are the arguments of the model's `fit`."""
    validation = roles.get("validation")
    validation_paths = validation.paths if isinstance(validation, Files) else []
    check_target(out, [*files.paths, *validation_paths, item_features, user_features])
    model = kind().set_params(**params)
    roles = {**roles, **given(item_features=item_features, user_features=user_features)}
    if ray is not None:
        mh.ray.fit(model, files, **roles, address=ray or None, workers=workers, checkpoint=checkpoint)
    elif workers is not None or checkpoint is not None:
        raise click.UsageError("--workers and --checkpoint need --ray")
    else:
        model.fit(files, **roles)
    model._flags = reading.options or None
    if isinstance(model, SinglePredictor):
        model.save(out, compact=compact)
    else:
        model.save(out)
    click.echo(as_lines(describe(model) | {"saved": out}))


def _register(
    kind: type[SinglePredictor | Recommender], command: Command, example: str, documented: list[type]
) -> None:
    name = kind.__name__.lower()
    summary = (kind.__doc__ or "").splitlines()[0].replace("`", "")
    command = flags(kind._defaults(), descriptions(*documented, kind))(reads_files(command))
    train.command(name, help=f"{summary}\n\n\b\nmanyhot train {name} {example} --out model.mh")(command)


def _predictor_options(kind: type[SinglePredictor]) -> Decorator:
    exposure = click.option(
        "--exposure", help="With --loss poisson: the column of each row's time or trials."
    )
    return stacked(
        click.option("--label", help="The label's column. libffm, libsvm and Vowpal Wabbit files need none."),
        list_option("--drop", "Columns that are no features."),
        click.option("--weight", help="The column of row weights."),
        *([exposure] if issubclass(kind, Regressor) else []),
        click.option(
            "--validation",
            default=default_of(kind.fit, "validation"),
            metavar="FILE|SHARE|none",
            help="What to stop early on.",
        ),
        click.option("--compact", is_flag=True, help="Save for serving only, without the optimiser's state."),
        _finishing,
    )


def _labelled(reading: Reading, label: str | None) -> Files:
    files = reading.files()
    if label is None and files.default_label is None:
        raise click.UsageError("Missing option '--label'.")
    return files


def _fit_predictor(
    kind: type[SinglePredictor],
    reading: Reading,
    label: str | None,
    drop: list[str],
    weight: str | None,
    validation: str,
    exposure: str | None = None,
    **arguments: Any,
) -> None:
    files = _labelled(reading, label)
    held = number_or_word(validation)
    is_path = isinstance(held, str) and held != "auto"
    roles = {
        "y": label,
        "sample_weight": weight,
        "exposure": exposure,
        "validation": Files(validation, files.options) if is_path else held,
    }
    _fit(kind, reading, files.without(drop), roles, **arguments)


def _predictor_command(kind: type[SinglePredictor]) -> None:
    @_predictor_options(kind)
    def command(reading: Reading, **arguments: Any) -> None:
        _fit_predictor(kind, reading, **arguments)

    documented: list[type] = [mh.Effects, mh.FTRLRegressor, mh.FTRL]
    if kind in (mh.FM, mh.FMRegressor, mh.FFMRegressor):
        documented.append(mh.FFM)
    if issubclass(kind, BlockModel):
        documented += [mh.Effects, mh.EffectsRegressor]
    label = "spent" if issubclass(kind, Regressor) else "click"
    _register(kind, command, f"train.csv --label {label} --drop id", documented)


@train.command()
@flags(
    mh.BoostedEffects._defaults() | {"loss": None},
    descriptions(mh.Effects, mh.EffectsRegressor),
)
@reads_files
@_predictor_options(mh.BoostedEffectsRegressor)
def auto(reading: Reading, loss: str | None, **arguments: Any) -> None:
    """The most accurate model for the label. The word `auto` may be left out.

    That is boostedeffects for text or just two values, and boostedeffectsregressor for other numbers or
    with --loss. --exposure stands for --loss poisson too.

    \b
    manyhot train auto train.csv --label price --drop id --out model.mh
    """
    label = arguments["label"]
    loss = loss or ("poisson" if arguments["exposure"] else None)
    kind = mh.BoostedEffectsRegressor if loss else model_for(_labelled(reading, label), label)
    for name in sorted(mh.BoostedEffects._defaults().keys() - kind._defaults().keys()):
        if arguments.pop(name) != default_of(mh.BoostedEffects, name):
            raise ValueError(f"--{name.replace('_', '-')} is for classes; run manyhot train boostedeffects")
    arguments.update(given(loss=loss))
    _fit_predictor(kind, reading, **arguments)


def _recommender_command(kind: type[Recommender]) -> None:
    @click.option("--user", help="The column of users; by default user.")
    @click.option("--item", help="The column of items; by default item.")
    @click.option("--value", help="The column of counts. Without it each row counts 1.")
    @click.option("--time", help="The column of times, for a Ranker or for --half-life.")
    @_finishing
    def command(reading: Reading, **arguments: Any) -> None:
        roles = {name: arguments.pop(name) for name in PAIR_ROLES}
        roles |= {name: value for name in _EVENT_ROLES if (value := arguments.pop(name, None))}
        _fit(kind, reading, reading.files(), roles, **arguments)

    if kind is mh.Ranker:
        command = stacked(event_options, aim_options, feature_options)(command)
    _register(kind, command, "plays.tsv --user listener --item artist --value plays", [mh.HPF])


for _kind in (
    mh.BoostedEffects,
    mh.Effects,
    mh.FTRL,
    mh.FM,
    mh.FFM,
    mh.BoostedEffectsRegressor,
    mh.EffectsRegressor,
    mh.FTRLRegressor,
    mh.FMRegressor,
    mh.FFMRegressor,
):
    _predictor_command(_kind)
for _recommender in (mh.Ranker, mh.Neighbors, mh.HPF, mh.ALS, mh.NMF, mh.Popularity):
    _recommender_command(_recommender)
