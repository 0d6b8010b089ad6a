"""The classes of a fit, and their weights."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from manyhot._base.types import Label
from manyhot._io import compute as pc
from manyhot._io.inputs import Batch, Targets
from manyhot._io.source import WINDOW, Source, Stream, Window, alone, joined, shortened, typed
from manyhot._io.values import plain

ClassWeight: TypeAlias = Mapping[Hashable, float] | Mapping[int, float] | Mapping[str, float] | str | None
# Nearly always these rows hold two classes.
_FIRST_ROWS = 4096


def as_pairs(mapping: object) -> object:
    """The form that the core takes, and saves: a file's keys can only be text."""
    return list(mapping.items()) if isinstance(mapping, Mapping) else mapping


def from_pairs(saved: str | Sequence[tuple[Hashable, float]] | None) -> ClassWeight:
    return saved if saved is None or isinstance(saved, str) else dict(saved)


def place_of(classes: pa.Array | None, label: Label) -> int:
    """Where the class that `label=` names is among a model's."""
    if classes is None:
        raise TypeError("a regressor has no classes; leave label= out")
    known = classes.to_pylist()
    if np.ndim(label) or label not in known:
        raise ValueError(f"label must be one of the classes {shortened(known)}, not {label!r}")
    return known.index(label)


def _distinct(labels: pa.Table) -> pa.Table:
    return pa.table([pc.unique(plain(labels.column(0))).drop_null()], ["classes"])


def later_classes(source: Source, targets: Targets, first: Batch, column: str) -> Window | None:
    """The first two classes, where some files' first window has only one. `column` is any feature."""
    if isinstance(source, Stream) or first.labels is None or len(first.labels.table) != WINDOW:
        return None
    found = _distinct(first.labels.table[:_FIRST_ROWS])
    for batch in targets.batches([column]) if len(found) < 2 else ():
        assert batch.labels is not None
        found = _distinct(joined([found, _distinct(batch.labels.table)]))
        if len(found) >= 2:
            classes = (typed(found) if source.textual else found).column(0)
            return alone("classes", classes[:2]) if batch.window.first_row else None
    return None
