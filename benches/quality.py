"""Prints the tables of docs/quality.md, from the public data sets in MANYHOT_DATA.

python benches/quality.py              # every table
python benches/quality.py clicks tuned
"""

import argparse
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import any_label
import choosing
import future
import manyhot as mh
import numpy as np
import public_data
import pyarrow as pa
import pyarrow.compute as pc
import quality_peers as peers
import ranking_peers
from sklearn.metrics import log_loss, roc_auc_score
from timing import Clock, print_header, print_row


def print_table(sets: Iterable[str], rows: dict[str, Callable], cell: Callable[[Callable, str], str]) -> None:
    sets = list(sets)
    print_header("Model", *sets)
    for title, contestant in rows.items():
        try:
            cells = " | ".join(cell(contestant, name) for name in sets)
        except ImportError as error:
            cells = f"not run: {error}"
        print_row(title, cells)


def our_clicks(model, train, test, label, all_ids=False):
    if all_ids:
        model.set_params(categorical=train.drop_columns([label]).column_names)
    return model.fit(train, label).predict_proba(test)[:, 1]


class Result(NamedTuple):
    loss: float
    auc: float
    seconds: float

    def __str__(self) -> str:
        return f"{self.loss:.4f} / {self.auc:.3f}"


def measured(contestant: Callable, name: str) -> Result:
    train, test, label = public_data.clicks(name)
    start = time.perf_counter()
    chances = contestant(train, test, label)
    seconds = time.perf_counter() - start
    clicked = peers.labels(test, label)
    return Result(log_loss(clicked, chances), roc_auc_score(clicked, chances), seconds)


def chart(results: dict[str, dict[str, Result]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3), layout="constrained")
    for ax, (name, by_model) in zip(figure.subplots(1, len(results)), results.items(), strict=True):
        for title, result in by_model.items():
            marker = "o" if title.startswith("`") else "X"
            ax.plot(result.seconds, result.loss, marker, markersize=9, label=title.strip("`"))
        ax.set(title=name, xscale="log", xlabel="seconds to fit and predict")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.margins(0.15)
    figure.axes[0].set_ylabel("log loss (lower is better)")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=len(by_model))
    figure.savefig(path, dpi=100)


def best() -> None:
    """Log loss / AUC. It also draws docs/clicks.png."""
    rows = {
        f"`{model!r}`": partial(our_clicks, model) for model in (mh.BoostedEffects(), mh.Effects(), mh.FFM())
    }
    rows |= {"CatBoost": peers.catboost, "LightGBM": peers.lightgbm}
    results = {}
    for name in public_data.CLICK_SETS | public_data.LARGE_CLICK_SETS:
        results[name] = {}
        for title, contestant in rows.items():
            with suppress(ImportError):
                results[name][title] = measured(contestant, name)
    titles = {title: title for title in rows}
    print_table(results, titles, lambda title, name: str(results[name].get(title, "not installed")))
    chart(results, Path(__file__).parent.parent / "docs" / "clicks.png")


def clicks() -> None:
    """Log loss / AUC."""
    rows = {
        "The base rate": lambda train, test, label: np.full(len(test), peers.labels(train, label).mean()),
        "`FTRL()`": partial(our_clicks, mh.FTRL(), all_ids=True),
        "Vowpal Wabbit": peers.vowpal_wabbit,
        "`FTRL(epochs=5)`": partial(our_clicks, mh.FTRL(epochs=5), all_ids=True),
        "Vowpal Wabbit, 5 epochs": partial(peers.vowpal_wabbit, epochs=5),
        '`FTRL(epochs=5, interactions="pairs")`': partial(
            our_clicks, mh.FTRL(epochs=5, interactions="pairs"), all_ids=True
        ),
        "Vowpal Wabbit, 5 epochs, all pairs": partial(peers.vowpal_wabbit, epochs=5, pairs=True),
        "`FM()`": partial(our_clicks, mh.FM()),
        "xLearn's FM": partial(peers.xlearn, field_aware=False),
        "`FFM()`": partial(our_clicks, mh.FFM()),
        "xLearn's FFM": partial(peers.xlearn, field_aware=True),
        "scikit-learn, one-hot logistic": peers.logistic,
        "scikit-learn, `TargetEncoder` and trees": peers.encoded_trees,
    }
    print_table(public_data.CLICK_SETS, rows, lambda contestant, name: str(measured(contestant, name)))


def history() -> None:
    """Log loss on the flights of November and December, after those of January to October."""
    flights = public_data.timed_flights()
    is_later = flights["month"].to_numpy() > 10
    blocks = ["origin", "carrier", "destination", "plane", ["origin", "carrier"]]
    encoder = mh.HistoryEncoder(blocks, "time", ["6h", "1d", "7d"], delay="3h")
    features = encoder.fit_transform(flights, "late")
    plain = flights.drop_columns(["time"])
    widened = pa.table(plain.columns + features.columns, plain.column_names + features.column_names)
    for title, table in (("The columns alone", plain), ("With history", widened)):
        train, test = table.filter(~is_later), table.filter(is_later)
        model = mh.BoostedEffects(binned=[name for name in table.column_names if ":" in name]).fit(
            train, "late"
        )
        result = mh.evaluate(model, test)
        print(f"{title}: {result['log_loss']:.4f}, AUC {result['auc']:.3f}")


def replays() -> None:
    """Log loss in a backtest."""

    def cell(contestant, name):
        return f"{contestant(public_data.replay(name), Clock()):.4f}"

    rows = {
        f'`{kind.__name__}(time="time")`': partial(future.ours, kind=kind)
        for kind in (mh.BoostedEffects, mh.Effects)
    }
    for kind in (mh.BoostedEffects, mh.Effects, mh.FTRL):
        rows[f"`{kind.__name__}()`"] = partial(future.ours, kind=kind, timed=False)
    print_table(public_data.REPLAYS, rows | {"LightGBM, with recent rates": future.lightgbm}, cell)


def regression() -> None:
    """The root mean squared error of the logarithm of Last.fm's play counts, from the user and the artist."""
    train, test = (
        table.set_column(2, "value", [np.log1p(table["value"].to_numpy())])
        for table in public_data.ranking("lastfm")
    )

    def ours(model):
        return lambda: model.fit(train, "value").predict(test)

    rows = {
        "The mean": lambda: train["value"].to_numpy().mean(),
        "`FTRLRegressor()`": ours(mh.FTRLRegressor()),
        "Vowpal Wabbit": partial(peers.vw_regression, train, test, ""),
        "Vowpal Wabbit's FTRL": partial(peers.vw_regression, train, test, peers.FTRL_RATES),
        "`FMRegressor()`": ours(mh.FMRegressor()),
        "xLearn's FM": partial(peers.xlearn_regression, train, test, field_aware=False),
        "`FFMRegressor()`": ours(mh.FFMRegressor()),
        "xLearn's FFM": partial(peers.xlearn_regression, train, test, field_aware=True),
    }
    plays = test["value"].to_numpy()
    print_table(["lastfm"], rows, lambda predict, _: f"{np.sqrt(np.mean((predict() - plays) ** 2)):.4f}")


def _print_labels(rows: dict[str, Callable]) -> None:
    def cell(contestant, name):
        if contestant is any_label.catboost and name in any_label.TOO_SLOW_FOR_CATBOOST:
            return "too slow"
        train, test, task = public_data.labelled(name)
        return f"{any_label.loss(contestant(train, test, task), train, test, task):,.5g}"

    print_table(public_data.TASKS, rows, cell)


def labels() -> None:
    """RMSE; Poisson deviance for motor claims; log loss for the last three."""
    _print_labels(
        {"Boosted effects": any_label.ours, "Effects alone": partial(any_label.ours, boosted=False)}
    )


def label_peers() -> None:
    """The same for the peers, which are told the columns of ids and of words."""
    _print_labels({"LightGBM, with no text": any_label.lightgbm, "CatBoost": any_label.catboost})


def quantiles() -> None:
    """The share of the labels below the 10%, 50% and 90% quantiles, and in brackets their pinball losses."""

    def cell(contestant, name):
        train, test, task = public_data.labelled(name)
        shares, losses = any_label.coverage_and_pinball(contestant(train, test, task), test, task)
        return ", ".join(f"{share:.1%} ({loss:.4f})" for share, loss in zip(shares, losses, strict=True))

    rows = {
        "`BoostedEffectsRegressor()`": any_label.our_quantiles,
        "`EffectsRegressor()`": partial(any_label.our_quantiles, boosted=False),
        "LightGBM, a model for each level": any_label.lightgbm_quantiles,
    }
    print_table(["airbnb", "wages"], rows, cell)


def monotone() -> None:
    """Poisson deviance on motor claims, and the share of premiums that fall at a step up in `bm`."""
    train, test, task = public_data.labelled("motor_claims")
    signs = {"free": None, '`monotone={"bm": 1}`': {"bm": 1}}

    def cell(fit, name):
        model = fit(train, task, monotone=signs[name])
        deviance = any_label.loss(model.predict(test), train, test, task)
        return f"{deviance:.5f}, {any_label.falling_share(model, test, 'bm'):.1%}"

    rows = {"Boosted effects": any_label.fitted, "Effects alone": partial(any_label.fitted, boosted=False)}
    print_table(signs, rows, cell)


def choices() -> None:
    """The share of right guesses when only each guess's outcome is told: the mean of three seeds."""

    def cell(contestant, name):
        game = choosing.game(name)
        return f"{np.mean([contestant(game, seed) for seed in range(3)]):.3f}"

    rows = {"`Effects().choose`": choosing.ours}
    for explorer in choosing.EXPLORERS:
        rows[f"Vowpal Wabbit, `{explorer}`"] = partial(choosing.vowpal_wabbit, explorer=explorer)
    print_table(choosing.TABLES, rows, cell)


def precision(model, test: pa.Table) -> float:
    return 100 * mh.evaluate(model, test)["normalized_precision"]


def density(factors: np.ndarray) -> float:
    """The mean share of a row's factors that hold nine tenths of its absolute sum."""
    running = np.sort(np.abs(factors))[:, ::-1].cumsum(axis=1)
    return float(np.mean(((running < 0.9 * running[:, -1:]).sum(axis=1) + 1) / factors.shape[1]))


def our_factors(model, train):
    model.fit(train, value="value")
    return model.user_factors_, model.item_factors_


def ranking() -> None:
    """Normalised precision at 20, and the density of the users' and the items' factors."""

    def cell(contestant, name):
        train, test = public_data.ranking(name)
        users, items = contestant(train)
        found = 100 * ranking_peers.factor_precision(users, items, train, test)
        return f"{found:.1f}" + (f" ({density(users):.0%}, {density(items):.0%})" * (users.shape[1] > 1))

    ours = [
        mh.Popularity(counts="binary"),
        mh.HPF(),
        mh.HPF(hierarchical=False),
        mh.NMF(),
        mh.ALS(alpha=0),
        mh.ALS(),
    ]
    rows = {f"`{model!r}`": partial(our_factors, model) for model in ours}
    rows |= {
        "hpfrec, 60 iterations": ranking_peers.hpfrec,
        "scikit-learn's LDA": ranking_peers.lda,
        "implicit's ALS": ranking_peers.implicit,
    }
    print_table(public_data.RANKING_SETS, rows, cell)


def top() -> None:
    """Normalised precision at 20; Gowalla's recall / NDCG; the shop's precision, of new / all items."""

    def cell(model, name):
        if name == "shop":
            past, later = public_data.shop()
            later = later.filter(pc.is_in(later["user"], past["user"].unique()))
            model.fit(past, time="time" if isinstance(model, mh.Ranker) else None)
            results = (mh.evaluate(model, later, n=10, include_seen=seen) for seen in (False, True))
            return " / ".join(f"{result['precision']:.3f}" for result in results)
        train, test = public_data.published_gowalla() if name == "gowalla" else public_data.ranking(name)
        result = mh.evaluate(model.fit(train, value="value"), test)
        if name == "gowalla":
            return f"{result['recall']:.4f} / {result['ndcg']:.4f}"
        return f"{100 * result['normalized_precision']:.1f}"

    rows = {f"`{model!r}`": model for model in (mh.Ranker(), mh.Neighbors(), mh.ALS(), mh.HPF())}
    print_table([*public_data.RANKING_SETS, "shop"], rows, cell)
    print("\nNew products, by their descriptions: {:.3f}; by chance: {:.3f}".format(*new_products()))


def new_products() -> tuple[float, float]:
    """Precision at 5 among a tenth of the retail products, which training never saw; and that of chance."""
    lines = mh.read(
        public_data.path("online_retail/online_retail.csv.gz"), where="Quantity > 0 AND CustomerID > 0"
    )
    catalogue = lines.group_by("StockCode").aggregate([("Description", "max")]).sort_by("StockCode")
    catalogue = catalogue.rename_columns(["item", "description"])
    new = catalogue["item"].filter(np.random.default_rng(0).random(len(catalogue)) < 0.1)
    pairs = public_data.pairs("retail")
    model = mh.Ranker().fit(pairs.filter(~pc.field("item").isin(new)), value="value", item_features=catalogue)
    test = pairs.filter(pc.field("item").isin(new) & pc.field("user").isin(model.users_))
    users = test["user"].unique()
    ranked = model.recommend(users, n=5, allow=new)
    return len(ranked.join(test, ["user", "item"], join_type="inner")) / len(ranked), len(test) / (
        len(users) * len(new)
    )


def tuned() -> None:
    """Normalised precision at 20 after `mh.tune` on the training pairs."""

    def cell(make, name):
        train, test = public_data.ranking(name)
        model = mh.tune(make(), train, value="value", trials=30)
        return f"{precision(model, test):.1f}"

    rows = {
        "`HPF`": mh.HPF,
        "`ALS`": mh.ALS,
        "`Blend` of `ALS` and `HPF` under 8 seeds": lambda: mh.Blend(
            [mh.ALS(), *(mh.HPF(seed=seed) for seed in range(8))]
        ),
    }
    print_table(public_data.RANKING_SETS[:2], rows, cell)


def updating() -> None:
    """Normalised precision at 20: on nine tenths of the pairs, after adding the rest, and refitted."""

    def cell(kind, name):
        train, test = public_data.ranking(name)
        old, new = mh.split_rows(train, 0.1)
        figures = []
        for model in (kind(seed=seed).fit(old, value="value") for seed in range(3)):
            before, after = precision(model, test), precision(model.partial_fit(new), test)
            figures.append([before, after, precision(model.fit(train, value="value"), test)])
        return ", ".join(f"{figure:.1f}" for figure in np.mean(figures, axis=0))

    rows = {f"`{kind.__name__}()`": kind for kind in (mh.HPF, mh.ALS, mh.NMF)}
    print_table(public_data.RANKING_SETS[:2], rows, cell)


def smoothing() -> None:
    """Log loss of `TargetEncoder` and trees, by five-fold cross-validation on the training rows."""
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.model_selection import KFold, cross_val_score
    from sklearn.pipeline import make_pipeline

    def cell(encoder, name):
        train, _, label = public_data.clicks(name)
        model = make_pipeline(encoder, HistGradientBoostingClassifier(early_stopping=True, random_state=0))
        X, y = train.drop_columns([label]).to_pandas(), peers.labels(train, label)
        folds = KFold(shuffle=True, random_state=0)
        return f"{-cross_val_score(model, X, y, cv=folds, scoring='neg_log_loss').mean():.4f}"

    rows = {f"`smoothing={each!r}`": mh.TargetEncoder(smoothing=each) for each in (1, 3, 10, 30, "auto")}
    print_table(public_data.CLICK_SETS, rows, cell)


if __name__ == "__main__":
    of_rows = (
        best,
        clicks,
        history,
        replays,
        labels,
        label_peers,
        quantiles,
        monotone,
        choices,
        regression,
        smoothing,
    )
    tables = {table.__name__: table for table in (*of_rows, top, ranking, tuned, updating)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", help=", ".join(tables))
    wanted = parser.parse_args().tables or list(tables)
    if unknown := set(wanted) - set(tables):
        parser.error(f"no such table: {', '.join(unknown)}")
    for name in wanted:
        print(f"\n{tables[name].__doc__}")
        tables[name]()
