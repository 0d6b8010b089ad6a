"""Scoring a Dataset. The results are lazy, as Ray's own transformations are."""

import functools
from collections.abc import Callable, Iterator, Sequence
from types import UnionType
from typing import Any

import pyarrow as pa
import ray

from manyhot._base import checks
from manyhot._base.estimator import from_bytes
from manyhot._encode.base import Encoder
from manyhot._predict import answers
from manyhot._predict.classifier import Classifier
from manyhot._predict.predictor import Predictor
from manyhot._recommend.base import Recommender
from manyhot._recommend.interactions import roles_of
from manyhot._recommend.rules import ItemRule
from manyhot.ray._cluster import connect
from manyhot.ray._shards import ClusterData, as_files, header_of, in_order

# Enough to be worth a task, and few enough to spread a model's users over a cluster.
_USERS_IN_A_BLOCK = 1 << 14


@functools.lru_cache(maxsize=1)
def _model(reference: ray.ObjectRef) -> Any:
    """Loads a model once in each worker process. Ray gives every task one CPU."""
    return from_bytes(ray.get(reference)).set_params(threads=1, progress=False)


def _shared(model: Predictor | Encoder | Recommender, kind: type | UnionType, what: str) -> ray.ObjectRef:
    if not isinstance(model, kind):
        raise TypeError(f"expected {what}, not {model!r}")
    data = model._to_bytes(compact=True)
    connect()
    return ray.put(data)


def _mapped(
    data: ClusterData, used: list[str], keep: Sequence[str], work: Callable[[pa.Table], pa.Table]
) -> ray.data.Dataset:
    files = as_files(data)
    header = files or header_of(data)
    found = header.resolve_all(used)
    kept = list(map(header.resolve, checks.optional_names("keep", keep)))

    def scored(features: pa.Table, original: pa.Table) -> pa.Table:
        result = work(features.select(found).rename_columns(used))
        return pa.table([*original.select(kept).columns, *result.columns], kept + result.column_names)

    if files is None:
        return in_order(data).map_batches(
            lambda table: scored(
                header.selected(table, found), header.selected(table, kept) if header.fields else table
            ),
            batch_format="pyarrow",
            batch_size=None,
        )
    parts = files.with_empty_records().one_by_one()

    def read(numbers: pa.Table) -> Iterator[pa.Table]:
        for part in (parts[number] for number in numbers.column(0).to_pylist()):
            for table, _ in part.verbatim(list(dict.fromkeys(found + kept))):
                yield scored(part.as_meant(table.select(found)), table)

    numbers = ray.data.range(len(parts), override_num_blocks=len(parts))
    return in_order(numbers).map_batches(read, batch_format="pyarrow", batch_size=None)


def _columns_read(model: Predictor | Recommender, exposure: str | None) -> list[str]:
    if isinstance(model, Predictor):
        answers.check_exposure(model, exposure)
        used = model._fitted.inputs.used
        return used if exposure is None or exposure in used else [*used, exposure]
    if exposure is not None:
        raise TypeError(f"{type(model).__name__} makes no use of exposure; leave it out")
    return list(map(str, roles_of(model._fitted)[:2]))


def predict_proba(model: Classifier, data: ClusterData, *, keep: Sequence[str] = ()) -> ray.data.Dataset:
    """A Dataset of the columns in `keep` and the positive class's `probability`, for a Dataset or files.

    With more than two classes there is a column like `probability:cat` for each.
    """
    shared = _shared(model, Classifier, "a classifier")
    used = model._fitted.inputs.used
    return _mapped(data, used, keep, lambda table: answers.probabilities(_model(shared), table))


def predict(
    model: Predictor | Recommender,
    data: ClusterData,
    *,
    exposure: str | None = None,
    keep: Sequence[str] = (),
) -> ray.data.Dataset:
    """A Dataset of the columns in `keep` and the `prediction` that the model's own `predict` gives.

    Under Poisson loss, `exposure` names a column. Without it the predictions are rates.
    """
    shared = _shared(model, Predictor | Recommender, "a model that predicts")
    used = _columns_read(model, exposure)
    exposed = {} if exposure is None else {"exposure": exposure}
    return _mapped(
        data, used, keep, lambda table: pa.table({"prediction": _model(shared).predict(table, **exposed)})
    )


def predict_quantiles(
    model: Predictor,
    data: ClusterData,
    levels: Sequence[float],
    *,
    exposure: str | None = None,
    keep: Sequence[str] = (),
) -> ray.data.Dataset:
    """A Dataset of the columns in `keep` and one like `quantile:0.9` for each level; see `predict`."""
    shared = _shared(model, Predictor, "an effects regressor")
    # What the model refuses is refused now, and not by a task.
    answers.quantiles(model, pa.table(dict.fromkeys(model._fitted.inputs.used, pa.nulls(1))), levels, None)
    used = _columns_read(model, exposure)
    return _mapped(data, used, keep, lambda table: answers.quantiles(_model(shared), table, levels, exposure))


def transform(encoder: Encoder, data: ClusterData, *, keep: Sequence[str] = ()) -> ray.data.Dataset:
    """A Dataset of the columns in `keep` and the encoder's features, for a Dataset or files."""
    shared = _shared(encoder, Encoder, "an encoder")
    return _mapped(data, encoder._fitted.inputs.used, keep, lambda table: _model(shared).transform(table))


def recommend(
    model: Recommender,
    n: int = 10,
    include_seen: bool = False,
    allow: ItemRule | None = None,
    deny: ItemRule | None = None,
) -> ray.data.Dataset:
    """A Dataset of what the model's own `recommend` gives for all its users."""
    shared = _shared(model, Recommender, "a recommender")
    users = model._fitted.data.users
    model.recommend(users.values()[:1], n, include_seen, allow, deny)

    def ranked(numbers: pa.Table) -> pa.Table:
        loaded = _model(shared)
        return loaded.recommend(
            loaded._fitted.data.users.values().take(numbers.column(0)), n, include_seen, allow, deny
        )

    numbers = ray.data.range(len(users), override_num_blocks=len(users) // _USERS_IN_A_BLOCK + 1)
    return in_order(numbers).map_batches(ranked, batch_format="pyarrow", batch_size=None)
