"""Everything here works on the dense matrix."""

import numpy as np
from scipy import special, stats


def _mean_log(shape, rate):
    return special.digamma(shape) - np.log(rate)


def _log_splits(q):
    theta, beta = (_mean_log(q[f"{name}_shape"], q[f"{name}_rate"]) for name in ("theta", "beta"))
    return theta[:, None, :] + beta[None, :, :]


def hpf_iteration(y, q, a, a_prime, b_prime, c, c_prime, d_prime, hierarchical):
    factors = q["theta_shape"].shape[1]
    split = y[:, :, None] * special.softmax(_log_splits(q), axis=2)
    activity, popularity = np.full(len(y), 0.3), np.full(y.shape[1], 0.3)
    if hierarchical:
        activity = (a_prime + factors * a) / q["activity_rate"]
        popularity = (c_prime + factors * c) / q["popularity_rate"]
    new = {"theta_shape": a + split.sum(axis=1), "beta_shape": c + split.sum(axis=0)}
    new["theta_rate"] = activity[:, None] + (q["beta_shape"] / q["beta_rate"]).sum(axis=0)
    theta = new["theta_shape"] / new["theta_rate"]
    new["activity_rate"] = a_prime / b_prime + theta.sum(axis=1)
    new["beta_rate"] = popularity[:, None] + theta.sum(axis=0)
    new["popularity_rate"] = c_prime / d_prime + (new["beta_shape"] / new["beta_rate"]).sum(axis=1)
    return new


def _gamma_terms(shape, rate, prior_shape, prior_rate, prior_log_rate):
    """E log p − E log q."""
    expected = prior_shape * prior_log_rate - special.gammaln(prior_shape) - prior_rate * shape / rate
    entropy = stats.gamma(shape, scale=1 / rate).entropy()
    return (expected + (prior_shape - 1) * _mean_log(shape, rate) + entropy).sum()


def hpf_elbo(y, q, a, a_prime, b_prime, c, c_prime, d_prime, hierarchical):
    theta, beta = q["theta_shape"] / q["theta_rate"], q["beta_shape"] / q["beta_rate"]
    bound = (y * special.logsumexp(_log_splits(q), axis=2) - special.gammaln(y + 1) - theta @ beta.T).sum()
    sides = [("theta", "activity", a, a_prime, b_prime), ("beta", "popularity", c, c_prime, d_prime)]
    for name, level, shape, top_shape, top_mean in sides:
        rate, log_rate = 0.3, np.log(0.3)
        if hierarchical:
            top, top_rate = (top_shape + theta.shape[1] * shape, q[f"{level}_rate"]), top_shape / top_mean
            bound += _gamma_terms(*top, top_shape, top_rate, np.log(top_rate))
            rate, log_rate = (top[0] / top[1])[:, None], _mean_log(*top)[:, None]
        bound += _gamma_terms(q[f"{name}_shape"], q[f"{name}_rate"], shape, rate, log_rate)
    return bound


def nmf_half_step(y, own, others):
    return own * ((y / (own @ others.T)) @ others) / others.sum(axis=0)


def als_half_step(y, own, others, alpha, l2, steps=3):
    """Conjugate gradients from `own`, on each row's normal equations."""
    solved = []
    for counts, x in zip(y, own, strict=True):
        confidence = 1 + alpha * counts
        system = others.T * confidence @ others + l2 * np.eye(len(x))
        direction = residual = others.T @ (confidence * (counts > 0)) - system @ x
        for _ in range(min(steps, len(x))):
            length = residual @ residual / (direction @ system @ direction)
            x, later = x + length * direction, residual - length * system @ direction
            direction, residual = later + later @ later / (residual @ residual) * direction, later
        solved.append(x)
    return np.array(solved)


def als_exact_row(counts, others, alpha, l2):
    confidence = 1 + alpha * counts
    system = others.T * confidence @ others + l2 * np.eye(others.shape[1])
    return np.linalg.solve(system, others.T @ (confidence * (counts > 0)))


def _gram_and_penalties(x):
    gram = x.T @ (x / np.sqrt(np.maximum(x.sum(axis=1, keepdims=True), 1)))
    return gram, 3 + np.diag(gram)


def _tilted_scores(x, weights):
    users = np.maximum(x.sum(axis=0), 1)
    return x @ (weights * (users[:, None] / users) ** 0.2)


def neighbor_scores(x, neighbors):
    gram, penalties = _gram_and_penalties(x)
    weights = np.zeros_like(gram)
    for target, entries in enumerate(gram):
        nearest = np.argsort(-entries / np.sqrt(np.diag(gram) + penalties))
        near = [item for item in nearest if item != target and entries[item] > 0][:neighbors]
        weights[near, target] = np.linalg.solve(
            gram[np.ix_(near, near)] + np.diag(penalties[near]), entries[near]
        )
    return _tilted_scores(x, weights)


def ease_scores(x):
    """Steck's closed form, with the same Gram matrix and penalties."""
    gram, penalties = _gram_and_penalties(x)
    inverse = np.linalg.inv(gram + np.diag(penalties))
    return _tilted_scores(x, np.eye(len(gram)) - inverse / np.diag(inverse))
