"""Feeds packs to Ray Tune, and sees that every run gets exactly one outcome."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from replicate.engine.client import Job
from replicate.packing import Pack
from trainables.contract import Result, Run
from trainables.execution import Outcome
from trainables.trainable import PackTrainable

Send = Callable[[list[Outcome]], None]

# A dead worker may be another run's doing, or the machine's. A run fails when its trial dies
# this often with no other run in it.
DEATHS_BEFORE_FAILURE = 2


class PackQueue(Searcher):
    """Suggests each pack once, and again the runs of a trial that died."""

    def __init__(self, packs: Iterable[Pack], send: Send) -> None:
        super().__init__(metric="training_iteration", mode="max")
        self._waiting = deque(packs)
        self._unfinished: dict[str, dict[str, Run[Any]]] = {}
        self._deaths: dict[str, int] = {}
        self._send = send

    def suggest(self, trial_id: str) -> Any:
        if not self._waiting:
            return None if self._unfinished else Searcher.FINISHED
        pack = self._waiting.popleft()
        self._unfinished[trial_id] = {run.id: run for run in pack.runs}
        return {"pack": pack}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Tune tells a searcher neither every result nor why a trial died; `_Relay` does."""

    def deliver(self, trial: Trial, outcomes: list[Outcome]) -> None:
        unfinished = self._unfinished[trial.trial_id]
        for outcome in outcomes:
            del unfinished[outcome.run_id]
        if not unfinished:
            del self._unfinished[trial.trial_id]
        self._send(outcomes)

    def recover(self, trial: Trial) -> None:
        for run in reversed(self._unfinished.pop(trial.trial_id, {}).values()):
            if len(trial.config["pack"].runs) == 1:
                self._deaths[run.id] = self._deaths.get(run.id, 0) + 1
            if self._deaths.get(run.id, 0) < DEATHS_BEFORE_FAILURE:
                self._waiting.appendleft(Pack((run,)))
            else:
                cause = Path(trial.error_file).read_text()
                error = f"{cause}\nThe worker process died or could not start."
                self._send([Outcome(run.id, Result("failed", error=error))])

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
        self._queue.deliver(trial, result.pop("outcomes"))

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._queue.recover(trial)


def run_packs(
    job: Job, data: Any, environment: Mapping[str, str], folder: Path, send: Send
) -> None:
    queue = PackQueue(job.packs, send)
    # with_parameters puts the data in Ray's object store: one copy a node.
    trainable = tune.with_parameters(
        PackTrainable, model=job.model, data=data, environment=environment
    )
    tune.run(
        trainable,
        name="study",
        search_alg=queue,
        num_samples=-1,
        resources_per_trial={"cpu": 1},
        max_concurrent_trials=job.resources.cpus if job.resources.address else None,
        reuse_actors=True,
        callbacks=[_Relay(queue)],
        storage_path=str(folder),
        trial_dirname_creator=lambda trial: trial.trial_id,
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        raise_on_failed_trial=False,
        verbose=0,
    )
