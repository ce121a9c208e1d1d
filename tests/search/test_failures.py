"""A candidate that fails loses, and the search goes on."""

from collections import Counter

import pandas as pd
import pytest

import replicate as api
from tests import lab

pytestmark = pytest.mark.usefixtures("replicate", "saved")

# The limit is no input, as a machine's memory is none.
MODEL = """
import resource
def train(seed, batch, side="a"):
    if side == "a" and batch > resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]:
        raise MemoryError("out of memory")
    return {"loss": 1 / batch + seed % 3 / 1000}
"""
STUDY = """
[search]
metric = "loss"
goal = "minimize"
candidates = 12
space.batch.integer = [8, 256]
"""


@pytest.fixture(autouse=True)
def limit():
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    yield lambda batch: resource.setrlimit(resource.RLIMIT_MEMLOCK, (batch, before[1]))
    resource.setrlimit(resource.RLIMIT_MEMLOCK, before)


def test_it_loses_after_a_second_failure_and_only_an_explicit_retry_changes_that(
    replicate, computed, limit
):
    lab.write(MODEL, STUDY)
    limit(200)
    status, printed = replicate("run", "lab/mine.toml")
    found = api.load("results/mine")
    lost = found.candidates.query("candidate_state == 'failed'").batch.tolist()
    assert (status, len(found.candidates), "--retry-failed" in printed) == (0, 12, True)
    assert sorted(lost) == sorted(found.candidates.query("batch > 200").batch) != []
    assert 180 < found.runs.batch.item() <= 200
    tries = Counter(run.parameters["batch"] for run in computed if run.seed)
    assert {batch for batch, count in tries.items() if count == 2} == set(lost)

    computed.clear()
    limit(256)
    pd.testing.assert_frame_equal(lab.run().candidates, found.candidates)
    assert (replicate("status")[0], computed) == (0, [])
    pd.testing.assert_frame_equal(
        lab.run(retry_failed=True).candidates, lab.run(store="new").candidates
    )


def test_a_run_that_fails_only_beside_others_does_not_lose():
    model = f"""
    import fcntl, os, time
    def train(seed, batch):
        with open({str(lab.outside("memory", ""))!r}) as memory:
            fcntl.flock(memory, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.3)
        return {{"loss": 1 / batch}}
    """
    lab.write(model, STUDY.replace("12", "4"))
    assert set(lab.run(cpus=2).candidates.candidate_state) == {"complete"}


@pytest.mark.parametrize("repeats", [1, 5])
def test_a_script_that_always_fails_stops_the_study_and_no_candidate_loses_by_it(
    replicate, computed, limit, repeats
):
    lab.write(MODEL, f"seeds = 5\n{STUDY.replace('12', '8')}repeats = {repeats}")
    limit(0)
    for _ in range(2):
        computed.clear()
        status, printed = replicate("run", "lab/mine.toml")
        assert (status, "Stopping" in printed, len(computed) <= 12) == (1, True, True)
    limit(256)
    pd.testing.assert_frame_equal(lab.run().candidates, lab.run(store="new").candidates)


def test_a_fault_in_the_middle_of_a_search_stops_it_and_costs_no_candidate(
    replicate, computed, limit
):
    lab.write(MODEL, f"seeds = 2\n{STUDY.replace('12', '4')}repeats = 2")
    limit(256)
    lab.run()
    lab.write(MODEL, f"seeds = 2\n{STUDY}repeats = 2")
    limit(0)
    status, printed = replicate("run", "lab/mine.toml")
    assert (status, "the last 8 runs all failed" in printed) == (1, True)
    limit(256)
    assert set(lab.run().candidates.candidate_state) == {"complete"}


def test_a_verdict_counts_each_sides_lost_candidates(computed, limit):
    claim = '[[claims]]\nclaim="c"\nkind="beats"\nmetric="loss"\na.variant="a"\nb.variant="b"'
    sides = 'seeds = 2\nvariants = { a.side = "a", b.side = "b" }'
    lab.write(MODEL, f"{sides}{STUDY.replace('12', '4')}variants.a = {{}}\n{claim}")
    limit(130)
    found = lab.run()
    lost = (found.candidates.candidate_state == "failed").sum()
    assert (lost > 0, f"a {lost} of 8, b 0 of 8" in found.verdicts.note.item()) == (True, True)
