"""Encoders and a model as one estimator."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.estimator import opened
from manyhot._base.types import Array, Name
from manyhot._encode.base import Encoder, Standing
from manyhot._encode.holdout import Earlier
from manyhot._encode.rows import Rows
from manyhot._io.frames import in_memory, open_source
from manyhot._io.inputs import locate, weights_as_in_fit
from manyhot._io.labels import Labels, Targets
from manyhot._io.source import Columns, Source
from manyhot._io.values import TableLike
from manyhot._predict.average import Average
from manyhot._predict.base import Learner, OnlineLearner
from manyhot._predict.effects import BoostedEffects
from manyhot._predict.ftrl import FTRL
from manyhot._predict.regressors import FTRLRegressor
from manyhot._predict.scorer import Scorer
from manyhot._predict.validation import Held, choice_of, held_of

# Fewer rows may all fall in one fold.
_MIN_ROWS_TO_FOLD = 50


class Parts(NamedTuple):
    encoders: list[Encoder]
    model: Any
    settings: _core.Settings


def _as_table(frame: TableLike) -> pa.Table:
    # Converting a table again would import pandas.
    return frame if isinstance(frame, pa.Table) else pa.table(frame)


def _kept(source: Source, dropped: Sequence[str]) -> list[str]:
    return [name for name in source.flat_names() if not {name, *source.outer_columns([name])} & set(dropped)]


def _widened(source: Source, features: Sequence[Any], dropped: Sequence[str] = ()) -> Source:
    """The columns that are kept, and then the features."""
    kept = _kept(source, dropped)
    made = list(map(_as_table, features))
    names = [name for table in made for name in table.column_names]
    columns = [column for table in made for column in table.columns]
    widened = Columns(
        kept + names,
        source.rows or 0,
        lambda at: source.whole([kept[at]]).column(0) if at < len(kept) else columns[at - len(kept)],
    )
    widened.read_like(source)
    return widened


def _taking_quantities(model: Any, names: list[str]) -> Any:
    """An unfitted copy that bins these columns, unless it names them itself. It would take counts for ids."""
    roles = {
        role: checks.optional_names(role, getattr(model, role))
        for role in ("numeric", "binned", "categorical")
    }
    named = {name for names in roles.values() for name in names}
    return model._unfitted(binned=roles["binned"] + [name for name in names if name not in named])


def _estimates(model: Any, block: list[str]) -> bool:
    """Whether a model that reads these columns can set what it learns of their groups against their mean."""
    if len(block) == 1:
        return not isinstance(model, FTRL | FTRLRegressor) or bool(model.interactions)
    if not isinstance(model, BoostedEffects):
        return False
    return model.crosses == "auto" or any(set(block) == set(cross) for cross in model.crosses or ())


def _withheld(model: Any, encoders: Sequence[Encoder], kept: list[str]) -> list[str]:
    """The held-out means from which a model would work out a fold's labels, since it knows all the folds'."""
    settings = model._settings()
    states = [encoder._fitted for encoder in encoders if not isinstance(encoder.holdout, Earlier)]
    outputs = (zip(state.output_names(), state.held_out_blocks(), strict=True) for state in states)
    return [
        name
        for name, block in itertools.chain(*outputs)
        if block and set(block) <= set(kept) and _estimates(model, block) and name not in settings.columns()
    ]


def _by_event(
    encoders: Sequence[Encoder], rows: Rows, features: list[pa.Table], seed: int
) -> tuple[Rows, list[pa.Table]]:
    """Summed rows as single events, where a block of all the columns would have nothing to hold out."""
    columns = encoders[0]._fitted.inputs.names
    blocks = [block for encoder in encoders for block in encoder._fitted.held_out_blocks() if block]
    are_folds = all(isinstance(encoder.holdout, int | None) for encoder in encoders)
    events = rows.events(columns, seed) if are_folds and set(columns) in map(set, blocks) else None
    if events is None:
        return rows, features
    single = rows.take(events)
    weight = Targets(*single).weight
    single = single._replace(source=_widened(single.source, [], [weight] if weight else []), weights=None)
    single.source.default_weight = None

    def spread(encoder: Encoder, made: pa.Table) -> pa.Table:
        held_out = _as_table(encoder._unfitted().set_output(transform="default").fit_transform(*single))
        outputs = zip(
            made.take(events).columns, held_out.columns, encoder._fitted.held_out_blocks(), strict=True
        )
        return pa.table([own if block else whole for whole, own, block in outputs], made.column_names)

    return single, list(map(spread, encoders, features))


def _taught(model: Any, teach: Callable[[Any], Any]) -> Any:
    """What `teach` makes of a model, or an `Average` of what it makes of each member."""
    if isinstance(model, Average):
        settings = model._settings()
        return model._made_of([_taught(member, teach) for member in model._fresh_members()], settings)
    return teach(model)


def _as_given(model: Any, names: list[str]) -> Any:
    """Undoes `_taking_quantities`."""
    if isinstance(model, Average):
        return model._unfitted(models=[_as_given(member, names) for member in model.models])
    return model._unfitted(binned=[name for name in model.binned or () if name not in names] or None)


def _quantities(encoders: Sequence[Encoder]) -> list[str]:
    states = [encoder._fitted for encoder in encoders]
    outputs = (zip(state.output_names(), state.outputs_are_ids(), strict=True) for state in states)
    return [name for name, is_id in itertools.chain(*outputs) if not is_id]


def _later_features(encoder: Encoder, new: Rows, served: Rows, classes: Array | None) -> pa.Table:
    """The features of the `served` ones among `new` rows, without their own labels."""
    earlier = _as_table(encoder._after(*new).transform(served.source))
    if encoder._has_history() or not isinstance(encoder.holdout, int):
        return earlier
    if (served.source.rows or 0) < max(_MIN_ROWS_TO_FOLD, 2 * encoder.rows_seen_):
        return earlier
    # The earlier rows are too few to give features like those that the model will be asked about.
    fresh = encoder._unfitted().set_output(transform="default")
    held_out = _as_table(fresh._fit_transform(*served, classes))
    outputs = zip(earlier.columns, held_out.columns, encoder._fitted.outputs_are_ids(), strict=True)
    return pa.table([old if is_id else own for old, own, is_id in outputs], earlier.column_names)


def _check_unsampled(encoders: Sequence[Encoder], rows: Rows) -> None:
    """A history of sampled rows has counts and gaps that no later row will have."""
    for encoder in encoders:
        counts = encoder._has_history() and {"count", "since"} & set(encoder.get_params()["stats"])
        if counts and rows.are_negatives_weighted_back(encoder._fitted):
            raise ValueError(
                "the negative rows weigh more than the others, as sampled ones do, and a history would count "
                "only those that are left; pass the whole log, and give the model negative_rate= or "
                "class_weight="
            )


def _standing(encoders: Sequence[Encoder], rows: Rows) -> tuple[Array, Array]:
    """Whether each row is new to every history, and whether they all can still give its features."""
    found = [encoder._standings(*rows) for encoder in encoders if encoder._has_history()]
    standings = np.array(found, np.uint8).reshape(len(found), rows.source.rows or 0)
    return (standings != Standing.RETRIED).all(axis=0), (standings != Standing.TOO_LATE).all(axis=0)


class Chain(Scorer, kind="Chain"):
    """Encoders whose outputs join the columns of a model: one `fit`, one file, and one thing to serve.

    In training each encoder holds labels out as in its `fit_transform`. The model bins their outputs, unless
    it names them itself. A model that would work labels out of a held-out mean and the ids beside it gets
    only the ids: any but a plain FTRL for one column, and `BoostedEffects` for several too. The rows are
    held in memory.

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

    _parts: Parts | None = None

    def __init__(
        self,
        encoders: Sequence[Any],
        model: Any,
        *,
        drop: Sequence[Name] | None = None,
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

    def _arguments(self) -> dict[str, object]:
        return {"drop": self.drop, "seed": self.seed}

    def _settings(self) -> _core.Settings:
        encoders = self.encoders if isinstance(self.encoders, Sequence) else []
        if not encoders or not all(isinstance(encoder, Encoder) for encoder in encoders):
            raise TypeError(f"encoders must be a list of one or more encoders, not {self.encoders!r}")
        if not isinstance(self.model, Learner | Average):
            raise TypeError(f"model must be a click model, an Average or a regressor, not {self.model!r}")
        return super()._settings()

    def _regresses(self) -> bool:
        return isinstance(self.model, Learner) and self.model._regresses()

    def __sklearn_is_fitted__(self) -> bool:
        return self._parts is not None

    @property
    def _trained(self) -> Parts:
        if self._parts is None:
            raise self._not_fitted()
        return self._parts

    def _members(self) -> Sequence[Any]:
        return [*self._trained.encoders, self._trained.model]

    @property
    def _fitted(self) -> _core.Predictor:
        # Built for each call, since a part may have learned more.
        with self._turn_to_learn():
            return _core.combine(None, self._trained.settings, [part._fitted for part in self._members()])

    def _state_after(self, source: Source, y: Labels, weights: Labels) -> _core.Predictor:
        with self._turn_to_learn():
            encoders, model, settings = self._trained
            later = [encoder._after(source, y, weights)._fitted for encoder in encoders]
            return _core.combine(None, settings, [*later, model._fitted])

    def _made_of(self, parts: Parts) -> Self:
        self._parts = parts
        vars(self).pop("_trials", None)
        return self

    def _fresh(self, part: Any) -> Any:
        shared = {
            name: value for name in ("threads", "progress") if (value := getattr(self, name)) is not None
        }
        return part._unfitted(seed=(checks.seed(part.seed) + checks.seed(self.seed)) % 2**64, **shared)

    def _start(
        self, X: Any, y: Any, weights: Any, classes: Any = None
    ) -> tuple[Parts, Callable[[Any], tuple[Any, Rows]]]:
        """Fitted encoders and an unfitted model; and what gives a single model its settings and rows."""
        settings = self._settings()
        source = in_memory(open_source(X, self.threads))
        Targets(source, y, weights).require_labels(self)
        encoders = [self._fresh(encoder).set_output(transform="default") for encoder in self.encoders]
        for encoder in encoders:
            if self._regresses() and getattr(encoder, "target", None) == "auto":
                encoder.target = "real"
        features = [_as_table(encoder._fit_transform(source, y, weights, classes)) for encoder in encoders]
        dropped = list(map(source.resolve, checks.optional_names("drop", self.drop)))
        rows = Rows(source, y, weights)
        if not self._regresses():
            _check_unsampled(encoders, rows)
        if dropped:
            rows, features = _by_event(encoders, rows, features, self.seed)

        def prepared(model: Any) -> tuple[Any, Rows]:
            withheld = _withheld(model, encoders, _kept(source, dropped))
            given = [table.drop_columns([*set(withheld) & set(table.column_names)]) for table in features]
            quantities = [name for name in _quantities(encoders) if name not in withheld]
            widened = rows._replace(source=_widened(rows.source, given, dropped))
            return _taking_quantities(model, quantities), widened

        return Parts(encoders, self._fresh(self.model), settings), prepared

    def _encoded(self, encoders: Sequence[Encoder], held: Held, label: Any) -> Held:
        """Validation rows with their features, for which a history goes on through them."""
        source = self._as_in_fit(held.X, encoders[0])
        y = label if held.y is None and isinstance(label, str) else held.y
        features = [encoder._after(source, y, held.weights).transform(source) for encoder in encoders]
        return held._replace(X=_widened(source, features))

    def _as_in_fit(self, X: Any, encoder: Encoder) -> Source:
        """Rows in memory, whose columns have the names that they had in `fit`."""
        inputs = encoder._fitted.inputs
        source = in_memory(open_source(X, self.threads))
        if source.named and inputs.named:
            return source
        locate(inputs, source, self)
        if len(source.names) != len(inputs.names):
            return source
        return open_source(source.whole().rename_columns(inputs.names))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, validation: Any = "auto") -> Self:
        """Fits a copy of each encoder and of the model, with the arguments of the model's own `fit`."""
        parts, prepared = self._start(X, y, sample_weight)
        if choice_of(validation) == "given":
            validation = tuple(self._encoded(parts.encoders, held_of(validation), y))

        def fitted(model: Any) -> Any:
            model, rows = prepared(model)
            return model.fit(*rows, validation)

        return self._made_of(parts._replace(model=_taught(parts.model, fitted)))

    @property
    def partial_fit(self) -> Any:
        """Teaches the encoders and the model more rows. It takes the arguments of the model's own.

        Rows that a history knows for a retry are skipped. One that comes too late for its features
        teaches only the encoders.
        """
        if not isinstance(self.model, OnlineLearner):
            raise AttributeError(f"{self.model!r} has no partial_fit; its encoders_ each have their own")
        return self._learn_more

    def _learn_more(self, X: Any, y: Any = None, sample_weight: Any = None, classes: Any = None) -> Self:
        with self._turn_to_learn():
            if self._parts is None:
                parts, prepared = self._start(X, y, sample_weight, classes)
                model, first = prepared(parts.model)
                OnlineLearner.partial_fit(model, *first, classes)
                return self._made_of(parts._replace(model=model))
            encoders = self._parts.encoders
            source = self._as_in_fit(X, encoders[0])
            given = Rows(source, y, weights_as_in_fit(encoders[0]._fitted, source, sample_weight))
            Targets(*given).require_labels(self)
            is_new, is_served = _standing(encoders, given)
            new = given.where(is_new)
            later = [opened(encoder._saved()).partial_fit(*new) for encoder in encoders]
            served = given.where(is_new & is_served)
            known = None if self._regresses() else self._parts.model.classes_
            features = [_later_features(encoder, new, served, known) for encoder in encoders]
            rows = _widened(served.source, features)
            OnlineLearner.partial_fit(self._parts.model, rows, served.y, served.weights, classes)
            # Only now, so that rows that the model refuses change no encoder.
            for encoder, taught in zip(encoders, later, strict=True):
                encoder._swap_in(taught._fitted)
            return self._made_of(self._parts)

    def _model_rows(self, X: Any) -> Source:
        encoders = self._trained.encoders
        source = self._as_in_fit(X, encoders[0])
        return _widened(source, [encoder.transform(source) for encoder in encoders])

    def explain(self, X: Any, *, center: Any = None) -> pa.Table:
        """What the model's own `explain` gives, with a part for each output of the encoders too."""
        if isinstance(self.model_, Average):
            raise TypeError("an Average has no explanation of its own; chain a single model")
        return self.model_.explain(
            self._model_rows(X), center=None if center is None else self._model_rows(center)
        )

    @property
    def encoders_(self) -> list[Any]:
        """The fitted encoders. What they learn by their own `partial_fit` counts from then on."""
        return list(self._trained.encoders)

    @property
    def model_(self) -> Any:
        """The fitted model."""
        return self._trained.model

    @property
    def rows_seen_(self) -> int:
        """The rows given to `fit` and every `partial_fit` since."""
        return self._trained.encoders[0].rows_seen_

    @classmethod
    def _opened(cls, saved: _core.Saved) -> Self:
        members = list(map(opened, saved.members()))
        settings = saved.settings()
        # The parts' seeds include the chain's, which the next fit will add again.
        *encoders, model = (part._unfitted(seed=(part.seed - settings["seed"]) % 2**64) for part in members)
        chain = cls(encoders, _as_given(model, _quantities(members[:-1])), **settings)
        for encoder in members[:-1]:
            encoder.set_output(transform="default")
        return chain._made_of(Parts(members[:-1], members[-1], chain._settings()))

    def __getstate__(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if name != "_parts"}
        return given | ({} if self._parts is None else {"_state": self._to_bytes()})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = False
        return tags
