"""Study files, overrides, run ids and cores."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from replicate.executors.hardware import available_cores
from replicate.options import RunOptions
from replicate.planning.plan import Plan, canonical_study, expand_conditions
from replicate.planning.registry import shipped_spec
from replicate.planning.source import IdScheme, Source
from replicate.planning.study import Study, find_study, override, read_study
from replicate.planning.values import ParameterRules
from tests.samples import FORMAT_1
from trainables.contract import DataInfo

DATA = DataInfo("abc", "synthetic speech", None)


def plan_of(study, data=DATA):
    spec = shipped_spec(study.model)
    study = canonical_study(study, ParameterRules(spec.model))
    sources = [Source(study.all_source_keys()[0], spec, data, IdScheme.first_of(spec))]
    return Plan(study, sources, expand_conditions(study, sources), "")


def ids(*assignments, data=DATA, **content):
    study = override(Study(model="nmf", **content), RunOptions(set=list(assignments)))
    return [run.id for run in plan_of(study, data).runs]


def test_spellings_of_one_run_share_an_id():
    assert ids(fixed={"theta": 0.5}) == ids("theta=.50") == ids(grid={"theta": [0.5, 0.5]})
    assert ids(fixed={"theta": 1}) == ids(fixed={"theta": 1.0}) == ids("theta = 1")
    assert ids() == ids("rank=70") == ids("lambda=-0.0") == ids(curves=[])
    assert ids() == ids(data=DataInfo("abc", "synthetic speech", "/moved.parquet"))


def test_an_id_changes_with_parameters_seed_data_and_model_version(monkeypatch):
    found = [*ids(seeds=2), *ids("gamma=.96"), *ids(data=DataInfo("abd", "", None))]
    monkeypatch.setattr("trainables.nmf.model.NmfModel.version", 0)
    assert len({*found, *ids()}) == 5


def test_the_shipped_grid_runs_seed_by_seed_with_four_curves():
    plan = plan_of(read_study(find_study("theta_lambda")))
    assert [run.seed for run in plan.runs] == sorted(list(range(20)) * 44)
    curves = {
        (run.parameters.lambda_, run.parameters.theta) for run in plan.runs if run.wants_curve
    }
    assert curves == {(0, 0), (0.4, 0), (0.4, 0.5), (0.4, 0.9)}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["theta_lamda"], "Did you mean 'theta_lambda'?"),
        (["gone.toml"], "no study file gone.toml"),
        (["theta_lambda", "--set", "thta=1"], "Did you mean 'theta'?"),
        (["theta_lambda", "--set", "theta=1.5"], "less than or equal to 1; got '1.5'"),
        (["theta_lambda", "--set", "theta=nan"], "theta should be"),
        (["theta_lambda", "--set", "rank=7.5"], "rank should be a valid integer"),
        (["theta_lambda", "--set", "theta"], "--set takes KEY=VALUE"),
        (["theta_lambda", "--set", "nh=1", "--set", "nh=2"], "names nh twice"),
        (["theta_lambda", "--seeds", "0"], "seeds"),
        (["theta_lambda", "--seeds", "many"], "--seeds"),
        (["theta_lambda", "--seeds", "1000000000"], "the limit is 1,000,000"),
        (["theta_lambda", "--cpus", "0"], "--cpus must be at least 1"),
        (["theta_lambda", "--data", "."], "replicate prepare speech"),
        (["theta_lambda", "--name", "../up"], "cannot name a study's folder"),
        (["theta_lambda", "--store", "gs://bucket"], "a path or s3://BUCKET/KEY"),
        (["theta_lambda", "--store", "s3://key:secret@bucket"], "with no credentials in it"),
        (["theta_lambda", "--wait-for-store", "-1"], "must be 0 or more"),
        (["curiosity_optuna", "--set", "lr=0.1"], "lr is in both [search.space] and"),
        (["theta_lambda", "--address", "nowhere"], "HOST:PORT"),
        (["theta_lambda", "--gpus-per-trial", "1.5"], "a fraction from 0.01 to 1"),
        (["theta_lambda", "--keep-models"], "hands back no weights"),
        (["lr_search", "--set", "selection=curious"], "'novelty' or 'curiosity', or \"FILE.py:"),
        (["lr_search", "--set", "lr=0"], "lr should be greater than 0"),
        (["lr_search", "--data", "."], "replicate prepare scenes"),
        (["theta_lambda", "--timeout", "0"], "timeout"),
        (["theta_lambda", "--recompute", "--accept-changes"], "contradict each other"),
        (["theta_lambda", "--colour"], "--colour"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(replicate, arguments, cause):
    status, printed = replicate("run", *arguments)
    assert status == 2
    assert cause in printed
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seeds = 2", "either a model or a command"),
        ('model = "nmff"', "Did you mean 'nmf'?"),
        ('model = "nmf"\nseed = 2', "Did you mean 'seeds'?"),
        ("model = nmf", "not valid TOML"),
        ('model = "nmf"\n[grid]\ntheta = []', "the axis theta is empty"),
        ('model = "nmf"\n[grid]\ntheta = 0.5', "grid.theta"),
        ('model = "nmf"\n[fixed]\ntheta = [0.5]', "Lists go under [grid]"),
        ('model = "nmf"\n[fixed]\ntheta = true', "theta is not a switch"),
        ('model = "nmf"\n[fixed]\nnh = 1\n[grid]\nnh = [1]', "in both"),
        ('model = "nmf"\n[variants]\na = {}\nb = { rank = 70 }', "a and b are one setting"),
        ('model = "nmf"\n[grid]\nlambda = [-0.1]', "greater than or equal to 0"),
        ('model = "nmf"\n[[curves]]\nlamda = 0', "Did you mean 'lambda'?"),
    ],
)
def test_a_bad_study_file_names_its_fault(replicate, text, cause):
    Path("mine.toml").write_text(text)
    status, printed = replicate("run", "mine.toml")
    assert status == 2
    assert cause in printed


def test_a_dry_run_of_a_file_saved_on_windows_writes_nothing(replicate):
    text = 'model = "nmf"\r\nseeds = 3\r\n[grid]\r\ntheta = [0, 0.5]\r\n'
    Path("mine.toml").write_text(text, encoding="utf-8-sig")
    status, printed = replicate("run", "mine.toml", "--dry-run", "--cpus", 1)
    assert status == 0
    assert "6 planned, 0 stored, 6 to do" in printed
    assert "on 1 core" in printed
    assert not Path("results").exists()


def test_list_shows_studies_and_parameters(replicate):
    status, printed = replicate("list")
    assert status == 0
    assert all(word in printed for word in ("theta_lambda", "880", "gamma", "0.97"))


def test_cores_respect_slurm(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert available_cores() == 1
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "100000")
    assert available_cores() <= os.cpu_count()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_cores_respect_affinity():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from replicate.executors.hardware import available_cores; print(available_cores())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"


def repeat_a_training_row_as_test(rows):
    row = next(own for own in rows if own["split"] == "train")
    rows.append(row | {"split": "test", "object_id": "another"})


def spoil_a_feature(rows):
    rows[0]["features"][0] = float("nan")


@pytest.mark.parametrize(
    ("study", "kind", "spoil", "cause"),
    [
        ("theta_lambda", "scenes", len, "it holds scenes"),
        ("lr_search", "speech", len, "it holds speech"),
        ("theta_lambda", "speech", repeat_a_training_row_as_test, "is also in train"),
        ("lr_search", "scenes", repeat_a_training_row_as_test, "split"),
        ("lr_search", "scenes", spoil_a_feature, "NaN"),
    ],
)
def test_a_bad_data_set_is_named_and_nothing_is_written(replicate, study, kind, spoil, cause):
    table = pq.read_table(FORMAT_1 / f"{kind}.parquet")
    spoil(rows := table.to_pylist())
    pq.write_table(pa.Table.from_pylist(rows, table.schema), "data.parquet")
    status, printed = replicate("run", study, "--data", "data.parquet")
    assert status == 2
    assert cause in printed
    assert not Path("results").exists()
