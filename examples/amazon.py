"""Encoders over single columns, pairs and triples, feeding boosted trees, on the Amazon access set.

python examples/amazon.py train.csv
"""

import sys

import manyhot as mh
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline


def main(path: str) -> float:
    X = mh.read(path).to_pandas()
    y, tested = X.pop("ACTION"), np.arange(len(X)) % 5 == 4
    encoder = mh.BlockEncoder(mh.combinations(list(X), 1, 2, 3), holdout=20)
    trees = HistGradientBoostingClassifier(learning_rate=0.03, max_iter=300, max_features=0.1, random_state=0)
    chances = make_pipeline(encoder, trees).fit(X[~tested], y[~tested]).predict_proba(X[tested])[:, 1]
    auc = roc_auc_score(y[tested], chances)
    print(f"log loss {log_loss(y[tested], chances):.4f}, AUC {auc:.3f}")
    return auc


if __name__ == "__main__":
    main(sys.argv[1])
