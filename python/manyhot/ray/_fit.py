"""Fitting any model on a cluster."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import ray

from manyhot._base import checks
from manyhot._base.estimator import Estimator
from manyhot._base.types import Ids, PathLike, TableLike
from manyhot._base.writing import check_target
from manyhot._encode import holdout as holdouts
from manyhot._encode.base import Encoder
from manyhot._encode.encoders import HistoryEncoder
from manyhot._predict.base import SinglePredictor
from manyhot._predict.effects import BlockModel
from manyhot._predict.validation import choice_of
from manyhot._recommend.base import Recommender
from manyhot._recommend.hpf import HPF
from manyhot._recommend.interactions import PAIR_ROLES, Aims, Features, Roles
from manyhot._recommend.ranker import Ranker
from manyhot.ray import _encoders, _predict, _recommend, _shards
from manyhot.ray._cluster import Cluster, own_errors
from manyhot.ray._mixing import mixed
from manyhot.ray._shards import ClusterData

Model = TypeVar("Model", bound=Recommender | Encoder | SinglePredictor)

_NEEDS_ONE_MACHINE = {
    "Chain": "its encoders must finish first; use manyhot.ray.fit_transform, and fit the model on the result",
    **dict.fromkeys(["Average", "Blend"], "fit each of its models, and pass them to it fitted"),
    **dict.fromkeys(["NMF", "Popularity"], "it needs all the pairs in one place; call its own fit"),
}


def _why_not_on_a_cluster(model: object) -> str | None:
    if not isinstance(model, Estimator):
        return "it is no model of manyhot"
    if isinstance(model, BlockModel) and model.time is not None:
        return "with time= it learns its rows one after another; call its own fit, which streams files"
    return _NEEDS_ONE_MACHINE.get(model._kind)


def _check_names(**given: object) -> None:
    for name, value in given.items():
        if value is not None and not isinstance(value, str):
            raise TypeError(f"on a cluster, {name} must be the name of a column")


def _arguments_of(model: Recommender | Encoder | SinglePredictor) -> set[str]:
    if isinstance(model, Ranker):
        return {*Roles._fields, *Aims._fields, "item_features", "user_features"}
    if isinstance(model, Recommender):
        return {*PAIR_ROLES, "checkpoint"} if isinstance(model, HPF) else {*PAIR_ROLES}
    if isinstance(model, Encoder):
        return {"y", "sample_weight"}
    return {*_predict.TargetNames._fields, "validation", "checkpoint"}


def _refuse_unused(model: Recommender | Encoder | SinglePredictor, **given: object) -> None:
    used = _arguments_of(model)
    if unused := [name for name, value in given.items() if value is not None and name not in used]:
        weighs = isinstance(model, Recommender) and "sample_weight" in unused
        cure = "name the weight of each event in value=" if weighs else "leave it out"
        raise TypeError(f"{type(model).__name__} makes no use of {', '.join(unused)}; {cure}")


def fit(
    model: Model,
    data: ClusterData,
    y: str | None = None,
    *,
    user: str | None = None,
    item: str | None = None,
    value: str | None = None,
    time: str | None = None,
    session: str | None = None,
    kind: str | None = None,
    wanted: Ids | None = None,
    unwanted: Ids | None = None,
    item_features: TableLike | None = None,
    user_features: TableLike | None = None,
    sample_weight: str | None = None,
    exposure: str | None = None,
    validation: ClusterData | float | None = "auto",
    workers: int | None = None,
    address: str | None = None,
    checkpoint: PathLike | None = None,
) -> Model:
    """Fits `model` on a cluster and returns it: an ordinary model, which needs Ray no more.

    HPF, ALS and the encoders give what one machine would. The others are close to it, not equal.
    Workers that die are replaced, and the run goes on from its last round.

    Args:
        model: `Ranker`, `Neighbors`, `HPF`, `ALS`, an encoder, or a single click model or regressor with
            no `time`.
        data: A Ray Dataset, or files that every node can read.
        y: The label's column; likewise `sample_weight`, and under Poisson loss `exposure`.
        user: This and the arguments up to `user_features` are those of a recommender's own `fit`.
        validation: For a click model: "auto", None, a share of the rows, files or a Dataset.
        workers: By default one for each node. They share the cluster's CPUs, unless `model.threads` is set.
        address: The cluster, if Ray is not yet connected. Without one, Ray starts on this machine.
        checkpoint: A file to write after each round of HPF or a click model, to resume from if it
            exists, and to remove at the end.
    """
    if (reason := _why_not_on_a_cluster(model)) is not None:
        raise TypeError(f"a cluster cannot fit {model!r}: {reason}")
    model._settings()
    targets = _predict.TargetNames(y, sample_weight, exposure)
    names = targets._asdict() | dict(
        zip(Roles._fields, (user, item, value, time, session, kind), strict=True)
    )
    _check_names(**names)
    is_default = isinstance(validation, str) and validation == "auto"
    _refuse_unused(
        model,
        **names,
        wanted=wanted,
        unwanted=unwanted,
        item_features=item_features,
        user_features=user_features,
        validation=None if is_default else validation,
        checkpoint=checkpoint,
    )
    checkpoint = None if checkpoint is None else Path(checkpoint).expanduser()
    check_target(checkpoint)
    roles = Roles().changed(user, item, value, time, session, kind)
    aims = Aims(wanted, unwanted).checked(roles)
    cluster = Cluster(workers, model.threads, address)
    with (
        own_errors(),
        model._running(
            "fit on Ray", unit="rounds" if isinstance(model, SinglePredictor) else "iterations"
        ) as bar,
    ):
        if isinstance(model, Recommender):
            features = Features(user_features, item_features)
            return model._swap_in(
                _recommend.fit(model, data, roles, aims, features, cluster, checkpoint, bar)
            )
        table = _shards.load(_shards.opened(data), cluster)
        if isinstance(model, Encoder):
            _, fitted = _encoders.fit(model, table, y, sample_weight, cluster)
            return model._swap_in(fitted._fitted)
        table = mixed(table, y, model, cluster)
        choice = choice_of(validation)
        held = _shards.load(_shards.opened(validation), cluster, beside=table) if choice == "given" else None
        return model._swap_in(_predict.fit(model, table, targets, choice, held, cluster, checkpoint, bar))


def fit_transform(
    encoder: Encoder,
    data: ClusterData,
    y: str | None = None,
    *,
    sample_weight: str | None = None,
    keep: Sequence[str] = (),
    workers: int | None = None,
    address: str | None = None,
) -> ray.data.Dataset:
    """Fits `encoder`, and returns a Dataset of the same leak-free features as its own `fit_transform`.

    The columns in `keep` come first, as they are. The other arguments are those of `fit`.
    """
    if not isinstance(encoder, Encoder):
        raise TypeError(f"fit_transform takes an encoder, not {encoder!r}")
    if isinstance(encoder, HistoryEncoder) or getattr(encoder.holdout, "counts", False):
        raise ValueError(
            "counts of earlier rows need all the rows in one place; use the encoder's own fit_transform"
        )
    if isinstance(encoder.holdout, holdouts.Splitter):
        raise ValueError(
            "a splitter needs all the rows in one place; use a number of folds, Earlier or Groups"
        )
    encoder._settings()
    _check_names(y=y, sample_weight=sample_weight)
    cluster = Cluster(workers, encoder.threads, address)
    with own_errors():
        table = _shards.load(_shards.opened(data), cluster)
        kept = list(map(table.resolve, checks.optional_names("keep", keep)))
        task, fitted = _encoders.fit(encoder, table, y, sample_weight, cluster)
        features = _encoders.fit_transform(task, fitted, table, kept, cluster)
    encoder._swap_in(fitted._fitted)
    return _shards.in_order(features)
