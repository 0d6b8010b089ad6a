"""What the recommenders share."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.archive import Array, Arrays, Json
from manyhot._base.checks import Name
from manyhot._base.estimator import Estimator
from manyhot._base.running import Run, quiet, silenced
from manyhot._io.frames import is_scipy, open_source
from manyhot._io.source import shortened
from manyhot._recommend.ids import UNSEEN, Ids, as_ids
from manyhot._recommend.interactions import Interactions, Roles, open_events, read_interactions
from manyhot._recommend.ranking import NONE, Ranked, Request
from manyhot._recommend.state import Factored, Factors, Parameters, Previous, choose_counts, to_numpy

COUNTS = ("auto", "raw", "binary", "log")
MAX_FACTORS = 1024


def factor_settings(model: Any) -> Json:
    factors = checks.whole("factors", model.factors, 1, 10**15)
    if factors > MAX_FACTORS:
        size = f"{factors * 4e6 / 2**30:,.0f} GiB of memory for a million users"
        raise ValueError(f"factors={factors} would need {size}; the most is {MAX_FACTORS}")
    return {
        "factors": factors,
        "counts": checks.choice("counts", model.counts, COUNTS),
        "scale": checks.number("scale", model.scale, 1e-9, 1e9),
        "seed": checks.seed(model.seed),
    }


class Recommender(Estimator[Factored]):
    """The methods of every recommender."""

    def _learn(
        self, settings: Json, data: Interactions, counts: str, previous: Previous | None
    ) -> tuple[Parameters, list[Json]]:
        """The parameters, and the record of the fit."""
        raise NotImplementedError

    def _fold_in(self, state: Factored, pairs: _core.Pairs, run: Run) -> _core.Matrix:
        """Factors for the rows of raw `pairs`, with the items held fixed."""
        raise NotImplementedError

    def _restore_parameters(self, settings: Json, data: Interactions, arrays: Arrays) -> Parameters:
        return Factors(
            *(
                _core.Matrix(quiet(), arrays[f"{side}_factors"], settings.get("factors", 1))
                for side in ("user", "item")
            )
        )

    def _restore(self, description: Json, arrays: Arrays) -> Factored:
        settings, users, items = self._settings(), Ids.restore("users", arrays), Ids.restore("items", arrays)
        pairs = _core.Pairs(
            {name: array for name, array in arrays.items() if name.startswith("pairs.")},
            (len(users), len(items)),
        )
        data = Interactions(users, items, pairs, description["rows"])
        counts, parameters = (
            checks.choice("counts", description["counts"], COUNTS[1:]),
            self._restore_parameters(settings, data, arrays),
        )
        state = Factored(
            settings, Roles(**description["roles"]), data, counts, parameters, description["history"], None
        )
        if tuple(matrix.shape()[0] for matrix in state.matrices) != data.shape or not len(pairs):
            raise ValueError("it is damaged: its factors do not fit its users and items")
        return state

    def _read(self, X: Any, roles: Roles) -> Interactions:
        with self._running("read") as run:
            return read_interactions(X, roles, run)

    def _fit_to(self, data: Interactions, roles: Roles) -> Self:
        settings, data = self._settings(), data.checked()
        counts = choose_counts(settings.get("counts", "raw"), data.pairs)
        return self._swap_in(
            Factored(settings, roles, data, counts, *self._learn(settings, data, counts, None), self.threads)
        )

    def _extend(self, new: Interactions) -> Self:
        state = self._fitted
        data, users, items = state.data.plus(new, quiet(self.threads))
        learned = self._learn(state.settings, data, state.counts, Previous(state.parameters, users, items))
        self._state = Factored(state.settings, state.roles, data, state.counts, *learned, self.threads)
        return self

    def fit(
        self, X: Any, user: Name | None = None, item: Name | None = None, value: Name | None = None
    ) -> Self:
        """Learns from a log of events, or from a scipy matrix of users by items.

        Repeated pairs are summed, zeros are no interaction, and rows with a null id are dropped.

        Args:
            X: A table, a stream, the paths of files, or a scipy sparse matrix.
            user: The column of users; by default "user".
            item: The column of items; by default "item".
            value: The column of counts or ratings. Without it each row counts 1.
        """
        self._settings()
        roles = Roles().changed(
            *(None if name is None else checks.names("a column", [name])[0] for name in (user, item, value))
        )
        return self._fit_to(self._read(X, roles), roles)

    def partial_fit(
        self, X: Any, user: Name | None = None, item: Name | None = None, value: Name | None = None
    ) -> Self:
        """Adds events, new users and items included, and runs a few iterations from the old state.

        The columns are by default those of `fit`.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, user, item, value)
        self._resumable()
        new = self._read(X, self._fitted.roles.changed(user, item, value))
        return self._extend(new) if new.rows else self

    def _owners(self, state: Factored, users: Any, run: Run) -> tuple[Array, Any]:
        """The positions of the users asked for, and their ids to give back."""
        if users is None:
            rows = np.arange(len(state.data.users), dtype=np.uint32)
            return rows, state.data.users.at(rows)
        given = as_ids("users", users)
        rows = state.data.users.find("users", given, run)
        return rows, state.data.users.restored(given) if (rows == UNSEEN).any() else state.data.users.at(rows)

    def recommend(
        self, users: Any = None, n: int = 10, include_seen: bool = False, allow: Any = None, deny: Any = None
    ) -> pa.Table:
        """The best `n` items for each user, as a table of `user`, `item`, `score` and `rank` (from 1).

        Args:
            users: One id or several; by default all. An unknown user gets the most popular items.
            n: Fewer rows come back where fewer items are left.
            include_seen: Whether to rank the items that a user has had, too.
            allow: Rank only these items.
            deny: Never rank these items.
        """
        state = self._fitted
        with self._running("recommend", unit="users") as run:
            rows, owners = self._owners(state, users, run)
            seen = None if checks.flag("include_seen", include_seen) else state.data.pairs
            return (
                Request(state, n, allow, deny, run).rank(state.matrices[0], rows, seen).table(state, owners)
            )

    def recommend_for(
        self, history: Any, n: int = 10, include_seen: bool = False, allow: Any = None, deny: Any = None
    ) -> pa.Table:
        """Like `recommend`, for users who were not in training. Unknown items are ignored.

        Args:
            history: For one user, a list of items or a dict from item to value; `user` is then null
                in the result. For several, a table with the columns of `fit`.
        """
        state = self._fitted
        with self._running("recommend", unit="users") as run:
            events, roles, anonymous = _history_events(history, state.roles)
            data = read_interactions(events, roles, silenced(run))
            users = np.arange(1 if anonymous else len(data.users), dtype=np.uint32)
            items = state.data.items.find("item", data.items.values, run)
            pairs = data.moved(
                users[: len(data.users)], items, (len(users), len(state.data.items)), silenced(run)
            )
            owners = pa.nulls(1, state.data.users.values.type) if anonymous else data.users.at(users)
            users[pairs.row_sizes() == 0] = UNSEEN
            seen = None if checks.flag("include_seen", include_seen) else pairs
            queries = self._fold_in(state, pairs, silenced(run))
            return Request(state, n, allow, deny, run).rank(queries, users, seen).table(state, owners)

    def similar_items(self, items: Any = None, n: int = 10) -> pa.Table:
        """The `n` items nearest to each by cosine: `item`, `similar`, `score`, `rank`."""
        state = self._fitted
        ids, n = state.data.items, checks.whole("n", n, 1, 2**62)
        with self._running("similar_items", unit="items") as run:
            given = ids.values if items is None else as_ids("items", items)
            rows = ids.find("items", given, run)
            if (rows == UNSEEN).any():
                unknown = [given[int(row)].as_py() for row in np.flatnonzero(rows == UNSEEN)[:6]]
                raise ValueError(
                    f"the items {shortened(unknown, 5)} were not in training; items_ lists those that were"
                )
            directions, catalogue = state.directions
            ranked = Ranked(*catalogue.top_n(run, directions, rows, n + 1, (None, NONE)))
        # Each item finds itself, unless others tie with it.
        keep = ranked.items != rows[ranked.owners()]
        others = Ranked(
            np.bincount(ranked.owners()[keep], minlength=len(rows)), ranked.items[keep], ranked.scores[keep]
        )
        table = others.table(state, ids.at(rows), ("item", "similar"))
        return table.filter(table["rank"].to_numpy() <= n)

    def predict(self, X: Any) -> Array:
        """The score of each row's user and item; 0, with a warning, where either is unknown."""
        state, parts, unknown = self._fitted, [], 0
        source, roles = open_events(X, state.roles, self.threads)
        names = roles._replace(value=None).in_source(source)
        with self._running("predict") as run:
            for table, first in source.windows(names):
                sides = zip((state.data.users, state.data.items), names, strict=True)
                users, items = (ids.find(name, table[name], run, first) for ids, name in sides)
                unknown += int(((users == UNSEEN) | (items == UNSEEN)).sum())
                parts.append(state.matrices[0].pair_scores(run, state.matrices[1], (users, items)))
        if unknown:
            warnings.warn(f"{unknown:,} row(s) with an unknown user or item got the score 0", stacklevel=2)
        return np.concatenate(parts)

    @property
    def users_(self) -> Array:
        """The users, sorted."""
        return self._fitted.data.users.to_numpy()

    @property
    def items_(self) -> Array:
        """The items, sorted."""
        return self._fitted.data.items.to_numpy()

    @property
    def user_factors_(self) -> Array:
        """A row for each of `users_`. A pair's score is the dot product of its two rows."""
        return to_numpy(self._fitted.matrices[0], quiet(self.threads))

    @property
    def item_factors_(self) -> Array:
        """A row for each of `items_`."""
        return to_numpy(self._fitted.matrices[1], quiet(self.threads))

    @property
    def counts_(self) -> str:
        """What is done to the summed values: "raw", "binary" or "log"."""
        return self._fitted.counts

    @property
    def rows_seen_(self) -> int:
        """The rows given to `fit` and every `partial_fit` since."""
        return self._fitted.data.rows


def _history_events(history: Any, roles: Roles) -> tuple[Any, Roles, bool]:
    """A history as events, their columns, and whether they are of one user who has no id."""
    is_columns = isinstance(history, Mapping) and hasattr(history.get(roles.item), "__len__")
    is_table = hasattr(history, "column_names") or hasattr(history, "columns")
    if is_scipy(history):
        return history, roles, False
    if is_columns or is_table:
        source = open_source(history)
        named = [name for name in roles if name is not None]
        absent = [name for name in named if not source.find(name)]
        if absent and len(source.names) > len(named) - len(absent):
            raise ValueError(
                f"the history lacks {shortened(absent)} among {shortened(source.names)}; "
                "name its columns as in fit. For one user, or to count each row 1, drop the other columns"
            )
        if roles.value in absent:
            roles = roles._replace(value=None)
        if roles.user not in absent:
            return source, roles, False
        table = source.whole([source.resolve(name) for name in roles[1:] if name is not None])
        items, values = (
            table.column(0),
            table.column(1) if roles.value is not None else np.ones(table.num_rows),
        )
    else:
        items = as_ids("history", history)
        values = list(history.values()) if isinstance(history, Mapping) else np.ones(len(items))
    return {"user": np.zeros(len(items), np.int8), "item": items, "value": values}, Roles(value="value"), True
