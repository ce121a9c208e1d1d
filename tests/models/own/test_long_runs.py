"""Runs that resume, get time to save, and keep large files."""

import errno
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

import psutil
import pytest

import replicate as api
from tests import fake_gpus, lab
from tests.processes import start_grid, stored_ids

pytestmark = pytest.mark.usefixtures("replicate", "saved")

# Waits at the epoch in the file `gate`, which /proc keeps from being an input.
COUNTING = """
import json, os, signal, sys, time
GATE = "/proc/self/root{gate}"
{preamble}
def train(seed):
    global epoch
    start = int(open("last.ckpt").read()) if os.path.exists("last.ckpt") else 0
    for epoch in range(start + 1, 9):
        yield {{"step": epoch, "loss": 1 / epoch, "start": start}}
        {save}
        while epoch >= int(open(GATE).read() or 0):
            open(GATE + ".reached", "w").close()
            time.sleep(0.05)
if __name__ == "__main__":
    print(sys.argv[1:])
    for row in train(0):
        print(json.dumps(row))
"""
SAVE = 'open("last.ckpt", "w").write(str(epoch))'
ON_SIGTERM = f"signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.5), {SAVE}, sys.exit(0)))"
MODELS = {
    "command": 'command = "python t.py {resumed:--resume}"',
    "function": 'model = "t.py:train"',
}


def write(kind="command", preamble="", save=SAVE, resume="resume = true", gate="gate"):
    Path("t.py").write_text(
        COUNTING.format(gate=Path(gate).absolute(), preamble=preamble, save=save)
    )
    Path("s.toml").write_text(f"{MODELS[kind]}\n{resume}")


def interrupt_at(epoch, how, *options):
    Path("gate").write_text(str(epoch))
    Path("gate.reached").unlink(missing_ok=True)
    with start_grid("s.toml", "--checkpoint-seconds", 0, *options) as driver:
        driver.wait_until(Path("gate.reached").exists)
        if how == signal.SIGKILL:
            driver.wait_until(lambda: str(epoch) in stored_checkpoints())
            time.sleep(0.5)
        how(driver) if callable(how) else driver.process.send_signal(how)
        return driver.finish()


def stored_checkpoints():
    with suppress(FileNotFoundError):
        return [path.read_text() for path in Path("results/_store/checkpoints").glob("*/[!.]*")]
    return []


def finish(**options):
    Path("gate").write_text("99")
    return api.run("s.toml", quiet=True, **options)


@pytest.mark.parametrize("kind", MODELS)
def test_a_run_goes_on_from_its_own_checkpoint_and_has_its_whole_curve(replicate, kind):
    write(kind)
    assert interrupt_at(2, signal.SIGINT)[0] == 130
    interrupt_at(5, signal.SIGKILL)
    results = finish()
    assert results.curves.step.tolist() == list(range(1, 9))
    assert results.curves.start.tolist() == [0, 0, 2, 2, 2, 5, 5, 5]
    assert (results.runs.resumes[0], stored_checkpoints()) == (2, [])
    if kind == "command":
        log = replicate("logs", results.runs.run_id[0])[1]
        assert re.findall(r"^\[.*?\]$", log, re.M)[::2] == ["[]", "['--resume']", "['--resume']"]


@pytest.mark.parametrize("executor", ["local", "tune"])
def test_a_run_gets_time_to_save_and_its_clean_exit_is_no_result(executor):
    write(preamble=ON_SIGTERM, save="")
    status, printed = interrupt_at(3, signal.SIGTERM, "--executor", executor)
    assert (status, stored_ids()) == (130, []), printed
    assert finish().curves.start.tolist() == [0] * 3 + [3] * 5


def test_sigterm_to_each_process_with_children_first_stores_no_half_run():
    def as_a_scheduler_does(driver):
        root = psutil.Process(driver.process.pid)
        for process in [*reversed(root.children(recursive=True)), root]:
            with suppress(psutil.Error):
                process.terminate()
            time.sleep(0.05)

    write("function", "signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))", resume="")
    Path("s.toml").write_text('command = "python t.py"')
    interrupt_at(3, as_a_scheduler_does)
    assert (stored_ids(), finish().runs.loss[0]) == ([], 1 / 8)


def test_a_second_ctrl_c_ends_a_run_that_ignores_sigterm():
    def twice(driver):
        driver.process.send_signal(signal.SIGINT)
        time.sleep(3)
        assert driver.process.poll() is None
        driver.process.send_signal(signal.SIGINT)

    write(preamble="signal.signal(signal.SIGTERM, signal.SIG_IGN)")
    assert interrupt_at(3, twice, "--grace-seconds", 9999)[0] == 130


def test_an_interrupt_within_an_exec_keeps_its_exit_status():
    source = """
        from replicate.cli import app
        def execute(_):
            try:
                exec("raise KeyboardInterrupt")
            except KeyboardInterrupt:
                return 130
        app.execute = execute
        app.main()
        """
    Path("interrupted.py").write_text(dedent(source))
    assert subprocess.run([sys.executable, "-m", "interrupted"], check=False).returncode == 130


def test_edited_code_and_a_checkpoint_in_the_project_start_no_run():
    write(preamble='exec(open("helper.txt").read())', resume='resume = ["*.ckpt"]')
    Path("helper.txt").write_text("x = 1")
    Path("last.ckpt").write_text("7")
    interrupt_at(3, signal.SIGINT)
    assert "3" in stored_checkpoints()
    Path("helper.txt").write_text("x = 2")
    assert finish(accept_changes=True).curves.start.tolist() == [0] * 8


def test_a_checkpoint_that_cannot_be_loaded_gives_way_to_the_one_before():
    is_damaged = 'epoch == 4 and open(GATE).read() == "4"'
    write(save=SAVE.replace("str(epoch)", f'"junk" if {is_damaged} else str(epoch)'))
    interrupt_at(2, signal.SIGINT)
    interrupt_at(4, signal.SIGINT)
    assert "junk" in stored_checkpoints()
    assert finish().curves.start.tolist() == [0, 0] + [2] * 6


def test_adding_resume_or_a_placeholder_at_none_outdates_nothing(replicate, computed):
    write(resume="")
    Path("s.toml").write_text('command = "python t.py"')
    run_id = finish().runs.run_id[0]
    write(resume='resume = true\nfixed.wd = "None"')
    Path("s.toml").write_text(Path("s.toml").read_text().replace("t.py", "t.py --wd {wd}"))
    assert (finish().runs.run_id[0], len(computed)) == (run_id, 1)
    assert finish(set={"wd": [None, 1]}).runs.run_id[0] == run_id
    assert (len(computed), "Identical" in replicate("rerun", run_id)[1]) == (2, True)


LARGE = """
    def train(seed):
        open("weights.bin", "wb").truncate({size})
        return {{"loss": 1}}
    """


def test_a_file_over_a_gibibyte_is_kept():
    lab.write(LARGE.format(size=1100 * 2**20))
    assert Path(lab.run().runs.run_folder[0], "weights.bin").stat().st_size == 1100 * 2**20


def test_a_run_whose_file_no_disk_takes_is_not_complete_and_the_file_survives(
    monkeypatch, tmp_path
):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    for module in ("places", "writer"):
        monkeypatch.setattr(f"replicate.storage.{module}.link_whole", full)
    lab.write(LARGE.format(size=2**20))
    results = lab.run()
    rescued = Path(re.search(r"lies at (.*)\.$", results.runs.error[0])[1])
    assert (results.is_complete, rescued.stat().st_size) == (False, 2**20)
    shutil.rmtree(rescued.parent)


DISTRIBUTED = """
    import json, os, time, torch, torch.distributed as dist
    dist.init_process_group("gloo")
    total = torch.tensor([dist.get_rank() + 1.0])
    dist.all_reduce(total)
    meeting = "/proc/self/root{meeting}"
    open(meeting + "/" + os.environ["MASTER_PORT"], "w").close()
    while len(os.listdir(meeting)) < 2:
        time.sleep(0.1)
    if dist.get_rank() == 0:
        print(json.dumps({{"total": total.item(), "cards": os.environ["CUDA_VISIBLE_DEVICES"]}}))
    """


@pytest.mark.parametrize("executor", ["local", "tune"])
def test_torchrun_gets_two_gpus_and_a_port_of_its_own(monkeypatch, tmp_path, executor):
    for name, value in fake_gpus.install(tmp_path / "gpus", "ok,ok,ok,ok").items():
        monkeypatch.setenv(name, value)
    (meeting := tmp_path / "mlruns/meeting").mkdir(parents=True)  # a tracker's folder is no input
    Path("t.py").write_text(dedent(DISTRIBUTED.format(meeting=meeting)))
    # Without the stand-in for PyTorch, which only the workers are to see.
    Path("s.toml").write_text(
        'command = "env -u PYTHONPATH torchrun --nproc-per-node 2 t.py"\nseeds = 2\ntimeout = 100'
    )
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    runs = api.run("s.toml", quiet=True, gpus_per_trial=2, executor=executor).runs
    assert runs.total.tolist() == [3, 3], runs.error[0]
    assert sorted(card for cards in runs.cards for card in cards.split(",")) == list("0123")
    with pytest.raises(api.InputError, match="no machine has over 4"):
        api.run("s.toml", quiet=True, gpus_per_trial=8, seeds=3)


def test_the_manuals_lightning_example_resumes_exactly():
    page = (Path(api.__file__).parents[1] / "docs/long-runs.md").read_text()
    script, study = (
        re.search(f"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("python", "toml")
    )
    Path("train.py").write_text(script)
    Path("s.toml").write_text(study)
    options = {"seeds": 1, "set": {"lr": 0.001}, "quiet": True}
    with start_grid(
        "s.toml", "--seeds", 1, "--set", "lr=0.001", "--checkpoint-seconds", 0
    ) as driver:
        driver.wait_until(lambda: list(Path("results/_store/checkpoints").glob("*.json")))
        driver.process.terminate()
        driver.finish()
    resumed, whole = api.run("s.toml", **options), api.run("s.toml", store="other", **options)
    assert (resumed.runs.resumes[0], len(whole.curves)) == (1, 40)
    assert resumed.curves.equals(whole.curves)


def test_a_script_behind_a_shell_that_sigterm_ends_still_saves():
    write(preamble=ON_SIGTERM, save="")
    Path("t.sh").write_text(f"{sys.executable} t.py\necho done")
    Path("s.toml").write_text('command = "sh t.sh"\nresume = true')
    interrupt_at(3, signal.SIGTERM)
    assert finish().curves.start.tolist() == [0] * 3 + [3] * 5


def test_a_named_checkpoint_may_look_like_a_log_and_recompute_discards_it():
    write(resume='resume = ["done.csv"]')
    Path("t.py").write_text(Path("t.py").read_text().replace("last.ckpt", "done.csv"))
    interrupt_at(3, signal.SIGTERM)
    assert "3" in stored_checkpoints()
    assert finish(recompute=True).curves.start.tolist() == [0] * 8
