import os

# The test cluster stays on the loopback interface, and reports to nobody.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", "MPLBACKEND": "Agg"}
