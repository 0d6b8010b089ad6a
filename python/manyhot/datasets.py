"""Synthetic data with the shape of real logs, for demos, tests and benchmarks."""

import numpy as np
import pyarrow as pa

from manyhot._base import checks
from manyhot._base.types import Array

__all__ = ["clicks", "plays"]

# field: (distinct values in the full log, Zipf exponent, stored as text)
_FIELDS: dict[str, tuple[int, float, bool]] = {
    "C1": (7, 3.0, False),
    "banner_pos": (7, 2.0, False),
    "site_id": (4_737, 1.3, True),
    "site_domain": (7_745, 1.3, True),
    "site_category": (26, 1.6, True),
    "app_id": (8_552, 1.5, True),
    "app_domain": (559, 1.8, True),
    "app_category": (36, 1.9, True),
    "device_id": (2_686_408, 0.6, True),
    "device_ip": (6_729_486, 0.8, True),
    "device_model": (8_251, 1.05, True),
    "device_type": (5, 3.0, False),
    "device_conn_type": (4, 2.5, False),
    "C14": (2_626, 0.9, False),
    "C15": (8, 3.0, False),
    "C16": (9, 3.0, False),
    "C17": (435, 0.9, False),
    "C18": (4, 0.8, False),
    "C19": (68, 1.2, False),
    "C20": (172, 1.4, False),
    "C21": (60, 1.0, False),
}
_INTERACTING = [
    ("site_id", "C17"),
    ("site_id", "device_model"),
    ("app_id", "C21"),
    ("app_id", "C14"),
    ("site_category", "C19"),
    ("banner_pos", "C20"),
    ("app_category", "C18"),
    ("site_domain", "C21"),
]
_ANONYMOUS_DEVICES = 0.82  # share of rows that carry the placeholder device_id


def _zipf(rng: "np.random.Generator", values: int, exponent: float, size: int) -> Array:
    cumulative = np.cumsum(np.arange(1, values + 1) ** -exponent)
    return np.searchsorted(cumulative, rng.random(size) * cumulative[-1])


def _hex_ids(codes: Array, salt: int) -> pa.Array:
    """Distinct codes as distinct eight-digit hex strings, like the contest's ids."""
    ids = ((codes.astype(np.uint64) + salt) * 2_654_435_761).astype(">u4")
    digits = ids.tobytes().hex().encode()
    offsets = np.arange(len(codes) + 1, dtype=np.int32) * 8
    return pa.StringArray.from_buffers(len(codes), pa.py_buffer(offsets), pa.py_buffer(digits))


def clicks(rows: int, seed: int = 0) -> pa.Table:
    """Ten days of impressions in time order: `click`, `hour` and 21 more fields.

    The fields and their numbers of values are those of the Avazu contest's log. The chance of a click
    depends on every field, and on eight pairs of them.
    """
    rows = checks.whole("rows", rows, 1, 2**28 - 1)
    rng = np.random.default_rng(checks.seed(seed))
    codes = {name: _zipf(rng, n, exponent, rows) for name, (n, exponent, _) in _FIELDS.items()}
    codes["device_id"][rng.random(rows) < _ANONYMOUS_DEVICES] = 0

    score = np.zeros(rows)
    for name, (n, _, _) in _FIELDS.items():
        score += rng.normal(0, 0.2, n)[codes[name]]
    for pair in _INTERACTING:
        left, right = (rng.normal(0, 0.45, (_FIELDS[f][0], 3))[codes[f]] for f in pair)
        score += (left * right).sum(axis=1)
    rate = 1 / (1 + np.exp(1.95 - (score - score.mean())))

    hour = np.arange(rows) * 240 // rows
    columns = {
        "click": (rng.random(rows) < rate).astype(np.int8),
        "hour": 14_102_100 + hour // 24 * 100 + hour % 24,
    }
    for position, (name, (_, _, is_text)) in enumerate(_FIELDS.items()):
        salt = 10_000_019 * (position + 1)
        columns[name] = _hex_ids(codes[name], salt) if is_text else codes[name] + 1_000
    return pa.table(columns)


def plays(events: int, seed: int = 0) -> pa.Table:
    """Distinct (`user`, `item`, `count`) rows, somewhat fewer than `events`.

    There are events/50 users and events/200 items; each user mixes three of fifty tastes.
    """
    events = checks.whole("events", events, 1000)
    rng = np.random.default_rng(checks.seed(seed))
    users = events // 50
    items = events // 200
    tastes = 50
    activity = rng.lognormal(0, 1, users)
    user = rng.choice(users, events, p=activity / activity.sum())
    taste = rng.integers(0, tastes, (users, 3))[user, _zipf(rng, 3, 1.0, events)]
    rank = _zipf(rng, items // 5, 0.9, events)
    item = np.stack([rng.permutation(items)[: items // 5] for _ in range(tastes)])[taste, rank]
    pair, count = np.unique(user * items + item, return_counts=True)
    order = rng.permutation(len(pair))
    return pa.table({"user": pair[order] // items, "item": pair[order] % items, "count": count[order]})
