"""Feeds a backlog's packs to Ray Tune, one trial each."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from replicate.engine.backlog import Backlog
from replicate.engine.local_workers import LocalWorkers
from replicate.engine.messages import EngineError, Failure, Job
from replicate.engine.scheduling import Schedule
from replicate.engine.trial_order import SpareStartingWorkers
from replicate.engine.waiting import SECONDS_BETWEEN_NOTICES, Wait
from trainables.worker.trainable import PackTrainable
from trainables.worker.worker import INSTALL_ADVICE, WorkerSetup


class PackQueue(Searcher):
    """Suggests the backlog's packs, for the cores that local workers have left."""

    def __init__(self, backlog: Backlog, local: LocalWorkers) -> None:
        super().__init__(metric="training_iteration", mode="max")
        self._backlog, self._local = backlog, local

    def suggest(self, trial_id: str) -> Any:
        backlog = self._backlog
        if self._local.count_busy() and backlog.packs_underway >= backlog.packer.workers:
            return None
        if assignment := backlog.assign(_by_reference):
            return {"assignment": assignment}
        return Searcher.FINISHED if backlog.is_finished() else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Tune tells a searcher neither every result nor why a trial died; `_Relay` hears both."""

    # Nothing is restored from Tune's snapshots, so they need not hold the queue.
    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


def _by_reference(checkpoint: bytes) -> Any:
    return partial(ray.get, ray.put(checkpoint))


class _Relay(tune.Callback):
    """Passes what Tune hears of its trials on to the backlog."""

    def __init__(self, backlog: Backlog, job: Job, local: LocalWorkers) -> None:
        self._backlog, self._job, self._local = backlog, job, local
        self._dead_nodes = _count_dead_nodes()
        self._running: set[str] = set()
        self._wait: Wait | None = None

    def on_trial_start(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._running.add(trial.trial_id)
        packer = self._backlog.packer
        packer.workers = max(packer.workers, len(self._running))  # nodes may join
        self._wait = None

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        # Taken out, because Tune keeps every trial's last result.
        self._backlog.deliver(trial.config["assignment"].number, result.pop("events"))

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._running.discard(trial.trial_id)

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._running.discard(trial.trial_id)
        cause = Path(trial.error_file).read_text()
        if "No module named 'trainables'" in cause:
            self._backlog.refuse(f"a node is refused: it lacks this project. {INSTALL_ADVICE}.")
        dead_before, self._dead_nodes = self._dead_nodes, _count_dead_nodes()
        number = trial.config["assignment"].number
        self._backlog.recover(number, cause, was_node_lost=self._dead_nodes != dead_before)

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        """Tune would wait for ever for lost or busy nodes, or workers that cannot start."""
        if not self._running and not self._local.count_busy():
            options, quiet = self._job.options, SECONDS_BETWEEN_NOTICES
            self._wait = self._wait or Wait("a worker", options, self._backlog.send, quiet)
            try:
                self._wait.go_on()
            except EngineError as error:
                self._backlog.send(Failure(error))


def _count_dead_nodes() -> int:
    return sum(not node["Alive"] for node in ray.nodes())


def run_on_tune(
    job: Job,
    backlog: Backlog,
    schedule: Schedule,
    setup: WorkerSetup,
    local: LocalWorkers,
    folder: Path,
) -> None:
    """Have Tune train what is left of a batch."""
    # With a searcher, Tune would otherwise start one trial at a time.
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(schedule.workers)
    is_capped = job.options.address and job.options.cpus
    tune.run(
        tune.with_parameters(PackTrainable, worker=setup),
        name="study",
        search_alg=PackQueue(backlog, local),
        scheduler=SpareStartingWorkers(schedule.workers),
        num_samples=-1,
        resources_per_trial={"cpu": schedule.cpu_fraction, "gpu": schedule.gpu_fraction},
        max_concurrent_trials=schedule.workers if is_capped else None,
        reuse_actors=True,
        callbacks=[_Relay(backlog, job, local)],
        storage_path=str(folder),
        trial_dirname_creator=lambda trial: trial.trial_id,
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        raise_on_failed_trial=False,
        verbose=0,
    )
