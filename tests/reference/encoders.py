import math
from collections import defaultdict


def partition(keys):
    numbers = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


def _mean(rows, labels, weights):
    return sum(weights[row] * labels[row] for row in rows) / sum(weights[row] for row in rows)


def _variance(rows, labels, weights):
    mean = _mean(rows, labels, weights)
    return _mean(rows, [(label - mean) ** 2 for label in labels], weights)


def _groups(keys, rows):
    groups = defaultdict(list)
    for row in rows:
        groups[keys[row]].append(row)
    return groups


def counts(keys, asked):
    groups = _groups(keys, range(len(keys)))
    return [len(groups[key]) for key in asked]


def uniques(keys, within, asked):
    groups = _groups(keys, range(len(keys)))
    return [len({within[row] for row in groups[key]}) for key in asked]


def smoothed_mean(key, keys, labels, weights, rows, smoothing):
    """The likelihood of `key`, from `rows` alone. An event has the mean weight."""
    prior, group = _mean(rows, labels, weights), _groups(keys, rows)[key]
    if not group:
        return prior
    if smoothing == "auto":
        smoothing = _variance(group, labels, weights) / _variance(rows, labels, weights)
    size = sum(weights[row] for row in group) * len(rows) / sum(weights[row] for row in rows)
    return (size * _mean(group, labels, weights) + smoothing * prior) / (size + smoothing)


def hierarchy(key, keys, labels, rows, jumps, midpoint):
    ones = [1] * len(labels)
    estimate = _mean(rows, labels, ones)
    for jump in jumps:
        group = [row for row in rows if keys[row][:jump] == key[:jump]]
        if group:
            trust = 1 / (1 + math.exp(midpoint - len(group)))
            estimate = (1 - trust) * estimate + trust * _mean(group, labels, ones)
    return estimate


def history(keys, times, labels, weights, window, delay, smoothing):
    """For each row: its count, its mean, and the time since its group's last row."""
    rows = list(zip(keys, times, labels, weights, strict=True))
    features = []
    for key, now, _, _ in rows:
        earlier = [row for row in rows if row[0] == key and row[1] < now]
        within = [row for row in earlier if window is None or row[1] >= now - window]
        everyone, own = ([row for row in some if row[1] < now - delay] for some in (rows, within))
        prior = sum(y * w for *_, y, w in everyone) / sum(w for *_, w in everyone) if everyone else 0.5
        pull = smoothing * (sum(w for *_, w in everyone) / len(everyone) if everyone else 1)
        mean = (sum(y * w for *_, y, w in own) + pull * prior) / (sum(w for *_, w in own) + pull)
        features.append((len(within), mean, now - max((row[1] for row in earlier), default=float("nan"))))
    return features
