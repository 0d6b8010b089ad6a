"""Expectation propagation, one row at a time until it settles; and ridge regression."""

from collections import defaultdict

import numpy as np
from scipy.special import softmax
from scipy.stats import norm

BIAS_VARIANCE = 10.0


def probit(labels):
    """The slope and the curvature of a row's log evidence in the mean of its score."""

    def residual(row, mean, variance):
        scale = (2 * labels[row] - 1) / np.sqrt(1 + variance)
        ratio = norm.pdf(scale * mean) / norm.cdf(scale * mean)
        return ratio * scale, ratio * (ratio + scale * mean) / (1 + variance)

    return residual


def poisson(counts, exposures):
    """Likewise, from the moments of the score on a fine grid."""
    steps = np.linspace(-6, 6, 601)

    def residual(row, mean, variance):
        grid = mean + np.sqrt(variance) * steps
        mass = softmax(counts[row] * grid - exposures[row] * np.exp(grid) - steps**2 / 2)
        centre = mass @ grid
        return (centre - mean) / variance, (1 - mass @ (grid - centre) ** 2 / variance) / variance

    return residual


def ridge(log, precisions, variances, later):
    """Predictions for the `later` table from the column `y`, with a prior variance for each other column."""
    values = {name: np.unique(log[name]) for name in variances}

    def one_hot(table):
        columns = [table[name].to_numpy()[:, None] == values[name] for name in variances]
        return np.column_stack([np.ones(len(table)), *columns])

    penalties = np.concatenate(
        [[0], *(np.full(len(values[name]), 1 / variances[name]) for name in variances)]
    )
    weighted = one_hot(log).T * precisions
    return one_hot(later) @ np.linalg.solve(
        weighted @ one_hot(log) + np.diag(penalties), weighted @ log["y"].to_numpy()
    )


def scores(rows, residual, variances, later, passes=8):
    """The mean and the variance of the score of each `later` row.

    A row is a dict, and `variances` has the prior variance of each block, a tuple of columns.
    """
    variances = {(): BIAS_VARIANCE} | variances
    # The precision and the shift of each group, and of each row's message to it.
    sites = defaultdict(lambda: np.zeros(2))
    messages = defaultdict(lambda: np.zeros(2))

    def groups(row):
        return [(block, *(row[column] for column in block)) for block in variances]

    def belief(group):
        precision, shift = sites[group]
        variance = 1 / (precision + 1 / variances[group[0]])
        return shift * variance, variance

    for _ in range(passes):
        for number, row in enumerate(rows):
            for group in groups(row):
                sites[group] -= messages[number, group]
            beliefs = [belief(group) for group in groups(row)]
            slope, curvature = residual(number, *np.sum(beliefs, axis=0))
            for group, (own_mean, own_variance) in zip(groups(row), beliefs, strict=True):
                message = np.array([curvature, slope + curvature * own_mean]) / (1 - curvature * own_variance)
                messages[number, group] = message
                sites[group] += message
    return np.array([np.sum([belief(group) for group in groups(row)], axis=0) for row in later]).T
