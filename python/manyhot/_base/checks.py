"""Checks of the arguments of functions and methods. The core checks those of models."""

import importlib
import numbers
import os
from collections.abc import Iterable
from types import ModuleType
from typing import TypeGuard

import numpy as np

from manyhot._base.types import Name

_EXTRAS = {"plot": "matplotlib", "tune": "scikit-learn", "ray": '"ray[data]"'}


def whole(name: str, value: object, low: int, high: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be from {low} to {high}, not {value}")
    return int(value)


def number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


def share(name: str, value: object) -> float:
    if not 0 < (checked := number(name, value)) < 1:
        raise ValueError(f"{name} must be a share between 0 and 1, such as 0.2, not {value}")
    return checked


def seed(value: object) -> int:
    return whole("seed", value, 0, 2**64 - 1)


def seed_or_fresh(value: object) -> int:
    return int.from_bytes(os.urandom(8), "little") if value is None else seed(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def choice(name: str, value: object, options: Iterable[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def is_name(value: object) -> TypeGuard[Name]:
    return isinstance(value, str | numbers.Integral) and not isinstance(value, bool)


def items(name: str, value: object) -> list[object]:
    """A list, where one name stands for a list of it. Sets are refused, since they have no order."""
    if is_name(value):
        return [value]
    if not isinstance(value, Iterable) or isinstance(value, set | frozenset):
        raise TypeError(f"{name} must be a column name or a list, not {value!r}")
    return list(value)


def names(name: str, value: object) -> list[Name]:
    """One or more distinct columns, each by name or position."""
    listed = items(name, value)
    if not all(map(is_name, listed)):
        raise TypeError(f"{name} must list column names, not {value!r}")
    if not listed or len(set(listed)) < len(listed):
        raise ValueError(f"{name} must name one or more columns, each once, not {value!r}")
    return [str(item) if isinstance(item, str) else int(item) for item in listed if is_name(item)]


def optional_names(name: str, value: object) -> list[Name]:
    listed = [] if value is None else items(name, value)
    return names(name, listed) if listed else []


def extra(module: str, name: str) -> ModuleType:
    """Imports a module that comes with an extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"this needs the extra '{name}': pip install {_EXTRAS[name]}") from error
