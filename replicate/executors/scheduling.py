"""Chooses what a worker needs, and cuts the runs into packs: by time, or on a GPU into stacks."""

import math
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from replicate.executors.hardware import Hardware
from replicate.options import RunOptions
from replicate.planning.plan import Plan
from trainables.contract import Footprint, Run
from trainables.errors import InputError, plural
from trainables.spec import ModelSpec
from trainables.worker.gpu import CONTEXT_BYTES

Runs = Sequence[Run[Any]]

# Long enough to hide what a trial costs a worker.
PACK_SECONDS = 8.0
MIN_PACK_SECONDS = 0.5
# What the driver can take with room to spare; docs/performance.md has the measurement.
TRIALS_PER_SECOND = 5
REPORTS_PER_SECOND = 20
MIN_REPORT_SECONDS = 1.0
STRETCH_FOR_A_SEED = 1.5
MAX_PACK_RUNS = 2000
# Without an estimate, a pack has at most this many runs for each one that has been timed.
TRUST_PER_TIMED_RUN = 8
# These are reasoned, not measured on a card. Several processes overlap each other's kernel
# launches, but each pays for a CUDA context and a copy of the data.
MAX_TRIALS_PER_CARD = 4
MIN_USEFUL_STACK = 4
MAX_STACK = 64
USABLE_MEMORY = 0.9  # the allocator fragments
LOGICAL_CARD_BYTES = 8 * 2**30


def report_seconds(workers: int) -> float:
    """Say for how long Tune's workers should gather events, so that Tune can keep up."""
    return max(MIN_REPORT_SECONDS, workers / REPORTS_PER_SECOND)


@dataclass
class _Queue:
    """The waiting runs of one source, and how its estimates compare with measured times."""

    runs: deque[tuple[int, Run[Any]]] = field(default_factory=deque)  # with their positions
    cost_left: float = 0
    timed_runs: int = 0
    timed_cost: float = 0
    timed_seconds: float = 0

    @property
    def pace(self) -> float:
        return self.timed_seconds / self.timed_cost if self.timed_cost else 1


class Packer:
    """The runs that wait for a worker. A pack is of one source, and the sources take turns."""

    def __init__(
        self,
        runs: Iterable[Run[Any]],
        seconds: Mapping[str, float | None],
        workers: int,
        ready: Iterable[Runs] = (),
    ) -> None:
        """`ready` are packs cut elsewhere, which go first and whole."""
        self.workers, self._ready, self._seconds = workers, deque(ready), seconds
        self._queues: dict[int, _Queue] = defaultdict(_Queue)
        for position, run in enumerate(runs):
            self._queues[run.source].runs.append((position, run))
            self._queues[run.source].cost_left += self._cost(run)

    @property
    def is_empty(self) -> bool:
        return not (self._ready or any(queue.runs for queue in self._queues.values()))

    def take(self) -> Runs:
        """Begin with the earliest run. Packs grow with the workers, and shrink toward the end."""
        if self._ready:
            return self._ready.popleft()
        if not (queues := [queue for queue in self._queues.values() if queue.runs]):
            return []
        queue = min(queues, key=lambda one: one.runs[0][0])
        seconds_left = sum(one.pace * one.cost_left for one in queues) / self.workers
        usual = max(PACK_SECONDS, self.workers / TRIALS_PER_SECOND)
        budget = min(usual, max(MIN_PACK_SECONDS, seconds_left / 2))
        most = MAX_PACK_RUNS
        if self._seconds[queue.runs[0][1].id] is None:
            most = min(most, max(1, TRUST_PER_TIMED_RUN * queue.timed_runs))
        pack: list[Run[Any]] = []
        cost = 0.0
        while queue.runs and len(pack) < most:
            # A model may share work among the runs of one seed.
            is_mid_seed = pack and pack[-1].seed == queue.runs[0][1].seed
            if queue.pace * cost >= budget * (STRETCH_FOR_A_SEED if is_mid_seed else 1):
                break
            pack.append(queue.runs.popleft()[1])
            cost += self._cost(pack[-1])
        queue.cost_left -= cost
        return pack

    def put_back(self, pack: Runs) -> None:
        if pack:
            self._ready.appendleft(pack)

    def observe(self, run: Run[Any], seconds: float) -> None:
        queue = self._queues[run.source]
        queue.timed_runs += 1
        queue.timed_cost += self._cost(run)
        queue.timed_seconds += seconds

    def _cost(self, run: Run[Any]) -> float:
        return self._seconds[run.id] or 1.0


@dataclass(frozen=True, slots=True)
class Estimate:
    """What a model expects a run to cost."""

    seconds: float | None
    footprint: Footprint | None


@dataclass(frozen=True)
class Schedule:
    """How many trials run at once, on what, and how runs are grouped into them."""

    runs: Sequence[Run[Any]]
    estimates: Mapping[str, Estimate]
    workers: int
    gpu_fraction: float = 0
    cpu_fraction: float = 1
    stacks: Sequence[Runs] = ()  # the other runs are packed by time
    remark: str = ""

    def packer(self) -> Packer:
        seconds = {run_id: estimate.seconds for run_id, estimate in self.estimates.items()}
        stacked = {run.id for stack in self.stacks for run in stack}
        others = (run for run in self.runs if run.id not in stacked)
        return Packer(others, seconds, self.workers, self.stacks)

    @property
    def resources(self) -> tuple[int, float, float]:
        return self.workers, self.cpu_fraction, self.gpu_fraction

    @property
    def packs(self) -> list[Runs]:
        """The packs, as they would be if the estimates were right."""
        return list(iter(self.packer().take, []))

    def __str__(self) -> str:
        packs = "packs sized by the first runs' times,"
        if self.stacks or self.estimates[self.runs[0].id].seconds is not None:
            packs = plural(len(self.packs), "pack")
        if not self.gpu_fraction:
            cores = plural(self.workers * int(self.cpu_fraction), "core")
            each = f", {self.cpu_fraction:g} per run" if self.cpu_fraction > 1 else ""
            return f"{packs} on {cores}{each}{self.remark}"
        if self.stacks:
            packs += f" of up to {max(map(len, self.stacks))} stacked runs"
        share = f"{self.gpu_fraction:g} {'GPUs' if self.gpu_fraction > 1 else 'of a GPU'}"
        return f"{packs.rstrip(',')}, {self.workers} at once, each on {share}{self.remark}"


def estimate_runs(plan: Plan, runs: Sequence[Run[Any]]) -> dict[str, Estimate]:
    estimates = {}
    for run in runs:
        model, data = plan.sources[run.source].model, plan.sources[run.source].data_set
        estimates[run.id] = Estimate(model.estimate_seconds(run, data), model.footprint(run, data))
    return estimates


def resources_of(spec: ModelSpec, options: RunOptions) -> tuple[float | None, int]:
    """Return a run's GPU fraction, which is None if it is to be chosen, and its cores."""
    is_chosen = options.gpus_per_trial is None and spec.model.prefers_gpu
    cpus = options.cpus_per_trial if spec.code else 1
    return None if is_chosen else options.gpus_per_trial or 0, cpus


def make_schedules(
    plan: Plan,
    runs: Sequence[Run[Any]],
    estimates: Mapping[str, Estimate],
    hardware: Hardware,
    options: RunOptions,
) -> list[Schedule]:
    """Schedule together all runs that need the same resources, whatever their model and data."""
    needs = [resources_of(source.spec, options) for source in plan.sources]
    groups = defaultdict(list)
    for run in runs:
        gpus, cpus = needs[run.source]
        groups[0 if gpus is None and not hardware.card_bytes else gpus, cpus].append(run)
    return [make_schedule(group, estimates, hardware, *need) for need, group in groups.items()]


def make_schedule(
    runs: Sequence[Run[Any]],
    estimates: Mapping[str, Estimate],
    hardware: Hardware,
    gpu_fraction: float | None,
    cpus: int = 1,
) -> Schedule:
    """Schedule the runs. Without a GPU fraction, one is chosen from the GPUs present."""
    if cpus > hardware.cpus:
        raise InputError(f"--cpus-per-trial is {cpus}, and there are only {hardware.cpus} cores.")
    if gpu_fraction == 0 or (gpu_fraction is None and not hardware.card_bytes):
        return Schedule(runs, estimates, hardware.cpus // cpus, cpu_fraction=cpus)
    if not hardware.gpus:
        raise InputError(
            f"--gpus-per-trial asks for a GPU, and there are {hardware.cpus} cores and no GPU that "
            "PyTorch can use. Leave it out to use the cores."
        )

    if (gpu_fraction or 0) > (most := hardware.most_gpus_of_a_node or hardware.gpus):
        raise InputError(f"--gpus-per-trial is {gpu_fraction:g}, and no machine has over {most}.")

    if not hardware.shares_gpus:  # in exclusive-process mode
        gpu_fraction = gpu_fraction and max(gpu_fraction, 1)
    groups = defaultdict(list)
    footprints: dict[Hashable, Footprint] = {}
    for run in runs:
        if footprint := estimates[run.id].footprint:
            groups[run.source, footprint.stack_key].append(run)
            footprints.setdefault((run.source, footprint.stack_key), footprint)
    cores = hardware.cpus - hardware.cpus_far_from_gpus
    most_trials = min(cores, len(runs) // MIN_USEFUL_STACK) if groups else 0
    fraction = gpu_fraction or _choose_fraction(list(footprints.values()), most_trials, hardware)
    workers = (
        int(hardware.gpus // fraction) if fraction > 1 else hardware.gpus * int(1 / fraction + 1e-9)
    )
    packs = []
    for group, footprint in zip(groups.values(), footprints.values(), strict=True):
        capacity = _capacity(footprint, fraction, hardware)
        if capacity < 1 and gpu_fraction is None:
            on_cores = make_schedule(runs, estimates, hardware, 0, cpus)
            return replace(on_cores, remark=", as a run does not fit the GPU's free memory")
        if capacity < 1:
            needed = CONTEXT_BYTES + (footprint.shared_bytes + footprint.run_bytes) / USABLE_MEMORY
            raise InputError(
                f"a run needs about {needed / 2**30:.1f} GiB, more than {fraction:g} of a GPU. Set "
                f"--gpus-per-trial {'higher, or ' if fraction < 1 else ''}to 0 for the CPUs."
            )
        # Whole rounds of equal packs, so that the workers finish together.
        group_workers = math.ceil(workers * len(group) / len(runs))
        rounds = math.ceil(len(group) / (group_workers * min(capacity, MAX_STACK)))
        size = math.ceil(len(group) / (group_workers * rounds))
        packs += [group[first : first + size] for first in range(0, len(group), size)]
    position = {run.id: index for index, run in enumerate(runs)}
    packs.sort(key=lambda pack: position[pack[0].id])
    remark = "" if hardware.shares_gpus else ", as the GPUs are in exclusive-process mode"
    if cpus > 1:
        return Schedule(
            runs, estimates, min(workers, cores // cpus or 1), fraction, cpus, packs, remark
        )
    # A trial on a GPU mostly waits, so a lack of cores must not leave fractions idle.
    return Schedule(
        runs, estimates, workers, fraction, min(1, _round_down(cores / workers)), packs, remark
    )


def _choose_fraction(
    footprints: Sequence[Footprint], most_trials: int, hardware: Hardware
) -> float:
    most = min(MAX_TRIALS_PER_CARD if hardware.shares_gpus else 1, most_trials // hardware.gpus)
    for trials in range(most, 1, -1):
        fraction = _round_down(1 / trials)
        if all(
            _capacity(footprint, fraction, hardware) >= MIN_USEFUL_STACK for footprint in footprints
        ):
            return fraction
    return 1


def _capacity(footprint: Footprint, fraction: float, hardware: Hardware) -> int:
    allowed = fraction * (hardware.card_bytes or LOGICAL_CARD_BYTES) - CONTEXT_BYTES
    return int((USABLE_MEMORY * allowed - footprint.shared_bytes) // footprint.run_bytes)


def _round_down(fraction: float) -> float:
    return math.floor(fraction * 1000) / 1000  # Ray counts in fixed point
