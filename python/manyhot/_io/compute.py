"""`pyarrow.compute`, loaded on first use: it would be half of what manyhot adds to the time of an import."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(importlib.import_module("pyarrow.compute"), name)
