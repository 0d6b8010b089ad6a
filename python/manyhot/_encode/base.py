"""What the encoders share."""

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import Run, quiet, silenced
from manyhot._base.types import Array, Labels, Row, TableLike, Values, Weights
from manyhot._encode import holdout as holdouts
from manyhot._encode.training import training_header, whole_batch
from manyhot._io.frames import frame, kind_of, open_source
from manyhot._io.inputs import (
    Batch,
    ColumnEstimator,
    Header,
    Targets,
    given_classes,
    locate,
    weights_as_in_fit,
)
from manyhot._io.source import Source
from manyhot._io.values import as_row, simplify

if TYPE_CHECKING:
    from sklearn.utils import Tags


class Encoder(ColumnEstimator[_core.Encoder]):
    """The methods of every encoder."""

    holdout: holdouts.Holdout = None

    def _arguments(self) -> dict[str, object]:
        arguments = super()._arguments()
        return arguments | ({"holdout": holdouts.as_argument(self.holdout)} if "holdout" in arguments else {})

    @classmethod
    def _opened(cls, saved: _core.Saved) -> Self:
        encoder = super()._opened(saved)
        if encoder.holdout is not None:
            encoder.holdout = holdouts.from_saved(encoder.holdout)
        return encoder

    def _planned(self, settings: _core.Settings, header: Header, targets: Targets) -> _core.Encoder:
        """An encoder that knows its columns, and has seen no rows."""
        state = _core.Encoder(settings, header)
        if state.uses_labels:
            targets.require_labels(self)
        return state

    def _blank(
        self, source: Source, targets: Targets, run: Run, classes: Values | None = None
    ) -> tuple[_core.Encoder, Iterator[Batch]]:
        """An encoder that has counted nothing, set up from the first batch; and all the batches."""
        settings = self._settings()
        state = self._planned(settings, Header(targets, settings), targets)
        first, batches = targets.training_batches(state.inputs.used)
        state.set_up(silenced(run), first, given_classes(classes))
        return state, batches

    def fit(self, X: TableLike, y: Labels = None, sample_weight: Weights = None) -> Self:
        """Counts the groups of `X`.

        Args:
            X: A table, an array, a stream, or the paths of files.
            y: The labels, or the name of their column: two classes, or real values. `TargetEncoder`
                takes up to 256 classes.
            sample_weight: Each row's weight in the label statistics, or the name of that column.
        """
        source = open_source(X, self.threads)
        with self._running("fit", source.rows) as run:
            state, batches = self._blank(source, Targets(source, y, sample_weight), run)
            for batch in batches:
                state.learn(run, batch)
        return self._swap_in(state)

    def partial_fit(
        self, X: TableLike, y: Labels = None, sample_weight: Weights = None, classes: Values | None = None
    ) -> Self:
        """Counts more rows in, exactly as one `fit` on all of them would have.

        `classes` is needed only when the labels are words and the first batch has just one of them. A later
        class adds outputs to a `TargetEncoder`; with `classes` it has them all from the start.
        `sample_weight` is by default the column of `fit`, if `X` has it.
        """
        source = open_source(X, self.threads)
        targets = Targets(source, y, weights_as_in_fit(self._state, source, sample_weight))
        with self._turn_to_learn(), self._running("partial_fit", source.rows) as run:
            state = self._state
            if state is None:
                state, batches = self._blank(source, targets, run, classes)
            else:
                _core.check_settings(state, self._settings())
                if state.uses_labels:
                    targets.require_labels(self)
                batches = targets.batches(locate(state.inputs, source, self))
            self._update(state, batches, run)
        return self

    def fit_transform(self, X: TableLike, y: Labels = None, sample_weight: Weights = None) -> Any:
        """Fits, and encodes the same rows with their own labels held out, as `holdout` says.

        Use this for training rows: `transform` would leak their labels into their features.
        """
        source = open_source(X, self.threads)
        targets = Targets(source, y, sample_weight)
        settings = self._settings()
        header = training_header(source, targets, settings)
        state = self._planned(settings, header, targets)
        batch = whole_batch(source, targets, *state.training_columns(header))
        with self._running("fit_transform", source.rows) as run:
            features = state.fit_transform(run, header, batch, holdouts.splitter_folds(self.holdout, batch))
        result = self._frame(state, features, X)
        self._swap_in(state)
        return result

    def transform(self, X: TableLike) -> Any:
        """The features of new rows, from all the fitted rows, in the kind of frame that `X` is."""
        state = self._fitted
        source = open_source(X, self.threads)
        with self._running("transform", source.rows) as run:
            parts = [state.transform(run, window) for window in self._windows(source)]
        return self._frame(
            state, parts[0] if len(parts) == 1 else list(map(np.concatenate, zip(*parts, strict=True))), X
        )

    def transform_one(self, row: Row) -> dict[str, float]:
        """The features of one row, by name, with no frame built."""
        return self._fitted.transform_one(row if type(row) is dict else as_row(row), simplify)

    def merge(self, other: Self) -> Self:
        """Adds what `other` has counted, as if its rows had come after these. Returns this encoder."""
        if not isinstance(other, Encoder):
            raise TypeError(f"only an encoder can be merged, not {other!r}")
        self._fitted.merge(quiet(self.threads), other._fitted)
        return self

    def get_feature_names_out(self, input_features: Sequence[str] | Array | None = None) -> Array:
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

    def _frame(self, state: _core.Encoder, features: list[Array], like: TableLike) -> Any:
        everywhere = (
            sys.modules["sklearn"].get_config()["transform_output"] if "sklearn" in sys.modules else "default"
        )
        kind = getattr(self, "_sklearn_output_config", {}).get("transform", everywhere)
        return frame(kind_of(like) if kind == "default" else kind, state.output_names(), features, like)

    def __sklearn_tags__(self) -> "Tags":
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
        """The sorted labels; of two, the second is the positive one. None for real values or no labels."""
        state = self._fitted
        if (words := state.classes()) is not None:
            return words.to_numpy(zero_copy_only=False, writable=True)
        numbers = state.numeric_classes()
        return None if numbers is None else np.array(numbers)
