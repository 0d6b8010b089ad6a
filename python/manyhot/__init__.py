"""Encoders, click models and recommenders for event logs whose columns are ids with millions of values."""

import importlib
from types import ModuleType

from manyhot import datasets
from manyhot._base.estimator import load
from manyhot._chain import Chain
from manyhot._core import __version__ as __version__
from manyhot._encode.encoders import (
    BlockEncoder,
    CountEncoder,
    HierarchicalEncoder,
    HistoryEncoder,
    TargetEncoder,
    combinations,
)
from manyhot._encode.holdout import Earlier, Groups
from manyhot._encode.partition import partition
from manyhot._io.files import read
from manyhot._predict.average import Average
from manyhot._predict.effects import BoostedEffects, BoostedEffectsRegressor, Effects, EffectsRegressor
from manyhot._predict.ftrl import FTRL
from manyhot._predict.machines import FFM, FM
from manyhot._predict.regressors import FFMRegressor, FMRegressor, FTRLRegressor
from manyhot._recommend.baselines import ALS, NMF, Popularity
from manyhot._recommend.blend import Blend
from manyhot._recommend.hpf import HPF
from manyhot._recommend.ranker import Neighbors, Ranker
from manyhot._selection.backtest import backtest
from manyhot._selection.choices import evaluate_choices
from manyhot._selection.drift import drift
from manyhot._selection.evaluate import evaluate
from manyhot._selection.importance import importance
from manyhot._selection.split import split_interactions, split_rows
from manyhot._selection.tune import tune

__all__ = [
    "ALS",
    "FFM",
    "FM",
    "FTRL",
    "HPF",
    "NMF",
    "Average",
    "Blend",
    "BlockEncoder",
    "BoostedEffects",
    "BoostedEffectsRegressor",
    "Chain",
    "CountEncoder",
    "Earlier",
    "Effects",
    "EffectsRegressor",
    "FFMRegressor",
    "FMRegressor",
    "FTRLRegressor",
    "Groups",
    "HierarchicalEncoder",
    "HistoryEncoder",
    "Neighbors",
    "Popularity",
    "Ranker",
    "TargetEncoder",
    "backtest",
    "combinations",
    "datasets",
    "drift",
    "evaluate",
    "evaluate_choices",
    "importance",
    "load",
    "partition",
    "read",
    "split_interactions",
    "split_rows",
    "tune",
]

# Pickles name a class by its module, so they must name the one that will stay.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__


def __getattr__(name: str) -> ModuleType:
    """Loads the modules that need an extra on first use."""
    if name in ("plot", "ray"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
