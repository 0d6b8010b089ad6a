"""The real server, on a free loopback port."""

import contextlib
import http.client
import json
import os
import subprocess
import sys
import time

ARROW = "application/vnd.apache.arrow.stream"


class Server:
    def __init__(self, process):
        self.process = process
        first = process.stderr.readline()
        assert " on http://127.0.0.1:" in first, first + process.stderr.read()
        self.port = int(first.rpartition(":")[2])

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

    def wait_for(self, name, count):
        deadline = time.monotonic() + 60
        while self.count(name) < count:
            assert time.monotonic() < deadline, f"{name} stayed below {count}"
            time.sleep(0.02)


@contextlib.contextmanager
def serving(path, *flags, **environment):
    command = [sys.executable, "-m", "manyhot", "serve", str(path), "--port", "0", *flags]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            yield Server(process)
        finally:
            process.kill()
