"""Choosing a model's settings on a validation split of its training data."""

import dataclasses
import json
from typing import Any, NamedTuple, TypeAlias, TypeVar

from manyhot._base import checks
from manyhot._base.estimator import Estimator
from manyhot._base.running import Run, advance, running
from manyhot._base.types import Exposure, Labels, Name, Params, TableLike, Trial, Weights
from manyhot._io.frames import in_memory, open_source
from manyhot._predict.average import Average
from manyhot._recommend.base import Recommender
from manyhot._recommend.blend import Blend
from manyhot._recommend.interactions import Roles
from manyhot._selection.parts import FittablePredictor, Part
from manyhot._selection.search import SPACES, Result, Space, search
from manyhot._selection.validation import InteractionSplit, RowSplit, ValidationSplit

Tunable: TypeAlias = FittablePredictor | Recommender
Model = TypeVar("Model", bound=Estimator[Any])

_HIGHER_IS_BETTER = ("auc", "normalized_precision")
# What a member may weigh beside the first. A finer grid would need more trials.
_MEMBER_WEIGHTS = [0.0, 0.25, 0.5, 1.0, 2.0, 4.0]


class Tuned(NamedTuple):
    settings: Params
    trials: list[Trial]


def _identity_without_seed(model: Tunable) -> str:
    members = repr(getattr(model, "models", None))
    return json.dumps([model._kind, model._settings().values() | {"seed": 0}, members])


@dataclasses.dataclass
class Tuner:
    split: ValidationSplit
    trials: int
    seed: int
    bar: Run

    def tune(self, model: Tunable, space: Space | None = None) -> Tuned:
        if space is not None:
            return self._tune_in(space, model)
        if isinstance(model, Average | Blend):
            return self._tune_ensemble(model)
        return self._tune_in(SPACES.get(model._kind.removesuffix("Regressor"), {}), model)

    def _signed(self, value: float) -> float:
        """The metric as a loss, or that loss as the metric."""
        return -value if self.split.metric in _HIGHER_IS_BETTER else value

    def _loss(self, model: Tunable) -> float:
        advance(self.bar)
        return self._signed(self.split.measure(model))

    def _trial(self, model: Tunable, result: Result[object]) -> Trial:
        settings = json.dumps(result.settings, sort_keys=True, default=str)
        return {"model": model._kind, "settings": settings, self.split.metric: self._signed(result.loss)}

    def _tune_in(self, space: Space, model: Tunable) -> Tuned:
        # Refuses a name that is no parameter.
        model._unfitted(**space)
        best_epochs: dict[str, int | None] = {}

        def loss_of(settings: Params) -> float:
            candidate = model._unfitted(**settings, progress=False)
            self.split.fit(candidate)
            best_epochs[repr(settings)] = getattr(candidate, "best_epoch_", None)
            return self._loss(candidate)

        start = {name: model.get_params()[name] for name in space}
        results = search(start, space, self.trials, self.seed, loss_of)
        best = results[0].settings
        # The last fit has no validation rows to stop it.
        if epochs := best_epochs[repr(best)]:
            best = best | {"epochs": epochs}
        return Tuned(best, [self._trial(model, result) for result in results])

    def _tune_ensemble(self, model: Average | Blend) -> Tuned:
        """Tunes each member, and then their weights. Members that differ only by seed are one group."""
        model._settings()
        identities = [_identity_without_seed(member) for member in model.models]
        distinct = list(dict.fromkeys(identities))
        groups = [distinct.index(identity) for identity in identities]
        tuned = [self.tune(model.models[identities.index(identity)]) for identity in distinct]
        members = [
            member._unfitted(**tuned[group].settings)
            for member, group in zip(model.models, groups, strict=True)
        ]
        fitted = model._unfitted(models=members, progress=False)._fresh_members()
        for member in fitted:
            self.split.fit(member)

        def member_weights(of_groups: dict[str, float]) -> list[float]:
            return [of_groups[str(group)] / groups.count(group) for group in groups]

        def loss_of(of_groups: dict[str, float]) -> float:
            return self._loss(type(model)(fitted, member_weights(of_groups)))

        # Only the ratios matter, so the first group keeps the weight 1.
        space = {str(group): _MEMBER_WEIGHTS if group else [1.0] for group in range(len(distinct))}
        found = search(dict.fromkeys(space, 1.0), space, self.trials, self.seed, loss_of)
        results = [Result[object]({"weights": member_weights(settings)}, loss) for settings, loss in found]
        trials = [self._trial(model, result) for result in results]
        trials += [trial for member in tuned for trial in member.trials]
        return Tuned({"models": members} | results[0].settings, trials)


def tune(
    model: Model,
    X: TableLike,
    y: Labels = None,
    *,
    user: Name | None = None,
    item: Name | None = None,
    value: Name | None = None,
    sample_weight: Weights = None,
    exposure: Exposure = None,
    validation: float = 0.2,
    time: Name | None = None,
    trials: int = 20,
    space: Space | None = None,
    seed: int = 0,
) -> Model:
    """Searches a model's settings on a validation split, and returns the best, refitted on all of `X`.

    Classifiers are measured by their `metric`, regressors by their loss, and recommenders by normalised
    precision at 20. For an `Average` or a `Blend`, each member is tuned, and then their weights. The result
    has `trials_`. Needs the extra `tune`.

    Args:
        model: The model to start from. It is not changed.
        X: The training data.
        y: For a classifier or a regressor, as in its `fit`; and so are `sample_weight` and `exposure`.
        user: For a recommender, as in its `fit`; and so are `item` and `value`.
        validation: The share of the rows or pairs to validate on. Rows of a class that the rest lack are
            not measured.
        time: A column, to validate on the latest of them. A recommender is fitted with it too.
            For a chain it is by default that of a `HistoryEncoder` or of `Earlier`. With none the split is
            at random, but a row's copies stay on one side, and so do the summed rows of the same features.
        trials: The settings to try for each model.
        space: For each parameter to search, a list of values or a scipy distribution.
        seed: Sets the split and the search.
    """
    checks.extra("sklearn.model_selection", "tune")
    share = checks.share("validation", validation)
    trials = checks.whole("trials", trials, 1)
    seed = checks.seed(seed)
    start: Tunable
    split: ValidationSplit
    if isinstance(model, FittablePredictor) and user is item is value is None:
        rows = Part(in_memory(open_source(X, model.threads)), y, sample_weight, exposure)
        start, split = model, RowSplit(model, rows, share, time, seed)
    elif isinstance(model, Recommender) and y is sample_weight is exposure is None:
        start, split = (
            model,
            InteractionSplit(model, X, Roles().changed(user, item, value, time), share, seed),
        )
    else:
        raise TypeError(
            "tune takes a classifier or a regressor with y, sample_weight= and exposure=, or a recommender "
            f"with user=, item= and value=, not {model!r} with these arguments"
        )
    with running(model.threads, model.progress, "tune", unit="trials") as bar:
        tuner = Tuner(split, trials, seed, bar)
        tuned = tuner.tune(start, space)
    best = model._unfitted(**tuned.settings)
    tuner.split.refit(best)
    best._trials = tuned.trials
    return best
