"""The shipped models count by their version, so a change of result must come with a new one.

After changing a model, copy its new digest into trainables/released.py. If its results differ too,
raise the version there, and add that version's results here.
"""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from replicate.options import RunOptions
from replicate.planning.resolve import make_plan
from trainables import released
from trainables.contract import Context, parameter
from trainables.nmf.model import NmfModel
from trainables.nmf.parameters import NmfParameters

STUDIES = {
    "nmf": ("theta_lambda", {"theta": [0, 0.8], "lambda": 0.4}),
    "curiosity": ("curiosity_seeds", {"epochs": 2}),
}
METRICS = {
    "nmf": ("accuracy", "accuracy_after_clean", "corrected", "overruled"),
    "curiosity": ("loss", "train_loss"),
}
RESULTS = {
    ("nmf", 1): [0.73, 0.63, 0, 0, 0.97, 0.63, 137, 7],
    ("curiosity", 2): [3.51039, 3.52045, 3.53293, 3.38403, 3.63172, 3.55837, 3.5787, 3.56418],
}


def plan_of(model):
    study, values = STUDIES[model]
    return make_plan(study, RunOptions(seeds=1, set=values))


@pytest.mark.parametrize("model", released.RELEASES)
def test_results_are_those_of_the_models_version(model):
    plan, found = plan_of(model), []
    for result in plan.sources[0].model.train(plan.runs, plan.sources[0].data_set, Context()):
        last = {name: column[-1] for name, column in (result.curve or {}).items()}
        found += [(last | result.metrics)[name] for name in METRICS[model]]
    # Other CPUs round differently.
    assert found == pytest.approx(RESULTS[model, released.RELEASES[model].version], rel=1e-4)


@pytest.mark.parametrize("model", released.RELEASES)
def test_the_code_is_the_released_one(model):
    assert released.code_digest(model) == released.RELEASES[model].code


def test_a_users_edit_gives_another_version_and_a_comment_does_not(tmp_path, monkeypatch):
    monkeypatch.setattr(released, "PACKAGE", shutil.copytree(released.PACKAGE, tmp_path / "copy"))
    kernel, versions = tmp_path / "copy/nmf/kernel.py", []
    for line in ("\n# a note\n", "TILE = 8\n"):
        kernel.write_text(kernel.read_text(encoding="utf-8") + line, encoding="utf-8")
        versions.append(
            [
                released.current_version(model) == one.version
                for model, one in released.RELEASES.items()
            ]
        )
    assert versions == [[True, True], [False, True]]


def test_runs_of_an_edited_model_are_never_taken_for_the_released_ones(
    replicate, computed, saved, monkeypatch
):
    Path("small.toml").write_text('model = "nmf"\ncurves = []\n[fixed]\nstimuli = 5\nrank = 2')
    replicate("run", "small.toml")
    with monkeypatch.context() as edited:
        edited.setattr(NmfModel, "version", 12345)
        printed = replicate("run", "small.toml", "--dry-run")[1]
        replicate("run", "small.toml", "--accept-changes", "--seeds", 2)
    assert "the code of the model nmf has changed" in printed
    replicate("run", "small.toml", "--seeds", 2)
    assert [run.seed for run in computed] == [0, 1, 1]


def test_a_new_parameter_with_a_default_leaves_ids_as_they_are(monkeypatch):
    @dataclass(frozen=True)
    class Later(NmfParameters):
        momentum: float = parameter(0.0, "Added in a later release")

    before = [run.id for run in plan_of("nmf").runs]
    monkeypatch.setattr(NmfModel, "parameters", Later)
    monkeypatch.setitem(STUDIES["nmf"][1], "momentum", [0, 0.9])
    ids = [run.id for run in plan_of("nmf").runs]
    assert (ids[::2], len(set(ids))) == (before, 4)


def test_a_cached_kernel_is_compiled_again_after_an_edit_to_another_file(tmp_path):
    package = shutil.copytree(released.PACKAGE, tmp_path / "trainables")
    (package / "nmf/tiny.py").write_text(
        "from trainables.compiling import compiled\nfrom trainables.nmf.limit import LIMIT\n"
        "@compiled\ndef limit(): return LIMIT\n"
    )
    script = "from trainables.nmf.tiny import limit; print(limit(), len(limit.stats.cache_hits))"
    printed = []
    for value in (1, 1, 22):
        (package / "nmf/limit.py").write_text(f"LIMIT = {value}")
        printed += subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split()
    assert list(map(int, printed)) == [1, 0, 1, 1, 22, 0]
