"""Feeds mutated model files or CSV files to the Python package for some minutes.

python fuzz/mutate.py models|csv MINUTES
"""

import itertools
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from mutants import try_csv_mutants, try_model_mutants
from zoo import EVERY

if __name__ == "__main__":
    deadline = time.monotonic() + 60 * float(sys.argv[2])
    with tempfile.TemporaryDirectory() as folder:
        for turn, make in enumerate(itertools.cycle(EVERY.values())):
            seeds, path = range(100 * turn, 100 * turn + 100), Path(folder) / "mutant"
            try_model_mutants(make, seeds, path) if sys.argv[1] == "models" else try_csv_mutants(seeds, path)
            if time.monotonic() > deadline:
                print(f"{seeds.stop:,} mutants, and no fault")
                break
