"""The Avazu contest's method from end to end: block features, Batch FTRL, FFM, and their average.

python examples/avazu.py                      # on generated clicks
python examples/avazu.py train.csv test.csv   # on the contest's files
"""

import sys
from pathlib import Path

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.csv

BLOCKS = ["device_ip", "device_id", "site_id", "app_id", ["device_ip", "device_model"], ["site_id", "C17"]]
ORDERS = [["site_id", "hour"], ["app_id", "hour"], ["C21", "hour"]]


def with_features(train: pa.Table, test: pa.Table) -> list[pa.Table]:
    """Adds counts, unique counts and likelihoods. Those of training rows come from other folds."""
    encoder = mh.BlockEncoder(BLOCKS, unique="C14")
    parts = [(train, encoder.fit_transform(train, "click")), (test, encoder.transform(test))]
    return [pa.table(rows.columns + new.columns, rows.column_names + new.column_names) for rows, new in parts]


def batch_logits(train: pa.Table, test: pa.Table) -> np.ndarray:
    """The test rows have no label, so the Batch model only predicts them."""
    together = pa.concat_tables(with_features(train, test), promote_options="default")
    model = mh.FTRL(binned=together.column_names[train.num_columns :], bins=16)
    chances = model.fit_predict(together, "click", sort_by=ORDERS)[train.num_rows :]
    return np.log(chances / (1 - chances))


def chained(train: pa.Table, model: mh.FTRL | mh.FFM) -> mh.Chain:
    """Block features and a model as one estimator, which takes raw rows."""
    return mh.Chain([mh.BlockEncoder(BLOCKS, unique="C14")], model).fit(train, "click")


def logits_by_step(train: pa.Table, test: pa.Table, save_to: Path | None = None) -> dict[str, np.ndarray]:
    ffm = chained(train, mh.FFM(min_count=10, bins=16))
    if save_to:
        ffm.save(save_to)
    steps = {
        "FTRL": mh.FTRL().fit(train, "click").decision_function(test),
        "FTRL with block features": chained(train, mh.FTRL(bins=16)).decision_function(test),
        "Batch FTRL, three orders": batch_logits(train, test),
        "FFM with block features": ffm.decision_function(test),
    }
    return steps | {"the average of the last two": np.mean(list(steps.values())[-2:], axis=0)}


def generated(rows: int) -> tuple[pa.Table, pa.Table]:
    log = mh.datasets.clicks(rows).append_column("id", [np.arange(rows, dtype=np.uint64) + np.uint64(10**19)])
    train, test = mh.split_rows(log, 0.1, time="hour")
    return train, test.drop_columns(["click"])


def main(train: pa.Table, test: pa.Table, out: str = "submission.csv") -> dict[str, float]:
    ids, train, test = test["id"], train.drop_columns(["id"]), test.drop_columns(["id"])
    early, late = mh.split_rows(train, time="hour" if len(train["hour"].unique()) > 1 else None)
    signs, losses = 1 - 2 * late["click"].to_numpy(), {}
    for step, logits in logits_by_step(early, late.drop_columns(["click"])).items():
        losses[step] = np.logaddexp(0, signs * logits).mean()
        print(f"{step:28} validation log loss {losses[step]:.4f}")

    model_path = Path(out).with_suffix(".mh")
    *_, logits = logits_by_step(train, test, model_path).values()
    submission = pa.table({"id": ids, "click": 1 / (1 + np.exp(-logits))})
    pa.csv.write_csv(submission, out, pa.csv.WriteOptions(quoting_style="none"))
    print(f"wrote {out}, and the FFM with its features; try: manyhot serve {model_path}")
    return losses


if __name__ == "__main__":
    main(*(map(mh.read, sys.argv[1:3]) if sys.argv[1:] else generated(300_000)))
