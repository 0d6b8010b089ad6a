"""The forms that `validation` can take."""

import numbers
from typing import Any, Literal, NamedTuple

from manyhot._base import checks
from manyhot._io.frames import is_paths

# The model's own choice, the rows that are given, or a share of the training rows.
Choice = Literal["auto", "given"] | float


class Held(NamedTuple):
    """Rows to validate on."""

    X: Any
    y: Any = None
    weights: Any = None


def choice_of(validation: object) -> Choice:
    if validation is None:
        return 0.0
    if isinstance(validation, str) and validation == "auto":
        return "auto"
    return checks.share("validation", validation) if isinstance(validation, numbers.Real) else "given"


def held_of(validation: Any) -> Held:
    is_pair = isinstance(validation, tuple) and len(validation) in (2, 3)
    # (path, "click") is a pair; a tuple of paths is told by its second item naming a file.
    is_files = is_pair and is_paths(validation) and "." in str(validation[1])
    return Held(*validation) if is_pair and not is_files else Held(validation)
