"""The forms that `validation` can take."""

import numbers
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

from manyhot import _core
from manyhot._base import checks
from manyhot._base.estimator import Estimator
from manyhot._base.types import Exposure, Labels, TableLike, Weights
from manyhot._io.frames import is_paths, open_source
from manyhot._io.inputs import Batch, Targets, exposure_as_in_fit, locate

# What `fit` takes: "auto", a share, a table, or a table with its labels, and perhaps weights and exposures.
ValidationData: TypeAlias = (
    float
    | TableLike
    | tuple[TableLike, Labels]
    | tuple[TableLike, Labels, Weights]
    | tuple[TableLike, Labels, Weights, Exposure]
    | None
)
# The model's own choice, the rows that are given, or a share of the training rows.
Choice = Literal["auto", "given"] | float


class Held(NamedTuple):
    """Rows to validate on."""

    X: TableLike
    y: Labels = None
    weights: Weights = None
    exposure: Exposure = None


def choice_of(validation: object) -> Choice:
    if validation is None:
        return 0.0
    if isinstance(validation, str) and validation == "auto":
        return "auto"
    return checks.share("validation", validation) if isinstance(validation, numbers.Real) else "given"


def held_of(validation: Any) -> Held:
    is_pair = isinstance(validation, tuple) and len(validation) in (2, 3, 4)
    # (path, "click") is a pair; a tuple of paths is told by its second item naming a file.
    is_files = is_pair and is_paths(validation) and "." in str(validation[1])
    return Held(*validation) if is_pair and not is_files else Held(validation)


def held_batches(
    model: Estimator[_core.Predictor],
    inputs: "_core.Inputs",
    held: Held,
    weights: Weights,
    exposure: Exposure,
    whole: bool = False,
) -> Iterator[Batch]:
    """`weights` and `exposure` are those of the training rows."""
    source = open_source(held.X, model.threads)
    if held.y is None and inputs.label is None:
        raise ValueError("y is an array, so validation must be a pair (X, y), or a share of the rows")
    weight_column = weights if isinstance(weights, str) and source.find(weights) else None
    labels = inputs.label if held.y is None else held.y
    if not isinstance(exposure, str | None) and held.exposure is None:
        raise ValueError(
            "exposure is an array, so validation must be (X, y, sample_weight, exposure), or a share"
        )
    held_exposure = exposure_as_in_fit(inputs, source, held.exposure)
    targets = Targets(source, labels, weight_column if held.weights is None else held.weights, held_exposure)
    batches = targets.batches(locate(inputs, source, model), whole)
    first = next(batches)
    if not first.window.table.num_rows:
        raise ValueError("the validation table has no rows; pass validation=None")
    yield first
    yield from batches
