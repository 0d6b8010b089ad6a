"""Training and scoring on a Ray cluster. Needs the extra `ray`."""

from manyhot._base import checks

checks.extra("ray.data", "ray")

from manyhot.ray._fit import fit, fit_transform  # noqa: E402
from manyhot.ray._scoring import predict, predict_proba, predict_quantiles, recommend, transform  # noqa: E402

__all__ = ["fit", "fit_transform", "predict", "predict_proba", "predict_quantiles", "recommend", "transform"]
