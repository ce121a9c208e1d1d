"""Files written by a release, which every later one must open. Never regenerate them."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.samples import FORMAT_1


@pytest.mark.parametrize(
    ("model", "fixed", "data", "steps"),
    [("nmf", "rank = 3", "speech", [8, 12]), ("curiosity", "epochs = 2", "scenes", [0, 1, 2])],
)
def test_format_1_opens_and_its_runs_are_reused(
    replicate, no_ray, saved, model, fixed, data, steps
):
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)
    Path("old.toml").write_text(f'model = "{model}"\n[fixed]\n{fixed}')

    status, _ = replicate("run", "old.toml", "--data", f"{data}.parquet", "--store", "store")

    assert (status, no_ray) == (0, [])
    assert pd.read_parquet("store/old/runs.parquet").host.tolist() == ["laptop"]
    assert pd.read_parquet("store/old/curves.parquet").step.tolist() == steps
