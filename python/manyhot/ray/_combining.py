"""Combining what several workers learned from one common state.

Adding their steps is right for a rare weight, which each worker barely moves. Averaging is right for
a common one, which each moves all the way. AdaGrad's sums tell which it is: as each grows from n0 to n,
a value's weights together close about 1 - exp(-k * 2 * rate * sum(sqrt(n) - sqrt(n0))) of the gap to its
best score. So the summed steps are scaled to what one pass over all the rows would have closed.
"""

from typing import NamedTuple

import numpy as np

from manyhot._base.archive import Array, Arrays, Json

# The k above: about how many values of a row close the same gap together.
_CROWDING = 4.0


class Coordinates(NamedTuple):
    """Some of a model's weights, by sorted index, with their sums of squared gradients."""

    indices: Array
    weights: Array
    squares: Array

    def at(self, index: Array) -> tuple[Array, Array]:
        """Those that are not here are still 0."""
        places = np.searchsorted(self.indices, index)
        found = np.append(self.indices, -1)[places] == index
        return np.append(self.weights, 0)[places] * found, np.append(self.squares, 0)[places] * found


class View:
    """A saved state as coordinates, and back."""

    def __init__(self, layout: Json) -> None:
        self._ftrl = layout["family"].get("ftrl")
        self.rate = self._ftrl["alpha"] if self._ftrl else layout["family"]["machine"]["learning_rate"]

    def width(self, state: Arrays) -> int:
        """The weights of one value."""
        return 1 if self._ftrl else len(state["field.0.weights"]) // (len(state["field.0.keys"]) + 1)

    def _divisor(self, squares: Array) -> Array:
        return np.maximum((self._ftrl["beta"] + np.sqrt(squares)) / self.rate + self._ftrl["l2"], 1e-12)

    def read(self, state: Arrays) -> Coordinates:
        if self._ftrl:
            # The weight before l1 takes its share, so that evidence below l1 is kept.
            return Coordinates(
                state["slots"].astype(np.int64), -state["z"] / self._divisor(state["n"]), state["n"]
            )
        weights, squares = (
            np.concatenate(
                [
                    *(state[name] for name in sorted(state) if name.endswith(part)),
                    state["bias"][place : place + 1],
                ]
            )
            for place, part in enumerate((".weights", ".squares"))
        )
        return Coordinates(np.arange(len(weights)), weights, squares)

    def write(self, state: Arrays, new: Coordinates) -> Arrays:
        weights, squares = new.weights.astype(np.float32), new.squares.astype(np.float32)
        if self._ftrl:
            return state | {
                "slots": new.indices.astype(np.uint32),
                "z": -weights * self._divisor(squares),
                "n": squares,
            }
        written, start = {"bias": np.array([weights[-1], squares[-1]])}, 0
        for name in (name for name in sorted(state) if name.endswith(".weights")):
            end = start + len(state[name])
            written |= {name: weights[start:end], name.replace(".weights", ".squares"): squares[start:end]}
            start = end
        return state | written


def steps(before: Coordinates, after: Coordinates) -> Coordinates:
    """The changes, where there are any."""
    weights, squares = before.at(after.indices)
    moved = (after.weights != weights) | (after.squares != squares)
    return Coordinates(
        after.indices[moved],
        *(
            (new - old)[moved].astype(np.float32)
            for new, old in zip(after[1:], (weights, squares), strict=True)
        ),
    )


def combined(start: Coordinates, parts: list[Coordinates], rate: float, width: int) -> Coordinates:
    """`width` consecutive coordinates belong to one value."""
    index = np.sort(np.concatenate([start.indices, *(part.indices for part in parts)]), kind="stable")
    index = index[np.diff(index, prepend=-1) > 0]
    weights, squares = (values.astype(np.float64) for values in start.at(index))
    value_of = np.arange(len(index)) // width

    def closed(places: Array | slice, added: Array) -> Array:
        growth = np.sqrt(squares[places] + added) - np.sqrt(squares[places])
        return -np.expm1(
            -_CROWDING * 2 * rate * np.bincount(value_of[places], growth, len(index) // width + 1)
        )

    (step, added), apart = np.zeros((2, len(index))), np.zeros(len(index) // width + 1)
    for part in parts:
        places = np.searchsorted(index, part.indices)
        step[places] += part.weights
        added[places] += part.squares
        apart += closed(places, part.squares)
    scale = np.divide(closed(slice(None), added), apart, out=np.ones(len(apart)), where=apart > 0)
    return Coordinates(index, weights + scale[value_of] * step, squares + added)
