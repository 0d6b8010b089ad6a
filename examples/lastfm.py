"""Recommendations, similar artists and factors by name, on the HetRec 2011 Last.fm set.

python examples/lastfm.py FOLDER
"""

import sys

import manyhot as mh
import pyarrow as pa
import pyarrow.compute as pc


def main(folder: str) -> None:
    plays = mh.read(f"{folder}/user_artists.dat")
    # Some names hold stray quotes.
    artists = mh.read(f"{folder}/artists.dat", quote="")
    name_of = dict(zip(artists["id"].to_pylist(), artists["name"].to_pylist(), strict=True))

    def names(ids: pa.ChunkedArray) -> str:
        return ", ".join(name_of[artist] for artist in ids.to_pylist())

    model = mh.HPF().fit(plays, user="userID", item="artistID", value="weight")
    for user in model.users_[:3].tolist():
        heard = plays.filter(pc.field("userID") == user).sort_by([("weight", "descending")])
        print(f"Listener {user} plays {names(heard['artistID'][:4])}")
        print(f"  and may like {names(model.recommend(user, n=4)['item'])}")

    id_of = {name: artist for artist, name in name_of.items()}
    for name in ("Metallica", "Miles Davis", "Madonna"):
        print(f"Like {name}: {names(model.similar_items(id_of[name], n=4)['similar'])}")

    top = model.top_items(5)
    for factor in (-model.item_factors_.sum(axis=0) * model.user_factors_.sum(axis=0)).argsort()[:6]:
        print(f"Factor {factor}: {names(top.filter(pc.field('factor') == factor)['item'])}")


if __name__ == "__main__":
    main(sys.argv[1])
