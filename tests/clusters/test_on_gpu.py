"""Whole studies on quarters of a GPU, through Ray, against the same studies on cores.

`make test-gpu` runs them on a real GPU. Without one, they run on one that only Ray counts.
"""

import os
from pathlib import Path

import pandas as pd
import pytest

import replicate as api
from replicate.executors.hardware import Hardware
from tests import lab
from tests.devices import needs_card

FUNCTION = """
import torch
def train(seed):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, net = torch.randn(64, 8).to(device), torch.nn.Linear(8, 1).to(device)
    for _ in range(20):
        net.zero_grad()
        (loss := (net(x) - x[:, :1]).square().mean()).backward()
        for weight in net.parameters():
            weight.data -= 0.1 * weight.grad
    return {"loss": loss.item(), "trained_on": device}
"""
NMF = 'model = "nmf"\n[fixed]\nlambda = 0.4\nstimuli = 20\nrank = 8\n[grid]\ntheta = [0, 0.8]'
AGENT = """model = "curiosity"
fixed = { epochs = 1, hidden = 16, embedding = 16 }
grid.selection = ["random", "curiosity"]"""


@pytest.fixture(params=["logical", pytest.param("cuda", marks=needs_card)])
def has_card(request, monkeypatch):
    if request.param == "logical":
        monkeypatch.setattr(
            "replicate.executors.choice.local_hardware", lambda _: Hardware(2, 1, card_ids=["0"])
        )
    else:  # a machine may have several
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", first)
    return request.param == "cuda"


@pytest.mark.parametrize(
    ("study", "metric", "tolerance"),
    [(NMF, "accuracy", 0.02), (AGENT, "validation_production", 0.02), (None, "loss", 1e-4)],
    ids=["nmf", "curiosity", "function"],
)
def test_quarters_of_a_gpu_give_the_results_of_cores(
    replicate, saved, request, has_card, study, metric, tolerance
):
    lab.write(FUNCTION)
    if study:
        Path("lab/mine.toml").write_text(study)
    seeds = 8 if has_card else 1
    status, printed = replicate("run", "lab/mine.toml", "--seeds", seeds, "--gpus-per-trial", 0.25)
    assert (status, "4 at once, each on 0.25 of a GPU" in printed) == (0, True), printed
    on_gpu = api.load("results/mine").runs
    assert on_gpu.device.str.endswith("on a GPU fraction").all()
    if has_card:
        assert not on_gpu.device.str.startswith("cpu").any()
        assert study or set(on_gpu.trained_on) == {"cuda"}

    request.getfixturevalue("computed")
    on_cores = lab.run(seeds=seeds, gpus_per_trial=0, store="cores").runs
    pd.testing.assert_series_equal(on_gpu[metric], on_cores[metric], atol=tolerance)
