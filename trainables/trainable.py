"""The one Tune trainable. A trial trains a pack of runs of any model."""

import os
import threading
import time
from collections.abc import Mapping, Sequence
from queue import Empty, SimpleQueue
from typing import Any

from ray import tune
from threadpoolctl import threadpool_limits

from trainables.contract import Model, Run
from trainables.execution import Outcome, compute

# How long a finished run waits for company: each report becomes one file in the store.
LINGER_SECONDS = 1.0


class PackTrainable(tune.Trainable):
    """Trains in a thread, so that the core stays busy while Tune collects the results."""

    def setup(  # type: ignore[override]
        self,
        config: dict[str, Any],
        model: Model[Any, Any],
        data: Any,
        environment: Mapping[str, str],
    ) -> None:
        os.environ.update(environment)
        self._model, self._data = model, data
        threadpool_limits(1)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        runs = new_config["pack"].runs
        self._unreported = len(runs)
        self._finished: SimpleQueue[Outcome | BaseException] = SimpleQueue()
        threading.Thread(target=self._train, args=(runs,), daemon=True).start()
        return True

    def step(self) -> dict[str, Any]:
        outcomes = [self._take(timeout=None)]
        deadline = time.monotonic() + LINGER_SECONDS
        while self._unreported and outcomes[-1].result.status != "failed":
            try:
                outcomes.append(self._take(timeout=max(deadline - time.monotonic(), 0)))
            except Empty:
                break
        return {"outcomes": outcomes, "done": not self._unreported}

    def _train(self, runs: Sequence[Run[Any]]) -> None:
        try:
            for outcome in compute(self._model, runs, self._data):
                self._finished.put(outcome)
        except BaseException as error:  # such as SystemExit, which would leave `step` waiting
            self._finished.put(error)

    def _take(self, timeout: float | None) -> Outcome:
        outcome = self._finished.get(timeout=timeout)
        if isinstance(outcome, BaseException):
            raise RuntimeError(f"the training thread ended with {outcome!r}") from outcome
        self._unreported -= 1
        return outcome
