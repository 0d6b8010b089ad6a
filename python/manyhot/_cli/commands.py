"""The commands, and how their errors reach the terminal."""

import functools
import json
import os
import signal
import sys
import warnings

import click
import pyarrow as pa

import manyhot as mh
from manyhot import _core
from manyhot._base import checks
from manyhot._base.writing import check_target, write_atomically
from manyhot._cli import demo as tour
from manyhot._cli import report as html
from manyhot._cli.backtesting import backtest
from manyhot._cli.exporting import export
from manyhot._cli.models import later_exposure, load
from manyhot._cli.options import (
    default_of,
    descriptions,
    flags,
    in_flag_words,
    keep_option,
    list_option,
    model_argument,
    number_or_word,
    option_of,
    running_options,
)
from manyhot._cli.output import Output, beside, write_tables, writes_table
from manyhot._cli.predicting import explain, predict
from manyhot._cli.reading import Reading, reads_files
from manyhot._cli.recommending import forget, recommend, similar
from manyhot._cli.summary import as_lines, describe
from manyhot._cli.train import train
from manyhot._io.files import Files
from manyhot._io.source import joined

# The parameters of the encoder whose flags need no words of their own.
_ENCODER_FLAGS = {
    name: default_of(mh.BlockEncoder, name) for name in ("unique", "target", "name_separator", "seed")
}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(mh.__version__)
def cli() -> None:
    """Learn from tables whose columns are ids.

    \b
    manyhot demo
    manyhot train boostedeffects train.csv --label click --drop id --out model.mh
    manyhot predict model.mh test.csv --keep id --out scores.csv
    manyhot evaluate model.mh test.csv --report report.html
    manyhot serve model.mh --port 8000
    """


for _command in (train, predict, explain, backtest, recommend, similar, forget, export):
    cli.add_command(_command)


@cli.command()
@reads_files
@click.option("--label", help="The label's column. Without it there are no means.")
@click.option(
    "--block",
    "--blocks",
    "blocks",
    multiple=True,
    metavar="A,B",
    help="Columns to group by; repeat it. By default each column.",
)
@list_option("--drop", "Columns that are no default blocks.")
@click.option("--weight", help="The column of row weights.")
@option_of(mh.BlockEncoder, "smoothing", "A number of rows, or auto.")
@click.option(
    "--holdout",
    default=str(default_of(mh.BlockEncoder, "holdout")),
    show_default=True,
    help="A number of folds, earlier:COLUMN, groups:COLUMN or none.",
)
@flags({"stats": None} | _ENCODER_FLAGS, descriptions(mh.BlockEncoder))
@keep_option
@writes_table
@click.option(
    "--save", metavar="FILE", help="Save the encoder too, so that manyhot predict can encode new rows."
)
@running_options
def encode(
    reading: Reading,
    label: str | None,
    blocks: tuple[str, ...],
    drop: list[str],
    weight: str | None,
    holdout: str,
    stats: list[str] | None,
    keep: list[str],
    out: Output,
    save: str | None,
    **params: object,
) -> None:
    """Make count and likelihood features that do not leak the label.

    \b
    manyhot encode train.csv --label click --block site_id --block site_id,hour --out features.parquet
    """
    files = reading.files()
    check_target(out.path, files.paths)
    check_target(save, [*files.paths, out.path])
    kept = list(map(files.resolve, keep))
    files = files.with_empty_records(label)
    way, _, column = holdout.partition(":")
    by_column = {"earlier": mh.Earlier(column), "groups": mh.Groups(column)}
    encoder = mh.BlockEncoder().set_params(
        blocks=[block.split(",") for block in blocks] or None,
        stats=stats or (["count", "mean"] if label or files.default_label else ["count"]),
        holdout=by_column.get(way.lower(), number_or_word(way)),
        **params,
    )
    features = encoder.fit_transform(files.without(drop), label, weight)
    write_tables(
        [beside(joined([table for table, _ in files.verbatim(kept)]), features) if kept else features], out
    )
    if save is not None:
        encoder._flags = reading.options or None
        encoder.save(save)


@cli.command()
@model_argument
@reads_files
@click.option(
    "--label", help="For a classifier or a regressor, the label's column; by default that of training."
)
@click.option("--weight", help="Likewise, the column of row weights.")
@click.option("--exposure", help="Under Poisson loss, the column of exposures; by default that of training.")
@option_of(mh.evaluate, "n", "For a recommender, the length of each ranking.")
@click.option(
    "--include-seen", is_flag=True, help="For a recommender, rank seen items too, so that re-buys count."
)
@list_option("--by", "Columns to split the rows by; a line for each segment.")
@click.option(
    "--against", metavar="MODEL", help="Another model, to give the difference from with its interval."
)
@option_of(mh.evaluate, "negative_rate", "The share of the negative rows that the files kept.")
@click.option(
    "--before", metavar="FILE", help="Earlier rows, such as those of training, for the report's drift."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--report", metavar="FILE", help="Write an HTML page with pictures; needs the extra plot.")
@running_options
def evaluate(
    model_path: str,
    reading: Reading,
    label: str | None,
    weight: str | None,
    exposure: str | None,
    n: int,
    include_seen: bool,
    by: list[str],
    against: str | None,
    negative_rate: float,
    before: str | None,
    as_json: bool,
    report: str | None,
    **params: object,
) -> None:
    """Measure a model on held-out files.

    \b
    manyhot evaluate model.mh test.csv --json --report report.html
    manyhot evaluate today.mh test.csv --by site --against yesterday.mh
    """
    if before is not None and report is None:
        raise click.UsageError("--before needs --report")
    # `evaluate` refuses the kinds that it cannot measure.
    model = mh.load(model_path).set_params(**params)
    files = reading.meaning_as_in_training(model).files()
    earlier = None if before is None else Files(before, files.options)
    check_target(report, [model_path, against, *files.paths, *(earlier.paths if earlier else [])])
    if report is not None:
        checks.extra("matplotlib", "plot")
    exposure = exposure or later_exposure(model)
    other = None if against is None else mh.load(against).set_params(**params)
    measure = functools.partial(
        mh.evaluate, model, files, label, sample_weight=weight, against=other, negative_rate=negative_rate
    )
    metrics = measure(exposure=exposure, n=n, include_seen=include_seen)
    if by:
        metrics["segments"] = pa.table(measure(exposure=exposure, by=by)).to_pylist()
    if report is not None:
        named = html.TargetColumns(label, weight, exposure)
        contents = html.page(model, files, named, metrics, earlier).encode()
        write_atomically(report, lambda file: file.write(contents))
    click.echo(json.dumps(metrics, indent=2, default=str) if as_json else as_lines(metrics))


@cli.command()
@model_argument
def inspect(model_path: str) -> None:
    """Tell what a model file holds.

    \b
    manyhot inspect model.mh
    """
    model = load(model_path)
    settings = [f"{name}={value!r}" for name, value in model.get_params(deep=False).items()]
    click.echo(as_lines(describe(model) | {"parameters": settings}))


@cli.command(context_settings={"ignore_unknown_options": True, "help_option_names": []})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def serve(arguments: tuple[str, ...]) -> None:
    """Serve saved models over HTTP, and let them learn from live events."""
    # The server reads its own flags, and handles these signals itself.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    sys.exit(_core.serve(["manyhot serve", *arguments]))


@cli.command()
def demo() -> None:
    """Train each kind of model on generated data, and show its quality and speed.

    \b
    manyhot demo
    """
    tour.run()


def _say(level: str, message: object) -> None:
    click.echo(f"{level}: {in_flag_words(str(message))}", err=True)


def main() -> None:
    warnings.showwarning = lambda message, *_, **__: _say("warning", message)
    # Ending by an exception lets drafts of output files be removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        cli(prog_name="manyhot", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.ClickException as error:
        _say("error", f"{error.format_message()} (see --help)")
        sys.exit(2)
    except (click.Abort, KeyboardInterrupt):
        _say("error", "interrupted")
        sys.exit(130)
    except BrokenPipeError:
        # The reader has had enough, as with `| head`; Python must not fail again on flushing.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (ValueError, TypeError, OSError, ImportError, MemoryError, pa.ArrowException) as error:
        _say("error", error if str(error) else type(error).__name__)
        sys.exit(1)
