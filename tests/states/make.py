"""Stores the state of a server that was killed while it learned. Run it for each new format: old states stay.

python tests/states/make.py FOLDER
"""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import manyhot as mh
from serving import serving
from zoo import click_log

folder = Path(sys.argv[1])
folder.mkdir()
mh.Effects().fit(click_log(100), "click").save(folder / "ads.mh")
rows = [row | {"id": number} for number, row in enumerate(click_log(30, seed=1).to_pylist())]
request = {"context": rows[0], "rows": [{"app": 1}, {"app": 2}]}
with serving(folder / "ads.mh", "--learn", folder / "state") as server:
    server.ask("/events", {"rows": rows[:15]})
    server.stop()
# These are only in the log.
with serving(folder / "ads.mh", "--learn", folder / "state") as server:
    answered, waiting = (server.ask("/choose", request)["id"] for _ in range(2))
    server.ask("/events", {"rows": rows[15:], "outcomes": [{"id": answered, "label": 1}]})
    server.settle()
    facts = server.ask("/predict", {"rows": rows}) | {"rows": rows, "waiting": waiting, "rows_seen": 131}
(folder / "facts.json").write_text(json.dumps(facts) + "\n")
# SQLite makes it again.
(folder / "state" / "log.sqlite-shm").unlink()
