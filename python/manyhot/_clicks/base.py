"""Fitting, for FTRL, FM and FFM alike."""

import itertools
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.archive import Array, Arrays, Json, load_values
from manyhot._base.running import Run, quiet, silenced
from manyhot._clicks import columns as kinds
from manyhot._clicks import stopping
from manyhot._clicks.scorer import Scorer
from manyhot._clicks.state import Labelled, Learned, new_core
from manyhot._io.frames import open_source
from manyhot._io.inputs import Inputs, feature_names
from manyhot._io.labels import Batch, Classes, Targets
from manyhot._io.source import Source, Window
from manyhot._io.values import as_row, simplify

_HISTORY = pa.schema(
    {"epoch": pa.int64()} | dict.fromkeys(["train_loss", "validation_loss", "validation_auc"], pa.float64())
)


class ClickModel(Scorer[Learned]):
    """The methods of FTRL, FM and FFM."""

    _field_aware: ClassVar[bool] = False
    _auto_share: ClassVar[float] = stopping.AUTO_SHARE
    epochs: int
    shuffle: bool
    metric: str
    patience: int
    negative_rate: float
    bins: int

    def _settings(self) -> Json:
        return {
            "epochs": checks.whole("epochs", self.epochs, 1),
            "shuffle": checks.flag("shuffle", self.shuffle),
            "metric": checks.choice("metric", self.metric, stopping.METRICS),
            "patience": checks.whole("patience", self.patience, 1),
            "negative_rate": checks.number("negative_rate", self.negative_rate, 1e-6, 1),
            **{role: checks.optional_names(role, getattr(self, role)) or None for role in kinds.ROLES},
            "bins": checks.whole("bins", self.bins, 2, 1 << 16),
            "seed": checks.seed(self.seed),
        }

    def _family(self, settings: Json, source: Source, columns: list[Json]) -> Json:
        """The settings of the kernel, as the core takes them."""
        raise NotImplementedError

    def _term_names(self, layout: Json) -> list[str]:
        """The names of the parts of a score, after the bias."""
        return kinds.field_names(layout["columns"])

    def _needs_stored_rows(self, settings: Json) -> bool:
        return True

    def _restore(self, description: Json, arrays: Arrays) -> Learned:
        inputs, layout, run = Inputs(**description["inputs"]), description["layout"], quiet()
        if inputs.used != [column["name"] for column in layout["columns"]]:
            raise ValueError("it is damaged: its columns do not agree")
        classes, core = Classes(load_values("classes", arrays), run), new_core(layout, run, arrays)
        return Learned(
            self._settings(), inputs, classes, layout, core, description["history"], description["best_epoch"]
        )

    def _begin(
        self, source: Source, targets: Targets, run: Run, classes: Any = None, whole: bool = False
    ) -> tuple[Learned, Iterator[Batch]]:
        """A model that has learned nothing, set up from the first batch; and all the batches."""
        settings, features = self._settings(), feature_names(source, targets.columns)
        targets.require_labels(self)
        targets.warn_if_leaked(features)
        batches = targets.batches(features, whole)
        first = next(batches)
        if first.labels is None or not first.window[0].num_rows:
            raise ValueError(f"{source.title} has no rows to fit on")
        known = (
            Classes.found_in(first.labels, source.textual, run)
            if classes is None
            else Classes.given(classes, run)
        )
        columns = kinds.decide(settings, source, first.window[0], self._field_aware)
        layout = {name: settings[name] for name in ("seed", "shuffle", "negative_rate")}
        layout |= {"columns": columns, "family": self._family(settings, source, columns)}
        inputs = Inputs(features, features, source.named, targets.label)
        return Learned(settings, inputs, known, layout, new_core(layout, silenced(run))), _led_by(
            first, batches
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, validation: Any = "auto") -> Self:
        """Learns from scratch.

        Args:
            X: A table, an array, a sparse matrix, a stream, or the paths of files.
            y: The labels, of any two classes, or the name of their column.
            sample_weight: Each row's weight, or the name of that column.
            validation: What to stop early on, keeping the best epoch: a table or file that holds
                the label column, a pair `(X, y)`, or a share of the rows. "auto" is a tenth for FM
                and FFM and nothing for FTRL. None runs every epoch on every row.
        """
        source = open_source(X, self.threads)
        targets = Targets(source, y, sample_weight)
        with self._running("fit") as run:
            state, batches = self._begin(source, targets, run)
            first = next(batches)
            enough = first.window[0].num_rows >= stopping.MIN_ROWS_TO_HOLD
            share, held = stopping.split_validation(validation, self._auto_share * enough)
            checking = self._validation_batches(state, held, sample_weight) if held else None
            inputs = _of_both_classes(state, _led_by(first, batches), run)
            del first
            if share or checking or self._needs_stored_rows(state.settings):
                training = _core.Training(state.core, source.rows is None)
                for labelled in inputs:
                    training.add(run, labelled, share)
                training.settle(run)
                for batch in checking or ():
                    training.add_known(run, state.labelled(batch, run), 1.0)
                _run_epochs(state, training, run)
            else:
                for labelled in inputs:
                    state.core.sweep(run, labelled, False)
                stopper = stopping.Stopper(state.settings)
                stopper.record(state.core.counters()[1:], (0, 0, None))
                state.history = stopper.history
        return self._swap_in(state)

    def _validation_batches(self, state: Learned, held: tuple[Any, ...], weights: Any) -> Iterator[Batch]:
        source = open_source(held[0], self.threads)
        if len(held) == 1 and state.inputs.label is None:
            raise ValueError("y is an array, so validation must be a pair (X, y), or a share of the rows")
        weights = weights if isinstance(weights, str) and source.find(weights) else None
        targets = Targets(
            source, held[1] if held[1:] else state.inputs.label, held[2] if held[2:] else weights
        )
        batches = targets.batches(state.inputs.locate(source, self))
        first = next(batches)
        if not first.window[0].num_rows:
            raise ValueError("the validation table has no rows; pass validation=None")
        return _led_by(first, batches)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, classes: Any = None) -> Self:
        """Learns more rows in one pass, in place, new values included.

        A table, or each window of a stream, is checked before it is learned. If the call is stopped,
        the whole windows learned so far are kept, and counted in `rows_seen_`. `classes` is needed
        only when the first batch has one label, and it is of no usual pair such as 0 and 1.
        """
        source, state = open_source(X, self.threads), self._resumable()
        targets = Targets(source, y, sample_weight)
        targets.require_labels(self)
        with self._running("partial_fit", source.rows) as run:
            if state is None:
                state, batches = self._begin(source, targets, run, classes)
            else:
                if classes is not None:
                    state.classes.check_same(Classes.given(classes, run).values, run)
                batches = targets.batches(state.inputs.locate(source, self))
            try:
                for batch in batches:
                    state.core.update(run, state.labelled(batch, run))
            finally:
                if state.core.counters()[0]:
                    self._state = state
        return self

    def _view(self) -> tuple[Inputs, Classes]:
        state = self._fitted
        return state.inputs, state.classes

    def _logits(self, window: Window, run: Run) -> Array:
        return self._fitted.core.score(run, window)

    def _score_one(self, row: dict[str, Any]) -> tuple[float, float]:
        return self._fitted.core.score_one(row, simplify)

    def predict_one(self, row: dict[str, Any]) -> float:
        """The positive class's probability for one row, equal to `predict_proba`'s, with no frame built."""
        # Spelled out, since each Python call would add a tenth to its time.
        return (self._state or self._fitted).core.score_one(
            row if type(row) is dict else as_row(row), simplify
        )[1]

    def explain(self, X: Any) -> pa.Table:
        """Each row's score split into parts that sum to `decision_function`.

        There is a column `(bias)`, one for each feature column, and one like `a+b` for each of FTRL's
        interactions and each of FFM's pairs. In FM each column takes half of every pair that it is in.
        """
        state, source = self._fitted, open_source(X, self.threads)
        names = ["(bias)", *self._term_names(state.layout)]
        with self._running("explain", source.rows) as run:
            parts = [state.core.explain(run, window, None) for window in state.inputs.windows(source, self)]
        return pa.table(
            list(np.concatenate(parts).reshape(-1, len(names)).T.astype(np.float64, order="C")), names
        )

    @property
    def history_(self) -> pa.Table:
        """For each epoch of `fit`: its training loss, and its validation loss and AUC if measured."""
        return pa.Table.from_pylist(self._fitted.history, _HISTORY)

    @property
    def best_epoch_(self) -> int | None:
        """The epoch that early stopping kept, from 1; None without validation."""
        return self._fitted.best_epoch

    @property
    def rows_seen_(self) -> int:
        """The rows given to `fit` and every `partial_fit` since."""
        return self._fitted.core.counters()[0]


def _led_by(first: Batch, rest: Iterator[Batch]) -> Iterator[Batch]:
    # An iterator, unlike a list, lets go of the first batch once it is used.
    return itertools.chain(iter([first]), rest)


def _of_both_classes(state: Learned, batches: Iterator[Batch], run: Run) -> Iterator[Labelled]:
    lowest, highest = 1.0, 0.0
    for batch in batches:
        labelled = state.labelled(batch, run)
        lowest, highest = labelled[1].min(initial=lowest), labelled[1].max(initial=highest)
        yield labelled
    if lowest == highest:
        only = state.classes.values[int(lowest)].as_py()
        raise ValueError(f"column '{state.inputs.label or 'y'}' has only one class, {only!r}; fit needs both")


def _run_epochs(state: Learned, training: _core.Training, run: Run) -> None:
    stopper, epochs = stopping.Stopper(state.settings), state.settings["epochs"]
    for epoch in range(1, epochs + 1):
        train = training.epoch(run)
        is_best = stopper.record(train, training.validate(run, state.settings["metric"] == "auc"))
        if is_best and epoch < epochs:
            training.remember()
        if stopper.is_done():
            break
    if stopper.best_epoch != len(stopper.history):
        training.restore()
    state.history, state.best_epoch = stopper.history, stopper.best_epoch
