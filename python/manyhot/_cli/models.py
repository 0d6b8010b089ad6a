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
