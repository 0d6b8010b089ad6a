"""What the encoders share."""

import itertools
import sys
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from manyhot import _core
from manyhot._base import checks
from manyhot._base.archive import Array, Arrays, Json, load_values
from manyhot._base.estimator import Estimator
from manyhot._base.running import Run, quiet
from manyhot._encode import holdout as holdouts
from manyhot._encode.state import Encoded, Plan, word_classes
from manyhot._io.frames import frame, kind_of, open_source
from manyhot._io.inputs import Inputs, feature_names
from manyhot._io.labels import Batch, Classes, Targets
from manyhot._io.source import Source
from manyhot._io.values import as_row, simplify


class Encoder(Estimator[Encoded]):
    """The methods of every encoder."""

    holdout: Any = None

    def _plan(self, settings: Json, source: Source, features: list[str]) -> Plan:
        raise NotImplementedError

    @classmethod
    def _opened(cls, settings: Json, description: Json, arrays: Arrays) -> Self:
        holdout = {"holdout": holdouts.from_description(settings["holdout"])} if "holdout" in settings else {}
        return super()._opened(settings | holdout, description, arrays)

    def _restore(self, description: Json, arrays: Arrays) -> Encoded:
        settings, inputs, run = self._settings(), Inputs(**description["inputs"]), quiet()
        plan = Plan(**description["plan"])
        classes = Classes(load_values("classes", arrays), run) if "classes.type" in arrays else None
        if plan.columns() != inputs.used or len(plan.names) != len(plan.outputs):
            raise ValueError("it is damaged: its columns do not fit its blocks")
        return Encoded(settings, inputs, plan, classes, _core.Encoder(run, plan.for_core(), arrays))

    def _begin(
        self,
        source: Source,
        targets: Targets,
        run: Run,
        classes: Any = None,
        whole_with: list[str] | None = None,
    ) -> tuple[Encoded, Iterator[Batch]]:
        """A new state, and its batches. `whole_with` asks for one batch, with these columns too."""
        settings, features = self._settings(), feature_names(source, targets.columns)
        plan = self._plan(settings, source, features)
        for name in set(plan.columns()).intersection(targets.columns):
            raise ValueError(f"column '{name}' is the label or the weight, so it cannot be in a block")
        if plan.uses_labels():
            targets.require_labels(self)
        targets.warn_if_leaked(plan.columns())
        batches = targets.batches(
            list(dict.fromkeys(plan.columns() + (whole_with or []))), whole_with is not None
        )
        first = next(batches)
        if not first.window[0].num_rows:
            raise ValueError(f"{source.title} has no rows to fit on")
        known = None
        if plan.uses_labels():
            known = word_classes(first, run) if classes is None else Classes.given(classes, run)
        inputs = Inputs(features, plan.columns(), source.named, targets.label)
        state = Encoded(settings, inputs, plan, known, _core.Encoder(run, plan.for_core(), None))
        return state, itertools.chain([first], batches)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Counts the groups of `X`.

        Args:
            X: A table, an array, a stream, or the paths of files.
            y: The labels, or the name of their column: two classes, or real values.
            sample_weight: Each row's weight in the label statistics, or the name of that column.
        """
        source = open_source(X, self.threads)
        with self._running("fit", source.rows) as run:
            state, batches = self._begin(source, Targets(source, y, sample_weight), run)
            for batch in batches:
                state.core.learn(run, batch.window, state.targets(batch, run))
        return self._swap_in(state)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, classes: Any = None) -> Self:
        """Counts more rows in, exactly as one `fit` on all of them would have.

        `classes` is needed only when the labels are words and the first batch has just one of them.
        """
        source, state = open_source(X, self.threads), self._resumable()
        targets = Targets(source, y, sample_weight)
        with self._running("partial_fit", source.rows) as run:
            if state is None:
                state, batches = self._begin(source, targets, run, classes)
            else:
                if state.plan.uses_labels():
                    targets.require_labels(self)
                batches = targets.batches(state.inputs.locate(source, self))
            try:
                for batch in batches:
                    state.core.update(run, batch.window, state.targets(batch, run))
            finally:
                if state.core.rows_seen():
                    self._state = state
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fits, and encodes the same rows with their own labels held out, as `holdout` says.

        Use this for training rows: `transform` would leak their labels into their features.
        """
        source, holdout = open_source(X, self.threads), self.holdout
        column = (
            source.resolve(holdout.column)
            if isinstance(holdout, holdouts.Earlier | holdouts.Groups)
            else None
        )
        with self._running("fit_transform", source.rows) as run:
            targets = Targets(source, y, sample_weight)
            if column in targets.columns:
                raise ValueError(
                    f"column '{column}' is the label or the weight, so it cannot set the holdout"
                )
            state, batches = self._begin(source, targets, run, whole_with=[column] if column else [])
            [batch] = batches
            table, labels = batch.window[0], state.targets(batch, run)
            holdout = holdout if state.plan.uses_labels() else None
            folds = holdouts.assign(holdout, table, column, labels[0], state.settings["seed"], run)
            features = state.core.fit_transform(run, (table.select(state.inputs.used), 0), labels, folds)
        result = self._frame(state, features, X)
        self._swap_in(state)
        return result

    def transform(self, X: Any) -> Any:
        """The features of new rows, from all the fitted rows, in the kind of frame that `X` is."""
        state, source = self._fitted, open_source(X, self.threads)
        with self._running("transform", source.rows) as run:
            parts = [state.core.transform(run, window, None) for window in state.inputs.windows(source, self)]
        return self._frame(
            state, parts[0] if len(parts) == 1 else list(map(np.concatenate, zip(*parts, strict=True))), X
        )

    def transform_one(self, row: dict[str, Any]) -> dict[str, Any]:
        """The features of one row, by name, with no frame built."""
        state = self._fitted
        features = state.core.transform_one(
            row if type(row) is dict else as_row(row), state.inputs.used, simplify
        )
        return dict(zip(state.plan.names, features, strict=True))

    def merge(self, other: Self) -> Self:
        """Adds what `other` has counted, as if its rows had come after these. Returns this encoder."""
        if not isinstance(other, Encoder):
            raise TypeError(f"only an encoder can be merged, not {other!r}")
        ours, theirs, run = self._fitted, other._fitted, quiet(self.threads)
        if ours.plan != theirs.plan:
            raise ValueError(
                f"only encoders with the same blocks and statistics can be merged: {self!r} and {other!r} "
                "differ"
            )
        if (ours.classes is None) != (theirs.classes is None):
            raise ValueError("one encoder was fitted on words as labels, and the other on numbers")
        if ours.classes is not None and theirs.classes is not None:
            ours.classes.check_same(theirs.classes.values, run)
        ours.core.absorb(run, theirs.core)
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the output columns."""
        state = self._fitted
        if input_features is None or list(input_features) == state.inputs.names:
            return np.array(state.plan.names, dtype=object)
        if len(input_features) != len(state.inputs.names):
            raise ValueError(f"input_features should have length equal to {len(state.inputs.names)}")
        if state.inputs.named:
            raise ValueError("input_features is not equal to feature_names_in_")
        renamed = dict(zip(state.inputs.names, map(str, input_features), strict=True))
        parts = (name.rpartition(":") for name in state.plan.names)
        return np.array(
            ["+".join(renamed[x] for x in block.split("+")) + f":{stat}" for block, _, stat in parts], object
        )

    def set_output(self, *, transform: str | None = None) -> Self:
        """Makes the output "pandas" or "polars" whatever the input, or "default"."""
        if transform is not None:
            # scikit-learn's clone copies the attribute of this name.
            self._sklearn_output_config = {
                "transform": checks.choice("transform", transform, ("default", "pandas", "polars"))
            }
        return self

    def _frame(self, state: Encoded, features: list[Array], like: Any) -> Any:
        everywhere = (
            sys.modules["sklearn"].get_config()["transform_output"] if "sklearn" in sys.modules else "default"
        )
        kind = getattr(self, "_sklearn_output_config", {}).get("transform", everywhere)
        return frame(kind_of(like) if kind == "default" else kind, state.plan.names, features, like)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags()
        return tags

    @property
    def rows_seen_(self) -> int:
        """The number of rows counted."""
        return self._fitted.core.rows_seen()

    @property
    def classes_(self) -> Array | None:
        """The two labels, of which the second is the positive one; None for real values or no labels."""
        state = self._fitted
        if state.classes is not None:
            return state.classes.to_numpy()
        distinct = state.core.distinct_labels()
        return np.array(distinct) if len(distinct) == 2 else None

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted.inputs.names)

    @property
    def feature_names_in_(self) -> Array:
        return self._fitted.inputs.names_in()
