"""The models that a command may be given."""

from typing import TypeAlias

import manyhot as mh
from manyhot._encode.base import Encoder
from manyhot._predict.predictor import Predictor
from manyhot._recommend.base import Recommender

Model: TypeAlias = Predictor | Encoder | Recommender


def load(path: str, **params: object) -> Model:
    model = mh.load(path).set_params(**params)
    assert isinstance(model, Model)
    return model


def later_exposure(model: Model) -> str | None:
    """The column that `train --from` was last given. It stands in for that of the first fit."""
    name = (model._flags or {}).get("exposure")
    return name if isinstance(name, str) else None
