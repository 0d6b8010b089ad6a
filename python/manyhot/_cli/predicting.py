"""The commands that write a line for each row."""

import warnings
from collections.abc import Callable, Iterator, Sequence

import click
import pyarrow as pa

from manyhot._base.running import advance, running
from manyhot._base.types import Label
from manyhot._base.writing import check_target
from manyhot._chain import Chain
from manyhot._cli.models import Model, later_exposure, load
from manyhot._cli.options import commas, keep_option, model_argument, running_options, unless_none
from manyhot._cli.output import Output, beside, write_tables, writes_table
from manyhot._cli.reading import Reading, reads_files
from manyhot._encode.base import Encoder
from manyhot._io.files import Files
from manyhot._io.inputs import locate
from manyhot._io.source import Columns, Source, Window, joined, shortened
from manyhot._predict import answers
from manyhot._predict.base import SinglePredictor
from manyhot._predict.classifier import Classifier
from manyhot._predict.predictor import Predictor
from manyhot._recommend.base import Recommender
from manyhot._recommend.interactions import roles_of


class _Rows(Columns):
    """One window of a file, whose rows keep their numbers for messages."""

    def __init__(self, window: Window) -> None:
        super().__init__(window.table.column_names, window.table.num_rows, window.table.column)
        self._first_row = window.first_row

    def windows(self, columns: Sequence[str]) -> Iterator[Window]:
        return (Window(table, self._first_row) for table, _ in super().windows(columns))


def _columns(model: Model, files: Files, exposure: str | None) -> dict[str, str]:
    """For each column that is read, its name in the files."""
    if isinstance(model, Recommender):
        roles = roles_of(model._fitted)
        return dict(zip(map(str, roles[:2]), roles._replace(value=None).in_source(files), strict=True))
    inputs = model._fitted.inputs
    found = dict(zip(inputs.used, locate(inputs, files, model), strict=True))
    return found if exposure is None else found | {exposure: files.resolve(exposure)}


def _answered(
    model: Model, files: Files, exposure: str | None, keep: list[str], answer: Callable[[Source], pa.Table]
) -> Iterator[pa.Table]:
    """For each window of the files: its kept columns, and what `answer` makes of it."""
    columns = _columns(model, files, exposure)
    kept = list(map(files.resolve, keep))
    if not isinstance(model, Recommender):
        files = files.with_empty_records(model._fitted.inputs.label)
    read = list(dict.fromkeys(columns.values()))
    windows = files.verbatim(list(dict.fromkeys(read + kept)))
    if model._has_history():
        windows = iter([Window(joined([table for table, _ in windows]))])
    for table, first in windows:
        used = files.as_meant(table.select(read)).select(list(columns.values())).rename_columns(list(columns))
        yield beside(table.select(kept), answer(_Rows(Window(used, first))))


def _write(tables: Iterator[pa.Table], out: Output, threads: int | None, progress: bool | None) -> None:
    def counted() -> Iterator[pa.Table]:
        with running(threads, progress, click.get_current_context().info_name or "") as bar:
            for table in tables:
                yield table
                advance(bar, table.num_rows)

    write_tables(counted(), out)


def _predictions(model: Model, rows: Source, exposure: str | None, levels: list[float]) -> pa.Table:
    if isinstance(model, Encoder):
        return model.transform(rows)
    if isinstance(model, Recommender):
        return pa.table({"score": model.predict(rows)})
    if isinstance(model, Classifier) and not model._regresses():
        means = answers.probabilities(model, rows)
    else:
        means = pa.table({"prediction": model.predict(rows, exposure=exposure)})
    return beside(means, answers.quantiles(model, rows, levels, exposure)) if levels else means


def _levels(values: tuple[str, ...]) -> list[float]:
    try:
        return [float(level) for level in commas(values)]
    except ValueError:
        raise click.BadParameter("write it like '0.1,0.5,0.9'") from None


def _warn_of_rates(model: Predictor, files: Files) -> None:
    name = later_exposure(model) or model._fitted.inputs.exposure
    if name is not None and files.find(name) is not None:
        warnings.warn(
            f"these are rates, for an exposure of 1; pass --exposure {name} for each row's count, "
            "or --exposure none if rates are meant",
            stacklevel=1,
        )


@click.command()
@model_argument
@reads_files
@click.option(
    "--exposure", metavar="COLUMN|none", help="Under Poisson loss: predict counts for these, and not rates."
)
@click.option(
    "--quantiles",
    "levels",
    multiple=True,
    metavar="0.1,0.9",
    callback=lambda _, __, values: _levels(values),
    help="For the effects regressors: add the label's quantiles at these levels.",
)
@keep_option
@writes_table
@running_options
def predict(
    model_path: str,
    reading: Reading,
    exposure: str | None,
    levels: list[float],
    keep: list[str],
    out: Output,
    threads: int | None,
    progress: bool | None,
) -> None:
    """Score each row: probabilities, a prediction, a recommender's score, or an encoder's features.

    \b
    manyhot predict model.mh test.csv --keep id --out scores.csv
    manyhot predict claims.mh policies.csv --exposure years --quantiles 0.5,0.99
    """
    model = load(model_path, threads=threads, progress=False)
    files = reading.meaning_as_in_training(model).files()
    check_target(out.path, [model_path, *files.paths])
    column = unless_none(exposure)
    if isinstance(model, Predictor):
        answers.check_exposure(model, column)
    elif column is not None or levels:
        raise ValueError(f"{type(model).__name__} makes no use of --exposure or --quantiles; leave them out")
    tables = _answered(model, files, column, keep, lambda rows: _predictions(model, rows, column, levels))
    _write(tables, out, threads, progress)
    if isinstance(model, Predictor) and exposure is None:
        _warn_of_rates(model, files)


def _class_named(model: Predictor, name: str) -> Label:
    classes = model._classes()
    by_name: dict[str, Label] = {} if classes is None else {str(label): label for label in classes.tolist()}
    if name not in by_name:
        known = f"its classes are {shortened(list(by_name))}" if by_name else "a regressor has none"
        raise ValueError(f"the model has no class '{name}'; {known}")
    return by_name[name]


@click.command()
@model_argument
@reads_files
@click.option("--class", "name", help="The class whose score is split; of many, by default the likeliest.")
@keep_option
@writes_table
@running_options
def explain(
    model_path: str,
    reading: Reading,
    name: str | None,
    keep: list[str],
    out: Output,
    threads: int | None,
    progress: bool | None,
) -> None:
    """Split each row's score into a part for each column and cross.

    \b
    manyhot explain model.mh test.csv --keep id --out parts.csv
    """
    model = load(model_path, threads=threads, progress=False)
    if not isinstance(model, SinglePredictor | Chain):
        raise ValueError(f"explain takes a classifier, a regressor or a chain, not {type(model).__name__}")
    files = reading.meaning_as_in_training(model).files()
    check_target(out.path, [model_path, *files.paths])
    label = None if name is None else _class_named(model, name)

    def parts(rows: Source) -> pa.Table:
        table = model.explain(rows, label=label)
        # A kept column may then stand beside its own part.
        return table.rename_columns(
            [term if term == "(class)" else f"part:{term}" for term in table.column_names]
        )

    _write(_answered(model, files, None, keep, parts), out, threads, progress)
