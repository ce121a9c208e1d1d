"""Each run of a user's model has a process and a folder of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest

from tests.lab import outside, run, write
from tests.processes import is_alive, wait_until
from trainables.own.preloading import leading_imports

pytestmark = pytest.mark.usefixtures("replicate", "saved", "computed")

RESUMING = """
import os
import numpy as np

def train(seed, lr=0.1):
    weight, done = np.load("last.npy") if os.path.exists("last.npy") else (5.0, 0)
    for epoch in range(int(done), 10):
        weight -= lr * (2 * weight + np.random.normal())
        np.save("last.npy", [weight, epoch + 1])
    return {"loss": weight**2}
"""
NO_DIFFERENCE = """
seeds = 6
[grid]
lr = [0.01, 0.3]
[[claims]]
claim = "The rate makes no difference"
kind = "about"
metric = "loss"
margin = 0.5
a = { lr = 0.3 }
b = { lr = 0.01 }
"""


def files_of(folder):
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def test_a_script_that_resumes_finds_no_other_runs_checkpoint():
    write(RESUMING, NO_DIFFERENCE)
    found = run()
    assert found.runs.loss.nunique() == 12
    assert found.verdicts.verdict.tolist() == ["contradicted"]
    assert len({files_of(folder)["last.npy"] for folder in found.runs.run_folder}) == 12


def test_nothing_that_a_run_changes_reaches_the_next():
    write(
        """
        import os, shutil, tempfile
        from pathlib import Path
        HERE, SEEN = Path(__file__).parent, []
        os.makedirs("made")
        WORDS, LOG = open("words.txt"), open("made/log.txt", "w")
        LOG.write("start;")

        def train(seed):
            SEEN.append(seed)
            found = {
                "variable": len(SEEN),
                "environment": "MARK" in os.environ,
                "offset": len(WORDS.read()),
                "included": len(Path("words.txt").read_text()) + Path("gone/b.txt").exists(),
                "files": len(list(HERE.parent.rglob("*.mark"))),
                "temporary": len(os.listdir(tempfile.gettempdir())),
            }
            os.environ["MARK"] = "1"
            for folder in (HERE, HERE.parent, "made", tempfile.gettempdir()):
                Path(folder, "a.mark").touch()
            Path("words.txt").write_text("changed")
            shutil.rmtree("gone")
            LOG.write(f"seed {seed}")
            os.chdir("/")
            return found
        """,
        'seeds = 3\ninclude = ["words.txt", "gone"]',
        **{"words.txt": "abc", "gone/b.txt": ""},
    )
    runs = run().runs
    names = ["variable", "environment", "offset", "included", "files", "temporary"]
    assert runs[names].values.tolist() == [[1, 0, 3, 4, 0, 0]] * 3
    assert files_of(runs.run_folder[2]) == {
        "a.mark": b"",
        "_parent/a.mark": b"",
        "made/a.mark": b"",
        "made/log.txt": b"start;seed 2",
        "words.txt": b"changed",
    }


def test_a_workers_first_run_equals_its_later_ones_and_a_plain_script(replicate):
    """PyTorch is imported during the first, and is loaded already for the others."""
    write(
        """
        import random
        import numpy as np
        TOY, GENERATOR = np.random.randn(5), np.random.default_rng(0)

        def train(seed, condition=0):
            import torch
            words = list({"mummy", "looks", "big", "lion", "see", "bottle"})
            return {"toy": TOY.sum(), "draw": GENERATOR.normal(), "index": words.index("lion"),
                    "python": random.random(), "numpy": np.random.rand(), "torch": torch.rand(1)}
        """,
        "seeds = 2\n[grid]\ncondition = [0, 1]",
    )
    runs = run().runs
    script = "import torch; torch.manual_seed(1); print(torch.rand(1).item())"
    metrics = runs[["toy", "draw", "index", "python", "numpy", "torch"]]
    assert metrics.iloc[0].equals(metrics.iloc[1])
    assert metrics.nunique().tolist() == [1, 1, 1, 2, 2, 2]
    assert runs.torch[2] == float(subprocess.check_output([sys.executable, "-c", script]))
    assert {"numpy", "torch"} <= json.loads(runs.versions[0]).keys()
    assert replicate("rerun", runs.run_id[3])[0] == 0


def test_a_library_that_reads_a_variable_on_import_gets_each_runs(monkeypatch):
    outside("site-packages/backend.py", "import os; NAME = os.environ['BACKEND']")
    monkeypatch.syspath_prepend(outside("site-packages"))
    write(
        """
        import os
        def train(seed):
            os.environ["BACKEND"] = str(seed)
            import backend
            return {"backend": int(backend.NAME)}
        """,
        "seeds = 3",
    )
    assert run().runs.backend.tolist() == [0, 1, 2]


def test_what_works_in_a_script_works_in_a_run_and_its_children_end_with_it():
    write(
        """
        import argparse, multiprocessing, signal, subprocess
        from concurrent.futures import ProcessPoolExecutor
        OPTIONS = argparse.ArgumentParser().parse_args()

        def square(x):
            return x * x

        def train(seed):
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            multiprocessing.set_start_method(["fork", "spawn"][seed])
            with ProcessPoolExecutor(2) as pool:
                total = sum(pool.map(square, range(4)))
            child = subprocess.Popen(["sleep", "99"], start_new_session=seed)
            return {"total": total, "child": child.pid}
        """,
        "seeds = 2",
    )
    runs = run().runs
    assert runs.total.tolist() == [14, 14]
    children = [psutil.Process(int(pid)) for pid in runs.child if psutil.pid_exists(int(pid))]
    wait_until(lambda: not any(map(is_alive, children)), seconds=5)


def test_a_model_that_starts_threads_on_import_gets_a_new_interpreter_for_each_run():
    write(
        """
        from concurrent.futures import ThreadPoolExecutor
        POOL, SEEN = ThreadPoolExecutor(1), []
        POOL.submit(int).result()

        def train(seed):
            SEEN.append(seed)
            open("out.txt", "a").write("x")
            return {"seen": POOL.submit(len, SEEN).result()}
        """,
        "seeds = 2\ntimeout = 20",
    )
    runs = run().runs
    assert runs.seen.tolist() == [1, 1]
    assert files_of(runs.run_folder[1]) == {"out.txt": b"x"}


MISBEHAVING = """
import ctypes, math, os, sys, time
import numpy as np

def train(seed, how):
    print("about to", how)
    yield {"loss": 1.0, "precision": math.nan}
    if how == "hang":
        time.sleep(1e6)
    if how == "segfault":
        ctypes.string_at(0)
    if how == "exit":
        sys.exit("the configuration lacks a rate")
    if how == "vanish":
        os._exit(3)
    if how == "integer":
        np.uint8(1) + 300
    if how == "float":
        math.exp(1e6)
    loss = math.nan if how == "nan" else 0.5
    yield {"loss": loss, "precision": math.nan if how == "never" else 0.9}
"""
CAUSES = {
    "well": ("ok", ""),
    "hang": ("failed", "timeout of 1 s, and was stopped at {file}, line 9."),
    "segfault": ("failed", "killed by SIGSEGV at {file}, line 11."),
    "exit": ("failed", "SystemExit: the configuration lacks a rate"),
    "vanish": ("failed", "exited with status 3, and gave no result."),
    "integer": ("failed", "300 out of bounds for uint8"),
    "float": ("diverged", "OverflowError: math range error"),
    "nan": ("diverged", "the final loss is nan"),
    "never": ("diverged", "the final precision is nan"),
}


def test_each_way_to_go_wrong_has_its_own_cause_and_keeps_its_steps_and_log(replicate):
    write(MISBEHAVING, f"[grid]\nhow = {list(CAUSES)}")
    status, printed = replicate("run", "lab/mine.toml", "--timeout", 1)
    found = run(timeout=1, dry_run=True)
    assert status == 1
    for row in found.runs.fillna({"error": ""}).itertuples():
        expected, cause = CAUSES[row.how]
        cause = cause.format(file=Path("lab/my model.py").absolute())
        assert (row.status, row.error.endswith(cause)) == (expected, True), row.error
        assert cause in printed
        assert "wordlearn" not in row.error
        assert found.curves[found.curves.how == row.how].loss.iloc[0] == 1
        assert replicate("logs", row.run_id[:8])[1].startswith(f"about to {row.how}\n")
    assert found.curves.query("how == 'well'").precision.isna().tolist() == [True, False]


def test_a_shipped_model_can_time_out_too(replicate):
    Path("toy.toml").write_text('model = "toy"\ntimeout = 1\n[grid]\nsleep = [0, 99, 0.01]')
    status, printed = replicate("run", "toy.toml")
    assert status == 1
    assert "2 of 3 runs stored, 1 failed" in printed
    assert "longer than its timeout of 1 s" in printed


def test_a_long_log_keeps_its_start_and_end(replicate):
    write(
        """
        import os
        print("on import")
        def train(seed):
            print("x" * 10**6)
            os.system("echo from a child >&2")
            return {"score": 1}
        """,
        "seeds = 2",
    )
    log = replicate("logs", run().runs.run_id[1])[1]
    assert log.startswith("on import\nxxx")
    assert log.endswith("xxx\nfrom a child\n")
    assert len(log) == 10**6 + 24


def test_keep_chooses_files_and_none_is_dropped_unsaid(replicate, computed):
    model = """
        import os
        def train(seed):
            os.mkdir("out")
            for name, size in (("out/best.pt", 1), (".notes", 0)):
                open(name, "w").truncate(size)
            os.symlink("out/best.pt", "link.pt")
            return {"score": 1}
        """
    write(model, 'keep = ["*.pt"]')
    assert "link.pt is not kept, as it is a link" in replicate("run", "lab/mine.toml")[1]
    first = run().runs.run_folder.item()
    write(model)
    assert files_of(run().runs.run_folder.item()).keys() == {"out/best.pt", ".notes"}
    assert (files_of(first).keys(), len(computed)) == ({"out/best.pt"}, 2)


def test_runs_that_only_print_make_no_file_each(monkeypatch):
    monkeypatch.setattr("replicate.storage.writer.MAX_FLUSH_SECONDS", 30)
    write("def train(seed):\n    print(seed)\n    return {'x': seed}", "seeds = 200")
    assert run().runs.run_folder.isna().all()
    assert len(files_of("results/_store")) < 40


def test_the_data_file_cannot_be_changed_for_later_runs():
    write("def train(seed, data): data.write_text('2')", 'data = "n.txt"', **{"n.txt": "1"})
    assert "is read-only" in run().runs.error.item()


CLASS = """
import ctypes
from tests.toy_model import ToyModel

class train(ToyModel):
    def _train_one(self, p, seed, wants_curve):
        print("seed", seed)
        open(f"{seed}.txt", "w").close()
        if seed == 1:
            ctypes.string_at(0)
        return super()._train_one(p, seed, wants_curve)
"""


def test_a_crash_in_a_classs_pack_fails_one_run_and_each_has_its_log_and_files(replicate):
    write(CLASS, "seeds = 4")
    runs = run().runs
    assert runs.status.tolist() == ["ok", "failed", "ok", "ok"]
    for seed, row in enumerate(runs.itertuples()):
        assert files_of(row.run_folder).keys() == {f"{seed}.txt"}
        assert replicate("logs", row.run_id)[1].count("seed ") == 1


def test_rerun_takes_the_stored_code_or_todays_and_can_stop_at_the_error(replicate, monkeypatch):
    helper = outside("helper.py", "X = 1")
    monkeypatch.syspath_prepend(helper.parent)
    write("import helper\ndef train(seed): return {'x': helper.X + 10}")
    run_id = run().runs.run_id.item()
    helper.write_text("X = 2")
    write("import helper\ndef train(seed): return {'x': helper.X + 20}")
    before = files_of("results/_store")

    assert "Identical" in replicate("rerun", run_id)[1]
    status, printed = replicate("rerun", run_id, "--current")
    assert (status, files_of("results/_store")) == (1, before)
    assert "x: 22.0 (stored: 11.0)" in printed

    write("def train(seed):\n    secret = 6 * 7\n    raise ValueError")
    command = [sys.executable, "-c", "from replicate.cli.app import main; main()", "rerun", run_id]
    done = subprocess.run(
        [*command, "--current", "--pdb"], input="p secret\nq\n", capture_output=True, text=True
    )
    assert f"> {Path('lab/my model.py').absolute()}(3)train()" in done.stdout
    assert "(Pdb) 42" in done.stdout


def test_a_numpy_generator_without_a_seed_follows_the_runs():
    write(
        """
        import numpy as np
        RNG = np.random.default_rng()
        def train(seed): return {"outer": RNG.normal(), "inner": np.random.default_rng().normal()}
        """,
        "seeds = 3",
    )
    first, second = (run(store=store).runs[["outer", "inner"]] for store in "ab")
    assert first.equals(second)
    assert first.stack().nunique() == 6


@pytest.mark.parametrize("is_command", [False, True])
def test_a_library_that_one_condition_imports_reaches_no_other(monkeypatch, is_command):
    outside("site-packages/coarse.py", "import decimal; decimal.getcontext().prec = 2")
    monkeypatch.syspath_prepend(outside("site-packages"))
    model = """
        import decimal, json, sys
        def train(seed, imports):
            if imports:
                import coarse
            return {"digits": decimal.getcontext().prec}
        if __name__ == "__main__":
            print(json.dumps(train(0, int(sys.argv[1]))))
        """
    write(model, study := "seeds = 3\ngrid.imports = [1, 0]", name="m.py")
    if is_command:
        Path("lab/mine.toml").write_text(f'command = "python m.py {{imports}}"\n{study}')
    assert run().runs.digits.tolist() == [2, 28] * 3


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("'Doc'\nimport os.path\nN = 3\nfrom numpy import fft", ["os.path", "numpy"]),
        ("import os\nos.environ['A'] = '1'\nimport numpy", ["os"]),
        ("import sys\nif sys.argv:\n    import numpy", ["sys"]),
        ("def main():\n    import numpy\nimport json", ["json"]),
        ("import plain, json\nfrom nets.deep import Net\nimport csv", ["re", "json", "numpy"]),
        ("import absent\nimport json", []),
    ],
)
def test_only_the_imports_before_any_other_effect_are_preloaded(monkeypatch, source, expected):
    write("", **{"plain.py": "import re", "nets/deep.py": "import numpy\nclass Net: ..."})
    monkeypatch.syspath_prepend("lab")
    assert [name for name, _ in leading_imports(compile(source, "", "exec"))] == expected


def test_an_import_that_hangs_is_named_and_stopped(replicate, monkeypatch):
    monkeypatch.setattr("trainables.probe.SECONDS_UNTIL_NAMED", 1)
    monkeypatch.setattr("trainables.probe.MIN_SECONDS_PER_IMPORT", 1.5)
    write("import time\ntime.sleep(1e6)", "timeout = 0.1")
    status, printed = replicate("run", "lab/mine.toml")
    assert (status, "over 1.5 s, and was stopped at my model.py, line 2" in printed) == (2, True)


def test_the_time_to_store_a_runs_files_counts_for_no_later_run():
    model = """
        import time
        from tests.toy_model import ToyModel
        class train(ToyModel):
            def _train_one(self, p, seed, wants_curve):
                began = time.monotonic()
                for number in range(0 if seed else 1500):
                    open(str(number), "w").close()
                time.sleep(0.03 if seed else max(0, 1.95 - (time.monotonic() - began)))
                return super()._train_one(p, seed, wants_curve)
        """
    write(model, "seeds = 2\ntimeout = 2")
    assert run().runs.status[1] == "ok"


def test_a_class_that_promises_weights_and_gives_none_fails_once(replicate, computed):
    write("from tests.toy_model import ToyModel\nclass train(ToyModel):\n    has_weights = True")
    status, printed = replicate("run", "lab/mine.toml", "--keep-models")
    assert (status, len(computed), "has no weights to keep" in printed) == (1, 1, True)


THREADED = {
    "lightgbm": "lightgbm.LGBMRegressor(n_estimators=2, n_jobs=2, verbose=-1).fit(X, X[:, 0])",
    "sklearn.cluster": "sklearn.cluster.KMeans(2, n_init=1).fit(X)",
    "numba": "numba.njit(lambda x: (x + 1).sum(), parallel=True)(X)",
    "polars": "polars.DataFrame(X).sort('column_0')",
}


@pytest.mark.slow
@pytest.mark.parametrize("library", THREADED)
def test_a_library_that_has_used_threads_on_import_does_not_hang(library, monkeypatch):
    monkeypatch.setattr("replicate.executors.hardware.available_cores", lambda: 2)
    head = f"import numpy, {library}\nX = numpy.random.rand(9000, 4)\n{THREADED[library]}\n"
    write(f"{head}def train(seed):\n    {THREADED[library]}\n    return {{'x': 1}}", "timeout = 30")
    assert run(cpus_per_trial=2).runs.status.item() == "ok"


def test_threads_that_start_anew_in_a_child_leave_runs_their_fork():
    pd.DataFrame({"n": range(9)}).to_parquet(table := outside("t.parquet"))
    read = f"pyarrow.parquet.read_table({str(table)!r}).num_rows"
    body = f"def train(seed): return {{'n': {read}, 'template': PID}}"
    write(f"import os, pyarrow.parquet\nPID = os.getpid()\n{read}\n{body}", "seeds = 3")
    runs = run(timeout=20).runs
    assert (runs.n.tolist(), runs.template.nunique()) == ([9] * 3, 1)
