"""Whatever way a run reads a value, a change to it is seen, and no harmless change is."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from tests import needs
from tests.lab import outside, run, write
from tests.models.own.readers import write_reader
from trainables.reads import fingerprints

pytestmark = [
    pytest.mark.usefixtures("replicate", "saved", "computed"),
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports a run's reads"),
]

HELPERS = """
import json, sqlite3
from importlib import import_module as module
ROOT = os.path.dirname(far('').rstrip('/'))
def h5(path): return module('h5py').File(path)['n'][()]
def sql(query): return module('duckdb').execute(query).fetchall()[0][0]
def lite(*given, **options): return sqlite3.connect(*given, **options).execute('SELECT n FROM t').fetchone()[0]
def shell(line): return int(subprocess.check_output(line, shell=True))
def python(line): return int(subprocess.check_output([sys.executable, '-c', line]))
def plot(): open(far('figures/a.png'), 'w')
"""  # noqa: E501
# By the file or variable that holds the value: an expression that reads it.
BY_PYTHON = {
    "elsewhere/open.txt": "read(far('open.txt'))",
    "elsewhere/link.txt": "os.symlink(far('link.txt'), 'link') or read('link')",
    "elsewhere/pool.txt": "multiprocessing.Pool(1).apply(read, [far('pool.txt')])",
    "elsewhere/python.txt": "python('print(open(%r).read())' % far('python.txt'))",
    "elsewhere/argument.txt": "int(subprocess.check_output(['cat', far('argument.txt')]))",
    "elsewhere/far.py": "sys.path.append(far('')) or module('far').X",
    "elsewhere/near.py": "sys.path.append('../elsewhere') or module('near').X",
    "elsewhere/run.py": "runpy.run_path(far('run.py'))['X']",
    "lab/plugin.py": "module('plug' + 'in').X",
    "elsewhere/listed/{n}.txt": "len(glob.glob(far('listed/*')))",
    "elsewhere/flag{n}.txt": "1 + os.path.exists(far('flag2.txt'))",
    "elsewhere/table.parquet": "module('pandas').read_parquet(far('table.parquet')).n[0]",
    "$APP_POPPED": "int(os.environ.pop('APP_POPPED'))",
    "$APP_COPIED": "int(dict(os.environ)['APP_COPIED'])",
    "$ITEM_A": "sum(int(v) for k, v in os.environ.items() if k.startswith('ITEM_'))",
    "$IN_SHELL": "shell('echo $IN_SHELL')",
}
BY_KERNEL = {
    "elsewhere/fold_0.h5": "h5(far(f'fold_{seed}.h5'))",
    "home/in_home.h5": "h5(Path.home() / 'in_home.h5')",
    "home/.cache/torch/mine.h5": "h5(Path.home() / '.cache/torch/mine.h5')",
    "lab/in_root.h5": "h5(ROOT + '/lab/in_root.h5')",
    "lab/beside.h5": "h5('beside.h5')",
    "above/data.txt": "read(Path(__file__).parent.parent / 'above/data.txt')",
    "elsewhere/w.safetensors": "module('safetensors.numpy').load_file(far('w.safetensors'))['n'][0]",  # noqa: E501
    "elsewhere/sql.parquet": "sql('SELECT n FROM %r' % far('sql.parquet'))",
    "elsewhere/duck/{n}.parquet": "sql('SELECT count(*) FROM %r' % far('duck/*.parquet'))",
    "elsewhere/bear/{n}.parquet": "len(module('polars').read_parquet(far('bear/*.parquet')))",
    "elsewhere/uri.db": "lite('file:' + far('uri.db') + '?mode=ro', uri=True)",
    "elsewhere/wal.db": "lite(far('wal.db'))",
    "lab/beside.db": "lite('beside.db')",
    "elsewhere/popen.txt": "int(os.popen('cat ' + far('popen.txt')).read())",
    "lab/local.sh": "shell('[ -f local.sh ] && . ./local.sh; echo $N')",
    "lab/parts/{n}.txt": "len(glob.glob('parts/*.txt'))",
    "lab/sized.txt": "os.path.getsize('sized.txt')",
    "$IN_SCRIPT": "shell('./echo.sh')",
    "lab/local.R": "shell('Rscript --default-packages=base fit.R')",
}


@pytest.fixture
def put(monkeypatch):
    """Give a file or a variable the value n, in the form that its name asks for."""
    databases = {}

    def put_value(name, n):
        path = Path(name.format(n=n))
        path.parent.mkdir(parents=True, exist_ok=True)
        texts = {".py": f"X = {n}", ".sh": f"N={n}", ".R": f"n <- {n}", ".txt": str(n)}
        if name.startswith("$"):
            monkeypatch.setenv(name[1:], str(n))
        elif path.suffix == ".h5":
            with h5py.File(path, "w") as file:
                file["n"] = n
        elif path.suffix == ".parquet":
            pd.DataFrame({"n": [n]}).to_parquet(path)
        elif path.suffix == ".safetensors":
            save_file({"n": np.array([n])}, path)
        elif path.suffix == ".db":
            database = databases.setdefault(name, sqlite3.connect(path, isolation_level=None))
            mode = "wal" if "wal" in name else "delete"
            database.executescript(f"PRAGMA journal_mode = {mode}; DROP TABLE IF EXISTS t")
            database.execute(f"CREATE TABLE t AS SELECT {n} AS n")
        else:
            path.write_text(texts[path.suffix] * (n if "sized" in name else 1))

    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    return put_value


@pytest.mark.parametrize("observe", [True, False])
def test_every_reader_is_outdated_by_its_value_and_by_no_harmless_change(
    replicate, computed, put, observe
):
    readers = BY_PYTHON | BY_KERNEL if observe else BY_PYTHON
    if observe and not shutil.which("Rscript"):
        needs.skip("needs Rscript")
    branches = "".join(f"{text} if way == {n} else " for n, text in enumerate(readers.values()))
    study = f"observe = {json.dumps(observe)}\ngrid.way = {list(range(len(readers)))}"
    write_reader(f"(lambda way: {branches}0)(others['way'])", study, HELPERS)
    Path("lab/fit.R").write_text('if (file.exists("local.R")) source("local.R"); cat(n)')
    Path("lab/echo.sh").write_text("#!/bin/sh\necho $IN_SCRIPT")
    Path("lab/echo.sh").chmod(0o755)
    for n in (1, 2):
        for name in readers:
            put(name, n)
        runs = run().runs
        assert dict(
            zip(readers, runs.error.astype(object).fillna(runs.x), strict=True)
        ) == dict.fromkeys(readers, n)

    for name in ("README.md", "lab/README.md", "lab/plots.py", "elsewhere/figures/a.png"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("new")
    os.utime("elsewhere/open.txt", (0, 0))
    printed = replicate("run", "lab/mine.toml", "--dry-run")[1]
    assert ", 0 to do" in printed, printed


def test_observing_by_python_alone_says_once_what_it_cannot_see(replicate):
    model = "import os\ndef train(seed): return {'x': os.path.exists('options.json')}"
    write(model, "seeds = 3\nobserve = false", **{"options.json": ""})
    printed = replicate("run", "lab/mine.toml")[1]
    assert printed.count("only Python's own reads count") == 1
    assert printed.count(f"looked for {Path('lab/options.json').absolute()}") == 1


LOADING = """
import glob, signal, h5py, os, torch
from pathlib import Path
def train(seed, folder):
    files = sorted(glob.glob(folder + "/*.txt"))
    loader = torch.utils.data.DataLoader(
        files, None, num_workers=2, collate_fn=lambda file: int(Path(file).read_text())
    )
    total = sum(loader)
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 1e-4, 1e-4)
    found = sum(os.path.exists(files[0]) and os.access(files[0], os.R_OK) for _ in range(2000))
    for _ in range(200):
        h5py.File(folder + "/a.h5").close()
    signal.setitimer(signal.ITIMER_REAL, 0)
    return {"total": total, "found": found}
"""


def test_a_data_loaders_workers_are_seen_and_a_timer_fails_no_call(replicate, put):
    for name in ("0.txt", "1.txt", "a.h5"):
        put(f"elsewhere/{name}", 1)
    write(LOADING, f"fixed.folder = {str(outside(''))!r}")
    assert run().runs[["total", "found"]].to_numpy().tolist() == [[2, 2000]]
    path = outside("1.txt", "2")
    assert f"{path} has changed" in replicate("run", "lab/mine.toml", "--dry-run")[1]


UNPRIVILEGED = """
import os, sys
from contextlib import closing
from pathlib import Path
from trainables.own.code import Code
from trainables.reads.observer import Observer, Surroundings, be_observed
import ctypes, encodings.ascii, signal, subprocess
os.setgid(65534); os.setuid(65534)
ctypes.CDLL(None).prctl(4, 1)  # dumpable, as a process that never was root is
observer = Observer()
observer.prepare(Code("m", "train", "/lab", {}, [], [], {}), "m", Surroundings())
if not os.fork():
    be_observed(observer.scratch, observer.address, True, "m")
    os.execv("/bin/cat", ["cat", sys.argv[1]])
os.wait()
print(observer.accesses.kernel_observes, *observer.accesses.end(True).inputs.fingerprints)
observer.close()
"""


def test_an_unprivileged_user_is_observed():
    if os.getuid():
        pytest.skip("the other tests run as such a user")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o777)
        Path(folder, "n").touch()
        hook = Path(shutil.copy(fingerprints.__file__.replace("fingerprints", "tracing"), folder))
        program = UNPRIVILEGED.replace(
            "os.setgid", f"trainables.reads.tracing.__file__ = '{hook}'; os.setgid"
        )
        command = [sys.executable, "-c", f"import trainables\n{program}", f"{folder}/n"]
        printed = subprocess.check_output(command, env=os.environ | {"TMPDIR": folder}, text=True)
    assert (printed.split()[0], f"file:{folder}/n" in printed) == ("True", True)


def test_a_run_whose_reads_cannot_be_recorded_is_not_stored():
    model = """
        import os
        from pathlib import Path
        def train(seed):
            snapshots = Path(os.environ["WORDLEARN_FOLDER"]).parents[1] / "snapshots"
            Path("/proc/self/root", *snapshots.parts[1:]).touch()  # so that no copy can be made
            try:
                return {"x": int(open("n.txt").read())}
            except OSError:
                return {"x": 0}
        """
    write(model, **{"n.txt": "1"})
    assert "reads could not be recorded" in run().runs.error.item()


def test_beyond_the_limits_inputs_count_by_size_and_time(replicate):
    with outside("huge").open("w") as file:
        file.truncate(21 * 2**30)
    write_reader("len(open(far('huge'), 'rb').read(1))")
    run()
    assert ", 0 to do" in replicate("run", "lab/mine.toml", "--dry-run")[1]
    os.utime(outside("huge"), (0, 0))
    assert ", 1 to do" in replicate("run", "lab/mine.toml", "--dry-run")[1]


@pytest.mark.parametrize("how", ["wheel", "copy"])
def test_an_own_package_counts_by_its_content_at_the_same_version(monkeypatch, how):
    monkeypatch.syspath_prepend(outside("site-packages"))
    write("def train(seed):\n    import kit.net\n    return {'x': kit.net.X}")
    for n in (1, 22):
        outside("site-packages/kit/__init__.py", "")
        outside("site-packages/kit/net.py", f"X = {n}")
        about = {"METADATA": "Name: kit\nVersion: 1.0", "WHEEL": "Tag: py3-none-any"}
        about["RECORD"] = f"kit/net.py,sha256={n},5"
        for name, text in about.items() if how == "wheel" else ():
            outside(f"site-packages/kit-1.0.dist-info/{name}", text)
        assert run().runs.x.item() == n


def test_python_reached_through_a_link_is_no_input():
    Path("linked").symlink_to(sys.base_prefix)
    python = Path("linked/bin", Path(sys.executable).resolve().name).absolute()
    check = "import os, json; from trainables.own.locations import *; "
    check += "assert not any(map(is_users, [json.__file__, os.path.realpath(json.__file__)]))"
    root = str(Path(fingerprints.__file__).parents[2])
    subprocess.run([python, "-c", check], env={"PYTHONPATH": root}, check=True)
