"""The metrics of a recommender: overall or by segment, and beside another's."""

import pyarrow as pa

from manyhot._base import checks
from manyhot._base.running import quiet
from manyhot._base.types import Names, TableLike
from manyhot._io.frames import in_memory, is_scipy, open_source
from manyhot._io.source import Source, Stream
from manyhot._recommend.base import Recommender
from manyhot._recommend.interactions import read_in_order, roles_of
from manyhot._selection.metrics import Metrics
from manyhot._selection.segments import Segments


def evaluate_recommender(
    model: Recommender, test: TableLike, n: int, include_seen: bool, by: Names | None, against: object
) -> Metrics | pa.Table:
    n, include_seen = checks.whole("n", n, 1), checks.flag("include_seen", include_seen)
    if against is not None and not isinstance(against, Recommender):
        raise TypeError(f"against must be another recommender of manyhot, not {against!r}")
    state, other = model._fitted, None if against is None else against._fitted
    roles = roles_of(state)
    events: TableLike | Source = test
    segments = None
    if is_scipy(test):
        if by is not None:
            raise TypeError("a matrix has no columns for by; pass a table of events")
        roles = roles.of_pairs()
    else:
        events = open_source(test, model.threads)
        roles = roles.without_absent(events, "value", "time", "session", "kind")
        if by is not None:
            events = in_memory(events) if isinstance(events, Stream) else events
            segments = Segments.of(events, by, quiet(model.threads))
    with model._running("read") as run:
        data = read_in_order(events, roles, run, state)
    for judged in (state, other):
        if judged is not None:
            judged.check_test_set(quiet(model.threads), data, include_seen)
    with model._running("evaluate", unit="rankings") as run:
        found = state.evaluate(run, data, n, include_seen, other, segments and segments.of_rows)
    figures = [each["summary"] | dict(each["differences"]) for each in found]
    if segments is None:
        return figures[0]
    for each in figures:
        del each["by_activity"]
    return segments.table(figures, [each["segment"] for each in found])
