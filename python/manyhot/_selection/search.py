"""A random search over settings, whose second half stays next to the best so far."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from manyhot._base import checks


class Distribution(Protocol):
    """One of `scipy.stats`."""

    def rvs(self) -> object: ...


# For each parameter, the values to try.
Space: TypeAlias = Mapping[str, Sequence[object] | Distribution]


Value = TypeVar("Value")


class Result(NamedTuple, Generic[Value]):
    settings: dict[str, Value]
    loss: float


# The default space of each kind of model, and of its regressor.
SPACES: dict[str, Space] = {
    "FTRL": {
        "alpha": [0.01, 0.02, 0.05, 0.1, 0.2, 0.5],
        "l1": [0.0, 0.1, 0.3, 1.0, 3.0],
        "l2": [0.1, 1.0, 3.0, 10.0, 30.0, 100.0],
        "epochs": [1, 2, 3, 5, 8],
        "shuffle": [False, True],
    },
    "FM": {
        "factors": [4, 8, 15, 31],
        "learning_rate": [0.01, 0.02, 0.05, 0.1, 0.2],
        "l2": [1e-4, 1e-3, 3e-3, 1e-2, 3e-2],
        "min_count": [1, 2, 5, 10],
    },
    "FFM": {
        "factors": [4, 8, 16],
        "learning_rate": [0.02, 0.05, 0.1, 0.2, 0.4],
        "l2": [2e-5, 2e-4, 1e-3, 3e-3, 1e-2],
        "min_count": [1, 2, 5, 10],
    },
    "HPF": {
        "factors": [25, 50, 100, 200],
        "counts": ["binary", "log", "raw"],
        "scale": [0.5, 1.0, 2.0, 5.0, 10.0],
        "iterations": [30, 60, 120],
    },
    "ALS": {
        "factors": [16, 32, 64, 128, 256],
        "alpha": [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0],
        "l2": [10.0, 20.0, 30.0, 45.0, "auto", 65.0, 90.0, 130.0, 190.0, 320.0],
        "counts": ["binary", "log"],
    },
    "Neighbors": {"neighbors": [25, 50, 100, 200, 400], "counts": ["binary", "log"]},
    "NMF": {"factors": [10, 25, 50, 100], "counts": ["binary", "log", "raw"]},
}


def _neighbourhood(space: Space, best: Mapping[str, object]) -> Space:
    """Each list of values cut down to the best one and those beside it."""
    near = dict(space)
    for name, values in space.items():
        if isinstance(values, list | tuple) and best[name] in values:
            place = values.index(best[name])
            near[name] = values[max(place - 1, 0) : place + 2]
    return near


def _samples(space: Space, count: int, seed: int) -> Iterator[dict[str, Any]]:
    selection = checks.extra("sklearn.model_selection", "tune")
    if not any(hasattr(values, "rvs") for values in space.values()):
        count = min(count, len(selection.ParameterGrid(dict(space))))
    return iter(selection.ParameterSampler(dict(space), count, random_state=seed % 2**32))


def search(
    start: dict[str, Value],
    space: Space,
    trials: int,
    seed: int,
    loss_of: Callable[[dict[str, Value]], float],
) -> list[Result[Value]]:
    """The trials, best first. The first to be tried is `start`, so the best is never worse."""
    results = [Result(start, loss_of(start))]
    for trial in range(1, trials):
        tried = [result.settings for result in results]
        best = min(results, key=lambda result: result.loss).settings
        spaces = [_neighbourhood(space, best), space] if trial >= trials / 2 else [space]
        candidates = (settings for among in spaces for settings in _samples(among, trial + 1, seed + trial))
        untried = next((settings for settings in candidates if settings not in tried), None)
        if untried is None:
            break
        results.append(Result(untried, loss_of(untried)))
    return sorted(results, key=lambda result: result.loss)
