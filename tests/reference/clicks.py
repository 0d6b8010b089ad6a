"""A row is a list of features (field, value, x)."""

import itertools
import math
from collections import defaultdict

import numpy as np


def sigmoid(score):
    return 1 / (1 + math.exp(-max(-35, min(35, score))))


class Clicks:
    def mean(self, raw):
        return sigmoid(raw)

    def error(self, raw, label):
        return sigmoid(raw) - label


class Values:
    """The squared or the Poisson loss, at the scale of the labels."""

    def __init__(self, loss, labels, weights):
        self.loss, self.center = loss, np.average(labels, weights=weights)
        self.spread = np.average((labels - self.center) ** 2, weights=weights) ** 0.5

    def mean(self, raw):
        return self.center + self.spread * raw if self.loss == "squared" else self.center * math.exp(raw)

    def error(self, raw, label):
        return (self.mean(raw) - label) / self.spread


class FTRL:
    objective = Clicks()

    def __init__(self, alpha=0.1, beta=1.0, l1=1.0, l2=1.0, crosses=()):
        self.alpha, self.beta, self.l1, self.l2, self.crosses = alpha, beta, l1, l2, crosses
        self.z, self.n = defaultdict(float), defaultdict(float)

    def weight(self, slot):
        z, n = self.z[slot], self.n[slot]
        if abs(z) <= self.l1:
            return 0.0
        return -(z - math.copysign(self.l1, z)) / ((self.beta + math.sqrt(n)) / self.alpha + self.l2)

    def slots(self, row):
        slots = [("bias", 1.0)] + [((field, value), x) for field, value, x in row]
        for cross in self.crosses:
            for parts in itertools.product(*([part for part in row if part[0] == at] for at in cross)):
                slots.append((tuple(part[:2] for part in parts), math.prod(part[2] for part in parts)))
        return slots

    def score(self, row):
        return sum(self.weight(slot) * x for slot, x in self.slots(row))

    def learn(self, row, label, weight=1.0):
        """Returns the probability before the update."""
        raw = self.score(row)
        for slot, x in self.slots(row) if label is not None else ():
            gradient, n = weight * self.objective.error(raw, label) * x, self.n[slot]
            self.z[slot] += gradient - self.weight(slot) * ((n + gradient**2) ** 0.5 - n**0.5) / self.alpha
            self.n[slot] += gradient**2
        return self.objective.mean(raw)


class Machine:
    """`weights` has, for each (field, value), its vectors and then its linear weight."""

    objective = Clicks()

    def __init__(self, weights, fields, factors, learning_rate, l2):
        self.weights, self.fields, self.factors = weights, fields, factors
        self.rate, self.l2 = learning_rate, l2
        self.squares = {feature: np.ones(len(values)) for feature, values in weights.items()}
        self.bias, self.bias_squares = 0.0, 1.0

    def learn(self, row, label, weight=1.0):
        error = weight * self.objective.error(self.score(row), label)
        gradients = [
            (feature, self.damping * (error * slope + self.l2 * touched * self.weights[feature]))
            for feature, slope, touched in self.slopes(row)
        ]
        for feature, gradient in gradients:
            self.squares[feature] += gradient**2
            self.weights[feature] -= self.rate * gradient / np.sqrt(self.squares[feature])
        self.bias_squares += error**2
        self.bias -= self.rate * error / math.sqrt(self.bias_squares)


class FM(Machine):
    @property
    def damping(self):
        return np.append(np.full(self.factors, self.fields**-0.5), 1)

    def score(self, row):
        pairs = sum(
            self.weights[a[:2]][:-1] @ self.weights[b[:2]][:-1] * a[2] * b[2]
            for a, b in itertools.combinations(row, 2)
        )
        return self.bias + pairs + sum(self.weights[a[:2]][-1] * a[2] for a in row)

    def slopes(self, row):
        for a in row:
            others = sum((self.weights[b[:2]][:-1] * b[2] for b in row if b is not a), np.zeros(self.factors))
            yield a[:2], np.append(others, 1) * a[2], 1


class FFM(Machine):
    damping = 1

    @property
    def linear_scale(self):
        return min(1, 2 / math.sqrt(self.fields))

    def block(self, field, other):
        start = (other - (other > field)) * self.factors
        return slice(start, start + self.factors)

    def vector(self, feature, other):
        return self.weights[feature[:2]][self.block(feature[0], other[0])]

    def score(self, row):
        pairs = sum(
            self.vector(a, b) @ self.vector(b, a) * a[2] * b[2]
            for a, b in itertools.combinations(row, 2)
            if a[0] != b[0]
        )
        linear = sum(self.weights[a[:2]][-1] * a[2] for a in row)
        return self.bias + 2 / self.fields * pairs + self.linear_scale * linear

    def slopes(self, row):
        for a in row:
            slope, touched = np.zeros((2, len(self.weights[a[:2]])))
            slope[-1], touched[-1] = self.linear_scale * a[2], 1
            for b in (b for b in row if b[0] != a[0]):
                slope[self.block(a[0], b[0])] += 2 / self.fields * self.vector(b, a) * a[2] * b[2]
                touched[self.block(a[0], b[0])] = 1
            yield a[:2], slope, touched
