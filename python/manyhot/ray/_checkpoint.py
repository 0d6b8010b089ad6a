"""The state of a run after its last round, in a file."""

from pathlib import Path

from manyhot import _core
from manyhot._base.running import Run
from manyhot._base.types import PathLike
from manyhot._base.writing import write_atomically


class Checkpoint:
    def __init__(self, path: PathLike | None, rounds: _core.PredictorDriver | _core.HpfRounds) -> None:
        self._path = None if path is None else Path(path).expanduser()
        self._rounds = rounds

    def resume(self, run: Run) -> bool:
        """Tells whether there was a file to go on from."""
        if self._path is None or not self._path.exists():
            return False
        try:
            self._rounds.resume(run, self._path.read_bytes())
        except ValueError as error:
            raise ValueError(f"cannot resume from '{self._path}': {error}") from error
        return True

    def save(self) -> None:
        if self._path is not None:
            write_atomically(self._path, self._rounds.write_checkpoint)

    def finish(self) -> None:
        if self._path is not None:
            self._path.unlink(missing_ok=True)
