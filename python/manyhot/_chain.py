"""Encoders and a model as one estimator."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.ensemble import Composite
from manyhot._base.estimator import opened
from manyhot._base.running import quiet, running
from manyhot._base.types import Array, Exposure, Label, Labels, Names, TableLike, Values, Weights
from manyhot._encode.base import Encoder
from manyhot._encode.holdout import splitter_folds
from manyhot._encode.training import later_batch, training_header, whole_batch
from manyhot._io.frames import in_memory, open_source
from manyhot._io.inputs import Targets, exposure_as_in_fit, given_classes, locate
from manyhot._io.source import Source
from manyhot._predict.average import Average
from manyhot._predict.base import SinglePredictor
from manyhot._predict.choosing import Chooser
from manyhot._predict.classifier import Classifier
from manyhot._predict.validation import choice_of, held_batches, held_of


def _binned(model: SinglePredictor | Average) -> dict[str, list[object]]:
    """The columns in its `binned`, or in each of its members', by that parameter's name."""
    given = {key: names for key, names in model.get_params().items() if key.endswith("binned")}
    return {
        key: np.array(names, object).ravel().tolist() for key, names in given.items() if names is not None
    }


def _outputs(encoders: Sequence[Encoder]) -> set[str]:
    return {name for encoder in encoders for name in encoder.get_feature_names_out().tolist()}


class Chain(Composite[_core.Predictor, Any], Classifier, Chooser, kind="Chain"):
    """Encoders whose outputs join the columns of a model: one `fit`, one file, and one thing to serve.

    In training each encoder holds labels out as in its `fit_transform`. The model bins their outputs, unless
    it names them itself. A model that would work labels out of a held-out mean and the ids beside it gets
    only the ids: any but a plain FTRL for one column, and `BoostedEffects` for several too. The rows are
    held in memory. An `exposure` goes to the model alone.

    Args:
        encoders: Each reads the columns of `X`.
        model: A click model, an `Average` or a regressor.
        drop: Columns that the encoders read, but the model does not, such as a timestamp.
        seed: Added to each part's own seed by `fit`.

    Example:
        >>> import manyhot as mh
        >>> log = {"site": ["a", "b", "b"] * 300, "click": [1, 0, 0] * 300}
        >>> chain = mh.Chain([mh.CountEncoder()], mh.FTRL(), drop=["site"]).fit(log, "click")
        >>> chain.model_.feature_names_in_.tolist(), chain.predict({"site": ["a", "b"]}).tolist()
        (['site:count'], [1, 0])
    """

    _takes_sparse = False

    def __init__(
        self,
        encoders: Sequence[Encoder],
        model: SinglePredictor | Average,
        *,
        drop: Names | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.encoders = encoders
        self.model = model
        self.drop = drop
        self.seed = seed
        self.threads = threads
        self.progress = progress

    def _settings(self) -> _core.Settings:
        encoders = self.encoders if isinstance(self.encoders, Sequence) else []
        if not encoders or not all(isinstance(encoder, Encoder) for encoder in encoders):
            raise TypeError(f"encoders must be a list of one or more encoders, not {self.encoders!r}")
        if not isinstance(self.model, SinglePredictor | Average):
            raise TypeError(f"model must be a click model, an Average or a regressor, not {self.model!r}")
        return super()._settings()

    def _regresses(self) -> bool:
        return isinstance(self.model, SinglePredictor) and self.model._regresses()

    def _takes_many_classes(self) -> bool:
        return isinstance(self.model, SinglePredictor | Average) and self.model._takes_many_classes()

    @property
    def _fitted(self) -> _core.Predictor:
        # Built for each call, since a part may have learned more.
        with self._turn_to_learn():
            return self._combined([part._fitted for part in self._members()])

    def _state_after(self, source: Source, y: Labels, weights: Weights) -> _core.Predictor:
        if not self._has_history():
            return self._fitted
        batch = later_batch(self, source, y, weights)
        return _core.chain_looking_ahead(quiet(self.threads), self._fitted, batch)

    def fit(
        self,
        X: TableLike,
        y: Labels = None,
        sample_weight: Weights = None,
        validation: object = "auto",
        *,
        exposure: Exposure = None,
    ) -> Self:
        """Fits a copy of each encoder and of the model, with the arguments of the model's own `fit`."""
        return self._start(X, y, sample_weight, exposure, validation, classes=None, is_online=False)

    def _start(
        self,
        X: TableLike,
        y: Labels,
        weights: Weights,
        exposure: Exposure,
        validation: object,
        classes: object,
        is_online: bool,
    ) -> Self:
        tree = self._settings().with_members([part._settings_tree() for part in (*self.encoders, self.model)])
        source = in_memory(open_source(X, self.threads))
        targets = Targets(source, y, weights, exposure)
        targets.require_labels(self)
        header = training_header(source, targets, tree, is_online)
        inputs, columns = _core.chain_columns(tree, header)
        batch = whole_batch(source, targets, *columns)
        splitters = [splitter_folds(encoder.holdout, batch) for encoder in self.encoders]
        choice, held = choice_of(validation), None
        if choice == "given":
            [held] = held_batches(self, inputs, held_of(validation), weights, exposure, whole=True)
        with running(title="Chain fit", **self._runtime_of(self.model)) as run:
            state = _core.fit_chain(run, tree, header, batch, splitters, given_classes(classes), choice, held)
        members = self._members_of(state, [*self.encoders, self.model])
        outputs = _outputs(members[:-1])
        self._named_outputs = {
            key: sorted(outputs.intersection(names)) for key, names in _binned(self.model).items()
        }
        vars(self).pop("_position", None)
        return self._made_of(members, tree)

    @property
    def partial_fit(self) -> Callable[..., Self]:
        """Teaches the encoders and the model more rows. It takes the arguments of the model's own.

        Rows that a history knows for a retry are skipped. One that comes too late for its features
        teaches only the encoders.
        """
        if not isinstance(self.model, SinglePredictor):
            raise AttributeError(f"{self.model!r} has no partial_fit; its encoders_ each have their own")
        return self._learn_more

    def _learn_more(
        self,
        X: TableLike,
        y: Labels = None,
        sample_weight: Weights = None,
        classes: Values | None = None,
        *,
        exposure: Exposure = None,
    ) -> Self:
        with self._turn_to_learn():
            if self._trained is None or self._trained_settings is None:
                return self._start(X, y, sample_weight, exposure, None, classes, is_online=True)
            *encoders, model = self._trained
            source = in_memory(open_source(X, self.threads))
            exposure = exposure_as_in_fit(model._fitted.inputs, source, exposure)
            batch = later_batch(self, source, y, sample_weight, exposure)
            model._check_unchanged(classes)
            with model._running("partial_fit", len(batch.window.table)) as run:
                states = [encoder._fitted for encoder in encoders]
                states = _core.update_chain(run, self._trained_settings, states, model._fitted, batch)
            for encoder, state in zip(encoders, states, strict=True):
                encoder._swap_in(state)
            return self._made_of(self._trained, self._trained_settings)

    def _model_rows(self, X: TableLike) -> TableLike:
        inputs, source = self._fitted.inputs, open_source(X, self.threads)
        table = source.whole(locate(inputs, source, self)).rename_columns(inputs.used)
        parts = [table, *(pa.table(encoder.transform(table)) for encoder in self.encoders_)]
        return {name: part[name] for part in parts for name in part.column_names}

    def explain(
        self, X: TableLike, *, center: TableLike | None = None, label: Label | None = None
    ) -> pa.Table:
        """What the model's own `explain` gives, with a part for each output of the encoders too."""
        if isinstance(model := self.model_, Average):
            raise TypeError("an Average has no explanation of its own; chain a single model")
        usual = None if center is None else self._model_rows(center)
        return model.explain(self._model_rows(X), center=usual, label=label)

    def predict_quantiles(self, X: TableLike, levels: Sequence[float], *, exposure: Exposure = None) -> Array:
        """What the model's own gives, if it is an `EffectsRegressor` or a `BoostedEffectsRegressor`."""
        return self._quantiles(X, levels, exposure)

    @property
    def encoders_(self) -> list[Encoder]:
        """The fitted encoders. What they learn by their own `partial_fit` counts from then on."""
        return list(self._members()[:-1])

    @property
    def model_(self) -> SinglePredictor | Average:
        """The fitted model."""
        return self._members()[-1]

    @property
    def rows_seen_(self) -> int:
        """The rows given to `fit` and every `partial_fit` since."""
        return self.encoders_[0].rows_seen_

    @classmethod
    def _opened(cls, saved: _core.Saved) -> Self:
        *encoders, model = members = list(map(opened, saved.members()))
        chain = cls(encoders, model, **saved.settings())
        chain.encoders = list(map(chain._unseeded, encoders))
        chain._named_outputs = named = saved.metadata()["named_outputs"] or {}
        # The next fit will add the other outputs to `binned` again.
        given = {}
        for key, names in _binned(model).items():
            added = _outputs(encoders).difference(named.get(key, ()))
            given[key] = [name for name in names if name not in added] or None
        chain.model = chain._unseeded(model)._unfitted(**given)
        return chain._made_of(members, chain._settings())
