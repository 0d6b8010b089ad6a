"""The base of every model: scikit-learn's conventions without importing it, saving and pickling."""

import inspect
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import pyarrow as pa

from manyhot._base import archive, checks
from manyhot._base.archive import Arrays, Json
from manyhot._base.running import Run, quiet, running
from manyhot._base.writing import PathLike, replacing


class Fitted(Protocol):
    """All that a fit has learned. `fit` builds one and swaps it in as its last step."""

    @property
    def settings(self) -> Json: ...

    def export(self, run: Run) -> tuple[Json, Arrays]: ...


State = TypeVar("State", bound=Fitted)
KINDS: dict[str, type["Estimator[Any]"]] = {}


class NotFittedError(ValueError, AttributeError):
    """Stands in for scikit-learn's class of this name while that is not loaded."""


class Estimator(Generic[State]):
    seed: int
    threads: int | None
    progress: bool | None
    _state: State | None = None
    _trials: list[Json] | None = None
    _kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind is not None:
            cls._kind, KINDS[kind] = kind, cls

    def _settings(self) -> Json:
        """The parameters that shape a fit, checked, as JSON."""
        raise NotImplementedError

    def _restore(self, description: Json, arrays: Arrays) -> State:
        raise NotImplementedError

    @classmethod
    def _opened(cls, settings: Json, description: Json, arrays: Arrays) -> Self:
        """The model that a file holds."""
        model = cls(**settings)
        return model._swap_in(model._restore(description, arrays))

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in inspect.signature(cls).parameters.items()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, by name."""
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self, **params: Any) -> Self:
        """Changes arguments for the next `fit`."""
        for name in params.keys() - self._defaults():
            raise ValueError(
                f"{type(self).__name__} has no parameter {name!r}; it has {list(self._defaults())}"
            )
        vars(self).update(params)
        return self

    def _unfitted(self, **changes: Any) -> Self:
        return type(self)(**self.get_params()).set_params(**changes)

    def __repr__(self) -> str:
        shown = {name: repr(value) for name, value in self.get_params().items()}
        changed = (name for name, default in self._defaults().items() if shown[name] != repr(default))
        texts = (
            f"{name}={shown[name] if len(shown[name]) < 200 else shown[name][:150] + ' ...'}"
            for name in changed
        )
        return f"{type(self).__name__}({', '.join(texts)})"

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        inputs = InputTags(categorical=True, string=True, allow_nan=True)
        return Tags(estimator_type=None, target_tags=TargetTags(required=False), input_tags=inputs)

    @property
    def _fitted(self) -> State:
        if self._state is None:
            error = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
            raise error(f"this {type(self).__name__} is not fitted yet; call fit first")
        return self._state

    def _resumable(self) -> State | None:
        """The state that `partial_fit` goes on from, if there is one."""
        settings, state = self._settings(), self._state
        if state is not None and state.settings != settings:
            changed = ", ".join(name for name in settings if settings[name] != state.settings[name])
            raise ValueError(f"{changed} changed since the last fit; set it back, or call fit to start again")
        return state

    def _swap_in(self, state: State) -> Self:
        self._state = state
        vars(self).pop("_trials", None)
        return self

    def _running(
        self, verb: str, total: int | None = None, unit: str = "rows"
    ) -> AbstractContextManager[Run]:
        return running(self.threads, self.progress, f"{type(self).__name__} {verb}", total, unit)

    @property
    def trials_(self) -> pa.Table:
        """The settings that `manyhot.tune` tried, each with its score, best first."""
        if self._trials is None:
            raise AttributeError("trials_ belongs to a model that manyhot.tune returned")
        return pa.Table.from_pylist(self._trials)

    def _to_bytes(self, **options: bool) -> bytes:
        state = self._fitted
        fitted, arrays = state.export(quiet(self.threads), **options)
        threads = None if self.threads is None else int(self.threads)
        progress = None if self.progress is None else checks.flag("progress", self.progress)
        description = {
            "kind": self._kind,
            "settings": state.settings,
            "threads": threads,
            "progress": progress,
        }
        return archive.pack({**description, "fitted": fitted, "trials": self._trials}, arrays)

    def save(self, path: PathLike) -> None:
        """Writes the model for `manyhot.load`. If that fails, a file already there stays whole."""
        write(path, self._to_bytes())

    def __getstate__(self) -> dict[str, Any]:
        fitted = {} if self._state is None else {"_state": self._to_bytes()}
        return {**vars(self), **fitted}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if isinstance(attributes.get("_state"), bytes):
            self._state = from_bytes(attributes["_state"])._state


def write(path: PathLike, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def from_bytes(data: bytes) -> Any:
    try:
        description, arrays = archive.unpack(data)
        if description["kind"] not in KINDS:
            raise ValueError(f"it holds an unknown kind of model, {description['kind']!r}; upgrade manyhot")
        model = KINDS[description["kind"]]._opened(description["settings"], description["fitted"], arrays)
        model.set_params(threads=description["threads"], progress=description["progress"])
        if description["trials"] is not None:
            model._trials = description["trials"]
        return model
    except (
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        OSError,
        pa.ArrowException,
    ) as error:
        raise ValueError(f"it is damaged: {type(error).__name__}: {error}") from error


def load(path: PathLike) -> Any:
    """Opens a model that `save` wrote. No code in the file is ever run."""
    with Path(path).expanduser().open("rb") as file:
        # The first bytes tell a file of another kind, which may be huge, from a model.
        head = file.read(64)
        data = head + file.read() if b"manyhot" in head or head[8:9] == b"{" else head
    try:
        return from_bytes(data)
    except ValueError as error:
        raise ValueError(f"cannot load '{path}': {error}") from error
