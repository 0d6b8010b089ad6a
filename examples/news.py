"""A news site's next click, on the Globo log.   python examples/news.py events.parquet"""

import datetime
import sys

import manyhot as mh
import pyarrow.compute as pc

NOON, HOUR = datetime.datetime(2017, 10, 3, 12), datetime.timedelta(hours=1)


def main(path: str) -> dict[str, float]:
    clicks = mh.read(path)
    past = clicks.filter(pc.field("time") < NOON)
    hour = clicks.filter((pc.field("time") >= NOON) & (pc.field("time") < NOON + HOUR))

    # With sessions, a Ranker ranks for the very next click.
    site = mh.Ranker().fit(past, time="time", session="session")
    most_read = mh.Popularity(half_life="30m").fit(past, time="time")

    # Each click of the next hour is a test, in which both models are told the reader's earlier ones.
    result = mh.evaluate(site, hour, n=10, against=most_read)
    print("{hit_rate:.1%} of the clicks were in the top ten;".format(**result), end=" ")
    print(
        "{hit_rate_difference_low:+.1%} to {hit_rate_difference_high:+.1%} on the most read".format(**result)
    )

    # A request brings what the reader clicked a moment ago.
    site.partial_fit(hour)
    reader, just_read = past["user"][0], hour["item"][-1:]
    for row in site.recommend(reader, n=3, recent=just_read).to_pylist():
        reasons = site.explain(reader, row["item"], recent=just_read)["because"].to_pylist()
        print(f"Article {row['item']}, with the chance {row['score']:.0%}, after {reasons[:1]}")
    return result


if __name__ == "__main__":
    main(sys.argv[1])
