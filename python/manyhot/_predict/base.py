"""Feeding frames and files to a click model or a regressor."""

import itertools
from collections.abc import Iterator
from typing import Literal, Self

import pyarrow as pa

from manyhot import _core
from manyhot._base.running import Run, silenced
from manyhot._base.types import Exposure, Label, Labels, TableLike, Values, Weights
from manyhot._io.frames import open_source
from manyhot._io.inputs import (
    Batch,
    Header,
    Targets,
    exposure_as_in_fit,
    given_classes,
    locate,
    weights_as_in_fit,
    windows,
)
from manyhot._io.source import Source, Stream, Window
from manyhot._predict.classes import ClassWeight, as_pairs, from_pairs, later_classes
from manyhot._predict.classifier import Classifier
from manyhot._predict.explanation import Explanation
from manyhot._predict.predictor import Predictor
from manyhot._predict.validation import ValidationData, choice_of, held_batches, held_of

_HISTORY = pa.schema(
    {"epoch": pa.int64()} | dict.fromkeys(["train_loss", "validation_loss", "validation_auc"], pa.float64())
)


def _origin_of(source: Source) -> Literal["table", "files", "stream"]:
    if isinstance(source, Stream):
        return "stream"
    return "files" if source.rows is None else "table"


class SinglePredictor(Predictor):
    """The methods of every single click model and regressor."""

    def _header(
        self, source: Source, targets: Targets, settings: _core.Settings, is_open_ended: bool = False
    ) -> Header:
        header = Header(targets, settings, is_open_ended)
        targets.require_labels(self)
        return header

    def _later_classes(self, source: Source, targets: Targets, first: Batch, header: Header) -> Window | None:
        return None if self._regresses() else later_classes(source, targets, first, header.features[0])

    def fit(
        self,
        X: TableLike,
        y: Labels = None,
        sample_weight: Weights = None,
        validation: ValidationData = "auto",
        *,
        exposure: Exposure = None,
    ) -> Self:
        """Learns from scratch.

        Args:
            X: A table, an array, a sparse matrix, a stream, or the paths of files.
            y: The labels, or the name of their column: two classes, for the effects models up to
                256, or for a regressor numbers.
            sample_weight: Each row's weight, or the name of that column.
            validation: What to stop early on, keeping the best epoch: a table or file that holds
                the label column, a pair `(X, y)`, or a share of the rows. "auto" is a tenth for FM
                and FFM, and nothing for the others. None runs every epoch on every row.
                `BoostedEffects` stops its trees by these rows, or else by holdouts of its own.
            exposure: Under Poisson loss: the time, distance or trials over which each row's label was
                counted, or the name of that column. The model then learns rates.
        """
        source = open_source(X, self.threads)
        targets = Targets(source, y, sample_weight, exposure)
        settings = self._settings()
        header = self._header(source, targets, settings)
        choice = choice_of(validation)
        with self._running("fit") as run:
            first, batches = targets.training_batches(header.features)
            classes = self._later_classes(source, targets, first, header)
            checked = _core.CheckedBatch(run, next(batches))
            fit = _core.Fit(silenced(run), settings, header, checked, classes, choice, _origin_of(source))
            held = (
                held_batches(self, fit.inputs, held_of(validation), sample_weight, exposure)
                if choice == "given"
                else iter(())
            )
            # Faults in these rows are named early, unless X is a stream, which may share their connection.
            if not isinstance(source, Stream):
                held = itertools.chain(list(itertools.islice(held, 1)), held)
            fit.add(run, checked)
            del first, checked
            for batch in batches:
                fit.add(run, batch)
            while fit.needs_another_pass(silenced(run)):
                for batch in targets.batches(header.features):
                    fit.add(run, batch)
            for batch in held:
                fit.validate_on(run, batch)
            return self._swap_in(fit.finish(run))

    def explain(
        self, X: TableLike, *, center: TableLike | None = None, label: Label | None = None
    ) -> pa.Table:
        """Each row's score split into parts that sum to `decision_function`.

        There is a column `(bias)`, one for each feature column, and one like `a+b` for each cross and
        each of FFM's pairs. In FM each column takes half of every pair that it is in. `BoostedEffects`
        has one more, `(trees)`. A regressor's parts sum to its prediction, or under Poisson loss its
        logarithm. With `time`, that column's part is the drift of the bias, and each other column's
        includes its effects that fade.

        Args:
            X: The rows to explain.
            center: Rows to compare with. Each part is then its distance from its mean over them, and
                `(bias)` is their mean score.
            label: The class whose score is explained. Of two, it is by default the positive one. Of more,
                it is each row's likeliest, which a first column `(class)` then names.
        """
        state = self._fitted
        explanation = Explanation(state, label)
        source = open_source(X, self.threads)
        usual = None if center is None else windows(state.inputs, open_source(center, self.threads), self)
        with self._running("explain", source.rows) as run:
            return explanation.table(run, windows(state.inputs, source, self), usual)

    @property
    def history_(self) -> pa.Table:
        """For each epoch of `fit`: its training loss, and its validation loss and AUC if measured."""
        return pa.Table.from_pylist(self._fitted.history().epochs, _HISTORY)

    @property
    def best_epoch_(self) -> int | None:
        """The epoch that early stopping kept, from 1; None without validation."""
        return self._fitted.history().best_epoch

    @property
    def rows_seen_(self) -> int:
        """The rows given to `fit` and every `partial_fit` since."""
        return self._fitted.rows_seen

    def _blank(
        self, source: Source, targets: Targets, run: Run, classes: Values | None = None
    ) -> tuple[_core.Predictor, Iterator[Batch]]:
        """A model that has learned nothing, set up from the first batch; and all the batches."""
        settings = self._settings()
        header = self._header(source, targets, settings, is_open_ended=True)
        first, batches = targets.training_batches(header.features)
        known = given_classes(classes) or self._later_classes(source, targets, first, header)
        blank = _core.Predictor(silenced(run), settings, header, first, known)
        return blank, batches

    def _check_unchanged(self, classes: object) -> None:
        """Refuses to go on with other settings or classes than those of the fit."""
        _core.check_settings(self._fitted, self._settings())
        if (given := given_classes(classes)) is not None:
            self._fitted.check_classes(given)

    def partial_fit(
        self,
        X: TableLike,
        y: Labels = None,
        sample_weight: Weights = None,
        classes: Values | None = None,
        *,
        exposure: Exposure = None,
    ) -> Self:
        """Learns more rows in one pass, in place, new values included.

        A table, or each window of a stream, is checked before it is learned. If the call is stopped,
        the rows learned so far are kept, and counted in `rows_seen_`. `classes` is needed only when
        the first batch has one label, and it is of no usual pair such as 0 and 1; the effects
        models take further classes as they come. `sample_weight` is by default the column of `fit`, if `X`
        has it. So is `exposure`, which `X` must then have.
        """
        source = open_source(X, self.threads)
        if self._state is not None:
            exposure = exposure_as_in_fit(self._state.inputs, source, exposure)
        targets = Targets(source, y, weights_as_in_fit(self._state, source, sample_weight), exposure)
        targets.require_labels(self)
        with self._turn_to_learn(), self._running("partial_fit", source.rows) as run:
            state = self._state
            if state is None:
                state, batches = self._blank(source, targets, run, classes)
            else:
                self._check_unchanged(classes)
                batches = targets.batches(locate(state.inputs, source, self))
            self._update(state, batches, run)
        return self


class ClickModel(SinglePredictor, Classifier):
    """A single click model."""

    class_weight: ClassWeight

    def _arguments(self) -> dict[str, object]:
        return super()._arguments() | {"class_weight": as_pairs(self.class_weight)}

    @classmethod
    def _opened(cls, saved: _core.Saved) -> Self:
        return super()._opened(saved).set_params(class_weight=from_pairs(saved.settings()["class_weight"]))
