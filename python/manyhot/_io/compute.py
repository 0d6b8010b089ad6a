"""`pyarrow.compute`, loaded on first use: it would be half of what manyhot adds to the time of an import."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    import pyarrow.compute

    return getattr(pyarrow.compute, name)
