"""Feeds packs to Ray Tune, and sees that every run gets exactly one outcome."""

import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from replicate.engine.cluster import SECONDS_BETWEEN_NOTICES, Wait
from replicate.engine.messages import Batch, EngineError, Failure, Job, Progress, Send
from replicate.engine.packing import linger_seconds
from replicate.engine.scheduling import Schedule
from replicate.engine.trial_order import SpareStartingWorkers
from replicate.storage.locations import place
from replicate.storage.store import checkpoint_key
from trainables.contract import Result, Run, public_values
from trainables.errors import InputError
from trainables.worker.events import Checkpoint, Event, Notice, Outcome, Refusal
from trainables.worker.trainable import Assignment, PackTrainable, WorkerSetup

# A dead worker may be another run's doing, or the machine's. A run fails when its trial dies
# this often with no other run in it, and no node lost meanwhile.
DEATHS_BEFORE_FAILURE = 2
INSTALL_ADVICE = "Install the driver's versions on every node."


@dataclass
class _TrialsRuns:
    """A trial's runs."""

    runs: dict[str, Run[Any]]  # without an outcome so far
    was_alone: bool


class PackQueue(Searcher):
    """Suggests each pack once, and again the runs of a trial that died."""

    def __init__(
        self, schedule: Schedule, batch: Batch, sources: Sequence[str], send: Send
    ) -> None:
        super().__init__(metric="training_iteration", mode="max")
        self.packer = schedule.packer()
        self._underway: dict[str, _TrialsRuns] = {}
        self._deaths: dict[str, int] = {}
        self._checkpointed, self._sources, self._send = batch.checkpointed, sources, send
        self._dead_nodes = _count_dead_nodes()

    def suggest(self, trial_id: str) -> Any:
        if not (pack := self.packer.take()):
            return None if self._underway else Searcher.FINISHED
        runs = {run.id: run for run in pack}
        self._underway[trial_id] = _TrialsRuns(runs, was_alone=len(pack) == 1)
        checkpoints = self._fetch_checkpoints(runs.keys() & self._checkpointed)
        plain = [replace(run, parameters=public_values(run.parameters)) for run in pack]
        linger = linger_seconds(self.packer.workers)
        return {"assignment": Assignment(pickle.dumps(plain), checkpoints, linger)}

    def _fetch_checkpoints(self, run_ids: set[str]) -> dict[str, Any]:
        found = {}
        try:
            for run_id in run_ids:
                files = (place(source) / checkpoint_key(run_id) for source in self._sources)
                if content := next(filter(None, (file.read() for file in files)), None):
                    found[run_id] = ray.put(content)
        except (OSError, InputError):  # from the start, the result is the same
            self._send(
                Progress([Notice("Some checkpoints cannot be read, so their runs start anew.")])
            )
        return found

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Tune tells a searcher neither every result nor why a trial died; `_Relay` does."""

    def deliver(self, trial: Trial, events: list[Event]) -> None:
        unfinished = self._underway[trial.trial_id].runs
        for event in events:
            if isinstance(event, Refusal):
                self._send(Failure(InputError(f"{event.text} {INSTALL_ADVICE}")))
            elif isinstance(event, Checkpoint):
                self._checkpointed.add(event.run_id)
            elif isinstance(event, Outcome):
                self.packer.observe(unfinished.pop(event.run_id), event.seconds)
        if not unfinished:
            del self._underway[trial.trial_id]
        self._send(Progress(events))

    def recover(self, trial: Trial) -> None:
        """Retry the trial's unfinished runs in two halves, which closes in on a run at fault."""
        if not (underway := self._underway.pop(trial.trial_id, None)):
            return
        runs, cause = list(underway.runs.values()), Path(trial.error_file).read_text()
        if "No module named 'trainables'" in cause:
            self._send(
                Failure(InputError(f"a node is refused: it lacks this project. {INSTALL_ADVICE}"))
            )
        dead_before, self._dead_nodes = self._dead_nodes, _count_dead_nodes()
        if underway.was_alone and self._dead_nodes == dead_before:
            run_id = runs[0].id
            self._deaths[run_id] = self._deaths.get(run_id, 0) + 1
            if self._deaths[run_id] == DEATHS_BEFORE_FAILURE:
                error = f"{cause}\nThe worker process died or could not start."
                self._send(Progress([Outcome(run_id, Result("failed", error=error))]))
                return
        self.packer.put_back(runs[len(runs) // 2 :])
        self.packer.put_back(runs[: len(runs) // 2])

    # Nothing is restored from Tune's snapshots, so they need not hold the queue.
    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Relay(tune.Callback):
    """Passes what Tune hears of its trials on to the queue."""

    def __init__(self, queue: PackQueue, job: Job, send: Send) -> None:
        self._queue, self._job, self._send = queue, job, send
        self._running: set[str] = set()
        self._wait: Wait | None = None

    def on_trial_start(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._running.add(trial.trial_id)
        packer = self._queue.packer
        packer.workers = max(packer.workers, len(self._running))  # nodes may join
        self._wait = None

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        # Taken out, because Tune keeps every trial's last result.
        self._queue.deliver(trial, result.pop("events"))

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._running.discard(trial.trial_id)

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._running.discard(trial.trial_id)
        self._queue.recover(trial)

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        """Tune would wait for ever for lost or busy nodes, or workers that cannot start."""
        if not self._running:
            options, quiet = self._job.options, SECONDS_BETWEEN_NOTICES
            self._wait = self._wait or Wait("a worker", options, self._send, quiet)
            try:
                self._wait.go_on()
            except EngineError as error:
                self._send(Failure(error))


def _count_dead_nodes() -> int:
    return sum(not node["Alive"] for node in ray.nodes())


def run_schedule(
    job: Job, batch: Batch, schedule: Schedule, worker: WorkerSetup, folder: Path, send: Send
) -> None:
    """Have Tune train a batch, one trial per pack."""
    queue = PackQueue(schedule, batch, [str(job.unsent), f"{job.store}/_store"], send)
    # With a searcher, Tune would otherwise start one trial at a time.
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(schedule.workers)
    is_capped = job.options.address and job.options.cpus
    tune.run(
        tune.with_parameters(PackTrainable, worker=worker),
        name="study",
        search_alg=queue,
        scheduler=SpareStartingWorkers(schedule.workers),
        num_samples=-1,
        resources_per_trial={"cpu": schedule.cpu_fraction, "gpu": schedule.gpu_fraction},
        max_concurrent_trials=schedule.workers if is_capped else None,
        reuse_actors=True,
        callbacks=[_Relay(queue, job, send)],
        storage_path=str(folder),
        trial_dirname_creator=lambda trial: trial.trial_id,
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        raise_on_failed_trial=False,
        verbose=0,
    )
