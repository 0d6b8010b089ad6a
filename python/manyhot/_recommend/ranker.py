"""The recommenders that give reasons."""

from typing import Self

import numpy as np
import pyarrow as pa

from manyhot._base.types import Duration, Ids, Name, TableLike
from manyhot._recommend.base import Recommender
from manyhot._recommend.ids import as_ids, ids_at
from manyhot._recommend.interactions import Features


class ExplainableRecommender(Recommender):
    """A recommender that can say which items of a history speak for an item."""

    def explain(self, users: Ids, items: Ids) -> pa.Table:
        """Why each user gets each item: `user`, `item`, `because` and `weight`, strongest first.

        `because` is an item that the user has had. For `Neighbors` the weights sum to the score. A `Ranker`
        gives those of its `Neighbors`, or else how alike the two items' features are.

        Args:
            users: As many users as there are items, or one for them all.
            items: As many items as there are users, or one for them all.
        """
        state = self._fitted
        with self._running("explain") as run:
            rows = state.data.users.find_all(run, as_ids("users", users))
            columns = state.data.items.find_all(run, as_ids("items", items))
            if len(rows) != len(columns) and 1 not in (len(rows), len(columns)):
                raise ValueError(f"there are {len(rows)} users and {len(columns)} items; pass them in pairs")
            rows, columns = (each.copy() for each in np.broadcast_arrays(rows, columns))
            lengths, because, weights = state.explain(run, rows, columns)
        return pa.table(
            {
                "user": ids_at(state.data.users, np.repeat(rows, lengths)),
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
    `time`. Each score is roughly the chance of an event. The arguments are as in `HPF`.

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
        *,
        half_life: Duration | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.half_life = half_life
        self.seed = seed
        self.threads = threads
        self.progress = progress

    def fit(
        self,
        X: TableLike,
        user: Name | None = None,
        item: Name | None = None,
        value: Name | None = None,
        *,
        time: Name | None = None,
        item_features: TableLike | None = None,
        user_features: TableLike | None = None,
    ) -> Self:
        """Learns from a log of events, as every recommender does, and from tables of features.

        Args:
            time: The column of times. With it, the model learns recency, trends and re-buying.
            item_features: A table or file with a row for each item: its id, under the name that it has
                in `X`, and any ids, quantities, lists and short texts. Items with no events are ranked too.
            user_features: Likewise for the users, who need no events to get a ranking of their own.
        """
        return self._fit(X, self._roles(user, item, value, time), Features(user_features, item_features))

    def partial_fit(
        self,
        X: TableLike,
        user: Name | None = None,
        item: Name | None = None,
        value: Name | None = None,
        *,
        time: Name | None = None,
        item_features: TableLike | None = None,
        user_features: TableLike | None = None,
    ) -> Self:
        """Adds events, and refits the members.

        The rows and columns of a table of features are added to the earlier ones, and replace those of the
        same id and name. The trees are kept until the pairs have grown by half, or there are new columns.
        """
        return self._learn_on(X, [user, item, value, time], Features(user_features, item_features))
