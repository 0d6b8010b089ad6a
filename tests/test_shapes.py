"""The same information in another shape gives nearly the same model, and noise gives no skill."""

import functools

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from zoo import PREDICTORS

ROWS = 6000


@functools.cache
def log_of(seed, is_noise, is_wide):
    """About a fifth are clicks. A wide log has a quantity and many users, so that few rows are alike."""
    truth, draw = np.random.default_rng(99), np.random.default_rng(seed)
    log = pd.DataFrame({"site": draw.integers(0, 15, ROWS), "ad": draw.integers(0, 20, ROWS)})
    score = -1.7 + truth.normal(0, 0.8, 15)[log["site"]] + truth.normal(0, 0.5, 20)[log["ad"]]
    if is_wide:
        log = log.assign(price=draw.uniform(0, 10, ROWS).round(2), user=draw.integers(0, 1500, ROWS))
        score += 0.2 * (log["price"] - 5)
    rates = 0.2 if is_noise else 1 / (1 + np.exp(-score))
    return log.assign(site=[f"s{site}" for site in log["site"]], click=1 * (draw.random(ROWS) < rates))


def summed(log):
    return log.groupby(list(log.columns)).size().rename("rows").reset_index()


def oversampled(model, log, _):
    rows = pd.concat([log] + 2 * [log[log["click"] == 1]])
    return model.fit(rows, "click", np.where(rows["click"], 1 / 3, 1))


def in_batches(model, log, _):
    for rows in np.split(np.arange(ROWS), [100, 400, 1500, 3000]):
        model.partial_fit(log.iloc[rows], "click")
    return model


def from_files(model, log, folder):
    for label, rows in log.groupby("click"):
        rows.to_csv(folder / f"{label}.csv", index=False)
    return model.fit(folder / "*.csv", "click")


SHAPES = {
    "weights of 10": lambda model, log, _: model.fit(log, "click", np.full(ROWS, 10)),
    "weights that sum to 1": lambda model, log, _: model.fit(log, "click", np.full(ROWS, 1 / ROWS)),
    "appended to itself": lambda model, log, _: model.fit(pd.concat([log] * 3), "click"),
    "each row thrice": lambda model, log, _: model.fit(log.loc[log.index.repeat(3)], "click"),
    "oversampled": oversampled,
    "summed": lambda model, log, _: model.fit(summed(log), "click", "rows"),
    "summed and scaled": lambda model, log, _: model.fit(
        summed(log).eval("rows = rows / 700"), "click", "rows"
    ),
    "sorted by label": lambda model, log, _: model.fit(log.sort_values("click", kind="stable"), "click"),
    "sorted by a column": lambda model, log, _: model.fit(
        log.sort_values("price" if "price" in log else "site", kind="stable"), "click"
    ),
    "in batches": in_batches,
    "a file for each class": from_files,
}
every_case = pytest.mark.parametrize(
    ("name", "shape", "is_wide"),
    [
        pytest.param(name, shape, is_wide, id=f"{name}-{shape}-{'wide' if is_wide else 'narrow'}")
        for name in PREDICTORS
        for shape in SHAPES
        for is_wide in (False, True)
        if shape != "in batches" or hasattr(PREDICTORS[name](), "partial_fit")
    ],
)


def means(model, log):
    return model.predict_proba(log)[:, 1] if hasattr(model, "predict_proba") else model.predict(log)


def error(found, log):
    """The squared error, over that of the best constant."""
    return np.mean((found - log["click"]) ** 2) / log["click"].var(ddof=0)


@functools.cache
def plain(name, is_noise, is_wide):
    model = PREDICTORS[name](threads=1).fit(log_of(0, is_noise, is_wide), "click")
    return means(model, log_of(1, is_noise, is_wide))


@every_case
def test_another_shape_gives_nearly_the_same_predictions(name, shape, is_wide, tmp_path):
    fresh, wanted = log_of(1, False, is_wide), plain(name, False, is_wide)
    found = means(SHAPES[shape](PREDICTORS[name](threads=1), log_of(0, False, is_wide), tmp_path), fresh)
    # FM and FFM take several epochs in `fit`, and one in `partial_fit`.
    assert error(found, fresh) < error(wanted, fresh) + (0.04 if shape == "in batches" else 0.02)
    rate = fresh["click"].mean()
    assert abs(found.mean() - rate) < abs(wanted.mean() - rate) + 0.04
    assert np.corrcoef(found, wanted)[0, 1] > 0.85


@every_case
def test_noise_gives_no_skill_and_no_harm(name, shape, is_wide, tmp_path):
    fresh = log_of(1, True, is_wide)
    found = means(SHAPES[shape](PREDICTORS[name](threads=1), log_of(0, True, is_wide), tmp_path), fresh)
    assert roc_auc_score(fresh["click"], found) == pytest.approx(0.5, abs=0.04)
    assert error(found, fresh) < max(1, error(plain(name, True, is_wide), fresh)) + 0.015
