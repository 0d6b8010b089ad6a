import os
import site
import tempfile
from pathlib import Path

# Unless its home holds this file, Ray asks the clouds' metadata addresses where it runs.
_HOME = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
Path(_HOME.name, "ray_bootstrap_config.yaml").write_text("{}")
# The user's packages and matplotlib's list of fonts stay where they are.
os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
os.environ.setdefault("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))

os.environ |= {
    "HOME": _HOME.name,
    "MPLBACKEND": "Agg",
    # Ray starts a cluster of its own, on the loopback interface.
    "RAY_ADDRESS": "local",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # With the statistics off, a cluster of several nodes still reports that they are.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    # It would ask Google's metadata address about any TPU that it finds.
    "TPU_VISIBLE_CHIPS": "",
}
