"""A shop's weekly job, on the Online Retail log.   python examples/shop.py online_retail.csv.gz"""

import sys

import manyhot as mh
import pyarrow.compute as pc

COLUMNS = {"user": "CustomerID", "item": "StockCode", "time": "InvoiceDate"}


def main(path: str) -> dict[str, float]:
    lines = mh.read(path, where="Quantity > 0 AND CustomerID > 0 AND UnitPrice > 0")
    catalogue = lines.group_by("StockCode").aggregate([("Description", "max"), ("UnitPrice", "mean")])
    names = dict(zip(*catalogue.select(["StockCode", "Description_max"]).to_pydict().values(), strict=True))

    # An honest score: learn from what came before a day, and test on the four weeks after it.
    past, later = mh.split_interactions(lines, **COLUMNS, at="2011-11-12")
    scores = {}
    for model in (mh.Popularity(half_life="14d"), mh.Ranker()):
        result = mh.evaluate(model.fit(past, **COLUMNS), later, n=10, include_seen=True)
        scores[type(model).__name__] = result["precision"]
        print(f"{model!r}: {result['precision']:.0%} of the top ten were bought")

    # The weekly list, of what is in stock. Here that is whatever has sold in December.
    shop = mh.Ranker().fit(lines, **COLUMNS, item_features=catalogue)
    in_stock = lines.filter(pc.field("InvoiceDate") >= "2011-12-01")["StockCode"]
    for row in shop.recommend(n=3, allow=in_stock)[:3].to_pylist():
        reasons = [names[item] for item in shop.explain(row["user"], row["item"])["because"].to_pylist()[:2]]
        print(f"For customer {row['user']}: {names[row['item']]}, since they bought {' and '.join(reasons)}")

    for row in shop.similar_items("22423", n=3, allow=in_stock).to_pylist():
        print(f"Bought together with {names[row['item']]}: {names[row['similar']]}")
    return scores


if __name__ == "__main__":
    main(sys.argv[1])
