"""Feeds packs to Ray Tune, one trial each. This runs in the engine."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from replicate.executors.backlog import Backlog, Batch
from replicate.executors.base import ExecutorError
from replicate.executors.cluster import SECONDS_BETWEEN_NOTICES, Wait
from replicate.executors.scheduling import report_seconds
from replicate.options import RunOptions
from trainables.errors import InputError
from trainables.worker.messages import Failure, Stop, Task
from trainables.worker.trainable import PackTrainable
from trainables.worker.worker import INSTALL_ADVICE

# A worker without a pack stays for a search's next batch, and then leaves a cluster to others.
MAX_IDLE_SECONDS = 20


def run_batches(
    connection: Connection, options: RunOptions, environment: Mapping[str, str] | None
) -> None:
    """Run batches until None comes. Those with the same resources share an experiment."""
    batch = connection.recv()
    while batch:
        workers, cpus, gpus = batch.schedule.resources
        # With a searcher, Tune would otherwise start one trial at a time.
        os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(workers)
        queue = PackQueue(batch, connection, options)
        tune.run(
            tune.with_parameters(PackTrainable, environment=environment),
            name="study",
            search_alg=queue,
            scheduler=WorkerReuse(workers, queue),
            num_samples=-1,
            resources_per_trial={"cpu": cpus, "gpu": gpus},
            reuse_actors=True,
            callbacks=[_Relay(queue, options)],
            storage_path=str(Path("tune").absolute()),
            trial_dirname_creator=lambda trial: trial.trial_id,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            raise_on_failed_trial=False,
            verbose=0,
        )
        batch = queue.next_batch


class PackQueue(Searcher):
    """Suggests the packs of batch after batch, until one needs other resources."""

    def __init__(self, batch: Batch, connection: Connection, options: RunOptions) -> None:
        super().__init__(metric="training_iteration", mode="max")
        self._connection, self._options = connection, options
        self._begin(batch)
        self.is_over = False
        self.next_batch: Batch | None = None

    def listen(self) -> None:
        """Take the driver's next message: a `Stop` at any time, and else what follows a batch."""
        if self.is_over or not self._connection.poll():
            return
        message, resources = self._connection.recv(), self.backlog.batch.schedule.resources
        if isinstance(message, Stop):
            self.backlog.is_stopped = True
        elif message and message.schedule.resources == resources:
            self._begin(message)
        else:
            self.is_over, self.next_batch = True, message

    def suggest(self, trial_id: str) -> Any:
        self.listen()
        if self.is_over:
            return Searcher.FINISHED
        backlog, is_capped = self.backlog, self._options.address and self._options.cpus
        if is_capped and backlog.packs_underway >= backlog.batch.schedule.workers:
            return None
        pack = backlog.take(_by_reference, report_seconds(backlog.packer.workers))
        return pack and {"pack": pack}

    def _begin(self, batch: Batch) -> None:
        if self._options.address:
            tasks = {source: _put_into_cluster(task) for source, task in batch.tasks.items()}
            batch = replace(batch, tasks=tasks)
        self.backlog = Backlog(batch, self._connection.send)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Tune tells a searcher neither every result nor why a trial died; `_Relay` hears both."""

    # Nothing is restored from Tune's snapshots, so they need not hold the queue.
    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


def _by_reference(value: Any) -> Any:
    return partial(ray.get, ray.put(value))


_parcels: dict[str, list[Any]] = {}  # by the data's token


@cache
def _put_into_cluster(fetch: Callable[[], Task]) -> Any:
    task = fetch()
    if data := task.data:
        if data.token not in _parcels:
            _parcels[data.token] = list(map(_by_reference, data.read_parcels()))
        task = replace(task, data=replace(data, parcels=_parcels[data.token]))
    return _by_reference(task)


class WorkerReuse(FIFOScheduler):
    """Ends a finished trial once another waits for its worker, and says which one gets that."""

    def __init__(self, workers: int, queue: PackQueue) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._workers, self._queue = workers, queue
        self._live: list[Trial] = []

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._live.append(trial)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        idle = result["idle_seconds"]
        is_over = idle is not None and (
            self._queue.is_over or idle > MAX_IDLE_SECONDS or self._waiting()
        )
        return self.STOP if is_over else self.CONTINUE

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Give a free worker the oldest trial for which no worker is starting yet.

        When Tune hands a trial to a free worker, it kills the one that was starting for that trial.
        Taking the very oldest, workers that are slow to start would never get up.
        """
        waiting = self._waiting()
        starting = self._workers - (len(self._live) - len(waiting)) - 1  # one is the free worker
        return waiting[max(0, min(starting, len(waiting) - 1))] if waiting else None

    def _waiting(self) -> list[Trial]:
        self._live = [trial for trial in self._live if not trial.is_finished()]
        return [trial for trial in self._live if not trial.temporary_state.ray_actor]


class _Relay(tune.Callback):
    """Passes what Tune hears of its trials on to the backlog."""

    def __init__(self, queue: PackQueue, options: RunOptions) -> None:
        self._queue, self._options = queue, options
        self._dead_nodes = _count_dead_nodes()
        self._busy: set[str] = set()  # the trials that are training their pack
        self._wait: Wait | None = None
        self._beside_lost_node: set[str] = set()  # those that were, when the last one was lost
        self._told: set[str] = set()
        self._has_answered = False

    def on_trial_start(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._busy.add(trial.trial_id)
        packer = self._queue.backlog.packer
        packer.workers = max(packer.workers, len(self._busy))  # nodes may join
        self._wait = None

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        events = result.pop("events")  # taken out, because Tune keeps every trial's last result
        if events and self._queue.backlog.deliver(trial.config["pack"].number, events):
            self._busy.discard(trial.trial_id)

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        backlog, cause = self._queue.backlog, Path(trial.error_file).read_text()
        if "No module named 'trainables'" in cause:
            reason = f"a node is refused: it lacks this project. {INSTALL_ADVICE}."
            backlog.send([Failure(InputError(reason))])
        if (dead_nodes := _count_dead_nodes()) != self._dead_nodes:
            self._dead_nodes, self._beside_lost_node = dead_nodes, {trial.trial_id, *self._busy}
        was_node_lost = trial.trial_id in self._beside_lost_node
        backlog.recover(trial.config["pack"].number, cause, was_node_lost)
        self._busy.discard(trial.trial_id)

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        """Tune would wait for ever for lost or busy nodes, or workers that cannot start."""
        self._queue.listen()
        backlog = self._queue.backlog
        if backlog.is_stopped:
            self._stop(trials)
        elif not (self._busy or backlog.is_finished()):
            quiet = SECONDS_BETWEEN_NOTICES
            self._wait = self._wait or Wait("a worker", self._options, backlog.send, quiet)
            try:
                self._wait.go_on()
            except ExecutorError as error:
                backlog.send([Failure(error)])

    def _stop(self, trials: list[Trial]) -> None:
        for trial in trials:
            actor: Any = trial.temporary_state.ray_actor
            if actor and trial.trial_id in self._busy - self._told:
                self._told.add(trial.trial_id)
                actor.tell_to_stop.remote()
        if not (self._busy or self._has_answered):
            self._has_answered = True
            self._queue.backlog.send([Stop()])


def _count_dead_nodes() -> int:
    return sum(not node["Alive"] for node in ray.nodes())
