"""Planned minus stored, and the commands that read the store."""

import fcntl
import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

from replicate.reporting.folder import StudyFolder
from replicate.storage.store import Store
from trainables.files import write_whole

pytestmark = pytest.mark.usefixtures("computed")


@pytest.fixture(autouse=True)
def toy_study(replicate, saved):
    Path("toy.toml").write_text('model = "toy"\nseeds = 2\n[grid]\nx = [0.5, 10]')


def table(name="runs", study="toy"):
    return pd.read_parquet(f"results/{study}/{name}.parquet")


def stored_files():
    return sorted(Path("results/_store/runs").iterdir())


def test_the_tables_have_a_typed_column_for_each_parameter_and_metric(replicate):
    assert replicate("run", "toy.toml")[0] == 0
    runs = table()
    assert runs[["seed", "x", "score"]].values.tolist() == [
        [0, 0.5, 0.5], [0, 10, 10], [1, 0.5, 1.5], [1, 10, 11],
    ]  # fmt: skip
    assert (runs.seed.dtype, runs.x.dtype, runs.seconds.dtype) == ("int64", "float64", "float64")
    assert set(runs.status) == {"ok"}
    assert "numpy" in json.loads(runs.versions[0])
    assert runs[["data_hash", "device", "host", "finished_at"]].notna().all(axis=None)
    assert table("curves").query("step == 2").score.tolist() == runs.score.tolist()


def test_only_new_runs_are_computed(replicate, computed):
    def computed_by(*options):
        computed.clear()
        assert replicate("run", "toy.toml", *options)[0] == 0
        return [(run.seed, run.parameters.x) for run in computed]

    assert len(computed_by()) == 4
    assert computed_by() == computed_by("--name", "other") == []
    assert computed_by("--seeds", 3) == [(2, 0.5), (2, 10)]
    assert computed_by("--set", "x=10.0,7") == [(0, 7), (1, 7)]
    assert table().x.tolist() == [10, 7, 10, 7]


def test_replacing_a_studys_folder_is_announced(replicate):
    replicate("run", "toy.toml")
    assert "replaces" not in replicate("run", "toy.toml", "--seeds", 3)[1]
    assert (
        "replaces the tables and figures in results/toy (6 runs" in replicate("run", "toy.toml")[1]
    )


def test_a_second_command_waits_and_computes_nothing_twice(replicate, computed, monkeypatch):
    flock = fcntl.flock

    def finish_the_first_while_waiting(file, operation):
        if operation & fcntl.LOCK_NB:
            return flock(file, operation)
        replicate("run", "toy.toml", "--name", "stands_in_for_the_first")
        first.close()
        return flock(file, operation)

    with ExitStack() as first:
        first.enter_context(StudyFolder.within(Store("results"), "toy").exclusive())
        monkeypatch.setattr(fcntl, "flock", finish_the_first_while_waiting)
        status, printed = replicate("run", "toy.toml")
    assert status == 0
    assert "4 stored, 0 to do" in printed
    assert len(computed) == 4


def test_a_run_stored_without_its_curve_is_computed_for_it_once(replicate, computed):
    Path("plain.toml").write_text('model = "toy"\ncurves = []')
    Path("curved.toml").write_text('model = "toy"')
    for study in ("plain.toml", "curved.toml", "plain.toml", "curved.toml"):
        assert replicate("run", study)[0] == 0
    assert [run.wants_curve for run in computed] == [False, True]
    assert (len(table("curves", "plain")), len(table("curves", "curved"))) == (0, 2)
    assert len(table("runs", "curved")) == 1


def test_a_failed_run_is_shown_kept_and_retried(replicate, computed, tmp_path):
    command = ["run", "toy.toml", "--set", "trouble=raise,none", "--set", f"flag={tmp_path}/fixed"]
    status, printed = replicate(*command)
    failed = table().query("status == 'failed'")
    assert status == 1
    assert printed.index("ZeroDivisionError: the toy [bold]broke[/bold]") < printed.index(
        "Computed"
    )
    assert len(failed) == 4
    assert failed.error.str.contains("(?s)Traceback.*toy_model.py").all()
    status, printed = replicate("status")
    assert status == 1
    assert "4 of 8 runs stored, 4 failed" in printed

    Path("fixed").touch()
    computed.clear()
    assert replicate(*command)[0] == 0
    assert {run.id for run in computed} == set(failed.run_id)
    assert table().status.tolist() == ["ok"] * 8
    assert replicate("status", "toy")[0] == 0


def test_a_study_stops_when_its_first_runs_all_fail_and_next_tries_others(replicate, computed):
    for _ in range(2):
        status, printed = replicate("run", "toy.toml", "--seeds", 50, "--set", "trouble=raise")
        assert status == 1
        assert "the first 8 runs all failed" in printed
    assert len(computed) == len({run.id for run in computed}) == 16


def test_a_diverged_run_is_a_result(replicate, computed):
    for _ in range(2):
        status, printed = replicate("run", "toy.toml", "--set", "trouble=diverge,none")
    assert status == 0
    assert "(4 diverged)" in printed
    assert len(computed) == 8
    assert table().score.isna().tolist() == [True, False] * 4


def test_a_damaged_file_is_named_and_its_run_computed_again(replicate, computed):
    replicate("run", "toy.toml")
    damaged = stored_files()[0]
    damaged.write_bytes(damaged.read_bytes()[:-20])
    status, printed = replicate("run", "toy.toml")
    assert status == 0
    assert damaged.name in printed
    assert (len(computed), len(table())) == (5, 4)


def test_a_run_stored_twice_has_one_row(replicate):
    replicate("run", "toy.toml")
    shutil.copy(stored_files()[0], "results/_store/runs/copy.parquet")
    shutil.rmtree("results/toy")
    replicate("run", "toy.toml")
    assert len(table()) == 4


def test_a_store_of_a_newer_format_is_refused_untouched(replicate):
    write_whole(Path("results/_store/format.json"), b'{"format_version": 4}')
    status, printed = replicate("run", "toy.toml")
    assert status == 2
    assert "format version 4" in printed
    assert len(list(Path("results").rglob("*"))) == 2


def test_a_folder_with_the_users_files_is_not_taken(replicate):
    write_whole(Path("results/toy/runs.parquet"), b"mine")
    assert replicate("run", "toy.toml")[0] == 2
    assert Path("results/toy/runs.parquet").read_bytes() == b"mine"


def test_a_write_that_fails_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    write_whole(tmp_path / "folder" / "file", b"old")
    monkeypatch.setattr("os.fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        write_whole(tmp_path / "folder" / "file", b"new")
    assert [path.read_bytes() for path in (tmp_path / "folder").iterdir()] == [b"old"]


def test_report_rebuilds_a_studys_tables(replicate):
    replicate("run", "toy.toml")
    before = table()
    Path("results/toy/runs.parquet").unlink()
    assert replicate("report")[0] == 0
    pd.testing.assert_frame_equal(table(), before)


def test_a_finished_study_is_drawn_again_only_if_something_changed(replicate, saved):
    first = replicate("run", "toy.toml")[1]
    saved.clear()
    again = replicate("run", "toy.toml")[1]
    assert not saved
    assert again.partition("Final metrics")[2] == first.partition("Final metrics")[2] != ""
    Path("results/toy/figures/score_final.png").unlink()
    replicate("run", "toy.toml")
    assert Path("results/toy/figures/score_final.png").exists()


@pytest.mark.parametrize(
    "variables",
    [{"SLURM_JOB_ID": "1", "SLURM_TMPDIR": "."}, {"RAY_JOB_CONFIG_JSON_ENV_VAR": "{}"}],
)
def test_a_store_that_would_vanish_with_its_job_is_refused(replicate, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    status, printed = replicate("run", "toy.toml", "--store", "runtime_resources/results")
    assert status == 2
    assert "would vanish" in printed


def test_rerun_repeats_a_run_and_notices_a_difference(replicate):
    replicate("run", "theta_lambda", "--seeds", 1, "--set", "theta=.7", "--set", "lambda=.2")
    run_id = table(study="theta_lambda").run_id.item()
    status, printed = replicate("rerun", run_id[:8])
    assert status == 0
    assert "Identical" in printed
    assert "synthetic" in printed

    (file,) = stored_files()
    record = pq.read_table(file)
    position = record.schema.get_field_index("metrics")
    pq.write_table(record.set_column(position, "metrics", [['{"accuracy": 2}']]), file)
    status, printed = replicate("rerun", run_id)
    assert status == 1
    assert "Differs in metrics" in printed
    assert len(stored_files()) == 1
    assert replicate("rerun", "nothing")[0] == 2


def test_a_slurm_jobs_tmpdir_may_hold_a_store_if_the_job_was_submitted_from_within_it(
    replicate, monkeypatch, tmp_path
):
    for name, value in {"SLURM_JOB_ID": "1", "TMPDIR": tmp_path, "SLURM_SUBMIT_DIR": "/"}.items():
        monkeypatch.setenv(name, str(value))
    assert "submit from within it" in replicate("run", "theta_lambda", "--dry-run")[1]
    monkeypatch.setenv("SLURM_SUBMIT_DIR", str(tmp_path))
    assert replicate("run", "theta_lambda", "--dry-run")[0] == 0


def test_another_machine_holds_a_study_though_the_disk_passes_on_no_locks(
    replicate, computed, saved, monkeypatch
):
    Path("toy.toml").write_text('model = "toy"')
    replicate("run", "toy.toml")
    monkeypatch.setattr("replicate.storage.lease.EXPIRY_SECONDS", 2)
    monkeypatch.setattr("replicate.storage.lease.POLL_SECONDS", 0.1)
    Path("results/toy/.lock.lease").write_text("elsewhere 1 x")
    status, printed = replicate("run", "toy.toml", "--seeds", 2)
    assert (status, "Waiting for the command" in printed) == (0, True)
    assert not list(Path("results/toy").glob("*.lease"))
