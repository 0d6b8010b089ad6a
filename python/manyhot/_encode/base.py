"""What the encoders share."""

import enum
import sys
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import Run, quiet, silenced
from manyhot._base.types import Array
from manyhot._encode import holdout as holdouts
from manyhot._io.frames import frame, kind_of, open_source
from manyhot._io.inputs import ColumnEstimator, header_of, locate, weights_as_in_fit
from manyhot._io.labels import Batch, Labels, Targets, given_classes, led_by
from manyhot._io.source import Source
from manyhot._io.values import as_row, simplify


class Standing(enum.IntEnum):
    """How a row stands to those that an encoder has learned, by the numbers of the core."""

    NEW = 0
    RETRIED = 1
    TOO_LATE = 2


class Encoder(ColumnEstimator[_core.Encoder]):
    """The methods of every encoder."""

    holdout: Any = None

    def _arguments(self) -> dict[str, object]:
        arguments = super()._arguments()
        return arguments | ({"holdout": holdouts.as_argument(self.holdout)} if "holdout" in arguments else {})

    @classmethod
    def _opened(cls, saved: _core.Saved) -> Self:
        encoder = super()._opened(saved)
        if encoder.holdout is not None:
            encoder.holdout = holdouts.from_saved(encoder.holdout)
        return encoder

    def _planned(self, source: Source, targets: Targets) -> _core.Encoder:
        """An encoder that knows its columns, and has seen no rows."""
        if source.width is not None:
            raise TypeError("sparse input is not supported by the encoders; pass a table of ids")
        settings = self._settings()
        state = _core.Encoder(settings, header_of(source, targets, settings))
        if state.uses_labels:
            targets.require_labels(self)
        return state

    def _blank(
        self, source: Source, targets: Targets, run: Run, classes: Any = None
    ) -> tuple[_core.Encoder, Iterator[Batch]]:
        """An encoder that has counted nothing, set up from the first batch; and all the batches."""
        state = self._planned(source, targets)
        first, rest = targets.training_batches(state.inputs.used)
        state.set_up(silenced(run), first, given_classes(classes))
        return state, led_by(first, rest)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Counts the groups of `X`.

        Args:
            X: A table, an array, a stream, or the paths of files.
            y: The labels, or the name of their column: two classes, or real values.
            sample_weight: Each row's weight in the label statistics, or the name of that column.
        """
        source = open_source(X, self.threads)
        with self._running("fit", source.rows) as run:
            state, batches = self._blank(source, Targets(source, y, sample_weight), run)
            for batch in batches:
                state.learn(run, batch)
        return self._swap_in(state)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, classes: Any = None) -> Self:
        """Counts more rows in, exactly as one `fit` on all of them would have.

        `classes` is needed only when the labels are words and the first batch has just one of them.
        `sample_weight` is by default the column of `fit`, if `X` has it.
        """
        source = open_source(X, self.threads)
        targets = Targets(source, y, weights_as_in_fit(self._state, source, sample_weight))
        with self._turn_to_learn(), self._running("partial_fit", source.rows) as run:
            state = self._state
            if state is None:
                state, batches = self._blank(source, targets, run, classes)
            else:
                state.check_settings(self._settings())
                if state.uses_labels:
                    targets.require_labels(self)
                batches = targets.batches(locate(state.inputs, source, self))
            self._update(state, batches, run)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fits, and encodes the same rows with their own labels held out, as `holdout` says.

        Use this for training rows: `transform` would leak their labels into their features.
        """
        return self._fit_transform(X, y, sample_weight)

    def _fit_transform(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Any:
        source = open_source(X, self.threads)
        targets = Targets(source, y, sample_weight)
        state = self._planned(source, targets)
        used = state.inputs.used
        name = None if state.holdout_column is None else source.resolve(state.holdout_column)
        if name in targets.columns:
            raise ValueError(f"column '{name}' is the label or the weight, so it cannot set the holdout")
        is_split = holdouts.is_splitter(self.holdout) and state.uses_labels
        minds_copies = state.minds_copies and targets.has_labels and not is_split
        others = holdouts.other_columns(state.inputs.names, used) if minds_copies else []
        whole = holdouts.whole_batch(source, targets, used if name is None else [*used, name], others)
        read = used + [other for other in others if other in whole.window.table.column_names]
        batch, column = holdouts.split_off(whole, read, name)
        with self._running("fit_transform", source.rows) as run:
            state.set_up(silenced(run), holdouts.split_off(whole, used, None)[0], given_classes(classes))
            folds = holdouts.folds_of(self.holdout, state.labels(run, batch)) if is_split else None
            features = state.fit_transform(run, batch, column, folds)
        result = self._frame(state, features, X)
        self._swap_in(state)
        return result

    def transform(self, X: Any) -> Any:
        """The features of new rows, from all the fitted rows, in the kind of frame that `X` is."""
        state = self._fitted
        source = open_source(X, self.threads)
        with self._running("transform", source.rows) as run:
            parts = [state.transform(run, window) for window in self._windows(source)]
        return self._frame(
            state, parts[0] if len(parts) == 1 else list(map(np.concatenate, zip(*parts, strict=True))), X
        )

    def _has_history(self) -> bool:
        return self._fitted.time is not None

    def _whole_batch(self, source: Source, y: Labels, weights: Labels) -> Batch:
        targets = Targets(source, y, weights_as_in_fit(self._fitted, source, weights))
        return next(targets.batches(locate(self._fitted.inputs, source, self), whole=True))

    def _standings(self, source: Source, y: Labels, weights: Labels) -> Array:
        """Each row's `Standing`, or nothing if all are new."""
        return self._fitted.standings(quiet(self.threads), self._whole_batch(source, y, weights))

    def _after(self, source: Source, y: Labels, weights: Labels) -> Self:
        """An encoder that gives later rows the features that they would have had as they came."""
        if not self._has_history():
            return self
        later = self._fitted.advanced(quiet(self.threads), self._whole_batch(source, y, weights))
        return self._unfitted().set_output(transform="default")._swap_in(later)

    def transform_one(self, row: dict[str, Any]) -> dict[str, Any]:
        """The features of one row, by name, with no frame built."""
        return self._fitted.transform_one(row if type(row) is dict else as_row(row), simplify)

    def merge(self, other: Self) -> Self:
        """Adds what `other` has counted, as if its rows had come after these. Returns this encoder."""
        if not isinstance(other, Encoder):
            raise TypeError(f"only an encoder can be merged, not {other!r}")
        self._fitted.merge(quiet(self.threads), other._fitted)
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the output columns."""
        state = self._fitted
        if input_features is None or list(input_features) == state.inputs.names:
            return np.array(state.output_names(), dtype=object)
        if len(input_features) != len(state.inputs.names):
            raise ValueError(f"input_features should have length equal to {len(state.inputs.names)}")
        # scikit-learn takes a frame whose names are numbers for one with no names.
        if state.inputs.named and not all(name.isdigit() for name in state.inputs.names):
            raise ValueError("input_features is not equal to feature_names_in_")
        renamed = dict(zip(state.inputs.names, map(str, input_features), strict=True))
        return np.array(state.output_names(renamed), dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Makes the output "pandas" or "polars" whatever the input, or "default"."""
        if transform is not None:
            # scikit-learn's clone copies the attribute of this name.
            self._sklearn_output_config = {
                "transform": checks.choice("transform", transform, ("default", "pandas", "polars"))
            }
        return self

    def _frame(self, state: _core.Encoder, features: list[Array], like: Any) -> Any:
        everywhere = (
            sys.modules["sklearn"].get_config()["transform_output"] if "sklearn" in sys.modules else "default"
        )
        kind = getattr(self, "_sklearn_output_config", {}).get("transform", everywhere)
        return frame(kind_of(like) if kind == "default" else kind, state.output_names(), features, like)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags()
        return tags

    @property
    def rows_seen_(self) -> int:
        """The number of rows counted."""
        return self._fitted.rows_seen

    @property
    def classes_(self) -> Array | None:
        """The two labels, of which the second is the positive one; None for real values or no labels."""
        state = self._fitted
        if (words := state.classes()) is not None:
            return words.to_numpy(zero_copy_only=False, writable=True)
        numbers = state.numeric_classes()
        return None if numbers is None else np.array(numbers)
