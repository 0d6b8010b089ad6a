"""Code run in a process of its own, and what such code needs to watch that process."""

import faulthandler
import inspect
import os
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

TESTS = Path(__file__).parent
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's process limits")


def run_python(code, cwd=None, **environment):
    script = f"import manyhot as mh\nfrom zoo import *\n{inspect.cleandoc(code)}"
    paths = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths} | environment
    command = [sys.executable, "-c", script]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def printed(code, cwd=None):
    """The output of code that may use the functions below, and must succeed."""
    done = run_python(f"from child import *\n{inspect.cleandoc(code)}", cwd)
    assert done.returncode == 0, f"status {done.returncode}: {done.stderr[-1500:]}"
    return done.stdout.strip()


def signal_soon(number):
    """Signals this process in a moment, and ends it with a traceback if it then hangs."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    faulthandler.dump_traceback_later(60, exit=True)
    threading.Timer(0.3, os.kill, (os.getpid(), number)).start()


def megabytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def peak_growth(work):
    """What `work` returns, and the most megabytes that it took."""
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    return work(), megabytes("VmHWM") - before


def allow_only(more_megabytes):
    limit = int((megabytes("VmSize") + more_megabytes) * 2**20)
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))


def wide_log(rows, columns):
    ids = np.arange(rows) % 50
    return pa.table({f"c{column}": ids for column in range(columns)} | {"click": ids % 2})
