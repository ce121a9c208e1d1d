"""Which waiting trial a free worker takes."""

from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler


class SpareStartingWorkers(FIFOScheduler):
    """Gives a free worker the oldest trial for which no worker is starting yet.

    When Tune hands a trial to a free worker, it kills the one that was starting for that trial.
    Taking the very oldest, workers that are slow to start would never get up.
    """

    def __init__(self, workers: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._workers = workers
        self._live: list[Trial] = []

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._live.append(trial)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        self._live = [trial for trial in self._live if not trial.is_finished()]
        waiting = [trial for trial in self._live if not trial.temporary_state.ray_actor]
        starting = self._workers - (len(self._live) - len(waiting)) - 1  # one is the free worker
        return waiting[max(0, min(starting, len(waiting) - 1))] if waiting else None
