"""One recipe for any small table of ids: boosted trees on encoded blocks, stacked with the click models.

python examples/recipe.py train.csv test.csv LABEL
"""

import sys

import manyhot as mh
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.optimize import minimize
from scipy.special import expit, log_expit
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline

# Nine columns have 120 pairs and triples, and the trees' time grows with them.
CROSSED_COLUMNS = 9


def boosted_trees() -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(
        learning_rate=0.05,
        max_iter=180,
        max_leaf_nodes=8,
        l2_regularization=10,
        max_features=0.1,
        max_bins=63,
        early_stopping=False,
        random_state=0,
    )


def members(X: pd.DataFrame, y: np.ndarray) -> list:
    crosses = mh.combinations(list(X.nunique().nlargest(CROSSED_COLUMNS).index), 2, 3)
    return [
        make_pipeline(mh.BlockEncoder(holdout=20), boosted_trees()),
        make_pipeline(mh.BlockEncoder([*X, *crosses], smoothing=2, holdout=20), boosted_trees()),
        mh.tune(mh.FTRL(bits=20), X, y),
        mh.tune(mh.FTRL(bits=22, interactions="pairs"), X, y, trials=10),
        mh.FM(),
        mh.FFM(),
    ]


def stacking_weights(logits: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The weights, none negative, under which the summed logits have the least log loss."""
    margins, count = logits * np.where(y, 1, -1)[:, None], logits.shape[1]
    start, bounds = np.full(count, 1 / count), [(0, None)] * count
    return minimize(lambda weights: -log_expit(margins @ weights).sum(), start, bounds=bounds).x


def predict(train: pa.Table, test: pa.Table, label: str) -> np.ndarray:
    """The test rows' probabilities of the second class."""
    X = train.to_pandas()
    y, later = np.unique(X.pop(label), return_inverse=True)[1], test.to_pandas()[list(X)]
    models, folds = members(X, y), KFold(3, shuffle=True, random_state=0)
    held_out = [cross_val_predict(model, X, y, cv=folds, method="decision_function") for model in models]
    logits = [clone(model).fit(X, y).decision_function(later) for model in models]
    return expit(np.column_stack(logits) @ stacking_weights(np.column_stack(held_out), y))


if __name__ == "__main__":
    train_path, test_path, label_column = sys.argv[1:]
    np.savetxt(sys.stdout, predict(mh.read(train_path), mh.read(test_path), label_column), fmt="%.6f")
