"""What the recommenders share."""

import datetime
import warnings
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base import checks
from manyhot._base.estimator import Estimator
from manyhot._base.running import Run, quiet
from manyhot._base.types import Array, Duration, Floats, Ids, Integers, Name, TableLike
from manyhot._io.frames import open_source
from manyhot._io.source import Source, alone
from manyhot._io.values import to_column
from manyhot._recommend.files import column_of, names_files
from manyhot._recommend.histories import History, read_history
from manyhot._recommend.ids import UNSEEN, as_ids, ids_at, restored, sorted_ids
from manyhot._recommend.interactions import Aims, Features, Roles, open_events, read_interactions, roles_of
from manyhot._recommend.ranking import length, ranked_table, request
from manyhot._recommend.rules import ItemRule


class RecentEvents(NamedTuple):
    """Events that a model has not learned, and the position among their users of each user asked about."""

    events: _core.Interactions
    users: Integers


class Recommender(Estimator[_core.Recommender]):
    """The methods of every recommender."""

    half_life: Duration | None

    def _needs_order(self) -> bool:
        return False

    def _builder(self) -> _core.InteractionsBuilder:
        """What gathers the events of a first fit."""
        return Aims().builder() if self._needs_order() else _core.InteractionsBuilder()

    def _read(
        self, X: TableLike | Source, roles: Roles, events: _core.InteractionsBuilder | None = None
    ) -> _core.Interactions:
        with self._running("read") as run:
            return read_interactions(X, roles, run, events)

    def _fit_to(self, data: _core.Interactions, roles: Roles) -> Self:
        settings = self._settings()
        with self._running("fit", settings.iterations(is_update=False), "iterations") as run:
            return self._swap_in(_core.Recommender(run, settings, roles, data))

    def _go_on_from(self, state: _core.Recommender) -> None:
        self._state = state

    @staticmethod
    def _roles(*names: Name | None) -> Roles:
        return Roles().changed(
            *(None if name is None else checks.names("a column", [name])[0] for name in names)
        )

    def _fit(self, X: TableLike, roles: Roles) -> Self:
        self._settings()
        return self._fit_to(self._read(X, roles, self._builder()), roles)

    def _learn_on(
        self,
        X: TableLike,
        names: list[Name | None],
        features: Features,
        events: _core.InteractionsBuilder | None = None,
    ) -> Self:
        """`events` gathers the new ones; by default as in the first fit."""
        state = self._fitted
        settings = self._settings()
        _core.check_settings(state, settings)
        roles = roles_of(state).changed(*names)
        events = events or state.builder()
        new = features.added_to(self._read(X, roles, events), roles, quiet(self.threads), earlier=state.data)
        if new.rows or any(table is not None for table in features):
            with self._running("fit", settings.iterations(is_update=True), "iterations") as run:
                self._go_on_from(state.extended(run, new))
        return self

    def fit(
        self,
        X: TableLike,
        user: Name | None = None,
        item: Name | None = None,
        value: Name | None = None,
        *,
        time: Name | None = None,
    ) -> Self:
        """Learns from a log of events, or from a scipy matrix of users by items.

        Repeated pairs are summed, zeros are no interaction, and rows with a null id are dropped.

        Args:
            X: A table, a stream, the paths of files, or a scipy sparse matrix.
            user: The column of users; by default "user".
            item: The column of items; by default "item".
            value: The column of counts or ratings. Without it each row counts 1.
            time: The column of dates, timestamps or numbers by which events fade: under `half_life`, or
                else by one that suits the log.
        """
        return self._fit(X, self._roles(user, item, value, time))

    def partial_fit(
        self,
        X: TableLike,
        user: Name | None = None,
        item: Name | None = None,
        value: Name | None = None,
        *,
        time: Name | None = None,
    ) -> Self:
        """Adds events, new users and items included, and runs a few iterations from the old state.

        Each time the pairs have doubled it starts afresh instead. The columns are by default those of `fit`.
        """
        with self._turn_to_learn():
            if not self.__sklearn_is_fitted__():
                return self.fit(X, user, item, value, time=time)
            return self._learn_on(X, [user, item, value, time], Features())

    def forget(
        self,
        users: Ids | None = None,
        items: Ids | None = None,
        before: str | datetime.date | np.datetime64 | float | None = None,
    ) -> Self:
        """Takes users, items or early events out of the model, and fits it afresh on the rest.

        A `Ranker` keeps its trees. The time is that of the whole log, so forget many in one call.
        Unknown ids are ignored. Users and items that are left with no events and no features go too.

        Args:
            users: One id or several. Their events and features go with them.
            items: Likewise.
            before: For a model with times, a date, a timestamp or a number: all earlier events go.
        """
        if users is None and items is None and before is None:
            raise TypeError("forget needs users=, items= or before=")
        with self._turn_to_learn():
            state = self._fitted
            of_users = None if users is None else as_ids("users", users)
            of_items = None if items is None else as_ids("items", items)
            start = None if before is None else alone("before", to_column("before", [before]))
            with self._running("forget", unit="iterations") as run:
                if (rest := state.forgetting(run, of_users, of_items, start)) is not None:
                    self._go_on_from(rest)
        return self

    def _owners(self, state: _core.Recommender, users: object, run: Run) -> tuple[Integers, pa.Array]:
        """The positions of the users asked for, and their ids to give back."""
        known = state.data.users
        if users is None:
            every = known.order()
            return every, ids_at(known, every)
        if names_files(users, known):
            files = open_source(users, self.threads)
            users = files.whole([column_of(files, "user", roles_of(state).user)]).column(0)
        given = as_ids("users", users)
        rows = known.find(run, given)
        return rows, restored(known, given.table.column(0)) if (rows == UNSEEN).any() else ids_at(known, rows)

    def _after(
        self, state: _core.Recommender, users: object, recent: History, run: Run
    ) -> tuple[Integers, pa.Array, RecentEvents]:
        """As `_owners`, and their recent events. By default the users are those of the events."""
        rows: Integers
        events, anonymous = read_history("recent", recent, state, run)
        if anonymous and users is None:
            rows, owners = np.full(1, UNSEEN, np.uint32), pa.nulls(1, state.data.users.values().type)
        else:
            rows, owners = self._owners(state, events.users.values() if users is None else users, run)
        if not anonymous:
            return rows, owners, RecentEvents(events, events.users.find(run, alone("users", owners)))
        if len(rows) != 1:
            raise ValueError(
                f"recent names no user, and {len(rows):,} are asked for; "
                f"pass a table with the column {roles_of(state).user!r}"
            )
        return rows, owners, RecentEvents(events, np.full(1, 0 if len(events.users) else UNSEEN, np.uint32))

    def recommend(
        self,
        users: Ids | TableLike | None = None,
        n: int = 10,
        include_seen: bool = False,
        allow: ItemRule | None = None,
        deny: ItemRule | None = None,
        *,
        at_most: tuple[str, int] | None = None,
        recent: History | None = None,
    ) -> pa.Table:
        """The best `n` items for each user, as a table of `user`, `item`, `score` and `rank` (from 1).

        Args:
            users: One id, several, or a file of them; by default all. An unknown user gets the most popular
                items.
            n: Fewer rows come back where fewer items are left.
            include_seen: Whether to rank the items that a user has had, too.
            allow: Rank only these items, or those of a file. A table or file of users and items, or a dict
                from user to items, gives each user their own; a user who is not in it gets none.
            deny: Never rank these items; it may be by user too.
            at_most: For a `Ranker`, a column of `item_features` and the most items of each of its values.
            recent: Events that the model has not learned, oldest first: a list of items for one user, or a
                table or file with the columns of `fit`. The users may be unknown, and are by default those
                of the table. The model does not change.
        """
        state = self._fitted
        with self._running("recommend", unit="users") as run:
            if recent is None:
                rows, owners = self._owners(state, users, run)
                asked = request(state, n, include_seen, allow, deny, at_most, owners)
                return ranked_table(state, state.recommend(run, rows, asked), owners)
            rows, owners, events = self._after(state, users, recent, run)
            asked = request(state, n, include_seen, allow, deny, at_most, owners)
            return ranked_table(state, state.recommend_after(run, rows, events, asked), owners)

    def recommend_for(
        self,
        history: History,
        n: int = 10,
        include_seen: bool = False,
        allow: ItemRule | None = None,
        deny: ItemRule | None = None,
        *,
        at_most: tuple[str, int] | None = None,
    ) -> pa.Table:
        """Like `recommend`, for users who were not in training. Unknown items are ignored.

        Args:
            history: For one user, a list of items, oldest first, or a dict from item to value; `user`
                is then null in the result. For several, a table or file with the columns of `fit`.
        """
        state = self._fitted
        with self._running("recommend", unit="users") as run:
            data, anonymous = read_history("history", history, state, run)
            owners = None if anonymous else ids_at(data.users, data.users.order())
            asked = request(state, n, include_seen, allow, deny, at_most, owners)
            ranked = state.recommend_for(run, data, anonymous, asked)
        return ranked_table(
            state, ranked, pa.nulls(1, state.data.users.values().type) if anonymous else owners
        )

    def similar_items(
        self,
        items: Ids | None = None,
        n: int = 10,
        *,
        allow: ItemRule | None = None,
        deny: ItemRule | None = None,
        min_users: int = 0,
    ) -> pa.Table:
        """The `n` items most like each of `items`, by default all: `item`, `similar`, `score`, `rank`.

        A factor model goes by the cosine. `Neighbors`, `Ranker` and `Popularity` list what is had together
        with the item, which may be fewer than `n`.

        Args:
            allow: List only these items.
            deny: Never list these items.
            min_users: List only items that have at least so many users.
        """
        state = self._fitted
        known = state.data.items
        asked = request(state, n, False, allow, deny)
        with self._running("similar_items", unit="items") as run:
            rows = known.order() if items is None else known.find_all(run, as_ids("items", items))
            ranked = state.similar_items(run, rows, asked, checks.whole("min_users", min_users, 0))
        return ranked_table(state, ranked, ids_at(known, rows), owner="item", item="similar")

    def similar_users(self, users: Ids | None = None, n: int = 10) -> pa.Table:
        """The `n` users most like each of `users`, by default all: `user`, `similar`, `score`, `rank`.

        The score is the cosine of their factors or, for a model that has none, of their histories.
        """
        state = self._fitted
        known = state.data.users
        with self._running("similar_users", unit="users") as run:
            rows = known.order() if users is None else known.find_all(run, as_ids("users", users))
            ranked = state.similar_users(run, rows, length(n))
        return ranked_table(state, ranked, ids_at(known, rows), item="similar", among=known)

    def audience(self, items: Ids, n: int = 10, include_seen: bool = False) -> pa.Table:
        """The `n` users who score each of `items` highest: `item`, `user`, `score`, `rank`.

        Those who have had the item are left out, unless `include_seen`.
        """
        state = self._fitted
        with self._running("audience", unit="items") as run:
            rows = state.data.items.find_all(run, as_ids("items", items))
            ranked = state.audience(run, rows, request(state, n, include_seen))
        owners = ids_at(state.data.items, rows)
        return ranked_table(state, ranked, owners, owner="item", item="user", among=state.data.users)

    def predict(self, X: TableLike) -> Floats:
        """The score of each row's user and item; 0, with a warning, where either is unknown."""
        state = self._fitted
        source, roles = open_events(X, roles_of(state).of_pairs(), self.threads)
        names = roles._replace(value=None).in_source(source)
        parts = []
        unknown = 0
        with self._running("predict") as run:
            for table, first in source.windows(names):
                scores, missed = state.predict(run, [alone(name, table[name], first) for name in names])
                parts.append(scores)
                unknown += missed
        if unknown:
            warnings.warn(f"{unknown:,} row(s) with an unknown user or item got the score 0", stacklevel=2)
        return np.concatenate(parts)

    @property
    def users_(self) -> Array:
        """The users, sorted."""
        return sorted_ids(self._fitted.data.users).to_numpy(zero_copy_only=False, writable=True)

    @property
    def items_(self) -> Array:
        """The items, sorted."""
        return sorted_ids(self._fitted.data.items).to_numpy(zero_copy_only=False, writable=True)

    def _factored(self) -> _core.Recommender:
        if not self._fitted.has_factors(quiet(self.threads)):
            raise AttributeError(f"{self!r} has no factors; ALS, HPF and NMF do")
        return self._fitted

    @property
    def user_factors_(self) -> Floats:
        """A row for each of `users_`. A pair's score is the dot product of its two rows.

        `Neighbors` and `Ranker` have no factors.
        """
        state = self._factored()
        return state.factors(quiet(self.threads), state.data.users)

    @property
    def item_factors_(self) -> Floats:
        """A row for each of `items_`."""
        state = self._factored()
        return state.factors(quiet(self.threads), state.data.items)

    @property
    def counts_(self) -> str:
        """What is done to the summed values: "raw", "binary" or "log"."""
        return self._fitted.summary()["counts"]

    @property
    def half_life_(self) -> datetime.timedelta | float | None:
        """The age at which an event counts half; None if the events have no times, or all the same one."""
        summary = self._fitted.summary()
        length = summary["half_life"]
        return datetime.timedelta(seconds=length) if length is not None and summary["has_dates"] else length

    @property
    def rows_seen_(self) -> int:
        """The rows given to `fit` and every `partial_fit` since."""
        return self._fitted.data.rows
