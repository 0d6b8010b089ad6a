"""The rows that an encoder or a chain takes all at once."""

import contextlib
from collections.abc import Sequence

from manyhot import _core
from manyhot._base.estimator import Estimator
from manyhot._base.types import Exposure, Labels, Weights
from manyhot._io.inputs import Batch, Header, Targets, locate, weights_as_in_fit
from manyhot._io.source import Source, Stream


def training_header(
    source: Source, targets: Targets, settings: _core.Settings, is_open_ended: bool = False
) -> Header:
    """A header that also knows the columns of the holdouts, of `drop`, and of a chain's model."""
    header = Header(targets, settings, is_open_ended)
    required, optional = settings.training_names()
    header.spellings.update(
        {name: source.resolve(name) for name in [*required, *filter(source.find, optional)]}
    )
    return header


def _all_rows(source: Source, targets: Targets, required: Sequence[str], optional: Sequence[str]) -> Batch:
    """The `required` columns, and then the `optional` ones that can be read."""
    optional = optional if targets.has_labels else []
    try:
        return next(targets.batches(list(dict.fromkeys([*required, *optional])), whole=True))
    except (ValueError, TypeError):
        if not optional or isinstance(source, Stream):
            raise
    readable = []
    for name in optional:
        with contextlib.suppress(ValueError, TypeError):
            source.whole([name])
            readable.append(name)
    return next(targets.batches(list(dict.fromkeys([*required, *readable])), whole=True))


def whole_batch(source: Source, targets: Targets, required: Sequence[str], optional: Sequence[str]) -> Batch:
    batch = _all_rows(source, targets, required, optional)
    if not batch.window.table.num_rows:
        raise ValueError(f"{source.title} has no rows to fit on")
    return batch


def later_batch(
    chain: Estimator[_core.Predictor], source: Source, y: Labels, weights: Weights, exposure: Exposure = None
) -> Batch:
    """The columns that a fitted chain uses, and then any others that its fit had."""
    state = chain._fitted
    inputs = state.inputs
    targets = Targets(source, y, weights_as_in_fit(state, source, weights), exposure)
    targets.require_labels(chain)
    return _all_rows(source, targets, locate(inputs, source, chain), list(filter(source.find, inputs.names)))
