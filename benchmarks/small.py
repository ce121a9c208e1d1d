"""The manual's 60-run example with its report, against starting and stopping Ray Tune alone."""

import os
import re
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.commands import REPLICATE, measure
from replicate.executors.environment import engine_environment

MANUAL = Path(__file__).parents[1] / "docs/own-models.md"
ROUNDS = 5
TUNE_ALONE = """
import os, ray
from ray import tune
ray.init("local", num_cpus=2, include_dashboard=False)
tune.Tuner(lambda config: None, run_config=tune.RunConfig(storage_path=os.getcwd())).fit()
ray.shutdown()
"""


def ours():
    blocks = re.findall(r"```\w+\n# (my_model.py|mine.toml)\n(.*?)```", MANUAL.read_text(), re.S)
    with tempfile.TemporaryDirectory() as folder:
        for name, text in blocks:
            Path(folder, name).write_text(text)
        measured = measure(REPLICATE, "run", "mine.toml", cwd=folder)
    assert "60 of 60 runs stored" in measured.printed
    return measured.seconds


def tune_alone():
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        quiet = engine_environment(os.environ, Path(folder), is_private=True)
        return measure(sys.executable, "-c", TUNE_ALONE, cwd=folder, env=quiet).seconds


if __name__ == "__main__":
    study, tune = map(median, zip(*[(ours(), tune_alone()) for _ in range(ROUNDS)], strict=True))
    print(f"60 runs and their report {study:.1f} s; Tune alone {tune:.1f} s: {study / tune:.2f}×")
