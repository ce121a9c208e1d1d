"""Files that runs write outside their folder, where they could meet."""

import shutil
from pathlib import Path

import pytest

from tests.lab import outside, run, write
from tests.models.own.readers import write_reader

pytestmark = pytest.mark.usefixtures("replicate", "saved", "computed")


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


def test_downloads_logs_and_each_runs_own_outside_files_outdate_nothing(computed):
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
    assert (run().is_complete, len(computed)) == (True, 3)
    outside("download", "5")
    assert run().runs.x.tolist() == [10] * 3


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


def test_joblib_a_log_opened_on_import_and_a_main_block_outdate_nothing(computed):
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
    assert (run().runs.x.item(), len(computed)) == (6, 1)
