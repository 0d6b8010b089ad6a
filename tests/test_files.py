"""A file gives what the clean table gives, or a message that names the cause."""

import json
import re
import tempfile
from pathlib import Path

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet
import pytest
from child import linux_only
from mutants import try_csv_mutants
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from zoo import CLICK_MODELS, EPOCH_MODELS, EVERY, click_log, data_for, each, fit, output, same

ROWS = [["site", "app", "price", "click"]] + [
    [f"s{row % 5}", str(row % 7), f"{row % 9}.5", str(row % 2)] for row in range(40)
]
TABLE = pa.table(
    {
        name: [kind(cell) for cell in cells]
        for kind, (name, *cells) in zip((str, int, float, int), zip(*ROWS, strict=True), strict=True)
    }
)


def text(separator=",", end="\n", rows=ROWS):
    return "".join(separator.join(row) + end for row in rows)


def inserted(line, at):
    return text(rows=[*ROWS[:at], [line], *ROWS[at:]])


@pytest.fixture
def saved(tmp_path):
    def save(content, name="log.csv"):
        with pa.output_stream(tmp_path / name) as file:
            file.write(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


HARMLESS = {
    "comma": text(),
    "semicolon": text(";"),
    "tab": text("\t"),
    "bar": text("|"),
    "quotes": text(rows=[[f'"{cell}"' for cell in row] for row in ROWS]),
    "crlf": text(end="\r\n"),
    "cr": text(end="\r"),
    "mixed line ends": text().replace("1\n", "1\r\n"),
    "no last line end": text()[:-1],
    "byte-order mark": "\ufeff" + text(),
    "blank rows": "\n" + text(end="\n\n"),
    "a row of spaces": inserted("   ", 9),
    "a row of separators": inserted(",,,", 9),
    "trailing separators": text(end=",\n"),
    "spaces after separators": text(", "),
    "totals": text() + "Total,115,170.0,20\n",
    "totals with no title": text() + ",,170.0,\n\n",
    "row numbers with no name": text(rows=[[str(row or ""), *cells] for row, cells in enumerate(ROWS)]),
    "a title": "Clicks in May\nAll sites\n" + text(),
    "a padded title": "Clicks in May,,,\n,,,\n" + text(),
    "a repeated header": inserted(",".join(ROWS[0]), 20),
    "a doubled header": inserted(",".join(ROWS[0]), 1),
    "spaces around names": " site , app ,price,click\n" + text(rows=ROWS[1:]),
}


@pytest.mark.parametrize("content", HARMLESS.values(), ids=HARMLESS)
def test_harmless_differences_give_the_clean_table(saved, content):
    assert mh.read(saved(content)) == TABLE


NAMES = {"names": ROWS[0]}
CURABLE = {
    "a title with a comma": ("Clicks, May\n" + text(), "skip=", {"skip": 1}),
    "a padded note": ("Month,May,,\n,,,\n" + text(), "skip=", {"skip": 2}),
    "a second header": (inserted("Site,App id,Price,Clicked", 1), "second header", {"skip": 2, **NAMES}),
    "units": (inserted(",,EUR,", 1), "row of units; pass skip=2", {"skip": 2, **NAMES}),
    "no header": (text("\t", rows=ROWS[1:]), "header=False", NAMES),
    "utf-16": (text().encode("utf-16"), "encoding=", {"encoding": "utf-16"}),
}


@pytest.mark.parametrize(("content", "message", "cure"), CURABLE.values(), ids=CURABLE)
def test_a_refusal_names_the_option_that_cures_it(saved, content, message, cure):
    path = saved(content)
    with pytest.raises(ValueError, match=rf"log\.csv.*{message}"):
        mh.FTRL().fit(path, "click")
    assert mh.read(path, **cure) == TABLE
    same(
        output(fit(mh.FTRL(), mh.read(path, stream=True, **cure)), TABLE),
        output(fit(mh.FTRL(), TABLE), TABLE),
    )


BROKEN = {
    "empty": ("", "it is empty"),
    "header alone": (text(rows=ROWS[:1]), "no rows"),
    "too many cells": (inserted("a,1,2.5,0,surplus", 30), "line 31 has 5 cells"),
    "too few cells": (inserted("a,1", 30), "line 31 has 2 cells"),
    "twin columns": (text().replace("price", "app"), "two columns.*'app'"),
    "no label": (text().replace("click", "clicked"), "no column 'click'"),
    "open quote": (inserted('a,1,2.5,"0', 30), "quote"),
    "long line": (inserted("a" * 3_000_000 + ",1,2.5,0", 30), "line 31 is longer than"),
    "late bad bytes": (text().encode() + text(rows=ROWS[1:]).encode() * 999 + b"\xe9,1,2.5,0\n", "encoding="),
}


@pytest.mark.parametrize(("content", "message"), BROKEN.values(), ids=BROKEN)
def test_a_broken_file_is_refused_by_name(saved, content, message):
    with pytest.raises(ValueError, match=message) as refusal:
        mh.FTRL().fit(saved(content), "click")
    assert "log.csv" in str(refusal.value)


@pytest.mark.parametrize("name", ["absent.csv", "absent-*.csv"])
def test_a_missing_file_is_named(tmp_path, name):
    with pytest.raises(FileNotFoundError, match=re.escape(name)):
        mh.read(tmp_path / name)


def test_a_mutated_file_is_read_consistently_or_refused(tmp_path):
    assert 30 < try_csv_mutants(range(300), tmp_path / "log.csv") < 270


@pytest.mark.parametrize("content", ["ann,news\nbob,news\nann,games\n", "2026-01-05,ann\n2026-01-06,bob\n"])
def test_a_missing_header_is_told_with_no_number_too(saved, content):
    with pytest.raises(ValueError, match=r"looks like data.*header=False"):
        mh.read(saved(content))


def test_a_last_row_that_sums_nothing_is_kept(saved):
    assert mh.read(saved(text() + "Total,3,1.5,1\n"))["site"][-1].as_py() == "Total"
    assert mh.read(saved("id,n\n1,1\n2,1\n3,2\n"))["n"].to_pylist() == [1, 1, 2]
    assert len(mh.read(saved("site,y\n" + "a,1\nb,-1\n" * 20 + "a,1\nb,1\n"))) == 42


@pytest.mark.parametrize("ids", [["ann", "bob", "ann"], [7, 3, 7], [88213412, 5512, 90177]])
def test_a_first_column_of_ids_with_no_name_is_kept(saved, ids):
    path = saved(",site,n\n" + "".join(f"{each},a,1\n" for each in ids))
    assert mh.read(path)["column0"].to_pylist() == ids


@pytest.mark.parametrize("first", ["s1", '"s,1"'])
def test_a_record_of_missing_values_gets_its_answer_and_a_blank_line_none(saved, first):
    model = mh.FTRL(bits=8).fit(TABLE.select(["site", "app", "click"]), "click")
    table = {"site": [first.strip('"'), None, "s2", None], "app": [1, None, 2, None]}
    path = saved(f"site,app\n{first},1\n,\n\n  \ns2,2\n,\n\n")
    same(model.predict_proba(path), model.predict_proba(table))
    assert (
        len(mh.CountEncoder().fit_transform(path)) == mh.FTRL(bits=8).fit(path, [0, 1, 1, 0]).rows_seen_ == 4
    )
    same(model.predict_proba(saved(inserted(",,,", 9))), model.predict_proba(TABLE))
    with pytest.raises(ValueError, match="line 4 has 3 cells"):
        model.predict_proba(saved("site,app\ns1,1\n\ns1,2,3\n"))


def test_commas_in_numbers_are_never_misread(saved):
    commas = saved(text(";").replace(".", ","))
    for model in (mh.FTRL(), mh.FTRL(numeric="price")):
        with pytest.raises(ValueError, match=r"'price'.*decimal="):
            model.fit(commas, "click")
    assert mh.read(commas, decimal=",") == TABLE
    with pytest.raises(ValueError, match="thousands separators"):
        mh.HPF().fit(saved('user,item,plays\na,b,7\na,c,"1,234"\n'), value="plays")


def test_names_match_in_any_letter_case(saved):
    shouted = saved(text(rows=[[name.upper() for name in ROWS[0]], *ROWS[1:]]))
    model = mh.FTRL(l1=0).fit(TABLE, "click")
    same(model.predict_proba(shouted), model.predict_proba(TABLE))
    same(mh.FTRL(l1=0).fit(shouted, "click").predict_proba(shouted), model.predict_proba(TABLE))
    assert mh.read([saved(text(), "first.csv"), shouted]) == pa.concat_tables([TABLE] * 2)


@pytest.mark.parametrize("early", ["7", "7.5"])
@pytest.mark.parametrize("late", ["85123A", "007", "1e5x"])
def test_ids_are_never_retyped_by_what_came_first(saved, early, late):
    path = saved(f"id,click\n{f'{early},0{chr(10)}' * 300_000}{late},1\n")
    assert mh.read(path)["id"][-1].as_py() == late
    assert mh.CountEncoder(["id"]).fit(path).transform({"id": [early, late]}).column(0).to_pylist() == [
        300_000,
        1,
    ]


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["1", "", "-3"], [1, None, -3]),
        (["1", "2.5", "1e2"], [1.0, 2.5, 100.0]),
        (["1", "1e5"], ["1", "1e5"]),
        (["17850.0", "2"], ["17850.0", "2"]),
        (["1", "NA"], ["1", "NA"]),
    ],
)
def test_which_columns_become_numbers(saved, cells, wanted):
    assert mh.read(saved("x,y\n" + "".join(f"{cell},a\n" for cell in cells)))["x"].to_pylist() == wanted


def write_json_lines(table, path):
    with open(path, "w") as file:
        file.writelines(json.dumps(row) + "\n" for row in table.to_pylist())


def write_csv(table, path):
    with pa.output_stream(path) as file:
        pa.csv.write_csv(table, file, pa.csv.WriteOptions(delimiter="\t" if ".tsv" in path else ","))


WRITERS = {
    **dict.fromkeys(["csv", "tsv.gz", "csv.zst"], write_csv),
    "parquet": pa.parquet.write_table,
    "arrow": pa.feather.write_feather,
    "jsonl": write_json_lines,
}


@each(EVERY)
@pytest.mark.parametrize("suffix", WRITERS)
def test_files_give_the_model_of_their_table(make, suffix, tmp_path):
    table = data_for(make())
    paths = [str(tmp_path / f"part-{part}.{suffix}") for part in (0, 1)]
    WRITERS[suffix](table[:400], paths[0])
    WRITERS[suffix](table[400:], paths[1])
    assert mh.read(tmp_path) == table
    model = fit(make(), tmp_path / "part-*")
    same(output(model, paths), output(fit(make(), table), table))
    if hasattr(model, "partial_fit"):
        same(output(fit(model, paths, "partial_fit")), output(fit(fit(make(), table), table, "partial_fit")))


# Effects is left out: it passes over a table several times, and over a stream once.
@each(
    EPOCH_MODELS
    | {"BoostedEffects": mh.BoostedEffects, "regressor": mh.FTRLRegressor}
    | {"shuffled": lambda: mh.FTRL(shuffle=True, epochs=2), "encoder": mh.TargetEncoder}
)
def test_a_file_of_several_windows_gives_the_model_of_its_table(make, tmp_path):
    rng = np.random.default_rng(0)
    columns = {"id": rng.zipf(1.3, 600_000), "price": rng.random(600_000).round(2)}
    table = pa.table(columns | {"click": rng.integers(0, 2, 600_000)})
    write_csv(table, str(tmp_path / "log.csv"))
    same(output(fit(make(), tmp_path / "log.csv"), table[:999]), output(fit(make(), table), table[:999]))


def open_files(folder):
    """Those with no name too, which no listing of the folder shows."""
    return [link for link in Path("/proc/self/fd").iterdir() if link.resolve().is_relative_to(folder)]


@linux_only
def test_a_stream_that_fails_leaves_no_temporary_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)

    def batches():
        rows = click_log(200_000)
        for _ in range(20):
            if open_files(tmp_path):
                raise ConnectionError("the source went away")
            yield rows

    with pytest.raises(ConnectionError):
        mh.FFM().fit(batches(), "click")
    assert list(tmp_path.iterdir()) == open_files(tmp_path) == []


def test_a_stopped_partial_fit_keeps_the_whole_windows_before_the_fault():
    good = click_log(2**18)
    model = fit(mh.FTRL())
    with pytest.raises(ValueError, match=f"row {2**18}: 2 is a third class"):
        model.partial_fit(iter([good, good[:1].set_column(3, "click", [[2]])]), "click")
    assert model.rows_seen_ == 1500 + 2**18


def test_rows_are_filtered_by_an_expression(saved):
    path = saved(text())
    wanted = [row for row in TABLE.to_pylist() if row["app"] > 3 and row["site"] != "s1"]
    assert mh.read(path, where="app > 3 AND site <> 's1'").to_pylist() == wanted
    for expression in ("nothing > 1", "app >", f"app IN (SELECT app FROM '{path}')"):
        with pytest.raises(ValueError, match="cannot be applied"):
            mh.read(path, where=expression)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_a_path_is_never_a_query_or_a_pattern(tmp_path, suffix):
    path = str(tmp_path / f"it's [1]; --.{suffix}")
    WRITERS[suffix](TABLE, path)
    assert mh.read(path) == TABLE


@each(CLICK_MODELS)
def test_libsvm_text_is_its_matrix(make, tmp_path):
    matrix, labels = sparse.random(500, 12, 0.3, "csr", random_state=0), np.arange(500) % 2 * 2 - 1
    dump_svmlight_file(matrix, labels, str(tmp_path / "log.svm"), comment="made for a test")
    model = make().fit(tmp_path / "log.svm")
    same(model.predict_proba(tmp_path / "log.svm"), make().fit(matrix, labels).predict_proba(matrix))


@each(CLICK_MODELS)
def test_libffm_rows_may_skip_and_repeat_fields(make, saved):
    path = saved("1 0:1:1 1:5:1 1:6:0.5\r\n0 2:9:1 0:2:1\n\n" * 300, "log.ffm.gz")
    model = make().fit(path)
    assert mh.evaluate(model, path)["auc"] == 1
    assert mh.read(saved("1,0:1:1,1:5:1, 1:6:0.5\n", "commas.ffm")) == mh.read(path)[:1]
    assert model.predict_one(mh.read(path).to_pylist()[0]) == model.predict_proba(path)[0, 1]
    with pytest.raises(ValueError, match=r"bad\.ffm.*line 2: cannot read \"0:x:1\""):
        model.predict(saved("1 0:1:1\n0 0:x:1\n", "bad.ffm"))


@pytest.mark.parametrize("odd", ["NA", "#DIV/0!"])
def test_a_word_for_missing_leaves_quantities_quantities(odd, tmp_path):
    path = tmp_path / "prices.csv"
    path.write_text(f"price,click\n{odd},0\n" + "".join(f"{row}.25,{row // 50}\n" for row in range(100)))
    assert mh.FTRL(l1=0).fit(path, "click").predict({"price": [3.5, 95.5]}).tolist() == [0, 1]


def test_a_dropped_column_is_no_feature_but_can_filter(tmp_path):
    (path := tmp_path / "log.csv").write_text("id,site,click\n1,a,0\n2,b,1\n3,c,0\n")
    assert mh.read(path, drop="id", where="id > 1").to_pydict() == {"site": ["b", "c"], "click": [1, 0]}
    model = mh.FTRL(bits=8).fit(mh.read(path, drop=["id"], stream=True), "click")
    assert list(model.feature_names_in_) == ["site"]
