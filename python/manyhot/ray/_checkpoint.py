"""The state of a run after its last round, in a file."""

from pathlib import Path

from manyhot._base import archive
from manyhot._base.archive import Arrays, Json
from manyhot._base.estimator import write
from manyhot._base.writing import PathLike


class Checkpoint:
    def __init__(self, path: PathLike | None, run: Json) -> None:
        """`run` is whatever must be the same for a run to be resumed."""
        self._path, self._run = None if path is None else Path(path).expanduser(), run

    def load(self) -> tuple[Json, Arrays] | None:
        if self._path is None or not self._path.exists():
            return None
        try:
            description, arrays = archive.unpack(self._path.read_bytes())
        except ValueError as error:
            raise ValueError(f"cannot resume from '{self._path}': {error}") from error
        if description.get("run") != self._run:
            raise ValueError(
                f"'{self._path}' is no checkpoint of these settings, data and workers; "
                "remove it or name another"
            )
        return description["progress"], arrays

    def save(self, progress: Json, arrays: Arrays) -> None:
        if self._path is not None:
            write(
                self._path,
                archive.pack({"kind": "checkpoint", "run": self._run, "progress": progress}, arrays),
            )

    def finish(self) -> None:
        if self._path is not None:
            self._path.unlink(missing_ok=True)
