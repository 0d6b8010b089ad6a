"""The base of every model: scikit-learn's conventions without importing it, saving and pickling."""

import functools
import inspect
import io
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar, Generic, Self, TypeVar

import pyarrow as pa

from manyhot import _core
from manyhot._base import checks, nesting
from manyhot._base.routing import Routed
from manyhot._base.running import Run, quiet, running
from manyhot._base.types import Params, PathLike, Trial
from manyhot._base.writing import write_atomically

if TYPE_CHECKING:
    from sklearn.utils import Tags

# The fitted model, which lives in Rust.
Core = TypeVar("Core", _core.Predictor, _core.Encoder, _core.Recommender)
KINDS: dict[str, type["Estimator[Any]"]] = {}
# Kept beside the models, since a lock can be neither pickled nor copied.
_TURNS: weakref.WeakKeyDictionary[object, threading.RLock] = weakref.WeakKeyDictionary()


class NotFittedError(ValueError, AttributeError):
    """Stands in for scikit-learn's class of this name while that is not loaded."""


class Estimator(Routed, Generic[Core]):
    seed: int
    threads: int | None
    progress: bool | None
    # `fit` builds one and swaps it in as its last step.
    _state: Core | None = None
    _trials: list[Trial] | None = None
    # How `manyhot train` was told to read its files.
    _flags: dict[str, object] | None = None
    # For a chain: the outputs that its model was given in `binned`, by that parameter's nested name.
    _named_outputs: dict[str, list[str]] | None = None
    # How far a server has taught it. A server that is given it again goes on from there.
    _position: dict[str, object] | None = None
    _kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind is not None:
            cls._kind = kind
            KINDS[kind] = cls

    @classmethod
    @functools.cache
    def _defaults(cls) -> Params:
        return {name: parameter.default for name, parameter in inspect.signature(cls).parameters.items()}

    def _arguments(self) -> dict[str, object]:
        """The parameters that shape a fit."""
        names = KINDS[self._kind]._defaults().keys() - {"threads", "progress"}
        return {name: getattr(self, name) for name in names}

    def _settings(self) -> _core.Settings:
        return _core.Settings(self._kind, self._arguments())

    def _settings_tree(self) -> _core.Settings:
        """Its settings, with those of the models that it is made of."""
        return self._settings()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments by name; with `deep`, those of its parts too, like `model__l2`."""
        own = {name: getattr(self, name) for name in self._defaults()}
        return own | {key: inner for item in own.items() if deep for key, inner in nesting.nested(*item)}

    def set_params(self, **params: object) -> Self:
        """Changes arguments for the next `fit`, by the names of `get_params`."""
        return self._change(params, lambda part, /, **inner: part.set_params(**inner))

    def _change(self, params: Params, change_part: Callable[..., object]) -> Self:
        own: dict[str, object] = {name: params.get(name, getattr(self, name)) for name in self._defaults()}
        known = [*own, *(key for item in own.items() for key, _ in nesting.nested(*item))]
        for name in sorted(params.keys() - known):
            raise ValueError(f"{type(self).__name__} has no parameter {name!r}; it has {known}")
        for name, value in own.items():
            setattr(self, name, nesting.changed(value, nesting.within(name, params), change_part))
        return self

    def _unfitted(self, **changes: object) -> Self:
        """A copy with other arguments. It shares the parts whose arguments stay the same."""
        copy = type(self)(**self.get_params(deep=False))
        return copy._change(changes, lambda part, /, **inner: part._unfitted(**inner))

    def __repr__(self) -> str:
        shown = {name: repr(value) for name, value in self.get_params(deep=False).items()}
        changed = (name for name, default in self._defaults().items() if shown[name] != repr(default))
        texts = (
            f"{name}={shown[name] if len(shown[name]) < 200 else shown[name][:150] + ' ...'}"
            for name in changed
        )
        return f"{type(self).__name__}({', '.join(texts)})"

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def __sklearn_tags__(self) -> "Tags":
        from sklearn.utils import InputTags, Tags, TargetTags

        inputs = InputTags(categorical=True, string=True, allow_nan=True)
        return Tags(estimator_type=None, target_tags=TargetTags(required=False), input_tags=inputs)

    def _not_fitted(self) -> Exception:
        error = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
        return error(f"this {type(self).__name__} is not fitted yet; call fit first")

    @property
    def _fitted(self) -> Core:
        if self._state is None:
            raise self._not_fitted()
        return self._state

    def _swap_in(self, state: Core) -> Self:
        self._state = state
        vars(self).pop("_trials", None)
        vars(self).pop("_position", None)
        return self

    def _turn_to_learn(self) -> threading.RLock:
        """Held by `partial_fit`, so that calls from several threads follow one another."""
        return _TURNS.setdefault(self, threading.RLock())

    def _update(self, state: Any, batches: Iterable[object], run: Run) -> None:
        """Learns in place. The state is set first, so that a signal handler can save it."""
        self._state = state
        try:
            for batch in batches:
                state.update(run, batch)
        finally:
            if not state.rows_seen:
                del self._state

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

    def _members(self) -> Sequence["Estimator[Any]"]:
        """The fitted models that this one is made of."""
        return []

    def _has_history(self) -> bool:
        """Whether a row's answer depends on the rows just before it."""
        return any(member._has_history() for member in self._members())

    def _saved(self) -> _core.Saved:
        metadata: _core.Metadata = {
            "threads": None if self.threads is None else quiet(self.threads).threads,
            "progress": None if self.progress is None else checks.flag("progress", self.progress),
            "trials": self._trials,
            "flags": self._flags,
            "named_outputs": self._named_outputs,
            "position": self._position,
        }
        return _core.Saved(self._fitted, metadata, [member._saved() for member in self._members()])

    @classmethod
    def _opened(cls, saved: _core.Saved) -> Self:
        """The model that a file holds."""
        return cls(**saved.settings())._swap_in(saved.model())

    def _write(self, path: PathLike, compact: bool = False) -> None:
        saved = self._saved()
        write_atomically(path, lambda file: saved.write(file, compact))

    def _to_bytes(self, compact: bool = False) -> bytes:
        file = io.BytesIO()
        self._saved().write(file, compact)
        return file.getvalue()

    def save(self, path: PathLike) -> None:
        """Writes the model for `manyhot.load`. If that fails, a file already there stays whole."""
        self._write(path)

    def __getstate__(self) -> dict[str, object]:
        fitted = {} if self._state is None else {"_state": self._to_bytes()}
        return {**vars(self), **fitted}

    def __setstate__(self, attributes: dict[str, object]) -> None:
        # A pickle lacks the parameters that came after it.
        defaults = {
            name: value for name, value in self._defaults().items() if value is not inspect.Parameter.empty
        }
        vars(self).update(defaults | attributes)
        if isinstance(attributes.get("_state"), bytes):
            loaded = vars(from_bytes(vars(self).pop("_state")))
            vars(self).update({name: value for name, value in loaded.items() if name.startswith("_")})


def opened(saved: _core.Saved) -> Any:
    metadata = saved.metadata()
    model = (
        KINDS[saved.kind]
        ._opened(saved)
        .set_params(threads=metadata["threads"], progress=metadata["progress"])
    )
    if metadata["trials"] is not None:
        model._trials = metadata["trials"]
    if metadata["flags"] is not None:
        model._flags = metadata["flags"]
    if "position" in metadata:
        model._position = metadata["position"]
    return model


def from_bytes(data: bytes) -> Any:
    return opened(_core.Saved.read(quiet(), data))


def _piped(file: BinaryIO) -> bytes:
    # The first bytes tell a stream of another kind, which may be endless, from a model.
    head = file.read(64)
    return head + file.read() if b"manyhot" in head else head


def load(path: PathLike) -> Any:
    """Opens a model that `save` wrote. No code in the file is ever run."""
    location = Path(path).expanduser()
    with location.open("rb") as file:
        try:
            return opened(_core.Saved.read(quiet(), location if location.is_file() else _piped(file)))
        except ValueError as error:
            raise type(error)(f"cannot load '{path}': {error}") from error
