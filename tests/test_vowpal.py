"""Vowpal Wabbit's text, against that tool's own reading of it."""

import gzip

import manyhot as mh
import numpy as np
import pytest
from vowpalwabbit import Workspace
from zoo import CLICK_MODELS, click_log, each

LINES = [
    "1 |user a b:2.5 |item:0.5 c:4 d",
    "-1 2.5 first|item c |user e:-1e-2\te",
    "1 'second | bare:3 |user:2 a |user z",
    "|label unlabelled",
    "0.5 0.25 0 'third|other zero:0 é",
    "1|user tagged",
]


def saved(path, lines):
    path.write_bytes(gzip.compress("\r\n".join(lines).encode()))
    return path


def test_every_part_of_a_line_is_read_as_vowpal_wabbit_reads_it(tmp_path):
    rows = mh.read(saved(tmp_path / "a.vw.gz", ["", *LINES, " "])).to_pylist()
    assert list(rows[0]) == ["label", "weight", "tag", "user", "item", "default", "|label", "other"]
    workspace = Workspace(quiet=True, noconstant=True)
    for line, row in zip(LINES, rows, strict=True):
        example = workspace.example(line)
        label, weight, tag = (row.pop(name) for name in ("label", "weight", "tag"))
        assert (label is None) == (example.get_simplelabel_label() > 1e38)
        assert label is None or (label, weight) == (
            example.get_simplelabel_label(),
            example.get_simplelabel_weight(),
        )
        assert (tag or "") == example.get_tag()
        ours = [
            (
                workspace.hash_feature(
                    name, workspace.hash_space({"default": ""}.get(space, space.strip("|")))
                ),
                value,
            )
            for space, features in row.items()
            for name, value in features
            if value
        ]
        assert sorted(ours) == sorted((index % 2**18, value) for index, value in example.iter_features())


def test_text_values_and_tabs_mean_what_they_do_to_vowpal_wabbit(tmp_path):
    lines = ["17\t1 |a city:paris", "row two\t-1 2 |a city:rome", "0 |a city:paris", "\t1 |a city"]
    rows = mh.read(saved(tmp_path / "a.vw", lines)).to_pylist()
    workspace = Workspace(quiet=True, noconstant=True)
    examples = list(map(workspace.example, lines))
    assert [(row["label"], row["weight"]) for row in rows] == [
        (example.get_simplelabel_label(), example.get_simplelabel_weight()) for example in examples
    ]
    ours, theirs = [row["a"] for row in rows], [list(example.iter_features()) for example in examples]
    assert list(map(ours.index, ours)) == list(map(theirs.index, theirs)) == [0, 1, 0, 3]


def as_lines(table):
    return [
        f"{2 * row['click'] - 1} {1 + row['hour'] % 2} row{number}|site {row['site'][12:]}x |app "
        f"a{row['app']}:0.5"
        for number, row in enumerate(table.to_pylist())
    ]


def test_ftrl_reaches_vowpal_wabbits_loss(tmp_path):
    train, test = as_lines(click_log(20_000)), as_lines(click_log(3000, seed=1))
    workspace = Workspace(
        "--ftrl --ftrl_alpha .1 --ftrl_beta 1 --l1 1 --l2 1 --loss_function logistic --quiet"
    )
    for line in train:
        workspace.learn(line)
    theirs = 1 / (1 + np.exp(-np.array([workspace.predict(line[line.index("|") :]) for line in test])))
    model, held = mh.FTRL().fit(saved(tmp_path / "a.vw", train)), saved(tmp_path / "b.vw", test)
    assert model.feature_names_in_.tolist() == ["site", "app"]
    assert abs(mh.evaluate(model, held, against=theirs)["log_loss_difference"]) < 1e-3


@each(CLICK_MODELS)
def test_a_namespace_that_a_file_lacks_is_empty(make, tmp_path):
    model = make().fit(saved(tmp_path / "a.vw", as_lines(click_log())))
    [chance] = model.predict_proba(saved(tmp_path / "b.vw", ["|site 3x |new x"]))[:, 1]
    assert chance == model.predict_one({"site": {"3x": 1}, "app": {}})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("shared |user a", "multi-line"),
        ("0:1.0:0.5 |action a", "contextual bandit"),
        ("1,3 |a b", "multilabel"),
        ("1 1 0.3 |a b", "base prediction"),
        ("1 |a price:1,5", "name=text"),
        ("1 |a b:nan", "no finite number"),
        ("1 a b", r"no \| before"),
    ],
)
def test_what_is_not_supported_is_refused_by_name_and_line(line, message, tmp_path):
    with pytest.raises(ValueError, match=rf"a\.vw.*line 2: .*{message}"):
        mh.read(saved(tmp_path / "a.vw", [LINES[0], line]))


def test_it_is_not_taken_for_a_csv(tmp_path):
    path = saved(tmp_path / "a.txt", LINES)
    with pytest.raises(ValueError, match="format='vw'"):
        mh.read(path)
    assert len(mh.read(path, format="vw")) == len(LINES)


def test_a_namespace_that_is_not_utf8_is_refused(tmp_path):
    (tmp_path / "log.vw").write_bytes(b"1 |caf\xe9 x\n")
    with pytest.raises(ValueError, match="UTF-8"):
        mh.read(tmp_path / "log.vw")
