"""A stored run is reused only while everything that it read is unchanged."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import replicate as api
from tests.lab import outside, run, write
from trainables.own import fingerprints

pytestmark = pytest.mark.usefixtures("replicate", "saved", "no_ray")

HEAD = """
import glob, importlib, multiprocessing, os, runpy, subprocess, sys
from pathlib import Path

def far(name):  # no constant names it
    return os.path.join(bytes.fromhex("{folder}").decode(), name)

def read(path):
    return int(Path(path).read_text())
"""
READERS = {
    "open": ("n.txt", "read(far('n.txt'))"),
    "a link": ("n.txt", "os.symlink(far('n.txt'), 'link') or read('link')"),
    "a forked pool": ("n.txt", "multiprocessing.Pool(1).apply(read, [far('n.txt')])"),
    "a new Python": (
        "n.txt",
        "int(subprocess.check_output([sys.executable, '-c', f'print(open({far(\"n.txt\")!r}).read())']))",  # noqa: E501
    ),
    "a command": ("n.txt", "int(subprocess.check_output(['cat', far('n.txt')]))"),
    "a constant": ("n.txt", "int(os.popen('cat ' + {path!r}).read())"),
    "a constant folder": ("n.txt", "int(os.popen('cat ' + {parent!r} + '/n.txt').read())"),
    "sys.path": ("far.py", "sys.path.append(far('')) or importlib.import_module('far').X"),
    "a path beside": ("far.py", "sys.path.append('../elsewhere') or __import__('far').X"),
    "runpy": ("far.py", "runpy.run_path(far('far.py'))['X']"),
    "a name": ("../lab/plugin.py", "importlib.import_module('plug' + 'in').X"),
}


def write_reader(expression, study="", top=""):
    outside("").mkdir(exist_ok=True)
    head = HEAD.format(folder=bytes(outside("")).hex())
    write(f"{head}\n{top}\ndef train(seed, **others):\n    return {{'x': {expression}}}", study)


@pytest.mark.parametrize("way", READERS)
def test_a_changed_input_is_named_and_computed_again(replicate, no_ray, way):
    name, expression = READERS[way]
    path = Path(os.path.normpath(outside(name)))
    write_reader(
        expression.replace("{path!r}", repr(str(path))).replace(
            "{parent!r}", repr(str(path.parent))
        )
    )
    prefix = "X = " if name.endswith(".py") else ""
    path.write_text(f"{prefix}1")
    assert run().runs.x.item() == 1

    path.write_text(f"{prefix}2")
    printed = replicate("run", "lab/mine.toml")[1]
    assert f"{path.parent if way == 'a constant folder' else path} has changed" in printed
    assert api.load("results/mine").runs.x.item() == 2

    path.write_text(f"{prefix}1")  # the first record is valid again
    assert (run().runs.x.item(), len(no_ray)) == (1, 2)
    assert replicate("report")[0] == 0
    assert api.load("results/mine").runs.x.item() == 1


def test_readers_that_python_cannot_watch_a_listing_and_an_absent_file(replicate):
    pd.DataFrame({"n": [1]}).to_parquet(outside("t.parquet"))
    outside("many/a.wav", "")
    write_reader(
        "TABLE.num_rows + 10 * len(glob.glob(far('many/*'))) + 100 * os.path.exists(far('flag'))",
        top="import pyarrow.parquet\nTABLE = pyarrow.parquet.read_table(far('t.parquet'))",
    )
    scores = [run().runs.x.item()]
    for change in (
        lambda: pd.DataFrame({"n": [1, 2]}).to_parquet(outside("t.parquet")),
        lambda: outside("many/b.wav", ""),
        lambda: outside("flag", ""),
    ):
        change()
        scores.append(run().runs.x.item())
    assert scores == [11, 12, 22, 122]


def test_only_the_runs_that_read_a_file_depend_on_it(no_ray):
    write_reader("read(far(f'{seed}.txt'))", "seeds = 3")
    for seed in range(3):
        outside(f"{seed}.txt", "1")
    run()
    outside("1.txt", "5")
    assert (run().runs.x.tolist(), len(no_ray)) == ([1, 5, 1], 4)


def test_variables_that_the_code_reads_count_and_are_never_stored(replicate, no_ray, monkeypatch):
    write_reader(
        "len(os.getenv('TOKEN', '')) + 0 * len(dict(os.environ)) + 0 * len({**os.environ})",
        top="JOB = os.environ.get('SLURM_JOB_NAME')",
    )
    assert run().runs.x.item() == 0
    monkeypatch.setenv("TOKEN", "hunter2")
    assert "the environment variable TOKEN has changed" in replicate("run", "lab/mine.toml")[1]
    for name in ("SLURM_JOB_NAME", "PATH", "UNRELATED"):
        monkeypatch.setenv(name, os.environ["PATH"] + ":/new")
    assert (run().runs.x.item(), len(no_ray)) == (7, 2)
    assert not any(b"hunter2" in path.read_bytes() for path in Path("results").rglob("*.json"))


def test_a_library_counts_by_its_version_if_the_run_used_it(replicate, no_ray, monkeypatch):
    def install(name, version):
        outside(f"site-packages/{name}/__init__.py", "X = 1")
        outside(f"site-packages/{name}.dist-info/METADATA", f"Name: {name}\nVersion: {version}")

    install("used", "1.0")
    install("unused", "1.0")
    monkeypatch.syspath_prepend(outside("site-packages"))
    write("def train(seed):\n    import used\n    return {'x': used.X}")
    assert json.loads(run().runs.versions.item()).keys() == {
        "python",
        "wordlearn-replicate",
        "used",
    }
    install("unused", "2.0")
    assert "1 stored" in replicate("run", "lab/mine.toml", "--dry-run")[1]
    install("used", "2.0")
    assert "the library used is now 2.0" in replicate("run", "lab/mine.toml", "--dry-run")[1]


def test_touching_or_moving_a_project_outdates_nothing_and_an_edit_there_is_seen(no_ray):
    outside(
        "far.py", "from pathlib import Path\nX = int(Path(__file__).with_name('n').read_text())"
    )
    outside("n", "1")
    write(
        "import sys\nsys.path.append('../elsewhere')\n"
        "import far\ndef train(seed): return {'x': far.X}"
    )
    run()
    os.utime(outside("n"), (0, 0))
    run()
    for name in ("lab", "elsewhere"):
        shutil.copytree(name, f"clone/{name}")
    assert (api.run("clone/lab/mine.toml").runs.x.item(), len(no_ray)) == (1, 1)
    Path("clone/elsewhere/n").write_text("2")
    assert api.run("clone/lab/mine.toml").runs.x.item() == 2


def test_a_large_file_is_hashed_again_only_when_its_stamp_changes(monkeypatch):
    path, hashed = outside("large", "x" * 2**18), []
    digest = fingerprints.hashlib.file_digest
    monkeypatch.setattr("hashlib.file_digest", lambda *given: hashed.append(1) or digest(*given))
    monkeypatch.setattr(fingerprints, "SECONDS_TO_SETTLE", -1)
    results = set()
    for is_touched in (False, False, True):
        monkeypatch.setattr(fingerprints, "_hashes", {})  # as in a new command
        if is_touched:
            os.utime(path, (0, 0))
        results.add(fingerprints.hash_file(str(path)))
    assert (len(results), len(hashed)) == (1, 2)


def test_status_and_report_show_what_is_stored_and_a_dry_run_changes_nothing(replicate, no_ray):
    write_reader("read(far('n.txt'))")
    outside("n.txt", "1")
    run()
    outside("n.txt", "2")
    for options in ([], ["--accept-changes"], ["--recompute"]):
        assert replicate("run", "lab/mine.toml", "--dry-run", *options)[0] == 0
    assert replicate("status")[0] == replicate("report")[0] == 0
    assert api.load("results/mine").runs.x.item() == 1
    assert "0 stored, 1 to do" in replicate("run", "lab/mine.toml", "--dry-run")[1]


def test_accepted_changes_stay_accepted_until_the_next(replicate, no_ray):
    write_reader("read(far('n.txt'))")
    outside("n.txt", "1")
    run()
    outside("n.txt", "2")
    assert "Kept, though out of date" in replicate("run", "lab/mine.toml", "--accept-changes")[1]
    assert run(seeds=2).runs.x.tolist() == [1, 2]
    assert replicate("status")[0] == 0
    outside("n.txt", "3")
    assert run(seeds=2).runs.x.tolist() == [3, 3]


def test_an_edit_to_the_code_is_named_and_can_be_accepted_with_a_new_parameter(replicate, no_ray):
    write("def train(seed, a=1): return {'x': a}", "seeds = 2")
    before = run().runs.run_id.tolist()
    write("def train(seed, a=1, b=0): return {'x': a + b}", "seeds = 2")
    assert "my model.py has changed" in replicate("run", "lab/mine.toml", "--dry-run")[1]
    assert run(accept_changes=True).runs.run_id.tolist() == before
    assert (run(set={"b": [0, 5]}).runs.x.tolist(), len(no_ray)) == ([1, 6, 1, 6], 4)
    assert replicate("status")[0] == 0

    write("def train(seed, a=1): return {'x': a}", "seeds = 2")
    assert (run().runs.run_id.tolist(), len(no_ray)) == (before, 4)


def test_recompute_counts_the_new_results_keeps_the_old_and_points_out_a_difference(
    replicate, no_ray, monkeypatch
):
    write("import time\ndef train(seed): return {'x': time.time()}", "seeds = 3")
    first = run().runs.x

    def interrupt(progress, events):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("replicate.cli.progress.BatchProgress.advance", interrupt)
        assert "without --recompute" in replicate("run", "lab/mine.toml", "--recompute")[1]
    assert (run().runs.x > first).all()
    assert len(no_ray) == len(pd.read_parquet("results/_store/runs")) == 6
    assert "Two records disagree for 3 runs" in replicate("status")[1]


def test_an_edit_while_the_study_runs_never_mixes_two_states(replicate, no_ray, monkeypatch):
    write_reader("read(far('n.txt'))", "seeds = 4")
    outside("n.txt", "1")
    with monkeypatch.context() as patch:
        edit = lambda *_: len(no_ray) == 2 and outside("n.txt", "2")  # noqa: E731
        patch.setattr("replicate.cli.progress.BatchProgress.advance", edit)
        status, printed = replicate("run", "lab/mine.toml")
    assert status == replicate("report")[0] == 1
    assert f"while the study ran, {outside('n.txt')} has changed" in printed
    assert api.load("results/mine").runs.x.tolist() == [2, 2]
    assert (run().runs.x.tolist(), len(no_ray)) == ([2] * 4, 6)


@pytest.mark.parametrize(
    "body",
    [
        "x = read(LAST) if os.path.exists(LAST) else 0; Path(LAST).write_text(str(x + 1))",
        "Path(LAST).write_text(str(seed)); x = read(LAST)",
        "x = os.path.exists(LAST) and read(LAST); x or [Path(LAST).write_text(n) for n in '12']",
    ],
    ids=["resuming", "reloading its best", "finding itself finished"],
)
def test_runs_that_meet_through_an_outside_file_fail_and_name_it(body):
    write_reader("work(seed)", "seeds = 3", f"LAST = far('last')\ndef work(seed): {body}; return x")
    for _ in range(2):
        runs = run().runs
        assert runs.status.tolist()[1:] == ["failed"] * 2
        assert str(outside("last")) in runs.error[2]


def test_downloads_logs_and_each_runs_own_outside_files_outdate_nothing(no_ray):
    work = f"""
OUT = {str(outside("out"))!r}
def work(seed):
    os.makedirs(OUT, exist_ok=True)
    if not os.path.exists(far('download')):
        Path(far('download')).write_text('1')
    count = len(os.listdir(OUT))
    for epoch in '12':
        Path(OUT, str(seed)).write_text(epoch)
    print(seed, file=open(far('log'), 'a'))
    return read(far('download')) * read(Path(OUT, str(seed)))
"""
    write_reader("work(seed)", "seeds = 3", work)
    assert run().runs.x.tolist() == [2] * 3
    shutil.rmtree(outside("out"))
    assert (run().is_complete, len(no_ray)) == (True, 3)
    outside("download", "5")
    assert run().runs.x.tolist() == [10] * 3


def test_a_constant_that_names_the_projects_folder_is_no_input(no_ray):
    write(f"ROOT, SLASH = {str(Path.cwd())!r}, '/'\ndef train(seed): return {{'x': 1}}")
    run()
    assert (run().is_complete, len(no_ray)) == (True, 1)


SUBCLASS = """
from trainables.contract import Result
from trainables.nmf.model import NmfModel

class train(NmfModel):
    def load_data(self, path):
        return (float(open({file!r}[::-1]).read()), super().load_data(path)[1])

    def describe(self, parameters, data): return ""
    def estimate_seconds(self, run, data): return None
    def footprint(self, run, data): return None

    def train(self, runs, data, context):
        for _ in runs:
            yield Result(metrics={{"accuracy": data * {factor}}})
"""


def test_a_subclass_of_a_shipped_model_counts_by_its_code_and_by_what_it_loads():
    scores = []
    for factor, text in ((0.25, "1"), (0.99, "1"), (0.99, "2")):
        write(SUBCLASS.format(file=str(outside("n", text))[::-1], factor=factor), "curves = []")
        scores.append(run().runs.accuracy.item())
    assert scores == [0.25, 0.99, 1.98]


CHECKPOINTING = """
import numpy as np
from tests.toy_model import ToyModel
from trainables.contract import Result

class train(ToyModel):
    def train(self, runs, data, context):
        for run in runs:
            if not (state := context.load_checkpoint(run)):
                context.save_checkpoint(run, {{"n": np.loadtxt({file!r}[::-1], ndmin=1)}})
                raise MemoryError
            yield Result(metrics={{"score": state["n"].item()}})
"""


def test_a_checkpoint_is_used_only_while_its_inputs_are_unchanged():
    write(CHECKPOINTING.format(file=str(outside("n", "1"))[::-1]))
    assert not run().is_complete
    outside("n", "2")
    assert not run().is_complete
    assert run().runs.score.item() == 2
    outside("n", "3")
    assert not run().is_complete


def test_provenance_names_the_users_commit():
    write("def train(seed): return {'x': 1}")
    git = ["git", "-C", "lab", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Add a model"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)
    assert run().runs.commit.item() == commit[:12]


def test_accepting_never_brings_back_an_older_version_or_another_projects(replicate):
    write("def train(seed): return {'v': 1}")
    run(seeds=4)
    write("def train(seed): return {'v': 2}")
    run(seeds=3)
    write("def train(seed): return {'v': 1 + 1}")
    assert run(seeds=4, accept_changes=True).runs.v.tolist() == [2] * 4

    shutil.copytree("lab", "other")
    Path("other/my model.py").write_text("def train(seed): return {'v': 9}")
    other = api.run("other/mine.toml", name="other", accept_changes=True)
    api.run("other/mine.toml", name="other", recompute=True)
    assert other.runs.v.item() == 9
    assert "4 stored, 0 to do" in replicate("run", "lab/mine.toml", "--seeds", 4, "--dry-run")[1]


def test_an_edit_can_still_be_accepted_after_an_interrupted_start(replicate, no_ray, monkeypatch):
    write("def train(seed): return {'v': 1}", "seeds = 4")
    run()
    write("def train(seed): return {'v': 1.5}", "seeds = 4")

    def interrupt(progress, events):
        raise KeyboardInterrupt

    monkeypatch.setattr("replicate.cli.progress.BatchProgress.advance", interrupt)
    assert replicate("run", "lab/mine.toml")[0] == 130
    assert (run(accept_changes=True).runs.v.tolist(), len(no_ray)) == ([1] * 4, 5)


def test_no_run_goes_on_from_an_outside_checkpoint_of_older_code():
    work = """
def work(seed):
    done, x = eval(Path(far('ck')).read_text()) if os.path.exists(far('ck')) else (0, 0)
    for epoch in range(done, 3):
        x += STEP
        Path(far('ck')).write_text(repr((epoch + 1, x)))
    return x
"""
    write_reader("work(seed)", top=f"STEP = 1{work}")
    assert run().runs.x.item() == 3
    write_reader("work(seed)", top=f"STEP = 2{work}")
    for _ in range(2):
        assert "which an outdated run left" in run().runs.error.item()
    outside("ck").unlink()
    assert run().runs.x.item() == 6


def test_a_file_that_one_run_wrote_and_one_left_behind_are_named(replicate):
    work = "def work(): return os.path.exists(far('w')) or Path(far('w')).write_text('1')"
    write_reader("work() + read(far('w')) + os.path.exists('options.json')", "seeds = 3", work)
    Path("lab/options.json").touch()
    printed = replicate("run", "lab/mine.toml")[1]
    assert printed.count(f"runs read {outside('w')}, which another run wrote") == 1
    assert printed.count(f"a run looked for {Path('lab/options.json').absolute()}") == 1


def test_joblib_a_log_opened_on_import_and_a_main_block_outdate_nothing(no_ray):
    logs, output = outside("logs/made").parent, outside("out.txt")
    write(
        f"""
        import logging
        from joblib import Parallel, delayed
        LOGS = {str(logs)!r}
        logging.basicConfig(filename=LOGS + "/train.log")

        def train(seed):
            logging.warning("training")
            return {{"x": sum(Parallel(n_jobs=2)(delayed(abs)(n) for n in range(4)))}}

        if __name__ == "__main__":
            print(train(0), file=open({str(output)!r}, "w"))
        """
    )
    assert run().is_complete
    output.write_text("from the script")
    assert (run().runs.x.item(), len(no_ray)) == (6, 1)


def test_a_parquet_folder_and_a_copy_of_the_environment_are_inputs(monkeypatch):
    write_reader(
        "len(pandas.read_parquet(far('parts'))) * int(os.environ.copy().get('TUNE_N', 1))",
        top="import pandas",
    )
    scores = []
    for rows, factor in ((1, "1"), (2, "1"), (2, "5")):
        pd.DataFrame({"n": range(rows)}).to_parquet(outside("parts/0.parquet"))
        monkeypatch.setenv("TUNE_N", factor)
        scores.append(run().runs.x.item())
    assert scores == [1, 2, 10]
