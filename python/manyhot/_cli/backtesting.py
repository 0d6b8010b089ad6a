"""`manyhot backtest`: a model's settings, replayed on a log."""

import functools
import io
import os
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import pyarrow as pa

import manyhot as mh
from manyhot._base import checks
from manyhot._base.estimator import KINDS
from manyhot._base.writing import check_target, write_atomically
from manyhot._cli.models import load
from manyhot._cli.options import (
    aim_options,
    event_options,
    feature_options,
    given,
    list_option,
    model_argument,
    number_or_word,
    option_of,
    running_options,
)
from manyhot._cli.output import Output, write_tables, writes_table
from manyhot._cli.reading import Reading, reads_files
from manyhot._cli.summary import shown
from manyhot._io.files import Files
from manyhot._predict.base import SinglePredictor
from manyhot._recommend.base import Recommender
from manyhot._recommend.interactions import PAIR_ROLES, Roles
from manyhot._selection.backtest import main_figure, weight_column
from manyhot._selection.parts import FittablePredictor

# The flags that name a column, with their names in `backtest`.
_TARGETS = {"label": "y", "weight": "sample_weight", "exposure": "exposure"}


def _model_named(name: str, time: str | None, exposure: str | None) -> FittablePredictor | Recommender:
    """A saved model; or one of that kind, as `manyhot train` would make it from the same flags."""
    kinds = {
        title.lower(): kind
        for title, kind in KINDS.items()
        if issubclass(kind, SinglePredictor | Recommender) and kind is not mh.Blend
    }
    if os.path.exists(name):
        model = load(name)
        if not isinstance(model, FittablePredictor | Recommender):
            raise ValueError(f"'{name}' holds an encoder, which predicts nothing; put it in a Chain")
        return model
    if name not in kinds:
        raise ValueError(f"'{name}' is no saved model, and none of the kinds {', '.join(sorted(kinds))}")
    settings = given(time=time, loss=None if exposure is None else "poisson")
    own = {key: value for key, value in settings.items() if key in kinds[name]._defaults()}
    return kinds[name]().set_params(**own)


def _columns_of_training(model: FittablePredictor | Recommender) -> dict[str, str]:
    """By the flags that would name them."""
    if not model.__sklearn_is_fitted__():
        return {}
    if isinstance(model, Recommender):
        return {role: str(name) for role, name in given(**model._fitted.columns()).items()}
    inputs = model._fitted.inputs
    return given(label=inputs.label, weight=inputs.weight, exposure=inputs.exposure)


def _unused_in_training(
    model: FittablePredictor | Recommender, files: Files, roles: dict[str, str]
) -> list[str]:
    if isinstance(model, Recommender) or not model.__sklearn_is_fitted__() or not model._fitted.inputs.named:
        return []
    targets = [roles[role] for role in _TARGETS if role in roles]
    used = {
        *map(files.find, [*model._fitted.inputs.names, *targets]),
        files.default_label,
        files.default_weight,
    }
    return [name for name in files.flat_names() if name not in used]


def _watched(values: tuple[str, ...]) -> dict[str, list[str]] | None:
    watched: dict[str, list[str]] = {}
    for column, mark, value in (each.partition("=") for each in values):
        if not mark:
            raise click.BadParameter("write it like 'site=news'")
        watched.setdefault(column, []).append(value)
    return watched or None


def _draw(periods: pa.Table, has_effects: bool, path: str) -> None:
    plots = [mh.plot.backtest, mh.plot.effects][: 1 + has_effects]
    figure = checks.extra("matplotlib.figure", "plot").Figure((8, 3.5 * len(plots)), layout="constrained")
    for plot, ax in zip(plots, figure.subplots(len(plots), squeeze=False).flat, strict=True):
        plot(periods, ax=ax)
    picture = io.BytesIO()
    figure.savefig(picture, format=Path(path).suffix[1:].lower(), dpi=130)
    write_atomically(path, lambda file: file.write(picture.getvalue()))


def _in_one_line(periods: pa.Table) -> str:
    name = main_figure(periods)
    figures, weights = (periods[each].to_numpy().astype(float) for each in (name, weight_column(periods)))
    counted = ~np.isnan(figures) & (weights > 0)
    mean = np.average(figures[counted], weights=weights[counted]) if counted.any() else None
    return f"{len(periods):,} periods, {np.sum(periods['rows']):,} rows, mean {name} {shown(mean)}"


@click.command()
@model_argument
@reads_files
@click.option("--time", help="The column of times; by default the model's own.")
@click.option("--start", required=True, metavar="DATE|NUMBER", help="Where the first period begins.")
@click.option("--every", required=True, type=number_or_word, metavar="1d|NUMBER", help="A period's length.")
@click.option("--delay", default="0", type=number_or_word, metavar="3h|NUMBER", help="How late labels come.")
@click.option("--label", help="For a classifier or a regressor, the label's column.")
@click.option("--weight", help="Likewise, the column of row weights.")
@click.option("--exposure", help="Under Poisson loss, the column of exposures.")
@list_option("--drop", "Columns that the model must not see.")
@click.option(
    "--watch",
    multiple=True,
    metavar="COLUMN=VALUE",
    callback=lambda _, __, values: _watched(values),
    help="A value whose effect to record; repeat it.",
)
@click.option("--user", help="For a recommender, the column of users.")
@click.option("--item", help="Likewise, of items.")
@click.option("--value", help="Likewise, of counts.")
@event_options
@aim_options
@feature_options
@option_of(mh.backtest, "n", "For a recommender, the length of each ranking.")
@click.option("--include-seen", is_flag=True, help="For a recommender, rank seen items too.")
@click.option("--plot", metavar="FILE", help="Draw it as a .png, .svg or .pdf; needs the extra plot.")
@writes_table
@running_options
def backtest(
    model_path: str,
    reading: Reading,
    start: str,
    every: str | float,
    delay: str | float,
    drop: list[str],
    watch: dict[str, list[str]] | None,
    wanted: list[str],
    unwanted: list[str],
    item_features: str | None,
    user_features: str | None,
    n: int,
    include_seen: bool,
    plot: str | None,
    out: Output,
    threads: int | None,
    progress: bool | None,
    **columns: str | None,
) -> None:
    """Replay a log: predict each period, and then learn it.

    MODEL is a kind, as in manyhot train. Or it is a saved model, whose settings and columns are used, and
    nothing that it has learned.

    \b
    manyhot backtest effects log.csv --label click --time shown --start 2026-11-01 --every 1d
    manyhot backtest model.mh log.csv --start 2026-11-01 --every 1h --delay 3h --plot backtest.png
    """
    model = _model_named(model_path, columns["time"], columns["exposure"])
    model.set_params(**given(threads=threads, progress=progress))
    is_saved = model.__sklearn_is_fitted__()
    files = (reading.as_in_training(model) if is_saved else reading).files()
    inputs = [model_path, *files.paths, item_features, user_features]
    check_target(out.path, inputs)
    check_target(plot, [*inputs, out.path])
    if plot is not None:
        checks.choice("the suffix of --plot", Path(plot).suffix.lower(), (".png", ".svg", ".pdf"))
        checks.extra("matplotlib", "plot")

    roles = _columns_of_training(model) | given(**columns)
    aims = given(wanted=wanted or None, unwanted=unwanted or None)
    # A saved model knows its kinds only by their keys.
    if "kind" in roles and columns["kind"] is None and not aims:
        raise click.UsageError(
            "the model tells kinds apart; pass its --wanted and --unwanted again, or --kind"
        )
    roles |= given(item_features=item_features, user_features=user_features)
    more = (*Roles._fields, *aims, "item_features", "user_features") if isinstance(model, mh.Ranker) else ()
    own = (*PAIR_ROLES, *more) if isinstance(model, Recommender) else ("time", *_TARGETS)
    for role in (roles.keys() | aims.keys()) - set(own):
        raise ValueError(f"{type(model).__name__} makes no use of --{role.replace('_', '-')}; leave it out")
    if not isinstance(model, Recommender) and "label" not in roles and files.default_label is None:
        raise click.UsageError("Missing option '--label'.")

    replay: Callable[..., object] = functools.partial(mh.backtest, start=start, every=every, delay=delay)
    found = replay(
        model,
        files,
        drop=[*dict.fromkeys([*drop, *_unused_in_training(model, files, roles)])],
        watch=watch,
        n=n,
        include_seen=include_seen,
        **{_TARGETS.get(role, role): name for role, name in roles.items()},
        **aims,
    )
    periods = pa.table(found)
    write_tables([periods], out)
    if plot is not None:
        _draw(periods, watch is not None, plot)
    click.echo(_in_one_line(periods), err=True)
