"""What `Average` and `Blend` share: their members and weights."""

from collections.abc import Sequence
from typing import Any

from manyhot._base import checks
from manyhot._base.archive import Arrays, Json, as_bytes
from manyhot._base.estimator import Estimator, from_bytes


def settings(models: Any, weights: Any, seed: Any, kind: type, what: str) -> Json:
    if not isinstance(models, Sequence) or not models or not all(isinstance(model, kind) for model in models):
        raise TypeError(f"models must be a list of one or more {what}, not {models!r}")
    if weights is not None:
        weights = [checks.number("a weight", weight, 0, 1e12) for weight in checks.items("weights", weights)]
        if len(weights) != len(models) or not any(weights):
            raise ValueError(f"weights must have one number for each of the {len(models)} models, not all 0")
    return {"weights": weights, "seed": checks.seed(seed)}


def shares(settings: Json, count: int) -> list[float]:
    weights = settings["weights"] or [1.0] * count
    return [weight / sum(weights) for weight in weights]


def fresh_members(owner: Any) -> list[Any]:
    """Unfitted copies of the members, with the ensemble's seed added to theirs."""
    shared = {
        name: getattr(owner, name) for name in ("threads", "progress") if getattr(owner, name) is not None
    }
    seeds = [(checks.seed(model.seed) + checks.seed(owner.seed)) % 2**64 for model in owner.models]
    return [model._unfitted(seed=seed, **shared) for model, seed in zip(owner.models, seeds, strict=True)]


def all_fitted(models: Any) -> bool:
    return isinstance(models, Sequence) and all(
        isinstance(model, Estimator) and model.__sklearn_is_fitted__() for model in models
    )


def save_members(models: Sequence[Estimator[Any]], **options: bool) -> Arrays:
    return {f"member.{place}": as_bytes(model._to_bytes(**options)) for place, model in enumerate(models)}


def opened(kind: Any, settings: Json, arrays: Arrays) -> Any:
    members = [from_bytes(arrays[f"member.{place}"].tobytes()) for place in range(len(arrays))]
    owner = kind(members, **settings)
    owner._swap_in(owner._restore({}, {}))
    if owner.seed:
        # The members' seeds include the ensemble's, which the next fit will add again.
        owner.models = [model._unfitted(seed=(model.seed - owner.seed) % 2**64) for model in members]
    return owner
