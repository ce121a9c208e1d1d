"""Commands, data folders and `export`, at a usual size and at ten times that."""

import os
import tempfile
from pathlib import Path

from benchmarks.commands import REPLICATE, measure

SCRIPT = """seq "$2" | sed 's/.*/Epoch &: loss 0.5/'; echo "$3" > weights.txt"""
STUDY = """
command = "sh fit.sh {{data}} {lines} {{seed}}"
data = "set"
seeds = {seeds}
metrics = {{ step = 'Epoch (\\d+)', loss = 'loss (\\S+)' }}
"""
USUAL = {"seeds": 100, "lines": 200, "files": 2000}
STEPS = {
    "run": ["run", "fit.toml"],
    "again": ["run", "fit.toml"],
    "export": ["export", "fit", "copy"],
}


def seconds_of_steps(seeds, lines, files):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fit.sh").write_text(SCRIPT)
        Path(folder, "fit.toml").write_text(STUDY.format(seeds=seeds, lines=lines))
        Path(folder, "set").mkdir()
        for number in range(files):
            Path(folder, f"set/{number}.bin").write_bytes(os.urandom(20_000))
        return [measure(REPLICATE, *command, cwd=folder).seconds for command in STEPS.values()]


if __name__ == "__main__":
    print(f"{'seconds':<40}", *(f"{step:>7}" for step in STEPS))
    for sizes in [USUAL, *(USUAL | {name: 10 * size} for name, size in USUAL.items())]:
        title = ", ".join(f"{size:,} {name}" for name, size in sizes.items())
        print(f"{title:<40}", *(f"{seconds:7.1f}" for seconds in seconds_of_steps(**sizes)))
