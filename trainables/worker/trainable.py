"""The one Tune trainable. A trial trains a pack of runs of any model."""

import os
import platform
from dataclasses import replace
from typing import Any

import ray
from ray import tune

from trainables.worker.worker import Assignment, Worker, WorkerSetup


class PackTrainable(tune.Trainable):
    """A worker, as Tune drives it."""

    def setup(self, config: dict[str, Any], worker: WorkerSetup) -> None:  # type: ignore[override]
        os.environ.update(worker.environment)
        self.reset_config(config)
        node = f"{platform.node()} ({ray.util.get_node_ip_address()})"
        # The data's arrays are read in place, from the node's one copy.
        self._worker = Worker(replace(worker, data=ray.get(worker.data)), node)

    def cleanup(self) -> None:
        self._worker.close()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._assignment: Assignment | None = new_config["assignment"]
        return True

    def step(self) -> dict[str, Any]:
        # Not in `setup`: Tune may discard a new actor for one that has come free meanwhile.
        if self._assignment:
            self._worker.start(self._assignment)
            self._assignment = None
        events, is_done = self._worker.report()
        return {"events": events, "done": is_done}
