"""Tables of classes played as a game: guess each row's class, and learn only whether the guess was right.

Each contestant returns its share of right guesses. Outcomes arrive after each batch of rounds.
"""

from typing import NamedTuple

import manyhot as mh
import numpy as np
import public_data
import pyarrow as pa
from inputs import THREADS

ROUNDS, BATCH = 10_000, 100
TABLES = ("shelter", "bird_strikes", "lectures")
EXPLORERS = ("--epsilon 0.05", "--squarecb", "--bag 5 --epsilon 0.05")


class Game(NamedTuple):
    # For each round: its columns as text, and its right guess.
    contexts: list[dict[str, str]]
    answers: np.ndarray
    classes: int


def game(name: str, rounds: int = ROUNDS) -> Game:
    """Rows in a fixed random order, without their times and words."""
    task = public_data.TASKS[name]
    frame = mh.read(public_data.path(f"{name}/{name}.parquet")).to_pandas()
    classes, answers = np.unique(frame.pop(task.label), return_inverse=True)
    rows = np.random.default_rng(0).permutation(len(frame))[:rounds]
    frame = frame.drop(columns=list(task.texts)).select_dtypes(exclude="datetime").iloc[rows]
    return Game(frame.astype(object).fillna("").astype(str).to_dict("records"), answers[rows], len(classes))


def ours(game: Game, seed: int = 0) -> float:
    model, waiting, won = mh.Effects(threads=THREADS), [], 0
    guesses = [f"class {number}" for number in range(game.classes)]
    candidates = pa.table({"guess": guesses})
    for number, (context, answer) in enumerate(zip(game.contexts, game.answers, strict=True)):
        guess, _ = model.choose(context, candidates, seed=seed * ROUNDS + number)
        won += guess == answer
        waiting.append(context | {"guess": guesses[guess], "right": guess == answer})
        if len(waiting) == BATCH:
            model.partial_fit(pa.Table.from_pylist(waiting), "right")
            waiting = []
    return won / len(game.answers)


def vowpal_wabbit(game: Game, seed: int = 0, *, explorer: str) -> float:
    """With every column crossed with the guess."""
    from vowpalwabbit import Workspace

    model, waiting, won = Workspace(f"--cb_explore_adf -q ca -b 22 --quiet {explorer}"), [], 0
    rng = np.random.default_rng(seed)
    for context, answer in zip(game.contexts, game.answers, strict=True):
        words = (
            f"{place}_{''.join(filter(str.isalnum, value))}" for place, value in enumerate(context.values())
        )
        lines = ["shared |c " + " ".join(words), *(f"|a {guess}" for guess in range(game.classes))]
        chances = np.array(model.predict(lines))
        guess = rng.choice(game.classes, p=chances / chances.sum())
        won += guess == answer
        lines[1 + guess] = f"0:{-int(guess == answer)}:{chances[guess]} {lines[1 + guess]}"
        waiting.append(lines)
        if len(waiting) == BATCH:
            for example in waiting:
                model.learn(example)
            waiting = []
    return won / len(game.answers)
