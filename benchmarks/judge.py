"""`replicate judge` on a small table and on large ones, against reading each with pandas."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import REPLICATE, measure

CLAIM = """
by = ["dataset"]
[[claims]]
claim = "The first method wins"
kind = "beats"
metric = "score"
a = { method = "m0" }
b = { method = "m1" }
"""
# Methods, data sets, seeds and steps.
SHAPES = [(2, 1, 20, 1), (10, 10, 20, 50), (10, 10, 20, 500)]
READ = "import pandas, scipy.stats, sys; pandas.read_csv(sys.argv[1])"


def table_of(methods, datasets, seeds, steps):
    levels = [[f"m{n}" for n in range(methods)], range(datasets), range(seeds), range(steps)]
    index = pd.MultiIndex.from_product(levels, names=["method", "dataset", "seed", "step"])
    return pd.DataFrame({"score": np.random.default_rng(0).random(len(index))}, index).reset_index()


if __name__ == "__main__":
    print(f"{'rows':>10}{'CSV, s':>10}{'Parquet, s':>12}{'pandas and SciPy, s':>22}")
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            table = table_of(*shape)
            table.to_csv(Path(folder, "t.csv"), index=False)
            table.to_parquet(Path(folder, "t.parquet"))
            Path(folder, "c.toml").write_text(CLAIM)
            csv, parquet = (
                measure(REPLICATE, "judge", file, "c.toml", cwd=folder).seconds
                for file in ("t.csv", "t.parquet")
            )
            plain = measure(sys.executable, "-c", READ, "t.csv", cwd=folder).seconds
        print(f"{len(table):10,}{csv:10.1f}{parquet:12.1f}{plain:22.1f}")
