"""The parameters of the estimators within another, named like `model__l2` and `encoders__0__smoothing`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol, runtime_checkable

SEPARATOR = "__"


@runtime_checkable
class HasParams(Protocol):
    def get_params(self, deep: bool = True) -> dict[str, object]: ...


def nested(name: str, value: object) -> Iterator[tuple[str, object]]:
    """All the parameters within a parameter's value."""
    if isinstance(value, HasParams) and not isinstance(value, type):
        yield from ((name + SEPARATOR + inner, item) for inner, item in value.get_params().items())
    elif isinstance(value, list | tuple) and all(hasattr(item, "get_params") for item in value):
        for place, item in enumerate(value):
            yield from nested(f"{name}{SEPARATOR}{place}", item)


def within(name: str, params: Mapping[str, object]) -> dict[str, object]:
    """Those of `params` that lie within `name`, by the rest of their names."""
    prefix = name + SEPARATOR
    return {key.removeprefix(prefix): value for key, value in params.items() if key.startswith(prefix)}


def changed(value: object, params: Mapping[str, object], change: Callable[..., object]) -> object:
    """An estimator, or a list of them, after `change` has given each its part of `params`."""
    if not params:
        return value
    if isinstance(value, list | tuple):
        return [changed(item, within(str(place), params), change) for place, item in enumerate(value)]
    return change(value, **params)
