"""Prints the server's tables of docs/performance.md. It needs the load generator wrk, and Linux.

python benches/serving.py [speed] [swaps] [events] [latency] [memory]
"""

import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import inputs
import manyhot as mh
from timing import print_header, print_row, spread

# Posts the bodies in turn, and counts the answers that are none of those allowed, if any are listed.
SCRIPT = """
local requests, allowed, turn = {}, {}, 0
local threads = {}
function setup(thread) table.insert(threads, thread) end
function init(args)
  wrong = 0
  for body in io.lines(args[1]) do table.insert(requests, wrk.format("POST", nil, nil, body)) end
  if args[2] then for answer in io.lines(args[2]) do allowed[answer] = true end else response = nil end
end
function request() turn = turn % #requests + 1 return requests[turn] end
function response(status, headers, body) if not allowed[body] then wrong = wrong + 1 end end
function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(summary.requests, summary.requests / summary.duration * 1e6, latency:percentile(99),
    failed, threads[1]:get("wrong"))
end
"""
# Gives each body an id of its own in place of its @, and pauses for so many milliseconds on average.
PACED_SCRIPT = (
    SCRIPT
    + """
local bodies, pause, start = {}, 0, os.time()
function init(args)
  wrong, response, pause = 0, nil, tonumber(args[2])
  for body in io.lines(args[1]) do table.insert(bodies, {body:match("^([^@]*)(@?)(.*)$")}) end
  if pause == 0 then delay = nil end
end
function request()
  turn = turn + 1
  local before, mark, after = unpack(bodies[turn % #bodies + 1])
  local id = mark == "" and "" or start .. "-" .. turn
  return wrk.format("POST", nil, nil, before .. id .. after)
end
function delay() return math.floor(2 * pause * math.random() + 0.5) end
"""
)
# The events a second beside which `/predict` is timed, and under which the memory is watched.
STEADY_EVENTS = 1000


class Load(NamedTuple):
    requests: float
    per_second: float
    slow_micros: float
    failed: float
    wrong: float


def rates(loads: list[Load]) -> list[float]:
    return [load.per_second for load in loads]


def slow_millis(loads: list[Load]) -> list[float]:
    """The 99th percentiles."""
    return [load.slow_micros / 1000 for load in loads]


def ratios(above: list[float], below: list[float]) -> str:
    return spread((first / second for first, second in zip(above, below, strict=True)), "×")


@contextmanager
def running(command: list[str], model: Path) -> Iterator[tuple[str, int]]:
    """The address of /predict, and the process. It has an empty `state` beside the model."""
    shutil.rmtree(model.with_name("state"), ignore_errors=True)
    model.with_name("state").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    options = {
        "env": os.environ | {"MODEL": str(model)},
        "cwd": Path(__file__).parent,
        "stderr": subprocess.DEVNULL,
    }
    with subprocess.Popen([sys.executable, "-m", *command, "--port", str(port)], **options) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/openapi.json"):
                    break
                time.sleep(0.1)
            time.sleep(3)
            yield f"http://127.0.0.1:{port}/predict", process.pid
        finally:
            process.terminate()


def start_load(url: str, seconds: int, folder: Path, *files: str) -> subprocess.Popen:
    command = ["wrk", "-t1", "-c64", f"-d{seconds}s", "-s", str(folder / "post.lua"), url, "--"]
    return subprocess.Popen(
        [*command, *(str(folder / name) for name in files)], stdout=subprocess.PIPE, text=True
    )


def start_paced_load(
    url: str, seconds: int, bodies: Path, rate: float | None, clients: int = 64
) -> subprocess.Popen:
    """At most `rate` requests a second; with none, as many as are answered."""
    command = ["wrk", "-t1", f"-c{clients}", f"-d{seconds}s", "--timeout", "30s", url]
    command += ["-s", str(bodies.with_name("paced.lua"))]
    pause = 1000 * clients / rate if rate else 0
    return subprocess.Popen([*command, "--", str(bodies), str(pause)], stdout=subprocess.PIPE, text=True)


def megabytes(process: int) -> int:
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[1]) >> 10


def finished(wrk: subprocess.Popen) -> Load:
    return Load(*map(float, wrk.communicate()[0].splitlines()[-1].split()))


def speed(folder: Path) -> None:
    model = folder / "model.mh"
    servers = {
        "manyhot": ["manyhot", "serve", str(model)],
        "FastAPI": ["uvicorn", "peer_server:app", "--workers", "2", "--log-level", "error"],
    }
    print_header("Request", "A second", "Over FastAPI's", "99th percentile", "FastAPI's")
    for title in ("One row", "200 candidates"):
        runs = {name: [] for name in servers}
        for name, command in [*servers.items()] * 3:
            with running(command, model) as (url, _):
                runs[name].append(finished(start_load(url, 5, folder, title)))
        ours, theirs = runs.values()
        assert not any(load.failed for load in ours + theirs)
        slow = (spread(slow_millis(loads), " ms") for loads in (ours, theirs))
        print_row(title, spread(rates(ours)), ratios(rates(ours), rates(theirs)), *slow)


def swaps(folder: Path) -> None:
    """A minute of load, in which two models take turns twenty times, and a damaged file comes once."""
    path = folder / "model.mh"
    body = (folder / "200 candidates").read_text().splitlines()[0]
    (folder / "body").write_text(body)

    def put(name: str, cut: int = 0) -> None:
        shutil.copy(folder / name, folder / "draft")
        os.truncate(folder / "draft", (folder / name).stat().st_size - cut)
        os.replace(folder / "draft", path)
        time.sleep(2.5)

    with running(["manyhot", "serve", str(path)], path) as (url, process):
        answers = []
        for name in ("0.mh", "1.mh"):
            put(name)
            answers.append(urllib.request.urlopen(url, body.encode()).read().decode())
        assert answers[0] != answers[1]
        (folder / "answers").write_text("\n".join(answers))
        wrk = start_load(url, 60, folder, "body", "answers")
        sizes = []
        for turn in range(21):
            put(f"{turn % 2}.mh", cut=100 * (turn == 10))
            sizes.append(megabytes(process))
        load = finished(wrk)
        counts = urllib.request.urlopen(url.replace("predict", "metrics")).read().decode()
    print(f"\n{load.requests:,.0f} requests, {load.failed:.0f} failed, {load.wrong:.0f} of neither model.")
    print(f"Memory after each swap: {min(sizes)} to {max(sizes)} MB, ending at {sizes[-1]}.")
    print(*re.findall(r"^manyhot_\w*reloads_total.*", counts, re.MULTILINE))


def learning_server(folder: Path) -> list[str]:
    return ["manyhot", "serve", str(folder / "full.mh"), "--learn", str(folder / "state")]


def events(folder: Path) -> None:
    """Acknowledged events, one in each request. Those that are not learned a second later do not count."""
    peer = ["uvicorn", "--log-level", "error"]
    servers = {
        "manyhot": learning_server(folder),
        "FastAPI, a commit for each": [*peer, "peer_learner:app"],
        "FastAPI, shared commits": [*peer, "peer_learner:sharing_app"],
    }
    runs = {name: [] for name in servers}
    for name, command in [*servers.items()] * 3:
        with running(command, folder / "full.mh") as (url, _):
            load = finished(start_paced_load(url.replace("predict", "events"), 5, folder / "Events", None))
            time.sleep(1)
            learned = json.load(urllib.request.urlopen(url.replace("predict", "model")))["learned"]
        runs[name].append(load._replace(per_second=load.per_second * min(1, learned / load.requests)))
    print_header("Server", "Events a second", "Ours over it")
    for name, loads in runs.items():
        print_row(name, spread(rates(loads)), ratios(rates(runs["manyhot"]), rates(loads)))


def latency(folder: Path) -> None:
    """/predict at half of what it can take, with and without events to learn."""
    print_header("Request", "Events a second", "99th percentile", "That with no events, over it")
    with running(learning_server(folder), folder / "full.mh") as (url, _):
        for title in ("One row", "200 candidates"):
            half = finished(start_paced_load(url, 3, folder / title, None)).per_second / 2
            runs, written = {False: [], True: []}, []
            for learns in [False, True] * 3:
                address = url.replace("predict", "events")
                writer = learns and start_paced_load(address, 5, folder / "Events", STEADY_EVENTS, 16)
                load = finished(start_paced_load(url, 5, folder / title, half))
                assert not load.failed
                runs[learns].append(load)
                written += [finished(writer)] if writer else []
            idle, learning = map(slow_millis, runs.values())
            print_row(title, spread(rates(written)), spread(learning, " ms"), ratios(idle, learning))


def memory(folder: Path) -> None:
    """Ten minutes of events, whose values come from a fixed set."""
    with running(learning_server(folder), folder / "full.mh") as (url, process):
        wrk = start_paced_load(url.replace("predict", "events"), 600, folder / "Events", STEADY_EVENTS)
        minutes = [[time.sleep(1) or megabytes(process) for _ in range(60)] for _ in range(10)]
        load = finished(wrk)
    print(f"\n{load.requests:,.0f} events, {load.failed:.0f} failed. Each minute's median memory, in MB:")
    print(*(round(statistics.median(sizes)) for sizes in minutes), f"; at most {max(map(max, minutes))}")


PARTS = {part.__name__: part for part in (speed, swaps, events, latency, memory)}


def main(folder: Path, parts: list[str]) -> None:
    train, test = inputs.split_clicks(1_000_000)
    for seed in (0, 1):
        model = mh.FFM(min_count=10, epochs=1, seed=seed).fit(train, "click")
        model.save(folder / f"{seed}.mh", compact=True)
    model.save(folder / "full.mh")
    shutil.copy(folder / "0.mh", folder / "model.mh")
    requests = [inputs.request(test, number) for number in range(200)]
    bodies = {
        "One row": [{"rows": request.rows[:1].to_pylist()} for request in requests],
        "200 candidates": [
            {"context": request.context, "rows": request.candidates.to_pylist()} for request in requests
        ],
        "Events": [{"rows": [row | {"id": "@"}]} for row in test[:2000].to_pylist()],
    }
    for title, listed in bodies.items():
        (folder / title).write_text("\n".join(json.dumps(body, separators=(",", ":")) for body in listed))
    (folder / "post.lua").write_text(SCRIPT)
    (folder / "paced.lua").write_text(PACED_SCRIPT)
    for part in parts:
        PARTS[part](folder)


if __name__ == "__main__":
    if not shutil.which("wrk"):
        sys.exit("The server's rows were not run: install wrk.")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:] or list(PARTS))
