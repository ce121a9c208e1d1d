"""Runs never meet: not through a file outside their folder, their data, or memory."""

import shutil
import sqlite3
from pathlib import Path

import pytest

from tests.lab import outside, run, write
from tests.models.own.readers import write_reader
from trainables.reads import tracing
from trainables.reads.accesses import Accesses
from trainables.reads.outside_files import Author

pytestmark = pytest.mark.usefixtures("replicate", "saved", "computed")

RESUMING = """
def work(seed):
    done, x = eval(Path(far('ck')).read_text()) if os.path.exists(far('ck')) else (0, seed)
    for epoch in range(done, 4):
        x += STEP
        Path(far('ck')).write_text(repr((epoch + 1, x)))
        if epoch == 1 and os.path.exists('/proc/self/root' + far('interrupt')):
            os.kill(os.getpid(), 9)
    return x + 1000 * done
"""
CACHING = """
def work(seed):
    if not os.path.exists(far('cache')):
        Path(far('cache')).write_text(str(STEP + seed))
    return read(far('cache'))
"""


@pytest.mark.parametrize("observe", ["true", "false"])
@pytest.mark.parametrize(("work", "factor"), [(RESUMING, 4), (CACHING, 1)], ids=["ck", "cache"])
def test_no_run_finds_what_another_or_older_code_left_at_an_absolute_path(
    replicate, computed, work, factor, observe
):
    for step in (1, 100):
        write_reader("work(seed)", f"seeds = 3\nobserve = {observe}", f"STEP = {step}{work}")
        assert "is hidden from runs" in replicate("run", "lab/mine.toml")[1]
        assert run().runs.x.tolist() == [factor * step + seed for seed in range(3)]
    assert len(computed) == 6


@pytest.mark.parametrize(("step", "expected"), [(1, 2004), (200, 800)])
def test_an_interrupted_run_goes_on_from_an_outside_file_only_with_the_same_code(step, expected):
    write_reader("work(seed)", top=f"STEP = 1{RESUMING}")
    outside("interrupt", "")
    assert not run().is_complete
    outside("interrupt").unlink()
    write_reader("work(seed)", top=f"STEP = {step}{RESUMING}")
    assert run().runs.x.item() == expected


def test_a_touched_file_and_one_from_the_import_are_shared_inputs():
    write_reader("work(seed)", top=f"STEP = 7{CACHING}")
    run()
    outside("cache").touch()
    assert run(seeds=2).runs.x.tolist() == [7, 7]
    outside("cache").unlink()
    for step in (1, 2):
        write_reader("work(seed)", "seeds = 2", f"STEP = {step}{CACHING}work(10)")
        assert run().runs.x.tolist() == [10 + step] * 2


def test_a_file_that_follows_a_connection_is_a_download():
    def writes(host):
        accesses = Accesses(None, "/nowhere", "/lab", "/nowhere", Author("script", "code", "one"))
        accesses.handle(tracing.CONNECT, host)
        accesses.handle(tracing.CREATE, str(outside(host)))
        return list(accesses.run.written.values())

    assert (writes("192.0.2.1"), writes("127.0.0.1")) == ([True], [False])


def test_a_run_fails_if_it_changes_an_outside_input_or_reads_what_others_added_to():
    outside("count", "1")
    write_reader("Path(far('count')).write_text(str(read(far('count')) + 1))")
    assert f"read {outside('count')} and changed it" in run().runs.error.item()
    write_reader("print(1, file=open(far('log'), 'a')) or len(open(far('log')).read())", "seeds=2")
    assert f"read {outside('log')}, which another run wrote" in run().runs.error[1]


def test_logs_and_each_runs_own_outside_files_outdate_nothing(computed):
    work = """
import logging, joblib
logging.basicConfig(filename=far('import.log'))
def work(seed):
    logging.warning('training')
    os.makedirs(far('out'), exist_ok=True)
    count = len(os.listdir(far('out'))) + sum(joblib.Parallel(2)([joblib.delayed(abs)(1)]))
    for epoch in '12':
        Path(far('out'), str(seed)).write_text(epoch)
    print(seed, file=open(far('log'), 'a'))
    return read(Path(far('out'), str(seed)))
"""
    write_reader("work(seed)", "seeds = 2", work)
    assert run().runs.x.tolist() == [2] * 2
    shutil.rmtree(outside("out"))
    assert (run().is_complete, len(computed)) == (True, 2)


CHANGING_DATA = """
import sqlite3, subprocess
def train(seed, data, how):
    if how == "sed":
        subprocess.run(["sed", "-i", "s/4/2/", data / "n"], check=True)
    if how == "sqlite":
        sqlite3.connect(data / "db", isolation_level=None).execute("UPDATE t SET n = n / 2")
    (n,) = sqlite3.connect(data / "db").execute("SELECT n FROM t").fetchone()
    return {"n": n * int((data / "n").read_text())}
"""


def test_a_run_that_changes_its_data_in_place_fails_and_the_others_get_it_whole():
    write(CHANGING_DATA, 'data = "set"\ngrid.how = ["sed", "sqlite", "reads"]', **{"set/n": "4"})
    sqlite3.connect("lab/set/db").executescript(
        "CREATE TABLE t(n); INSERT INTO t VALUES (4)"
    ).connection.close()
    runs = run().runs
    assert (runs.status.tolist(), runs.n[2]) == (["failed", "failed", "ok"], 16)


@pytest.mark.parametrize(
    "shared",
    ["numpy.memmap('m', mode='w+', shape=1)", "multiprocessing.Array('i', 1)", "mmap.mmap(-1, 1)"],
)
def test_memory_that_the_import_shares_is_each_runs_own(shared):
    head = f"import {shared.partition('.')[0]}\nCOUNT = {shared}\n"
    write(f"{head}def train(seed):\n    COUNT[0] += 1\n    return {{'n': COUNT[0]}}", "seeds = 2")
    assert run().runs.n.tolist() == [1, 1]


def test_a_run_that_removes_its_folder_leaves_the_next_untouched():
    model = """
        import os, shutil
        def train(seed):
            n = int(open("n.txt").read()) + int(open("unlisted.txt").read())
            shutil.rmtree(os.getcwd())
            return {"n": n}
        """
    write(model, 'seeds = 3\ninclude = ["n.txt"]', **{"n.txt": "1", "unlisted.txt": "1"})
    assert (run().runs.n.tolist(), Path("lab/unlisted.txt").exists()) == ([2] * 3, True)
