"""Expectation propagation for a probit model, one row at a time, until it settles."""

from collections import defaultdict

import numpy as np
from scipy.stats import norm

BIAS_VARIANCE = 10.0


def scores(rows, labels, variances, later, passes=8):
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
        for number, (row, label) in enumerate(zip(rows, labels, strict=True)):
            for group in groups(row):
                sites[group] -= messages[number, group]
            beliefs = [belief(group) for group in groups(row)]
            mean, variance = np.sum(beliefs, axis=0)
            scale = (2 * label - 1) / np.sqrt(1 + variance)
            ratio = norm.pdf(scale * mean) / norm.cdf(scale * mean)
            slope = ratio * scale
            curvature = ratio * (ratio + scale * mean) / (1 + variance)
            for group, (own_mean, own_variance) in zip(groups(row), beliefs, strict=True):
                message = np.array([curvature, slope + curvature * own_mean]) / (1 - curvature * own_variance)
                messages[number, group] = message
                sites[group] += message
    return np.array([np.sum([belief(group) for group in groups(row)], axis=0) for row in later]).T
