"""The recommenders that give reasons."""

from typing import Self

import numpy as np
import pyarrow as pa

from manyhot import _core
from manyhot._base.running import quiet
from manyhot._base.types import Duration, Ids, Name, TableLike
from manyhot._io.frames import is_scipy, open_source
from manyhot._io.source import Source, Stream
from manyhot._io.values import take
from manyhot._recommend.base import Recommender
from manyhot._recommend.histories import History
from manyhot._recommend.ids import as_ids, ids_at
from manyhot._recommend.interactions import Aims, Features, Roles


class ExplainableRecommender(Recommender):
    """A recommender that can say which items of a history speak for an item."""

    def explain(self, users: Ids | None, items: Ids, *, recent: History | None = None) -> pa.Table:
        """Why each user gets each item: `user`, `item`, `because` and `weight`, strongest first.

        `because` is an item that the user has had. For `Neighbors` the weights sum to the score. A `Ranker`
        gives those of its `Neighbors`, or else how alike the two items' features are. For the next event, it
        gives each earlier item's part in the score for what follows it.

        Args:
            users: As many users as there are items, or one for them all.
            items: As many items as there are users, or one for them all.
            recent: As in `recommend`.
        """
        state = self._fitted
        with self._running("explain") as run:
            if recent is None:
                rows, events = state.data.users.find_all(run, as_ids("users", users)), None
                owners = ids_at(state.data.users, rows)
            else:
                rows, owners, events = self._after(state, users, recent, run)
            columns = state.data.items.find_all(run, as_ids("items", items))
            if len(rows) != len(columns) and 1 not in (len(rows), len(columns)):
                raise ValueError(f"there are {len(rows)} users and {len(columns)} items; pass them in pairs")
            places, columns = (each.copy() for each in np.broadcast_arrays(np.arange(len(rows)), columns))
            events = events and events._replace(users=events.users[places])
            lengths, because, weights = state.explain(run, rows[places], columns, events)
        return pa.table(
            {
                "user": take(owners, np.repeat(places, lengths)),
                "item": ids_at(state.data.items, np.repeat(columns, lengths)),
                "because": ids_at(state.data.items, because),
                "weight": weights,
            }
        )


class Neighbors(ExplainableRecommender, kind="Neighbors"):
    """Predicts each item from the items most often had with it, by a small ridge regression.

    It is fast, suits any size of catalogue, and each score is a sum of reasons. The arguments after
    `counts` are as in `HPF`.

    Args:
        neighbors: The items that each item is predicted from, up to 1,000.
        counts: "binary" counts each pair once, whatever its values; "log" takes log2(1 + their sum).

    Example:
        >>> import manyhot as mh
        >>> plays = {"user": ["ann", "ann", "bo"], "item": ["jazz", "soul", "jazz"]}
        >>> mh.Neighbors().fit(plays).explain("bo", "soul")["because"].to_pylist()
        ['jazz']
    """

    def __init__(
        self,
        neighbors: int = 100,
        counts: str = "binary",
        *,
        half_life: Duration | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.neighbors = neighbors
        self.counts = counts
        self.half_life = half_life
        self.seed = seed
        self.threads = threads
        self.progress = progress


class Ranker(ExplainableRecommender, kind="Ranker"):
    """The most accurate recommender, with nothing to tune: several models propose items, and trees choose.

    The trees learn by finding events that were hidden from the models: the latest ones, if `fit` is given
    `time`. Each score is roughly the chance of an event. The arguments after `horizon` are as in `HPF`.

    Args:
        horizon: What to rank for: "next" for the very next event, or a span such as "28d" for all events
            within it, which needs `time`. With "next" and no `time`, each user's rows are in order. "auto" is
            "next" if there are sessions, and else the time that an eighth of the events take.

    Example:
        >>> import manyhot as mh
        >>> plays = {"user": ["ann", "bo"], "item": ["Kind of Blue", "Abbey Road"]}
        >>> records = {"item": ["Kind of Blue", "Abbey Road", "Blue Train"], "genre": ["jazz", "pop", "jazz"]}
        >>> model = mh.Ranker().fit(plays, item_features=records)
        >>> model.similar_items(["Blue Train"], n=1)["similar"].to_pylist()
        ['Kind of Blue']
    """

    def __init__(
        self,
        horizon: Duration = "auto",
        *,
        half_life: Duration | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.horizon = horizon
        self.half_life = half_life
        self.seed = seed
        self.threads = threads
        self.progress = progress

    def _needs_order(self) -> bool:
        return isinstance(self.horizon, str) and self.horizon == "next"

    def _read_sessions(self, source: Source, roles: Roles, aims: Aims) -> tuple[_core.Interactions, Roles]:
        """Where no row has a user, the sessions stand for the users."""
        roles = roles.with_users_of(source)
        data = self._read(source, roles, aims.builder())
        if roles.session is None or len(data.users) or isinstance(source, Stream):
            return data, roles
        roles = roles._replace(user=roles.session)
        return self._read(source, roles, aims.builder()), roles

    def fit(
        self,
        X: TableLike,
        user: Name | None = None,
        item: Name | None = None,
        value: Name | None = None,
        *,
        time: Name | None = None,
        session: Name | None = None,
        kind: Name | None = None,
        wanted: Ids | None = None,
        unwanted: Ids | None = None,
        item_features: TableLike | None = None,
        user_features: TableLike | None = None,
    ) -> Self:
        """Learns from a log of events, as every recommender does, and from tables of features.

        Args:
            time: The column of times. With it, the model learns recency, trends and re-buying.
            session: The column of sessions or visits. A row that has one needs no user. If no row has a user,
                the sessions stand for the users. Without `time`, the rows are in order.
            kind: The column that tells views, purchases, returns and the like apart.
            wanted: The kind to aim for, or several; by default all that are not unwanted. The others are
                evidence, and their items may still be recommended.
            unwanted: The kind that counts against an item, or several. The user does not get that item again,
                unless a wanted event follows.
            item_features: A table or file with a row for each item: its id, under the name that it has
                in `X`, and any ids, quantities, lists and short texts. Items with no events are ranked too.
            user_features: Likewise for the users, who need no events to get a ranking of their own.
        """
        self._settings()
        roles = self._roles(user, item, value, time, session, kind)
        aims = Aims(wanted, unwanted).checked(roles)
        if is_scipy(X) and self._needs_order():
            raise ValueError("a matrix has no order, which horizon='next' needs; pass a table of events")
        if (session is None and kind is None) or is_scipy(X):
            data = self._read(X, roles, self._builder())
        else:
            data, roles = self._read_sessions(open_source(X, self.threads), roles, aims)
        features = Features(user_features, item_features)
        return self._fit_to(features.added_to(data, roles, quiet(self.threads)), roles)

    def partial_fit(
        self,
        X: TableLike,
        user: Name | None = None,
        item: Name | None = None,
        value: Name | None = None,
        *,
        time: Name | None = None,
        session: Name | None = None,
        kind: Name | None = None,
        wanted: Ids | None = None,
        unwanted: Ids | None = None,
        item_features: TableLike | None = None,
        user_features: TableLike | None = None,
    ) -> Self:
        """Adds events, in time in proportion to their number.

        They change the histories and the counts at once. The costly members are fitted again whenever the
        log has grown by a 64th, and the trees when it has changed by a quarter. A table of features has the
        members fitted at once. Its rows and columns are added to the earlier ones, and replace those of the
        same id and name.
        The columns, `wanted` and `unwanted` are by default those of `fit`.
        """
        with self._turn_to_learn():
            if not self.__sklearn_is_fitted__():
                return self.fit(
                    X,
                    user,
                    item,
                    value,
                    time=time,
                    session=session,
                    kind=kind,
                    wanted=wanted,
                    unwanted=unwanted,
                    item_features=item_features,
                    user_features=user_features,
                )
            has_aims = wanted is not None or unwanted is not None
            events = Aims(wanted, unwanted).builder(is_first=False) if has_aims else None
            features = Features(user_features, item_features)
            return self._learn_on(X, [user, item, value, time, session, kind], features, events)
