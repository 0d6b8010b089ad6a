"""ALS, NMF and popularity."""

from manyhot._base.types import Duration
from manyhot._recommend.base import Recommender


class ALS(Recommender, kind="ALS"):
    """Gaussian factorization with confidence weights, by alternating least squares.

    Each pair is a 1 with the confidence 1 + `alpha`·y, and every other cell a 0 with the confidence 1.
    `counts`, `scale` and the arguments after them are as in `HPF`.

    Args:
        factors: The length of each vector.
        alpha: How much more a pair counts than an empty cell; 0 is unweighted factorization.
        l2: Shrinks the factors. "auto" grows with the confidence and the number of pairs; `l2_` tells it.
        iterations: Rounds of three conjugate-gradient steps for every user and item.
    """

    def __init__(
        self,
        factors: int = 64,
        alpha: float = 2.0,
        l2: float | str = "auto",
        iterations: int = 15,
        counts: str = "log",
        scale: float = 1.0,
        *,
        half_life: Duration | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.factors = factors
        self.alpha = alpha
        self.l2 = l2
        self.iterations = iterations
        self.counts = counts
        self.scale = scale
        self.half_life = half_life
        self.seed = seed
        self.threads = threads
        self.progress = progress

    @property
    def l2_(self) -> float:
        """The `l2` that the fit used."""
        return self._fitted.summary()["scorer"]["l2"]


class NMF(Recommender, kind="NMF"):
    """Non-negative matrix factorization under the KL loss: Poisson factorization with no prior.

    Its arguments are as in `HPF`.
    """

    def __init__(
        self,
        factors: int = 100,
        iterations: int = 100,
        counts: str = "auto",
        scale: float = 1.0,
        *,
        half_life: Duration | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.factors = factors
        self.iterations = iterations
        self.counts = counts
        self.scale = scale
        self.half_life = half_life
        self.seed = seed
        self.threads = threads
        self.progress = progress


class Popularity(Recommender, kind="Popularity"):
    """Ranks items by their number of users or their summed values, alike for everyone: the baseline to beat.

    Args:
        counts: What each user adds to an item: 1 if "binary", their summed values if "raw", or
            log2(1 + that) if "log". "auto" is "raw" if `fit` is given `value`, and else "binary".
        half_life: As in `HPF`. With it, the items that sell now come first.
    """

    def __init__(
        self,
        *,
        counts: str = "auto",
        half_life: Duration | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.counts = counts
        self.half_life = half_life
        self.seed = seed
        self.threads = threads
        self.progress = progress
