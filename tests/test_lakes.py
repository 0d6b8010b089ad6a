"""Folders, JSON Lines, odd CSV and `where`: the right table, or a message that names the cause."""

import bz2
import datetime
import gzip
import json
from pathlib import Path

import manyhot as mh
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from child import run_python


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    """Text or bytes as they are; rows in the format of the suffix."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list) and path.suffix in (".parquet", ""):
        pa.parquet.write_table(pa.Table.from_pylist(content), path)
    elif isinstance(content, list) and path.suffix == ".csv":
        lines = [content[0], *(row.values() for row in content)]
        path.write_text(
            "".join(",".join("" if cell is None else str(cell) for cell in line) + "\n" for line in lines)
        )
    elif isinstance(content, list):
        path.write_text("".join(json.dumps(row, default=str) + "\n" for row in content))
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return name


every_format = pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])


@every_format
@pytest.mark.parametrize("given", ["logs", "logs/", "logs/*", "logs/**/*", "logs/day=*/*/*"])
def test_a_lake_is_read_whole_and_in_order(suffix, given):
    for day in (10, 2, 1):
        write(f"logs/day={day}/site=a%20b/part-0.{suffix}", [{"id": day}])
        write(f"logs/day={day}/site=a%20b/part-1.{suffix}", "")
        write(f"logs/day={day}/site=a%20b/.part-0.crc", "x")
    write("logs/_SUCCESS", "")
    write(f"logs/_temporary/0/part-0.{suffix}", [{"id": 99}])
    assert mh.read(given).to_pylist() == [{"id": day, "day": day, "site": "a b"} for day in (1, 2, 10)]
    assert mh.read(given, where="day >= 2", drop=["id", "site"]).to_pydict() == {"day": [2, 10]}


@every_format
def test_a_files_own_column_beats_its_folders(suffix):
    path = write(f"logs/site=all/a.{suffix}", [{"site": "red", "n": 1}])
    assert mh.read(path).to_pydict() == mh.read("logs").to_pydict() == {"site": ["red"], "n": [1]}


@pytest.mark.parametrize(
    ("marker", "name"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
@pytest.mark.parametrize("given", ["t", "t/data", "t/**/*.parquet", "."])
def test_a_table_with_a_log_is_refused_with_the_way_in(marker, name, given):
    write("t/data/part-0.parquet", [{"id": 1}])
    write(f"t/{marker}", "{}")
    with pytest.raises(ValueError, match=f"{name} table; pass"):
        mh.read(given)


@every_format
@pytest.mark.parametrize("wider", [0, 1])
def test_a_column_that_some_parts_lack_is_never_lost_in_silence(suffix, wider):
    for part in (0, 1):
        write(f"p/{part}.{suffix}", [{"id": part, "n": 5} | ({"coupon": "spring"} if part == wider else {})])
    assert mh.read("p", drop=["coupon"])["id"].to_pylist() == [0, 1]
    if suffix == "jsonl":
        assert mh.read("p")["coupon"].to_pylist() == [None, "spring"][:: 2 * wider - 1]
    else:
        with pytest.raises(ValueError, match=f"{1 - wider}.{suffix}.*no column 'coupon'.*drop="):
            mh.read("p")


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
@pytest.mark.parametrize("other", [0.5, "x"])
def test_parts_of_different_types_keep_every_digit(suffix, other):
    write(f"p/0.{suffix}", [{"id": 2**53 + 1}])
    write(f"p/1.{suffix}", [{"id": other}])
    assert mh.read("p")["id"].to_pylist() == [str(2**53 + 1), str(other)]


@pytest.mark.parametrize(
    ("values", "wanted"),
    [
        ([2**53 + 1, 0.5], [str(2**53 + 1), "0.5"]),
        ([2**64 + 1, 1], [str(2**64 + 1), "1"]),
        ([2**63 + 1, -1], [str(2**63 + 1), "-1"]),
        ([[2**53 + 1], [0.5]], [[str(2**53 + 1)], ["0.5"]]),
        ([2**62 + 1, None], [2**62 + 1, None]),
        ([1, 0.1234567890123456], [1.0, 0.1234567890123456]),
        ([["a"], []], [["a"], []]),
        (["2014-10-21", "007"], ["2014-10-21", "007"]),
        ([{"Ref": 1}, {"ref": 2}], ['{"Ref":1}', '{"ref":2}']),
    ],
)
def test_json_values_are_never_rounded_or_retyped(values, wanted):
    assert mh.read(write("a.jsonl", [{"key": value} for value in values]))["key"].to_pylist() == wanted


def test_json_lines_may_have_many_rare_keys():
    table = mh.read(write("a.jsonl", [{"id": row, f"tag{row}": "x"} for row in range(300)]))
    assert table.column_names == ["id", *(f"tag{row}" for row in range(300))]


@pytest.mark.parametrize(
    "compress", [gzip.compress, bz2.compress, lambda data: pa.compress(data, "zstd", True)]
)
@pytest.mark.parametrize(("name", "text"), [("export", b"id,n\n1,5\n"), ("a.jsonl", b'{"id": 1, "n": 5}\n')])
def test_compression_is_told_by_content(compress, name, text):
    assert mh.read(write(name, compress(text))).to_pylist() == [{"id": 1, "n": 5}]


def test_parquet_needs_no_suffix_and_a_saved_index_is_no_column():
    assert mh.read(write("000000_0", [{"id": 1}])).to_pylist() == [{"id": 1}]
    pa.table({"site": ["a", "b", "c"]}).to_pandas().set_axis([7, 3, 9]).to_feather("a.feather")
    assert mh.read("a.feather").column_names == ["site"]


@pytest.mark.parametrize(
    ("cells", "stays_text"),
    [
        (["17.1", "17.10"], True),
        (["17.1", *["0.5"] * 300_000, "17.10"], True),
        (["1234567890.1600000001", "1234567890.25"], True),
        ([str(2**53 + 1), "0.5"], True),
        (["3.50", "4.25", "0", "0.00"], False),
        ([f"{number:.18e}" for number in (0.1, 123456.7)], False),
        ([str(0.1 + 0.2), str(1e6 / 7)], False),
    ],
)
def test_floats_never_merge_or_round_cells(cells, stays_text):
    path = write("a.csv", [{"x": cell, "n": 1} for cell in cells])
    wanted = cells if stays_text else list(map(float, cells))
    assert mh.read(path)["x"].to_pylist() == wanted
    assert mh.CountEncoder(["x"]).fit(path).transform_one({"x": wanted[0]}) == {"x:count": 1}


STRAY_QUOTES = {
    "never closed": 'id,title\n1,plain\n2,"open\n3,third\n',
    "closed by another": 'id,title,n\n1,plain,5\n2,"Big,6\n3,third,7\n4,"Small,8\n',
    "closed by inches": 'id,title,n\n1,plain,5\n2,"Big,6\n3,third,7\n4,15",8\n',
    "cut off": 'id,title\n1,plain\n2,"op',
    "in the first column": 'title,id\nplain,1\n"Big,2\nthird,3\n',
}


@pytest.mark.parametrize("text", STRAY_QUOTES.values(), ids=STRAY_QUOTES)
def test_a_stray_quote_is_refused_by_its_line(text):
    with pytest.raises(ValueError, match=r"a\.csv.*quote in line 3.*quote=''"):
        mh.read(write("a.csv", text))
    assert len(mh.read("a.csv", quote="")) == len(text.splitlines()) - 1


def test_quoted_line_ends_long_cells_and_escapes_are_read():
    table = mh.read(write("a.csv", f'id,"the\nnote"\n1,"two\nlines, ""quoted"""\n2,{"x" * 140_000}\n'))
    assert table.to_pydict() == {"id": [1, 2], "the\nnote": ['two\nlines, "quoted"', "x" * 140_000]}
    with pytest.raises(ValueError, match=r"line 2.*escape="):
        mh.read(write("b.csv", 'id,title\n1,"a \\"b\\" c"\n2,"d"\n'))
    assert mh.read("b.csv", escape="\\")["title"].to_pylist() == ['a "b" c', "d"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_quoted_cell_may_span_two_blocks_of_a_file(encoding):
    note = "line\n" * 1000 + "end"
    path = write("a.csv", ("id,note\n" + f'7,"{note}"\n' * 1000).encode(encoding))
    assert mh.read(path, encoding=encoding)["note"].to_pylist() == [note] * 1000


def test_a_faulty_line_is_numbered_as_an_editor_would():
    with pytest.raises(ValueError, match="line 5 has 1 cells"):
        mh.read(write("a.csv", 'id,note\n1,"two\nlines"\n\n3\n'))


def test_skip_may_pass_over_more_than_a_block():
    path = write("a.csv", f"{'x' * 5000},note\n" * 1000 + "id,n\n1,2\n")
    assert mh.read(path, skip=1000).to_pydict() == {"id": [1], "n": [2]}


@pytest.mark.parametrize("mark", ["::", " "])
def test_another_separator_is_named_and_then_read(mark):
    path = write("a.dat", f"user{mark}item\n1{mark}10\n2{mark}11\n")
    with pytest.raises(ValueError, match=f"separator={mark!r}"):
        mh.read(path)
    assert mh.read(path, separator=mark).to_pydict() == {"user": [1, 2], "item": [10, 11]}


def test_lists_thousands_and_hives_own_spellings():
    path = write("movies.dat", "1::Up, Up::Drama| War\n2::Down::\n3::Left::War|\n")
    table = mh.read(path, separator="::", names=["id", "title", "genres"], lists={"genres": "|"})
    assert table["genres"].to_pylist() == [["Drama", "War"], None, ["War"]]
    assert mh.read(write("a.csv", "id;price\n1;1.200\n2;3,5\n"), decimal=",")["price"].to_pylist() == [
        1200,
        3.5,
    ]
    marked, empty = (
        mh.FTRL(bits=8, l1=0, numeric=["age"]).fit(write("a", f"age\x01y\n0.5\x011\n{cell}\x010\n"), "y")
        for cell in ("\\N", "")
    )
    assert marked.predict_one({"age": None}) == empty.predict_one({"age": None}) < 0.5


HOURS = [datetime.datetime(2014, 10, 21, hour, tzinfo=datetime.UTC) for hour in (7, 11, 13)]
FILTERED = [
    {"id": 7, "shown": 10, "cap": 9, "seen": HOURS[0], "land": "NA"},
    {"id": 8, "shown": 8, "cap": 9, "seen": HOURS[1], "land": "DE"},
    {"id": 9, "shown": None, "cap": None, "seen": HOURS[2], "land": "FR"},
]


@every_format
@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("shown < cap", [8]),
        ("shown is null", [9]),
        ("id = '007'", []),
        ("id in ('7', '08')", [7]),
        ("id = '7' or id > 8", [7, 9]),
        ("land = 'NA'", [7]),
        ("seen >= '2014-10-21 11:00'", [8, 9]),
        ("seen < '2014-10-21T13:00:00+02:00'", [7]),
        ("seen = '2014-10-21 13:00:00'", [9]),
        ("hour(seen) = 7", [7]),
    ],
)
def test_where_means_the_same_on_every_format(suffix, where, kept):
    assert mh.read(write(f"a.{suffix}", FILTERED), where=where)["id"].to_pylist() == kept


def test_where_takes_words_for_missing_and_refuses_to_order_other_words():
    assert mh.read(write("a.csv", "id,shown,cap\n1,10,9\n2,8,9\n3,NA,\\N\n"), where="shown < cap")[
        "id"
    ].to_pylist() == [2]
    with pytest.raises(ValueError, match="'shown' holds 'lots'"):
        mh.read(write("a.csv", "id,shown,cap\n1,10,9\n2,8,9\n3,lots,few\n"), where="shown < cap")


def test_a_column_that_where_takes_as_text_leaves_the_others_numbers():
    path = write("a.csv", "id,shown,cap\n11,10,9\n12,8,9\n23,8,9\n")
    assert mh.read(path, where="id like '1%' and shown < cap")["id"].to_pylist() == [12]


def test_where_is_the_same_in_every_time_zone_and_on_string_views():
    pa.feather.write_feather(
        pa.table({"seen": HOURS, "site": pa.array(list("abc"), pa.string_view())}), "a.arrow"
    )
    code = (
        """print(mh.read("a.arrow", where="seen >= '2014-10-21 12:00' and site > 'a'")["site"].to_pylist())"""
    )
    done = run_python(code, TZ="Asia/Tokyo")
    assert done.stdout == "['c']\n", done.stderr
