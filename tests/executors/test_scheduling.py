"""Packs, shares of a GPU, and running out of its memory."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from replicate.executors.hardware import Hardware
from replicate.executors.scheduling import PACK_SECONDS, Estimate, Packer, make_schedule
from replicate.options import RunOptions, parse_assignments
from replicate.planning.resolve import make_plan
from tests.devices import OnDevice, needs_card
from tests.toy_model import ToyModel
from trainables.contract import Footprint, Run
from trainables.errors import InputError
from trainables.worker import gpu
from trainables.worker.execution import Execution
from trainables.worker.messages import Notice

GIB = 2**30


def schedule(seconds, hardware, fraction=None, run_bytes=GIB // 10, keys=1):
    runs = [Run(str(number), None, number, False) for number in range(len(seconds))]
    estimates = {
        run.id: Estimate(cost, Footprint(run.seed % keys, run_bytes, shared_bytes=GIB))
        for run, cost in zip(runs, seconds, strict=True)
    }
    return make_schedule(runs, estimates, hardware, fraction)


def shipped(name, *assignments):
    plan = make_plan(name, RunOptions(seeds=2, set=parse_assignments(assignments)))
    return plan, plan.sources[0].data_set


@given(st.lists(st.floats(0.001, 20), max_size=300), st.integers(1, 40))
def test_packs_keep_every_run_in_order_and_stop_growing_at_their_budget(seconds, cores):
    packs = schedule(seconds, Hardware(cores)).packs
    assert [run.seed for pack in packs for run in pack] == list(range(len(seconds)))
    assert all(sum(seconds[run.seed] for run in pack[:-1]) <= PACK_SECONDS for pack in packs)


def test_a_pack_ends_with_a_seed_where_that_makes_it_little_longer():
    runs = [Run(str(number), None, number // 10, False) for number in range(1000)]
    packer = Packer(runs, {run.id: 0.5 for run in runs}, workers=2)
    assert [len(packer.take()) for _ in range(3)] == [20, 20, 20]


def test_packs_shrink_toward_the_end():
    sizes = [len(pack) for pack in schedule([0.25] * 400, Hardware(2)).packs]
    assert sizes[0] == 32
    assert sizes[-1] <= 2


@pytest.mark.parametrize(("running", "expected"), [(3, 0), (1, 2), (0, 3)])
def test_a_free_worker_takes_the_oldest_trial_that_no_worker_is_starting_for(running, expected):
    from replicate.executors.trials import WorkerReuse

    order = WorkerReuse(workers=4, queue=None)
    trials = [
        SimpleNamespace(id=n, is_finished=bool, temporary_state=SimpleNamespace(ray_actor=n < 0))
        for n in range(-running, 4)
    ]
    for trial in trials:
        order.on_trial_add(None, trial)
    assert order.choose_trial_to_run(None).id == expected


def test_packs_grow_with_the_cluster():
    first = [len(schedule([1] * 20_000, Hardware(cores)).packer().take()) for cores in (2, 200)]
    assert first == [8, 40]


@pytest.mark.parametrize(("seconds", "sizes"), [(0.01, [1, 8, 72, 648, 800]), (60, [1] * 5)])
def test_without_an_estimate_packs_follow_the_measured_times(seconds, sizes):
    runs = [Run(str(number), None, number, False) for number in range(10_000)]
    packer, found = Packer(runs, dict.fromkeys(run.id for run in runs), workers=2), []
    for _ in sizes:
        found.append(len(pack := packer.take()))
        for run in pack:
            packer.observe(run, seconds)
    assert found == pytest.approx(sizes, abs=1)


@given(
    st.integers(1, 300),
    st.builds(Hardware, st.integers(1, 32), st.integers(1, 8), st.integers(16 * GIB, 80 * GIB)),
    st.sampled_from([None, 0.25, 0.3, 1]),
    st.integers(1, 2 * GIB),
    st.integers(1, 3),
)
def test_every_stack_is_of_one_kind_and_fits_its_share(n_runs, hardware, fraction, run_bytes, keys):
    planned = schedule([1] * n_runs, hardware, fraction, run_bytes, keys)
    assert sorted(run.seed for pack in planned.packs for run in pack) == list(range(n_runs))
    assert planned.gpu_fraction in ([fraction] if fraction else [0.25, 0.333, 0.5, 1])
    assert planned.workers * planned.gpu_fraction <= hardware.gpus
    assert planned.workers * planned.cpu_fraction <= hardware.cpus + 1e-9
    for pack in planned.packs:
        assert len({run.seed % keys for run in pack}) == 1
        used = gpu.CONTEXT_BYTES + GIB + len(pack) * run_bytes
        assert used <= planned.gpu_fraction * hardware.card_bytes


@pytest.mark.parametrize(
    ("card_gib", "n_runs", "fraction", "largest"),
    [(80, 80, 0.25, 20), (6, 80, 0.5, 10), (3, 80, 1, 10), (80, 3, 1, 3)],
)
def test_the_default_share_follows_the_card_and_the_study(card_gib, n_runs, fraction, largest):
    planned = schedule([1] * n_runs, Hardware(16, 1, card_gib * GIB))
    assert (planned.gpu_fraction, max(map(len, planned.packs))) == (fraction, largest)


def test_cores_are_used_without_a_card_or_on_request():
    assert schedule([1], Hardware(2, gpus=1, card_bytes=None)).gpu_fraction == 0
    assert schedule([1], Hardware(2, 1, 8 * GIB), fraction=0).gpu_fraction == 0
    assert "2 cores, as a run does not fit" in str(schedule([1], Hardware(2, 1, GIB)))


def test_many_small_kinds_of_run_each_stay_one_stack():
    packs = schedule([1] * 80, Hardware(16, 1, 80 * GIB), keys=20).packs
    assert [len(pack) for pack in packs] == [4] * 20


def test_a_request_that_cannot_be_met_says_what_to_change():
    with pytest.raises(InputError, match="2 cores and no GPU"):
        schedule([1], Hardware(2), fraction=0.25)
    with pytest.raises(InputError, match=r"more than 0\.1 of a GPU. Set --gpus-per-trial higher"):
        schedule([1], Hardware(2, 1, 8 * GIB), fraction=0.1)


@pytest.mark.parametrize(
    ("name", "assignment", "kinds"),
    [
        ("lr_search", "epochs=2", 1),
        ("lr_search", "hidden=8,16", 2),
        ("lr_search", "batch_order=authors", 2),  # one a seed
        ("theta_lambda", "rank=5,6", 4),  # with and without curves
    ],
)
def test_only_runs_with_the_same_steps_share_a_stack(name, assignment, kinds):
    plan, data = shipped(name, assignment)
    assert len({plan.sources[0].model.footprint(run, data).stack_key for run in plan.runs}) == kinds


class Cramped(ToyModel):
    def __init__(self, room):
        self.room, self.stacks = room, []

    def train(self, runs, data, context):
        self.stacks.append(len(runs))
        if len(runs) > self.room:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return super().train(runs, data, context)


def run_stacked(model, troubles):
    runs = [Run(str(n), {"trouble": own}, n, False) for n, own in enumerate(troubles)]
    events = []
    outcomes = Execution(model, None, events.append, stack_device="cpu").outcomes(runs)
    return [outcome.result for outcome in outcomes], events


def test_a_stack_too_large_is_halved_and_memory_is_freed_after_each(monkeypatch):
    releases = []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: releases.append(1))
    model = Cramped(room=2)
    results, events = run_stacked(model, ["none"] * 6)
    assert [result.metrics["score"] for result in results] == list(range(6))
    assert model.stacks == [6, 3, 1, 2, 3, 1, 2]
    assert len(releases) == 7
    assert Notice("A stack of 6 runs ran out of GPU memory: halving it.") in events


def test_a_run_too_large_alone_says_what_to_change():
    (result,), _ = run_stacked(Cramped(room=0), ["none"])
    assert result.status == "failed"
    assert result.error.endswith("Raise --gpus-per-trial, or set it to 0 for CPUs.)")


def test_an_exception_in_a_stack_fails_one_run():
    results, _ = run_stacked(ToyModel(), ["none", "raise", "none"])
    assert [result.status for result in results] == ["ok", "failed", "ok"]


def test_a_share_leaves_room_for_the_cuda_context(monkeypatch):
    fractions = []
    card = SimpleNamespace(total_memory=10 * gpu.CONTEXT_BYTES)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", fractions.append)
    assert gpu.claim(0.25) == "cuda"
    assert fractions == [pytest.approx(0.15)]


@needs_card
def test_a_card_refuses_more_than_the_share():
    try:
        gpu.claim(0.5)
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(torch.cuda.mem_get_info()[1] // 2, dtype=torch.uint8, device="cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@needs_card
@pytest.mark.parametrize(
    ("name", "short"), [("lr_search", "epochs=1"), ("theta_lambda", "stimuli=5")]
)
def test_a_stack_stays_within_its_footprint(name, short):
    plan, data = shipped(name, short)
    runs, footprint = plan.runs[1:11], plan.sources[0].model.footprint(plan.runs[1], data)
    torch.cuda.reset_peak_memory_stats()
    list(plan.sources[0].model.train(runs, data, OnDevice("cuda")))
    workspace = 64 * 2**20  # cuBLAS's
    allowed = footprint.shared_bytes + len(runs) * footprint.run_bytes + workspace
    assert torch.cuda.max_memory_allocated() <= allowed
