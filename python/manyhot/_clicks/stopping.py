"""The record of the epochs, and when to stop."""

import numbers
from typing import Any

from manyhot._base import checks
from manyhot._base.archive import Json
from manyhot._io.frames import is_paths

METRICS = ("log_loss", "auc")
AUTO_SHARE = 0.1
# With fewer rows a tenth says nothing, and is better learned from.
MIN_ROWS_TO_HOLD = 200


def split_validation(validation: Any, auto_share: float) -> tuple[float, tuple[Any, ...] | None]:
    """The share of the rows to hold out, or else the X, and perhaps y and weights, to validate on."""
    if validation is None:
        return 0.0, None
    if isinstance(validation, str) and validation == "auto":
        return auto_share, None
    if isinstance(validation, numbers.Real):
        return checks.share("validation", validation), None
    is_pair = isinstance(validation, tuple) and len(validation) in (2, 3)
    # (path, "click") is a pair; a tuple of paths is told by its last item naming a file.
    return 0.0, validation if is_pair and not (is_paths(validation) and "." in str(validation[1])) else (
        validation,
    )


def mean(total: float, weight: float) -> float | None:
    return total / weight if weight > 0 else None


class Stopper:
    def __init__(self, settings: Json) -> None:
        self._by_auc, self._patience = settings["metric"] == "auc", settings["patience"]
        self.history: list[Json] = []
        self.best_epoch: int | None = None
        self._best = float("inf")

    def record(self, train: tuple[float, float], validation: tuple[float, float, float | None]) -> bool:
        """Notes an epoch's sums of loss and of weight, and tells whether it is the best so far."""
        loss, auc = mean(*validation[:2]), validation[2]
        if not train[1] > 0:
            raise ValueError(
                "no row is left to train on: every weight is zero, or all were held out or sampled away"
            )
        self.history.append(
            {
                "epoch": len(self.history) + 1,
                "train_loss": mean(*train),
                "validation_loss": loss,
                "validation_auc": auc,
            }
        )
        if loss is None:
            return False
        if self._by_auc and auc is None:
            raise ValueError("the validation rows have one class, so they have no AUC; use metric='log_loss'")
        badness = -auc if self._by_auc and auc is not None else loss
        if badness >= self._best:
            return False
        self._best, self.best_epoch = badness, len(self.history)
        return True

    def is_done(self) -> bool:
        return self.best_epoch is not None and len(self.history) - self.best_epoch >= self._patience
