"""How good a click model's predictions are."""

import math

import numpy as np

from manyhot import _core
from manyhot._base.archive import Array, Json
from manyhot._base.running import Run


def summarise(logits: Array, labels: Array, weights: Array, run: Run) -> Json:
    losses = np.logaddexp(0, np.clip(logits, -35, 35) * (1 - 2 * labels))
    loss, rate, predicted = (
        float(np.average(values, weights=weights))
        for values in (losses, labels, _core.probabilities(logits)[1::2])
    )
    both = 0 < rate < 1
    return {
        "log_loss": loss,
        "auc": _core.auc(run, logits, labels, weights.astype(np.float32)),
        "normalized_entropy": loss / -(rate * math.log(rate) + (1 - rate) * math.log1p(-rate))
        if both
        else None,
        "calibration": predicted / rate if rate else None,
        "positive_rate": rate,
        "rows": len(logits),
    }
