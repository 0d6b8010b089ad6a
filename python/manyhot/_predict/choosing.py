"""Drawing one of some candidates, with a chance that is known exactly."""

import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.running import quiet
from manyhot._base.types import Row, TableLike
from manyhot._io.frames import open_source
from manyhot._io.source import Window, joined
from manyhot._io.values import as_row, simplify
from manyhot._predict.predictor import Predictor


class Chooser(Predictor):
    """The effects models, and models that may be made of them."""

    def choose(
        self, context: Row, candidates: TableLike, floor: float = 0.05, seed: int | None = None
    ) -> tuple[int, float]:
        """Draws one candidate, and returns its index and its propensity: the chance with which it was drawn.

        That is mostly the one with the highest prediction, and each other one as far as it may truly be
        better. A model that has learned nothing yet draws evenly. It takes two classes, or numbers; and a
        chain or an average must be made of effects models.

        Args:
            context: The values that all the candidates share, by column.
            candidates: A table of the other columns, as in `predict_candidates`.
            floor: The share of choices made evenly. No propensity is below it over the number of candidates.
            seed: By default each call draws afresh. Never give two decisions the same one.

        Example:
            >>> import manyhot as mh
            >>> model = mh.Effects().fit({"ad": ["a", "b"] * 500, "click": [0, 1] * 500}, "click")
            >>> index, propensity = model.choose({}, {"ad": ["a", "b"]}, seed=0)
            >>> index, round(propensity, 3)
            (1, 0.975)
        """
        context = context if type(context) is dict else as_row(context)
        floor, seed = checks.number("floor", floor), checks.seed_or_fresh(seed)
        choice: tuple[int, float] | None = None
        try:
            state = self._fitted
        except AttributeError:
            # Not fitted, which must not hide settings that the first fit would refuse.
            self._settings_tree()
            return _core.Predictor.choose_evenly(
                len(open_source(candidates, self.threads).whole()), floor, seed
            )
        if type(candidates) is pa.Table:
            choice = state.choose(None, context, simplify, Window(candidates), floor, seed)
        if choice is None:
            table = joined(list(self._candidate_tables(state, candidates)))
            choice = state.choose(quiet(self.threads), context, simplify, Window(table), floor, seed)
        return choice
