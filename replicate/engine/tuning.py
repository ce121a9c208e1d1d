"""Feeds packs to Ray Tune, and sees that every run gets exactly one outcome."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from replicate.engine.client import Job
from replicate.scheduling import Pack, Schedule
from replicate.store import Store
from trainables.contract import Result, Run
from trainables.events import Event, Outcome
from trainables.trainable import Assignment, PackTrainable, WorkerSetup

Send = Callable[[list[Event]], None]

# A dead worker may be another run's doing, or the machine's. A run fails when its trial dies
# this often with no other run in it.
DEATHS_BEFORE_FAILURE = 2


class PackQueue(Searcher):
    """Suggests each pack once, and again the runs of a trial that died."""

    def __init__(self, packs: Iterable[Pack], store: Store, send: Send) -> None:
        super().__init__(metric="training_iteration", mode="max")
        self._waiting = deque(packs)
        self._unfinished: dict[str, dict[str, Run[Any]]] = {}
        self._deaths: dict[str, int] = {}
        self._store, self._send = store, send

    def suggest(self, trial_id: str) -> Any:
        if not self._waiting:
            return None if self._unfinished else Searcher.FINISHED
        pack = self._waiting.popleft()
        self._unfinished[trial_id] = {run.id: run for run in pack}
        checkpoints = {}
        for run in pack:
            with suppress(FileNotFoundError):
                checkpoints[run.id] = ray.put(self._store.checkpoint_path(run.id).read_bytes())
        return {"assignment": Assignment(pack, checkpoints)}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Tune tells a searcher neither every result nor why a trial died; `_Relay` does."""

    def deliver(self, trial: Trial, events: list[Event]) -> None:
        unfinished = self._unfinished[trial.trial_id]
        for event in events:
            if isinstance(event, Outcome):
                del unfinished[event.run_id]
        if not unfinished:
            del self._unfinished[trial.trial_id]
        self._send(events)

    def recover(self, trial: Trial) -> None:
        """Retry the trial's unfinished runs in two halves, which closes in on a run at fault."""
        runs = list(self._unfinished.pop(trial.trial_id, {}).values())
        if runs and len(trial.config["assignment"].runs) == 1:
            run_id = runs[0].id
            self._deaths[run_id] = self._deaths.get(run_id, 0) + 1
            if self._deaths[run_id] == DEATHS_BEFORE_FAILURE:
                cause = Path(trial.error_file).read_text()
                error = f"{cause}\nThe worker process died or could not start."
                self._send([Outcome(run_id, Result("failed", error=error))])
                return
        halves = runs[len(runs) // 2 :], runs[: len(runs) // 2]
        self._waiting.extendleft(half for half in halves if half)

    # Nothing is restored from Tune's snapshots, so they need not hold the queue.
    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Relay(tune.Callback):
    def __init__(self, queue: PackQueue) -> None:
        self._queue = queue

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        # Taken out, because Tune keeps every trial's last result.
        self._queue.deliver(trial, result.pop("events"))

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._queue.recover(trial)


def run_schedule(
    job: Job, schedule: Schedule, worker: WorkerSetup, folder: Path, send: Send
) -> None:
    queue = PackQueue(schedule.packs, job.store, send)
    # With a searcher, Tune would otherwise start one trial at a time.
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(schedule.workers)
    is_capped = job.request.address and job.request.cpus
    tune.run(
        tune.with_parameters(PackTrainable, worker=worker),
        name="study",
        search_alg=queue,
        num_samples=-1,
        resources_per_trial={"cpu": schedule.cpu_share, "gpu": schedule.gpu_share},
        max_concurrent_trials=schedule.workers if is_capped else None,
        reuse_actors=True,
        callbacks=[_Relay(queue)],
        storage_path=str(folder),
        trial_dirname_creator=lambda trial: trial.trial_id,
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        raise_on_failed_trial=False,
        verbose=0,
    )
