"""Commands that compute nothing, against starting Python with the libraries that they need."""

import os
import sys
import tempfile
from statistics import median

from benchmarks.commands import REPLICATE, measure

# As many runs as the whole study, but cheap ones.
STUDY = ["run", "theta_lambda", "--set", "stimuli=2", "--set", "rank=2", "--set", "decode_steps=1"]
COMMANDS = {
    "python: numpy, pyarrow, pydantic": [
        sys.executable,
        "-c",
        "import pyarrow.parquet, pydantic.main",
    ],
    "--help": [REPLICATE, "--help"],
    "--dry-run": [REPLICATE, "run", "theta_lambda", "--dry-run"],
    "a finished study again (880 runs)": [REPLICATE, *STUDY],
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(REPLICATE, *STUDY, cwd=folder)
        # As after an installation, with bytecode cached.
        cached = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        for name, command in COMMANDS.items():
            traced = measure(*command, cwd=folder, env=cached | {"PYTHONPROFILEIMPORTTIME": "1"})
            imported = {line.rpartition("|")[2].strip() for line in traced.printed.splitlines()}
            heavy = ", ".join(imported & {"ray", "torch", "numba", "pandas"}) or "none"
            seconds = median(measure(*command, cwd=folder, env=cached).seconds for _ in range(5))
            print(f"{name:<36}{seconds:6.2f} s   of Ray, PyTorch, numba and pandas: {heavy}")
