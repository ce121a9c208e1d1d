"""GPUs that are present and cannot be used. tests/clusters/test_nodes.py has them on a cluster."""

import pytest

from tests import fake_gpus, lab


@pytest.fixture
def with_gpus(replicate, tmp_path, monkeypatch):
    def dry_run(states, *options):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        for name, value in fake_gpus.install(tmp_path / "gpus", states).items():
            monkeypatch.setenv(name, value)
        return replicate("run", *(options or ["curiosity_seeds"]), "--dry-run")

    return dry_run


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ("old", "has driver 535.1, too old for PyTorch's CUDA 13.0. Update it"),
        ("unsupported", "is not supported by this PyTorch"),
        ("full", "is busy"),
        ("taken", "is busy"),
    ],
)
def test_an_unusable_gpu_is_named_and_is_an_error_if_one_was_asked_for(with_gpus, state, cause):
    status, printed = with_gpus(state)
    assert (status, f"GPU 0 (Pretend 24GB) {cause}" in printed) == (0, True)
    assert ("The study uses the cores" in printed, "of a GPU" in printed) == (True, False)
    status, printed = with_gpus(state, "curiosity_seeds", "--gpus-per-trial", 0.5)
    assert (status, cause in printed) == (2, True)


def test_one_busy_gpu_of_four_leaves_three(with_gpus):
    _, printed = with_gpus("ok,full,ok,ok", "curiosity_seeds", "--gpus-per-trial", 0.25)
    assert "GPU 1 (Pretend 24GB) is busy" in printed
    assert "12 at once, each on 0.25 of a GPU" in printed


@pytest.mark.parametrize("options", [[], ["--gpus-per-trial", 0.25]])
def test_a_gpu_in_exclusive_mode_takes_one_trial(with_gpus, options):
    assert "1 at once, each on 1 of a GPU" in with_gpus("exclusive", "curiosity_seeds", *options)[1]


def test_only_the_curiosity_agent_takes_a_gpu_unasked(with_gpus):
    assert "of a GPU" in with_gpus("ok")[1]
    assert "of a GPU" not in with_gpus("ok", "theta_lambda")[1]
    assert "of a GPU" in with_gpus("ok", "theta_lambda", "--gpus-per-trial", 0.5)[1]


ON_A_CARD = """
import os
def train(seed):
    return {
        "cards": os.environ["CUDA_VISIBLE_DEVICES"],
        "jax": float(os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION", 1)),
        "tf": os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH"),
        "cap": __import__("torch").cuda.caps[-1],
    }
"""


def test_other_libraries_are_held_to_the_fraction_and_rerun_gets_a_gpu_again(
    replicate, saved, monkeypatch, tmp_path
):
    for name, value in fake_gpus.install(tmp_path / "gpus", "ok").items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(tmp_path / "gpus")  # from which the workers' path is made
    lab.write(ON_A_CARD)
    (run,) = lab.run(gpus_per_trial=0.02, executor="local").runs.itertuples()
    assert (run.cards, run.jax, run.tf, run.cap) == ("0", 0.015, "true", 0.01)
    assert "cards: 0 (stored: 0)" in replicate("rerun", run.run_id)[1]
