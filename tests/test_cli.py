import csv
import io
import json
import subprocess
import sys
import uuid
from pathlib import Path

import manyhot as mh
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from manyhot._cli import main
from manyhot._cli.commands import cli
from zoo import click_log, funnel_log, output, play_log, policies_for, same, shop_log

IDS = [f"{10**19 + row}" if row else "007" for row in range(600)]
LOG, PLAYS = click_log(), play_log()


@pytest.fixture
def manyhot(tmp_path, monkeypatch, capfd):
    """Runs a command line in a folder with two files, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    pa.csv.write_csv(LOG.add_column(0, "id", [IDS]), "log.csv")
    pa.csv.write_csv(PLAYS, "plays.csv")

    def run(line, *more, fails=False):
        monkeypatch.setattr(sys, "argv", ["manyhot", *line.split(), *more])
        if not fails:
            main()
            out, run.warnings = capfd.readouterr()
            return out
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capfd.readouterr()
        assert ended.value.code != 0
        assert (printed.out, printed.err.count("\n")) == ("", 1)
        return printed.err

    return run


def test_a_boosted_model_with_a_time_is_trained_and_taught(manyhot):
    manyhot("train boostedeffects log.csv --label click --time hour --drop id --out model.mh")
    manyhot("train --from model.mh log.csv --out model.mh")
    manyhot("train --from model.mh log.csv --time hour --out model.mh")
    model = (
        mh.BoostedEffects(time="hour").fit(LOG, "click").partial_fit(LOG, "click").partial_fit(LOG, "click")
    )
    same(output(mh.load("model.mh"), LOG), output(model, LOG))
    assert "in the column 'hour'" in manyhot(
        "train --from model.mh log.csv --time app --out x.mh", fails=True
    )
    manyhot("evaluate model.mh log.csv --report report.html")
    manyhot(
        "backtest effects log.csv --label click --time hour --drop id --start 3 --every 1 --out b.parquet"
    )
    assert mh.read("b.parquet") == mh.backtest(mh.Effects(time="hour"), LOG, "click", **REPLAY)


REPLAY = {"start": 3, "every": 1}


def test_a_backtest_of_a_kind_is_that_of_python(manyhot):
    line = "backtest ftrl log.csv --label click --time hour --start 3 --every 1 --delay 1 --drop id"
    manyhot(f"{line} --watch app=3 --out periods.parquet --plot periods.png")
    assert mh.read("periods.parquet") == mh.backtest(
        mh.FTRL(), LOG, "click", "hour", **REPLAY, delay=1, watch={"app": 3}
    )
    assert b"PNG" in Path("periods.png").read_bytes()[:4]
    assert manyhot(line).startswith("start,rows,log_loss,")


def test_a_backtest_takes_the_settings_and_the_columns_of_a_saved_model(manyhot):
    encoder = mh.TargetEncoder(["site"], holdout=mh.Earlier("hour"))
    chain = mh.Chain([encoder], mh.FTRL(bits=16, l1=0.2), drop=["hour"])
    chain.fit(LOG.drop_columns(["app"]), "click").save("chain.mh")
    manyhot("backtest chain.mh log.csv --start 3 --every 1 --out periods.parquet")
    assert mh.read("periods.parquet") == mh.backtest(chain, LOG, "click", drop="app", **REPLAY)

    plays = PLAYS.append_column("day", [np.arange(len(PLAYS)) % 5])
    pa.parquet.write_table(plays, "plays.parquet")
    manyhot("train popularity plays.parquet --value plays --time day --out top.mh")
    manyhot("backtest top.mh plays.parquet --start 3 --every 1 --n 5 --out periods.parquet")
    assert mh.read("periods.parquet") == mh.backtest(
        mh.Popularity(), plays, time="day", value="plays", n=5, **REPLAY
    )


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("ftlr log.csv --label click --time hour", "no saved model, and none of the kinds"),
        ("ftrl log.csv --time hour", "Missing option '--label'"),
        ("ftrl log.csv --label click", "name one in --time"),
        ("ftrl log.csv --label click --time hour --user site", "makes no use of --user"),
        ("ftrl log.csv --label click --time hour --plot log.txt", "the suffix of --plot"),
        ("ftrl log.csv --label click --time hour --watch site", "like 'site=news'"),
        ("ftrl log.csv --label click --time hour --out log.csv", "is an input too"),
    ],
)
def test_a_wrong_backtest_is_refused(manyhot, words, complaint):
    assert complaint in manyhot(f"backtest {words} --start 3 --every 1", fails=True)


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        (
            "ftrl --l1 0.5 --interactions site,app --shuffle",
            mh.FTRL(l1=0.5, interactions=[["site", "app"]], shuffle=True),
        ),
        ("ftrl --class-weight 0=1,1=3", mh.FTRL(class_weight={0: 1.0, 1: 3.0})),
        ("effects --class-weight balanced", mh.Effects(class_weight="balanced")),
        ("effects --crosses site,app", mh.Effects([["site", "app"]])),
        ("boostedeffects", mh.BoostedEffects()),
        ("fm --factors 3 --no-linear", mh.FM(3, linear=False)),
        ("ffm --learning_rate 0.3 --min-count 4", mh.FFM(learning_rate=0.3, min_count=4)),
    ],
)
def test_a_click_model_from_training_to_scores(manyhot, flags, model):
    manyhot(f"train {flags} log.csv --label click --drop id --validation log.csv --out model.mh")
    model.fit(LOG, "click", validation=LOG)
    manyhot("predict model.mh log.csv --keep id --out scores.csv")
    scores = mh.read("scores.csv")
    assert (scores.column_names, scores["id"].to_pylist()) == (["id", "probability"], IDS)
    same(scores["probability"].to_numpy(), model.predict_proba(LOG)[:, 1])
    assert manyhot("predict model.mh log.csv --keep id").splitlines()[1].startswith("007,0.")
    assert json.loads(manyhot("evaluate model.mh log.csv --json")) == mh.evaluate(model, LOG)
    assert repr(model) in manyhot("inspect model.mh")


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("hpf --iterations 9", mh.HPF(4, iterations=9)),
        ("als --l2 2", mh.ALS(4, l2=2)),
        ("als", mh.ALS(4)),
        ("nmf", mh.NMF(4)),
    ],
)
def test_a_recommender_from_training_to_rankings(manyhot, flags, model):
    manyhot(f"train {flags} plays.csv --factors 4 --user user --item item --value plays --out model.mh")
    manyhot("recommend model.mh --n 3 --out top.parquet")
    assert mh.read("top.parquet") == model.fit(PLAYS, value="plays").recommend(n=3)
    assert len(manyhot("recommend model.mh --users u001,u002 --n 2").splitlines()) == 5
    assert len(manyhot("predict model.mh plays.csv").splitlines()) == 1501


def test_a_shops_nightly_job(manyhot):
    log, catalogue, _ = shop_log(3000)
    catalogue = catalogue.drop_columns(["tags"])
    past, today = mh.split_interactions(log, time="day", at=99)
    stock = pa.table({"item": range(0, 300, 2)})
    for name, table in {"past": past, "today": today, "products": catalogue, "stock": stock}.items():
        pa.csv.write_csv(table, f"{name}.csv")
    manyhot("train ranker past.csv --time day --item-features products.csv --out shop.mh")
    manyhot("train --from shop.mh today.csv --out shop.mh")
    model = mh.Ranker().fit(past, time="day", item_features=catalogue).partial_fit(today)
    for line, wanted in {
        "recommend shop.mh --at-most shelf 3": model.recommend(allow=stock[0], at_most=("shelf", 3)),
        "recommend shop.mh --basket 6,12": model.recommend_for([6, 12], allow=stock[0]).drop_columns(
            ["user"]
        ),
        "similar shop.mh --min-users 3": model.similar_items(allow=stock[0], min_users=3),
    }.items():
        manyhot(f"{line} --allow stock.csv --out out.parquet")
        assert mh.read("out.parquet") == wanted


@pytest.mark.parametrize("words", ["--from old.mh", "effects --from old.mh", "more --from=old.mh"])
def test_a_click_model_goes_on_from_its_file(manyhot, words):
    model = mh.Effects().fit(LOG, "click")
    model.save("old.mh")
    manyhot(f"train {words} log.csv --out new.mh")
    same(mh.load("new.mh").predict_proba(LOG), model.partial_fit(LOG, "click").predict_proba(LOG))
    assert "is no ftrl" in manyhot("train ftrl --from old.mh log.csv --out new.mh", fails=True)


def test_a_regressor_from_training_to_predictions(manyhot):
    manyhot("train ffmregressor log.csv --label hour --loss poisson --drop id --out model.mh")
    manyhot("predict model.mh log.csv --out hours.parquet")
    model = mh.FFMRegressor(loss="poisson").fit(LOG, "hour")
    same(mh.read("hours.parquet")["prediction"].to_numpy(), model.predict(LOG))


def written(label, name="policies.csv", seed=0):
    pa.csv.write_csv(table := policies_for(label, seed=seed), name)
    return table


@pytest.mark.parametrize(
    ("label", "flags", "model"),
    [
        ("fate", "", mh.BoostedEffects()),
        ("cost", "--text car", mh.BoostedEffectsRegressor(text=["car"])),
        ("claims", "--exposure years", mh.BoostedEffectsRegressor(loss="poisson")),
        ("claims", "--loss squared", mh.BoostedEffectsRegressor()),
    ],
)
def test_the_label_picks_the_model(manyhot, label, flags, model):
    written(label)
    assert repr(model) in manyhot(f"train policies.csv --label {label} {flags} --out model.mh")


def test_few_whole_numbers_are_amounts_with_a_warning_and_two_are_classes(manyhot):
    assert "BoostedEffects()" in manyhot("train --label click log.csv --drop id --out model.mh")
    assert "Regressor" in manyhot("train log.csv --label hour --drop id --out model.mh")
    assert "if they are classes" in manyhot.warnings
    assert "No such command" in manyhot("train efects log.csv --label click --out model.mh", fails=True)


def test_many_classes_from_training_to_scores(manyhot):
    rows = written("fate")
    manyhot("train effects policies.csv --label fate --out model.mh")
    model = mh.Effects().fit(rows, "fate")
    manyhot("predict model.mh policies.csv --out chances.csv")
    chances = mh.read("chances.csv")
    assert chances.column_names == ["probability:=leaves", "probability:lapses", "probability:stays"]
    same(np.array(chances.columns).T, model.predict_proba(rows))
    assert json.loads(manyhot("evaluate model.mh policies.csv --json")) == mh.evaluate(model, rows)
    for flag, label in (("", None), ("--class stays", "stays")):
        manyhot(f"explain model.mh policies.csv {flag} --keep town --out parts.parquet")
        parts = mh.read("parts.parquet")
        assert parts.columns[1:] == model.explain(rows, label=label).columns
        assert "part:town" in parts.column_names
    assert "its classes are" in manyhot("explain model.mh policies.csv --class goes", fails=True)
    pa.csv.write_csv(rows.set_column(3, "fate", [["dies"] * len(rows)])[:9], "today.csv")
    manyhot("train --from model.mh today.csv --out model.mh")
    assert manyhot("predict model.mh today.csv").count("probability:") == 4


def test_counts_with_an_exposure_from_training_to_quantiles(manyhot):
    rows, later = written("claims"), written("claims", "later.csv", seed=1)
    flags = "--label claims --loss poisson --exposure years --monotone record=1"
    manyhot(f"train effectsregressor policies.csv {flags} --out model.mh")
    manyhot("train --from model.mh later.csv --out model.mh")
    model = mh.EffectsRegressor(loss="poisson", monotone={"record": 1}).fit(rows, "claims", exposure="years")
    model.partial_fit(later, "claims")
    manyhot(
        "predict model.mh policies.csv --exposure years --quantiles 0.5,0.9 --keep years --out out.parquet"
    )
    found = mh.read("out.parquet")
    assert found.column_names == ["years", "prediction", "quantile:0.5", "quantile:0.9"]
    same(found["prediction"].to_numpy(), model.predict(rows, exposure="years"))
    same(np.array(found.columns[2:]).T, model.predict_quantiles(rows, [0.5, 0.9], exposure="years"))
    rates = manyhot("predict model.mh policies.csv")
    assert "these are rates" in manyhot.warnings
    assert (manyhot("predict model.mh policies.csv --exposure none"), manyhot.warnings) == (rates, "")
    assert float(rates.splitlines()[1]) == model.predict(rows)[0]
    figures = mh.evaluate(model, rows)
    assert json.loads(manyhot("evaluate model.mh policies.csv --json --report report.html")) == figures

    pa.csv.write_csv(rows.rename_columns({"years": "span"}), "renamed.csv")
    for line in ("evaluate model.mh renamed.csv", "train --from model.mh renamed.csv --out model.mh"):
        assert "pass --exposure" in manyhot(line, fails=True)
    assert json.loads(manyhot("evaluate model.mh renamed.csv --exposure span --json")) == figures
    manyhot("train --from model.mh renamed.csv --exposure span --out model.mh")
    manyhot("train --from model.mh renamed.csv --out model.mh")
    manyhot("evaluate model.mh renamed.csv")


def test_flags_that_a_model_cannot_take_are_refused(manyhot):
    written("cost")
    mh.FTRL(bits=12).fit(LOG, "click").save("clicks.mh")
    for line, message in {
        "predict clicks.mh log.csv --exposure hour": "Poisson",
        "predict clicks.mh log.csv --quantiles 0.5": "EffectsRegressor",
        "predict clicks.mh log.csv --quantiles half": "write it like",
        "train policies.csv --label cost --monotone record --out a.mh": "write it like",
        "train policies.csv --label cost --monotone town=1 --out a.mh": "town",
        "train policies.csv --label cost --class-weight balanced --out a.mh": "is for classes",
        "train effectsregressor policies.csv --label cost --exposure record --out a.mh": "--loss",
    }.items():
        assert message in manyhot(line, fails=True)


def test_evaluate_by_segment_and_against_another_model(manyhot):
    new, old = mh.Effects().fit(LOG, "click"), mh.FTRL().fit(LOG, "click")
    new.save("new.mh")
    old.save("old.mh")
    figures = json.loads(manyhot("evaluate new.mh log.csv --by hour --against old.mh --json"))
    assert figures["segments"] == mh.evaluate(new, LOG, by="hour", against=old).to_pylist()


def test_standard_input_with_lists_is_read_as_a_file_is(tmp_path):
    text = "genres,liked\n" + "Drama|War,1\nComedy,0\nWar,1\n" * 50
    line = "-m manyhot train ftrl - --label liked --lists genres=| --out model.mh"
    subprocess.run([sys.executable, *line.split()], input=text.encode(), cwd=tmp_path, check=True)
    log = {"genres": [["Drama", "War"], ["Comedy"], ["War"]] * 50, "liked": [1, 0, 1] * 50}
    same(mh.load(tmp_path / "model.mh").predict_proba(log), mh.FTRL().fit(log, "liked").predict_proba(log))


def test_encode_writes_held_out_features_and_an_encoder(manyhot):
    manyhot("encode log.csv --label click --block site --block site,hour --out f.parquet --save encoder.mh")
    encoder = mh.BlockEncoder(["site", ["site", "hour"]])
    assert mh.read("f.parquet") == encoder.fit_transform(LOG, "click")
    manyhot("predict encoder.mh log.csv --out g.arrow")
    assert mh.read("g.arrow") == encoder.transform(LOG)


def test_negative_values_point_to_where_and_that_cures_them(manyhot):
    pa.csv.write_csv(PLAYS.set_column(2, "plays", [np.arange(1500) % 5 - 1]), "plays.csv")
    line = "train hpf plays.csv --value plays --factors 2 --out model.mh"
    assert '--where "plays > 0"' in manyhot(line, fails=True)
    manyhot(line, "--where", "plays > 0")
    assert mh.load("model.mh").rows_seen_ == 900


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train ftrl absent.csv --label click --out old.csv", "absent.csv"),
        ("train ftrl log.csv --label clack --out old.csv", "no column 'clack'"),
        ("train ftrl log.csv --out old.csv", "--label"),
        ("train ftrl log.csv --label click --bits 40 --out old.csv", "bits=40"),
        ("train ftrl log.csv --label click --out log.csv", "is an input too"),
        ("train ftrl log.csv --label click --skip 1 --out old.csv", "--no-header"),
        ("predict log.csv log.csv --out old.csv", "not a manyhot model"),
        ("predict model.mh log.csv plays.csv --out old.csv", "no column 'site'"),
        ("recommend model.mh --out old.csv", "no recommender"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(manyhot, tmp_path, line, message):
    mh.FTRL().fit(LOG, "click").save("model.mh")
    (tmp_path / "old.csv").write_text("old")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in manyhot(line, fails=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "model", [mh.FTRL(l1=0), mh.FFM(), mh.BoostedEffects(), mh.HPF(3), mh.ALS(3), mh.Ranker()], ids=repr
)
def test_a_report_is_self_contained_and_keeps_ids_as_text(manyhot, tmp_path, model):
    ids = [f"<script>${code}^</script>" for code in LOG["app"].to_pylist()]
    log = LOG.rename_columns(["user", "<b>$x^$", "hour", "click"]).append_column("item", [ids])
    pa.csv.write_csv(log, "log.csv")
    (model.fit(log[:100]) if hasattr(model, "recommend") else model.fit(log, "click")).save("model.mh")
    drift = "" if hasattr(model, "recommend") else "--before log.csv"
    manyhot(f"evaluate model.mh log.csv {drift} --report report.html")
    page = (tmp_path / "report.html").read_text()
    assert ("Drift" in page) == bool(drift)
    assert 'src="data:image/png' in page
    assert "&lt;" in page
    assert not any(text in page for text in ("<script", "<b>", 'src="http'))


def test_every_command_shows_an_example(manyhot):
    # The server prints its own help, and ends the process.
    for command in [
        *(set(cli.commands) - {"serve"}),
        *(f"train {name}" for name in cli.commands["train"].commands),
    ]:
        assert manyhot(f"{command} --help").count(f"manyhot {command}") >= 2


@pytest.mark.slow
def test_the_demo_beats_its_baselines(manyhot):
    text = manyhot("demo")
    lines = {line.split()[0]: line.split() for line in reversed(text.splitlines()) if line}
    assert max(float(lines[name][3]) for name in ("FTRL", "FFM", "Effects", "BoostedEffects")) < float(
        lines["base"][4]
    )
    popular, *personal = (
        float(lines[name][5].rstrip("%")) for name in ("Popularity", "HPF", "ALS", "Neighbors", "Ranker")
    )
    assert min(personal) > popular
    before, after = (line.partition("[")[2] for line in text.splitlines() if "/recommend" in line)
    assert before != after


def write_night(name, table, **options):
    pa.csv.write_csv(table, name, pa.csv.WriteOptions(**options))


WEIGHTED = LOG.append_column("w", [np.where(LOG["click"].to_numpy(), 1, 5)])


def test_each_night_is_read_as_the_first_was(manyhot):
    tags = [["new", "sale"], ["sale"], ["old"]] * 200
    log = WEIGHTED.append_column("tags", [["+".join(cell) for cell in tags]])
    for name in ("first.txt", "second.txt"):
        write_night(name, log, delimiter=";", include_header=False)
    pa.parquet.write_table(log, "third.parquet")
    flags = f"--names {','.join(log.column_names)} --separator ; --lists tags=+ --weight w --drop app"
    manyhot(f"train ftrl first.txt --label click {flags} --out model.mh --where hour>0")
    manyhot("train --from model.mh second.txt --out model.mh")
    manyhot("train --from model.mh third.parquet --out model.mh")
    every = WEIGHTED.append_column("tags", [tags]).drop_columns(["app"])
    rows = every.filter(LOG["hour"].to_numpy() > 0)
    model = mh.FTRL().fit(rows, "click", "w").partial_fit(rows, "click", "w").partial_fit(rows, "click", "w")
    manyhot("predict model.mh third.parquet --out scores.parquet")
    same(mh.read("scores.parquet")["probability"].to_numpy(), model.predict_proba(every)[:, 1])
    figures = json.loads(manyhot("evaluate model.mh third.parquet --weight w --json"))
    assert figures == mh.evaluate(model, every, sample_weight="w")


@pytest.mark.parametrize(
    "model", [mh.FTRL(), mh.TargetEncoder(), mh.Chain([mh.TargetEncoder()], mh.FTRL())], ids=repr
)
def test_a_model_from_python_keeps_its_column_of_weights(manyhot, model):
    write_night("weighted.csv", WEIGHTED)
    model.fit(WEIGHTED, "click", "w").save("old.mh")
    for words, weights in {
        "weighted.csv": "w",
        "weighted.csv --weight none": None,
        "log.csv --weight none": None,
    }.items():
        manyhot(f"train --from old.mh {words} --out new.mh")
        wanted = mh.load("old.mh").partial_fit(WEIGHTED if weights else LOG, "click", weights)
        same(output(mh.load("new.mh"), LOG), output(wanted, LOG))
    assert "--weight none" in manyhot("train --from old.mh log.csv --out new.mh", fails=True)
    by_default, by_name = (mh.load("old.mh").partial_fit(WEIGHTED, "click", name) for name in (None, "w"))
    same(output(by_default, LOG), output(by_name, LOG))


def test_the_order_of_dates_is_remembered(manyhot):
    write_night("days.csv", pa.table({"day": ["01/02/2026", "01/02/2026", "03/02/2026"]}))
    manyhot("encode days.csv --date-order dmy --out counts.csv --save model.mh")
    manyhot("train --from model.mh days.csv --out model.mh")
    assert manyhot("predict model.mh days.csv").split() == ["day:count", "4", "4", "2"]


def test_a_role_that_is_named_on_a_later_night_stays(manyhot):
    write_night("weighted.csv", WEIGHTED)
    model = mh.FTRL().fit(LOG, "click")
    model.save("model.mh")
    for flags in ("--weight w", ""):
        manyhot(f"train --from model.mh weighted.csv {flags} --out model.mh")
        model.partial_fit(WEIGHTED, "click", "w")
    same(output(mh.load("model.mh")), output(model))
    assert "is a feature" in manyhot("train --from model.mh log.csv --weight hour --out new.mh", fails=True)
    assert "no use of --user" in manyhot("train --from model.mh log.csv --user site --out new.mh", fails=True)


def test_a_filter_that_is_remembered_may_not_drop_a_whole_night(manyhot):
    write_night("today.csv", PLAYS.set_column(2, "plays", [np.full(len(PLAYS), 1000)]))
    manyhot("train als plays.csv --value plays --where plays<1000 --out model.mh")
    assert "remembers --where 'plays<1000'" in manyhot(
        "train --from model.mh today.csv --out model.mh", fails=True
    )
    manyhot("train --from model.mh today.csv --where none --out model.mh")
    assert mh.load("model.mh").rows_seen_ == 2 * len(PLAYS)


FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1"]
PLAIN = ["-5", "-1.5e3", "+49", "-", "a=b", "a;=1"]


def cells_of(text):
    return list(zip(*csv.reader(io.StringIO(text, newline="")), strict=True))


@pytest.mark.parametrize("kind", [pa.string(), pa.binary(), pa.dictionary(pa.int8(), pa.string())], ids=str)
def test_text_in_a_csv_file_stays_text(manyhot, kind):
    ids = FORMULAS + PLAIN
    pa.parquet.write_table(pa.table({"=id": pa.array(ids, kind), "step": range(-12, 0)}), "ids.parquet")
    line = "encode ids.parquet --block =id --keep =id,step"
    found, steps, counts = cells_of(manyhot(line))
    assert found == ("'=id", *(f"'{text}" for text in FORMULAS), *PLAIN)
    assert (steps[1], counts[0]) == ("-12", "'=id:count")
    assert cells_of(manyhot(f"{line} --verbatim"))[0] == ("=id", *ids)


@pytest.mark.parametrize("make", ["={}".format, lambda n: uuid.UUID(int=n << 120)], ids=["formulas", "UUIDs"])
def test_the_items_in_a_written_file_can_be_denied(manyhot, tmp_path, make):
    rng = np.random.default_rng(0)
    items = [make(int(number)) for number in rng.integers(0, 200, 400)]
    mh.ALS(4).fit({"user": rng.integers(0, 20, 400), "item": items}).save("model.mh")
    manyhot("recommend model.mh --users 3 --n 2 --out first.csv")
    best = cells_of(manyhot("recommend model.mh --users 3 --n 4"))[1]
    assert best[1].removeprefix("'") in map(str, items)
    assert not best[1].startswith("=")
    assert cells_of(manyhot("recommend model.mh --users 3 --n 2 --deny first.csv"))[1][1:] == best[3:]


def test_a_ranker_of_kinds_is_trained_asked_and_made_to_forget(manyhot):
    events = funnel_log(1200)
    pa.csv.write_csv(events[:1000], "events.csv")
    pa.csv.write_csv(events[1000:], "more.csv")
    manyhot("train ranker events.csv --horizon next --kind event --wanted buy --unwanted return --out a.mh")
    model = mh.Ranker("next").fit(events[:1000], kind="event", wanted="buy", unwanted="return")

    def listed(line):
        return [int(row["item"]) for row in csv.DictReader(io.StringIO(manyhot(f"recommend a.mh {line}")))]

    assert listed("--users 3 --recent 40,21") == model.recommend(3, recent=[40, 21])["item"].to_pylist()
    assert listed("--recent 40,21") == model.recommend_for([40, 21])["item"].to_pylist()
    assert listed("--recent more.csv") == model.recommend(recent=events[1000:])["item"].to_pylist()
    manyhot("train --from a.mh more.csv --out a.mh")
    manyhot("forget a.mh --users 3 --items 40,21 --out a.mh")
    model.partial_fit(events[1000:]).forget(3, [40, 21])
    assert listed("") == model.recommend()["item"].to_pylist()
    assert "give --users, --items or --before" in manyhot("forget a.mh --out a.mh", fails=True)
    replay = "backtest a.mh events.csv --time day --start 60 --every 5"
    assert "--wanted" in manyhot(replay, fails=True)
    assert "hit_rate" in manyhot(f"{replay} --wanted buy")
