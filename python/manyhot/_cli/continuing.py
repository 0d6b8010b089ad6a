"""`manyhot train --from`: more rows for a saved model, read as its last ones were."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import click

import manyhot as mh
from manyhot._base.writing import check_target
from manyhot._cli.models import Model, later_exposure, load
from manyhot._cli.options import (
    event_options,
    feature_options,
    given,
    list_option,
    running_options,
    unless_none,
)
from manyhot._cli.reading import Reading, reads_files
from manyhot._cli.summary import as_lines, describe
from manyhot._encode.base import Encoder
from manyhot._io.files import Files
from manyhot._predict.predictor import Predictor
from manyhot._recommend.base import Recommender
from manyhot._recommend.interactions import PAIR_ROLES, Roles
from manyhot._selection.parts import time_column

_TARGETS = ("label", "weight", "exposure")


def _roles_of(model: Model) -> tuple[str, ...]:
    if isinstance(model, Recommender):
        return Roles._fields if isinstance(model, mh.Ranker) else PAIR_ROLES
    return ("label", "weight") if isinstance(model, Encoder) else _TARGETS


def _targets(
    model: Predictor | Encoder, files: Files, roles: dict[str, str]
) -> tuple[str | None, str | None]:
    """The columns of the label and the weight: as given, or on an earlier night, or in the first fit."""
    inputs = model._fitted.inputs
    remembered = {role: str(name) for role, name in (model._flags or {}).items() if role in _TARGETS}
    named = given(label=inputs.label, weight=inputs.weight) | remembered | roles
    weight = unless_none(named.get("weight"))
    if weight is not None and "weight" not in roles and files.find(weight) is None:
        if files.default_label is None:
            raise ValueError(
                f"the model's rows were weighted by the column '{weight}', which {files.title} lacks; "
                "name their weights in --weight, or pass --weight none if each row counts once"
            )
        # A format that has its own label and weight leaves out weights of 1.
        weight = None
    if weight is not None and files.find(weight) in inputs.used:
        raise ValueError(f"column '{weight}' is a feature of the model; train it afresh to weigh rows by it")
    return named.get("label"), weight


@contextmanager
def _naming(remembered: Mapping[str, object]) -> Iterator[None]:
    """A flag that nobody typed may be the cause of an error."""
    try:
        yield
    except ValueError as error:
        if not remembered:
            raise
        shown = ", ".join(f"--{name} {shlex.quote(str(value))}" for name, value in remembered.items())
        raise ValueError(f"{error} (the model remembers {shown}; a flag overrides that)") from error


def _learn(model: Model, learn: Callable[..., object], files: Files, roles: dict[str, str]) -> None:
    """`learn` is the model's `partial_fit`, whose signature is its family's own."""
    if isinstance(model, Recommender):
        learn(files, **roles)
        return
    label, weight = _targets(model, files, roles)
    # Without a weight, partial_fit would take the column of the first fit.
    first = model._fitted.inputs.weight
    if weight is None and first is not None and files.find(first) not in (None, files.default_weight):
        files = files.without([first])
    learn(files, label, weight, **given(exposure=roles.get("exposure") or later_exposure(model)))


@click.command()
@reads_files
@click.option("--from", "old", required=True, metavar="MODEL", help="The saved model to go on from.")
@click.option("--model-kind", hidden=True)
@click.option("--label", help="For a classifier, a regressor or an encoder, the label's column.")
@click.option("--weight", metavar="COLUMN|none", help="Likewise, the column of row weights.")
@click.option("--exposure", help="Under Poisson loss, the column of exposures.")
@click.option("--user", help="For a recommender, the column of users.")
@click.option("--item", help="Likewise, of items.")
@click.option("--value", help="Likewise, of counts.")
@click.option("--time", help="Likewise, of times. A model that has its own needs none.")
@event_options
@list_option("--drop", "Columns to leave out.")
@feature_options
@click.option("--out", required=True, metavar="FILE", help="Where to save the model; it may be MODEL.")
@running_options
def more(
    reading: Reading,
    old: str,
    model_kind: str | None,
    drop: list[str],
    item_features: str | None,
    user_features: str | None,
    out: str,
    threads: int | None,
    progress: bool | None,
    **columns: str | None,
) -> None:
    """Teach a saved model more rows. The word `more` may be left out.

    The columns and the options of reading are by default those of the last training. --where none
    takes its filter back.

    \b
    manyhot train more --from yesterday.mh today.csv --out today.mh
    """
    model = load(old)
    features = given(item_features=item_features, user_features=user_features)
    if model_kind not in (None, model._kind.lower()):
        raise ValueError(f"'{old}' holds {model!r}, which is no {model_kind}")
    if not hasattr(model, "partial_fit"):
        raise ValueError(f"{type(model).__name__} cannot learn more; train it afresh on all the rows")
    if features and not isinstance(model, mh.Ranker):
        raise ValueError(f"only a Ranker takes files of features, and '{old}' holds {model!r}")
    roles = given(**columns)
    if (own := time_column(model)) is not None and roles.pop("time", str(own)) != str(own):
        raise ValueError(
            f"the model's times are in the column '{own}'; rename yours to that, and leave out --time"
        )
    for role in roles.keys() - _roles_of(model):
        raise ValueError(f"{type(model).__name__} makes no use of --{role}; leave it out")
    saved = {"threads": model.threads, "progress": model.progress}
    model.set_params(**given(threads=threads, progress=progress))
    as_before = reading.as_in_training(model)
    remembered = {
        name: value
        for name, value in as_before.options.items()
        if name not in reading.options and value is not None
    }
    with _naming(remembered):
        files = as_before.files().without(drop)
        check_target(out, [*files.paths, *features.values()])
        if "where" in remembered and not any(table.num_rows for table, _ in files.verbatim(files.names[:1])):
            raise ValueError(
                f"no row of {files.title} meets the filter; pass another --where, or --where none"
            )
        _learn(model, model.partial_fit, files, roles | features)
    # A recommender saves its roles itself.
    targets = {role: name for role, name in roles.items() if role in _TARGETS}
    model._flags = (model._flags or {}) | as_before.options | targets or None
    model.set_params(**saved).save(out)
    click.echo(as_lines(describe(model) | {"saved": out}))
