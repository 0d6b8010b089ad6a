"""The commands that only a recommender answers."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import click
import pyarrow as pa

from manyhot._base.running import advance, quiet, running
from manyhot._base.types import Column
from manyhot._base.writing import check_target
from manyhot._cli.cells import unescaped
from manyhot._cli.models import load
from manyhot._cli.options import (
    given,
    list_option,
    model_argument,
    number_or_word,
    option_of,
    running_options,
    stacked,
)
from manyhot._cli.output import Output, write_tables, writes_table
from manyhot._cli.summary import as_lines, describe
from manyhot._io.files import Files
from manyhot._recommend.base import Recommender
from manyhot._recommend.ids import as_ids, sorted_ids
from manyhot._recommend.interactions import roles_of
from manyhot._recommend.rules import check_spelling, table_in

_IDS_AT_ONCE = 1 << 16

_rules = stacked(
    click.option(
        "--allow",
        metavar="FILE",
        help="A file of the only items to list, such as the stock; with a column of users, each user's own.",
    ),
    click.option("--deny", metavar="FILE", help="Likewise, of the items never to list."),
)


def _load(path: str, threads: int | None) -> Recommender:
    model = load(path, threads=threads, progress=False)
    if not isinstance(model, Recommender):
        raise ValueError(f"'{path}' holds {model!r}, which is no recommender; use manyhot predict")
    return model


def _rule(model: Recommender, path: str | None) -> Column | pa.Table | None:
    if path is None:
        return None
    files = Files(path)
    ids = table_in(files, roles_of(model._fitted)).columns
    # The file may be one that a command wrote.
    ids = list(map(unescaped, ids)) if files.textual else ids
    check_spelling(files.title, ids[0], model._fitted.data.items)
    return ids[0] if len(ids) == 1 else pa.table(ids, ["item", "user"])


def _write_by_parts(
    ids: Column, rank: Callable[[Column], pa.Table], out: Output, threads: int | None, progress: bool | None
) -> None:
    def tables() -> Iterator[pa.Table]:
        with running(threads, progress, "rank", len(ids), "ids") as bar:
            for start in range(0, len(ids), _IDS_AT_ONCE):
                part = ids[start : start + _IDS_AT_ONCE]
                yield rank(part)
                advance(bar, len(part))

    write_tables(tables(), out)


@click.command()
@model_argument
@list_option("--users", "By default all.")
@list_option("--basket", "Rank for someone new, who has these items.")
@list_option("--recent", "Items that one user has had since the training, oldest first; or a file of events.")
@option_of(Recommender.recommend, "n", "Items for each user.")
@click.option("--include-seen", is_flag=True, help="Rank the items that a user has had, too.")
@_rules
@click.option("--at-most", type=(str, int), metavar="COLUMN N", help="For a Ranker, a cap for each category.")
@writes_table
@running_options
def recommend(
    model_path: str,
    users: list[str],
    basket: list[str],
    recent: list[str],
    allow: str | None,
    deny: str | None,
    out: Output,
    threads: int | None,
    progress: bool | None,
    **request: Any,
) -> None:
    """List the best items for each user, or for a basket.

    \b
    manyhot recommend model.mh --users ann,bo --n 5
    manyhot recommend model.mh --allow stock.csv --out top.parquet
    manyhot recommend model.mh --basket tea,milk
    manyhot recommend model.mh --users ann --recent tea,milk
    manyhot recommend model.mh --recent today.csv --out top.parquet
    """
    check_target(out.path, [model_path, allow, deny, *filter(os.path.isfile, recent)])
    model = _load(model_path, threads)
    request |= {"allow": _rule(model, allow), "deny": _rule(model, deny)}
    if basket and (users or recent):
        raise click.UsageError(f"give {'--users' if users else '--recent'} or --basket, not both")
    if recent:
        ranked = model.recommend(users or None, recent=recent, **request)
        write_tables([ranked.drop_columns(["user"]) if ranked["user"].null_count else ranked], out)
        return
    if basket:
        model._fitted.data.items.find_all(quiet(threads), as_ids("--basket", basket))
        write_tables([model.recommend_for(basket, **request).drop_columns(["user"])], out)
        return
    wanted = users or sorted_ids(model._fitted.data.users)
    _write_by_parts(wanted, lambda part: model.recommend(part, **request), out, threads, progress)


@click.command()
@model_argument
@list_option("--users", "The users to forget, with their events and features.")
@list_option("--items", "Likewise, the items.")
@click.option("--before", type=number_or_word, metavar="TIME", help="Forget all earlier events.")
@click.option("--out", required=True, metavar="FILE", help="Where to save the model; it may be MODEL.")
@running_options
def forget(
    model_path: str,
    users: list[str],
    items: list[str],
    before: str | float | None,
    out: str,
    threads: int | None,
    progress: bool | None,
) -> None:
    """Take users, items or early events out of a recommender.

    \b
    manyhot forget model.mh --users ann,bo --out model.mh
    manyhot forget model.mh --before 2026-01-01 --out model.mh
    """
    if not users and not items and before is None:
        raise click.UsageError("give --users, --items or --before")
    model = load(model_path)
    if not isinstance(model, Recommender):
        raise ValueError(f"'{model_path}' holds {model!r}, which is no recommender")
    saved = {"threads": model.threads, "progress": model.progress}
    model.set_params(**given(threads=threads, progress=progress)).forget(users or None, items or None, before)
    model.set_params(**saved).save(out)
    click.echo(as_lines(describe(model) | {"saved": out}))


@click.command()
@model_argument
@list_option("--items", "By default all.")
@option_of(Recommender.similar_items, "n", "Similar items for each item.")
@_rules
@option_of(Recommender.similar_items, "min_users", "List only items that have at least so many users.")
@writes_table
@running_options
def similar(
    model_path: str,
    items: list[str],
    allow: str | None,
    deny: str | None,
    out: Output,
    threads: int | None,
    progress: bool | None,
    **request: Any,
) -> None:
    """List the items that are most like each item.

    \b
    manyhot similar model.mh --items tea --allow stock.csv
    """
    check_target(out.path, [model_path, allow, deny])
    model = _load(model_path, threads)
    request |= {"allow": _rule(model, allow), "deny": _rule(model, deny)}
    wanted = items or sorted_ids(model._fitted.data.items)
    _write_by_parts(wanted, lambda part: model.similar_items(part, **request), out, threads, progress)
