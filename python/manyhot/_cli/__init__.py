"""The command `manyhot`."""

from manyhot._cli.commands import main

__all__ = ["main"]
