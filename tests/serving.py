"""The real server, on a free loopback port."""

import contextlib
import http.client
import json
import os
import subprocess
import sys
import time

from pyarrow import parquet

ARROW = "application/vnd.apache.arrow.stream"


class Server:
    def __init__(self, process):
        self.process = process
        log = ""
        while " on http://127.0.0.1:" not in log:
            line = process.stderr.readline()
            assert line, log
            log += line
        self.port = int(log.rpartition(":")[2])

    def connection(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def send(self, path, body=None, **headers):
        """The status and the bytes of the answer."""
        body = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        with contextlib.closing(self.connection()) as connection:
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request("GET" if body is None else "POST", path, body, named)
            response = connection.getresponse()
            return response.status, response.read()

    def ask(self, path, body=None, **headers):
        status, answer = self.send(path, body, **headers)
        assert status == 200, answer
        return json.loads(answer)

    def count(self, name):
        lines = self.send("/metrics")[1].decode().splitlines()
        return sum(int(line.split()[-1]) for line in lines if line.startswith(f"manyhot_{name}_total"))

    def until(self, holds):
        """What /model says, once that passes a test."""
        deadline = time.monotonic() + 60
        while not holds(facts := self.ask("/model")):
            assert time.monotonic() < deadline, facts
            time.sleep(0.02)
        return facts

    def settle(self):
        """Waits until every model has learned the whole log."""
        return self.until(
            lambda facts: all(it["learned"] == it["logged"] for it in facts.get("models", [facts]))
        )

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0

    def wait_for(self, name, count):
        deadline = time.monotonic() + 60
        while self.count(name) < count:
            assert time.monotonic() < deadline, f"{name} stayed below {count}"
            time.sleep(0.02)


def command_for(path, *flags):
    return [sys.executable, "-m", "manyhot", "serve", str(path), *map(str, flags), "--port", "0"]


def refusal_to_start(path, *flags):
    done = subprocess.run(command_for(path, *flags), capture_output=True, text=True, timeout=60)
    assert done.returncode == 1, done.stderr
    return done.stderr


def exported(folder, *flags):
    out = folder.with_name("exported.parquet")
    subprocess.run([sys.executable, "-m", "manyhot", "export", folder, "--out", out, *flags], check=True)
    return parquet.read_table(out)


@contextlib.contextmanager
def serving(path, *flags, **environment):
    command = command_for(path, *flags)
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            yield Server(process)
        finally:
            process.kill()
