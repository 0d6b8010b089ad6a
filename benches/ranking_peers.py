"""The peers of the ranking table, each with 100 factors, and a measure that serves any factors."""

import numpy as np
import pyarrow as pa
from scipy import sparse


def matrix(events: pa.Table) -> tuple[sparse.csr_matrix, np.ndarray, np.ndarray]:
    """A scipy matrix, with its users and items."""
    (users, rows), (items, columns) = (
        np.unique(events[name].to_numpy(), return_inverse=True) for name in ("user", "item")
    )
    return sparse.csr_matrix((events["value"].to_numpy().astype(np.float32), (rows, columns))), users, items


def precision(users: np.ndarray, rankings: list[list], test: pa.Table) -> float:
    """Normalised precision at 20."""
    held = test.group_by("user").aggregate([("item", "list")]).to_pydict()
    held = dict(zip(held["user"], map(set, held["item_list"]), strict=True))
    ranked = ((held[user], top) for user, top in zip(users.tolist(), rankings, strict=True) if user in held)
    return float(np.mean([len(wanted.intersection(top)) / min(20, len(wanted)) for wanted, top in ranked]))


def factor_precision(tastes: np.ndarray, traits: np.ndarray, train: pa.Table, test: pa.Table) -> float:
    (seen, users, items), rankings = matrix(train), []
    for start in range(0, len(users), 1000):
        scores = tastes[start : start + 1000] @ traits.T
        scores[seen[start : start + 1000].nonzero()] = -np.inf
        rankings += items[np.argpartition(-scores, 20)[:, :20]].tolist()
    return precision(users, rankings, test)


def _log_counts(train: pa.Table) -> sparse.csr_matrix:
    """Raw counts would lose every peer several points on Last.fm."""
    return matrix(train)[0].log1p() / np.float32(np.log(2))


def hpfrec_model(iterations: int, threads: int):
    from hpfrec import HPF

    quiet = {"check_every": None, "verbose": False, "produce_dicts": False, "keep_data": False}
    return HPF(
        k=100, stop_crit="maxiter", maxiter=iterations, ncores=threads, reindex=False, random_seed=1, **quiet
    )


def hpfrec(train: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    model = hpfrec_model(60, 2).fit(_log_counts(train).tocoo())
    return model.Theta, model.Beta


def lda(train: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.decomposition import LatentDirichletAllocation

    model = LatentDirichletAllocation(100, n_jobs=2, random_state=0)
    tastes = model.fit_transform(_log_counts(train))
    return tastes, (model.components_ / model.components_.sum(axis=1, keepdims=True)).T


def implicit(train: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(100, random_state=0)
        model.fit(_log_counts(train), show_progress=False)
    return model.user_factors, model.item_factors
