"""Chooses a command's executor, once and before its first run."""

import logging
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from replicate.executors.base import Executor, ExecutorError
from replicate.executors.hardware import Hardware, local_hardware
from replicate.executors.local import LocalExecutor
from replicate.executors.scheduling import Schedule, estimate_runs, make_schedules, resources_of
from replicate.executors.tune import TuneExecutor
from replicate.options import RunOptions
from replicate.planning.plan import count_runs
from replicate.study_ledger import StudyLedger

SECONDS_OF_WORK_FOR_TUNE = 30  # starting Ray and its workers takes about a quarter of that

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExecutorChoice:
    """What will compute a study's missing runs."""

    is_tune: bool
    options: RunOptions
    hardware: Hardware | None = None  # this machine's; a cluster is asked for its own
    schedules: tuple[Schedule, ...] = ()

    def __str__(self) -> str:
        if not self.hardware:
            return f"packed for the cluster at {self.options.address} once it is reached"
        executor = "Ray Tune" if self.is_tune else "local workers"
        return f"{'; then '.join(map(str, self.schedules))}, with {executor}"


def choose_executor(ledger: StudyLedger, options: RunOptions) -> ExecutorChoice:
    """Take Tune for a cluster, for GPUs, and for a shipped model with enough work to do."""
    plan, runs = ledger.plan, ledger.to_do()
    if all(resources_of(source.spec, options)[0] == 0 for source in plan.sources):
        options = replace(options, gpus_per_trial=0)  # so that no GPU is probed
    if options.address:
        return ExecutorChoice(True, options)
    hardware, estimates = local_hardware(options), estimate_runs(plan, runs)
    schedules = make_schedules(plan, runs, estimates, hardware, options)
    count = count_runs(plan.study) - ledger.count_stored() if ledger.is_searching() else len(runs)
    seconds = count * statistics.fmean(
        estimates[run.id].seconds or 0 if plan.sources[run.source].spec.shipped else 0
        for run in runs
    )
    is_tune = seconds > SECONDS_OF_WORK_FOR_TUNE or any(one.gpu_fraction for one in schedules)
    is_tune = options.executor == "tune" if options.executor else is_tune
    return ExecutorChoice(is_tune, options, hardware, tuple(schedules))


@contextmanager
def running(choice: ExecutorChoice, ledger: StudyLedger) -> Iterator[Executor]:
    """Start the executor. If a private Ray does not start, the local workers take its place."""
    hardware = choice.hardware or Hardware(cpus=0)
    kinds: list[type[Executor]] = [TuneExecutor, LocalExecutor]
    for kind in kinds if choice.is_tune else kinds[1:]:
        with kind(ledger.plan, ledger.store, choice.options, hardware) as executor:
            try:
                executor.start()
            except ExecutorError as error:
                if not choice.hardware:
                    raise
                log.warning(f"{str(error).splitlines()[0]} The study runs on local workers.")
            else:
                yield executor
                return
