"""Variational inference for HPF: its iterations, and when to stop."""

import itertools
import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from manyhot import _core
from manyhot._base.archive import Array, Arrays, Json
from manyhot._base.running import Run, advance, silenced
from manyhot._recommend.interactions import Interactions
from manyhot._recommend.state import Previous, to_matrix

HELD_SHARE = 0.01
# The held-out likelihood dips at first, so it is looked at only from here on, and not every time.
FIRST_CHECK, CHECK_EVERY, MAX_ITERATIONS, TOLERANCE = 30, 10, 1000, 1e-6
LAST_ITERATIONS = 10
UPDATE_ITERATIONS = 20
FOLD_IN_ITERATIONS = 50


def priors(settings: Json) -> tuple[str, str]:
    """The users' prior and the items', as the core takes them."""

    def prior(*names: str) -> str:
        values = dict(
            zip(("shape", "activity_shape", "activity_mean"), map(settings.get, names), strict=True)
        )
        return json.dumps(values | {"hierarchical": settings["hierarchical"]})

    return prior("a", "a_prime", "b_prime"), prior("c", "c_prime", "d_prime")


def export_side(side: _core.Gammas, run: Run, prefix: str = "") -> Arrays:
    rows, factors = side.rates()
    return {
        f"{prefix}shapes": side.shapes(run),
        f"{prefix}row_rates": rows,
        f"{prefix}factor_rates": np.array(factors),
    }


def restore_side(prior: str, arrays: Arrays, run: Run, prefix: str = "") -> _core.Gammas:
    factor_rates = arrays[f"{prefix}factor_rates"].tolist()
    shapes = _core.Matrix(run, arrays[f"{prefix}shapes"], len(factor_rates))
    return _core.Gammas(run, prior, shapes, arrays[f"{prefix}row_rates"], factor_rates)


class Posterior(NamedTuple):
    users: _core.Gammas
    items: _core.Gammas

    def matrices(self, run: Run) -> tuple[_core.Matrix, _core.Matrix]:
        return self.users.means(run), self.items.means(run)

    def export(self, run: Run) -> Arrays:
        return export_side(self.users, run, "theta.") | export_side(self.items, run, "beta.")

    def iterate(self, pairs: _core.Pairs, by_item: _core.Pairs, run: Run) -> None:
        # In this order both sides split each count alike, and the items' rates see the new users.
        self.items.update_shapes(run, self.users, by_item)
        self.users.update(run, self.items, pairs)
        self.items.update(run, self.users, None)


def held_out_likelihood(posterior: Posterior, held: _core.Pairs, run: Run) -> float:
    """The sum of the log-likelihoods of the held-out pairs."""
    users, items = posterior.matrices(run)
    observed, expected = users.poisson_terms(run, items, held)
    return observed - expected


def should_stop(history: list[Json], iteration: int, likelihood: float) -> bool:
    """Notes the mean log-likelihood of the held-out pairs, and applies the stopping rule."""
    if iteration < FIRST_CHECK:
        return False
    history.append({"iteration": iteration, "held_out_log_likelihood": likelihood})
    values = [check["held_out_log_likelihood"] for check in history[-3:]]
    flat = len(values) > 1 and abs(values[-1] - values[-2]) < TOLERANCE * abs(values[-2])
    return flat or (len(values) == 3 and values[0] > values[1] > values[2]) or iteration >= MAX_ITERATIONS


def split_for_stopping(
    data: Interactions, pairs: _core.Pairs, seed: int, run: Run
) -> tuple[_core.Pairs, _core.Pairs]:
    """The pairs to learn and those to watch. Where a hundredth is nothing, both are all the pairs."""
    kept, held = pairs.hold_out(run, (data.users.keys, data.items.keys), HELD_SHARE, seed)
    return (kept, held) if len(kept) and len(held) else (pairs, pairs)


def start(settings: Json, side: int, keys: Array, run: Run) -> _core.Gammas:
    # The two sides take different seeds, since a user and an item may have the same id.
    return _core.Gammas.start(
        run, priors(settings)[side], keys, settings["factors"], settings["seed"] ^ side << 63
    )


def _resumed(settings: Json, side: int, keys: Array, previous: Previous, run: Run) -> _core.Gammas:
    """The old rows as they were; new rows at the prior, with the old rows' rates."""
    old, places = previous.parameters[side], previous[1 + side]
    shape, (rates, factor_rates) = settings["ac"[side]], old.rates()
    shapes = _core.Matrix.noise(run, keys, settings["factors"], (shape, shape + 0.01), settings["seed"])
    shapes.place(_core.Matrix(run, old.shapes(run), settings["factors"]), places)
    row_rates = np.full(len(keys), np.median(rates), np.float32)
    row_rates[places] = rates
    return _core.Gammas(run, priors(settings)[side], shapes, row_rates, factor_rates)


def infer(
    settings: Json, data: Interactions, scaled: Callable[[], _core.Pairs], previous: Previous | None, bar: Run
) -> tuple[Posterior, list[Json]]:
    run, keys = silenced(bar), (data.users.keys, data.items.keys)
    history: list[Json] = []
    iterations = settings["iterations"] if previous is None else UPDATE_ITERATIONS

    def stepper(pairs: _core.Pairs) -> Callable[[], None]:
        by_item = pairs.transposed(run)

        def step() -> None:
            posterior.iterate(pairs, by_item, run)
            advance(bar)

        return step

    # Pairs are transposed before the posterior exists, so that their peaks of memory do not add up.
    pairs, held = (
        split_for_stopping(data, scaled(), settings["seed"], run) if iterations is None else (scaled(), None)
    )
    step = stepper(pairs)
    sides = (
        start(settings, side, keys[side], run)
        if previous is None
        else _resumed(settings, side, keys[side], previous, run)
        for side in (0, 1)
    )
    posterior = Posterior(*sides)
    if held is not None:
        for done in itertools.count(1):
            step()
            if done % CHECK_EVERY == 0 and should_stop(
                history, done, held_out_likelihood(posterior, held, run) / len(held)
            ):
                break
        del step, pairs
        step, iterations = stepper(scaled()), LAST_ITERATIONS
    for _ in range(iterations):
        step()
    return posterior, history


def fold_in(settings: Json, posterior: Posterior, pairs: _core.Pairs, run: Run) -> _core.Matrix:
    rows, prior = len(pairs.row_sizes()), priors(settings)[0]
    shapes = to_matrix(np.full((rows, settings["factors"]), settings["a"]), run)
    users = _core.Gammas(run, prior, shapes, np.ones(rows, np.float32), posterior.items.totals())
    for _ in range(FOLD_IN_ITERATIONS):
        users.update(run, posterior.items, pairs)
    return users.means(run)
