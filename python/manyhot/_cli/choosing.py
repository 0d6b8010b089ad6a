"""The model for a label, where `manyhot train` is not told one."""

import warnings

import numpy as np

from manyhot import _core
from manyhot._base.types import Array
from manyhot._io.files import Files
from manyhot._io.inputs import Targets
from manyhot._predict.effects import BoostedEffects, BoostedEffectsRegressor

# So few whole numbers may as well be the codes of classes as grades or counts.
_FEW_VALUES = 30


def _numbers(files: Files, label: str | None) -> Array | None:
    """The distinct labels, as far as it takes to find more than two. None if they are no numbers."""
    found = np.empty(0)
    for batch in Targets(files, label).batches(files.flat_names()[:1]):
        assert batch.labels is not None
        try:
            numbers = _core.numbers(batch.labels)
        except (ValueError, TypeError):
            return None
        found = np.union1d(found, numbers[~np.isnan(numbers)])
        if len(found) > 2:
            break
    return found


def model_for(files: Files, label: str | None) -> type[BoostedEffects | BoostedEffectsRegressor]:
    numbers = _numbers(files, label)
    if numbers is None or len(numbers) <= 2:
        return BoostedEffects
    if len(numbers) <= _FEW_VALUES and (numbers == numbers.round()).all():
        warnings.warn(
            "the labels are a few whole numbers, and are taken for amounts; if they are classes, run "
            "manyhot train boostedeffects",
            stacklevel=1,
        )
    return BoostedEffectsRegressor
