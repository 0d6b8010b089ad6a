"""The peers of the click quality table. Each returns the test rows' probabilities."""

import getpass
import os
import tempfile

import inputs
import numpy as np
import public_data
import pyarrow as pa
import pyarrow.compute as pc

FTRL_RATES = "--ftrl --ftrl_alpha .1 --ftrl_beta 1 --l1 1 --l2 1"
FTRL_FLAGS = f"{FTRL_RATES} --loss_function logistic -b 24 --quiet"


def labels(table: pa.Table, label: str) -> np.ndarray:
    return pc.equal(table[label], pc.max(table[label])).to_numpy().astype(int)


def vw_predictions(workspace, path: str) -> np.ndarray:
    with open(path) as lines:
        logits = np.array([workspace.predict(line.split(" ", 1)[1].strip()) for line in lines])
    return 1 / (1 + np.exp(-logits))


def vowpal_wabbit(train: pa.Table, test: pa.Table, label: str, epochs=1, pairs=False) -> np.ndarray:
    from vowpalwabbit import Workspace

    with tempfile.TemporaryDirectory() as folder:
        inputs.write_vw(f"{folder}/train", pa.concat_tables([train] * epochs), label)
        inputs.write_vw(f"{folder}/test", test, label)
        Workspace(f"-d {folder}/train {FTRL_FLAGS} {'-q ::' * pairs} -f {folder}/model").finish()
        return vw_predictions(Workspace(f"-i {folder}/model -t --quiet"), f"{folder}/test")


def xlearn_model(field_aware: bool):
    os.environ.setdefault("USER", getpass.getuser())
    import xlearn

    return xlearn.create_ffm() if field_aware else xlearn.create_fm()


def xlearn_predictions(model, folder: str, test: str) -> np.ndarray:
    with inputs.printing_to(os.devnull):
        model.setTest(test)
        model.setSigmoid()
        model.predict(f"{folder}/model", f"{folder}/predictions")
    return np.loadtxt(f"{folder}/predictions")


def xlearn(train: pa.Table, test: pa.Table, label: str, field_aware: bool) -> np.ndarray:
    held = np.random.default_rng(0).random(train.num_rows) < 0.1
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{name}" for name in ("train", "held", "test")]
        inputs.write_ffm(paths, [train.filter(~held), train.filter(held), test], label, 1, field_aware)
        model = xlearn_model(field_aware)
        with inputs.printing_to(os.devnull):
            model.setTrain(paths[0])
            model.setValidate(paths[1])
            model.fit({"task": "binary", "nthread": 2, "epoch": 100}, f"{folder}/model")
        return xlearn_predictions(model, folder, paths[2])


def vw_regression(train: pa.Table, test: pa.Table, flags: str) -> np.ndarray:
    from vowpalwabbit import Workspace

    workspace = Workspace(f"{flags} -b 24 --quiet")
    for row in train.to_pylist():
        workspace.learn("{value} |u {user} |i {item}".format(**row))
    return np.array([workspace.predict("|u {user} |i {item}".format(**row)) for row in test.to_pylist()])


def xlearn_regression(train: pa.Table, test: pa.Table, field_aware: bool) -> np.ndarray:
    held = np.random.default_rng(0).random(train.num_rows) < 0.1
    users = 1 + max(pc.max(table["user"]).as_py() for table in (train, test))
    line = "{} 0:{}:1 1:{}:1\n" if field_aware else "{} {}:1 {}:1\n"
    with tempfile.TemporaryDirectory() as folder, inputs.printing_to(os.devnull):
        for name, table in (("train", train.filter(~held)), ("held", train.filter(held)), ("test", test)):
            with open(f"{folder}/{name}", "w") as file:
                file.writelines(
                    line.format(row["value"], row["user"], users + row["item"]) for row in table.to_pylist()
                )
        model = xlearn_model(field_aware)
        model.setTrain(f"{folder}/train")
        model.setValidate(f"{folder}/held")
        model.fit({"task": "reg", "nthread": 2, "epoch": 100}, f"{folder}/model")
        model.setTest(f"{folder}/test")
        model.predict(f"{folder}/model", f"{folder}/predictions")
        return np.loadtxt(f"{folder}/predictions")


def _frames(train: pa.Table, test: pa.Table, label: str):
    return [table.drop_columns([label]).to_pandas() for table in (train, test)]


def logistic(train: pa.Table, test: pa.Table, label: str) -> np.ndarray:
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    X, later = _frames(train, test, label)
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression(max_iter=1000))
    return model.fit(X, labels(train, label)).predict_proba(later)[:, 1]


def encoded_trees(train: pa.Table, test: pa.Table, label: str) -> np.ndarray:
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import TargetEncoder

    X, later = _frames(train, test, label)
    np.random.seed(0)
    model = make_pipeline(TargetEncoder(), HistGradientBoostingClassifier())
    return model.fit(X, labels(train, label)).predict_proba(later)[:, 1]


def _ids(frame) -> list[str]:
    quantities = {name for names in public_data.QUANTITIES.values() for name in names}
    return [name for name in frame if name not in quantities]


def catboost(train: pa.Table, test: pa.Table, label: str) -> np.ndarray:
    from catboost import CatBoostClassifier

    X, later = _frames(train, test, label)
    ids = _ids(X)
    X, later = (frame.astype(dict.fromkeys(ids, str)).fillna(dict.fromkeys(ids, "")) for frame in (X, later))
    model = CatBoostClassifier(cat_features=ids, verbose=False, allow_writing_files=False)
    return model.fit(X, labels(train, label)).predict_proba(later)[:, 1]


def lightgbm(train: pa.Table, test: pa.Table, label: str) -> np.ndarray:
    from lightgbm import LGBMClassifier

    X, later = _frames(train, test, label)
    ids = _ids(X)
    X, later = (
        frame.astype(dict.fromkeys(ids, str)).astype(dict.fromkeys(ids, "category")) for frame in (X, later)
    )
    return LGBMClassifier(verbose=-1).fit(X, labels(train, label)).predict_proba(later)[:, 1]
