"""A run sees the project as its script does, and never writes to it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import outside, run, write

pytestmark = [
    pytest.mark.usefixtures("replicate", "saved", "computed"),
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports a run's reads"),
]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_wrapper_finds_its_script_and_that_is_stored_for_rerun(replicate):
    files = {
        "run.sh": f"{sys.executable} train.py",
        "train.py": "import helper, json\nprint(json.dumps({'score': helper.GAIN}))",
        "helper.py": "GAIN = 1",
    }
    write("", name="unused.txt", **files)
    Path("lab/mine.toml").write_text('command = "sh run.sh"')
    first = run().runs
    Path("lab/helper.py").write_text("GAIN = 2")
    assert (first.score.item(), run().runs.score.item()) == (1, 2)
    Path("lab/train.py").unlink()
    assert replicate("rerun", first.run_id.item())[0] == 0


WRITING = """
import os, shutil
from pathlib import Path
TOP = int(open("n.txt").read())

def train(seed):
    found = sorted(os.listdir()), os.path.exists("results/_store"), os.path.getsize("large")
    Path("linked/a.txt").write_text("over")
    Path("file link").write_text("over")
    print("more", file=open("log.txt", "a"))
    os.rename("old", "new")
    os.remove("n.txt")
    assert not os.path.exists("n.txt") and open("new/deep/b.txt").read() == "b"
    assert open("large", "rb").read(1) == b"\\0"
    os.symlink("large", "mine")
    open("mine", "a").close()
    os.makedirs("results")
    return {"found": repr(found), "top": TOP}
"""


def test_no_original_is_written_and_the_store_is_not_supplied():
    write(WRITING, "seeds = 2", **{"n.txt": "3", "log.txt": "", "old/deep/b.txt": "b"})
    Path("lab/linked").symlink_to(outside("a.txt", "a").parent)
    Path("lab/file link").symlink_to(outside("b.txt", "b"))
    with Path("lab/large").open("w") as file:
        file.truncate(65 * 2**20)
    names, before = sorted(path.name for path in Path("lab").iterdir()), contents(".")
    runs = run(store="lab/results").runs
    assert runs.error.fillna(runs.found).tolist() == [repr((names, False, 65 * 2**20))] * 2
    assert before.items() <= contents(".").items()
    kept = {path.name: content for path, content in contents(runs.run_folder[1]).items()}
    assert kept == {"a.txt": b"over", "file link": b"over", "log.txt": b"more\n", "b.txt": b"b"}


def test_all_runs_of_a_command_see_one_version_of_a_file(replicate):
    original = f"/proc/self/root{Path('lab/n.txt').absolute()}"
    model = f"""
        def train(seed):
            n = int(open("n.txt").read())
            open({original!r}, "w").write("22")
            return {{"n": n}}
        """
    write(model, "seeds = 3", **{"n.txt": "1"})
    assert run().runs.n.tolist() == [1, 1, 1]
    assert "n.txt has changed" in replicate("run", "lab/mine.toml", "--dry-run")[1]


def test_a_checkpoint_that_was_left_in_the_project_is_named(replicate):
    model = """
        import os
        def train(seed):
            done = int(open("last.ckpt").read()) if os.path.exists("last.ckpt") else 0
            for epoch in range(done, 3):
                open("draft", "w").write(str(epoch + 1))
                os.replace("draft", "last.ckpt")
            return {"done": done}
        """
    write(model, **{"last.ckpt": "2"})
    assert f"read {Path('lab/last.ckpt').absolute()} and then rewrote it" in run().runs.error.item()
    Path("lab/last.ckpt").write_text("3")
    assert "Runs read these files of the project: last.ckpt" in replicate("run", "lab/mine.toml")[1]
    Path("lab/last.ckpt").unlink()
    assert run().runs.done.item() == 0


def test_a_run_can_ask_git_and_a_commit_outdates_nothing(computed):
    line = "subprocess.check_output('git status -s; git rev-parse HEAD', shell=True, text=True)"
    write(f"import subprocess\ndef train(seed): return {{'said': {line}}}", **{"README": "1"})
    git = ["git", "-C", "lab", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Add a model"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    assert run().runs.said.item() == subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)
    Path("lab/README").write_text("2")
    subprocess.run([*git, "commit", "-am", "Edit"], check=True, capture_output=True)
    assert (run().is_complete, len(computed)) == (True, 1)
