"""The one Tune trainable. A trial trains a pack of runs of any model."""

import os
import platform
import time
from collections.abc import Mapping
from typing import Any

import ray
from ray import tune

from trainables.worker.messages import Pack
from trainables.worker.worker import Worker

# What Ray, and SLURM on the way to it, add to the environment of a cluster's worker.
LAUNCHERS_VARIABLES = (
    "RAY_", "TUNE_", "SPT_NOENV", "PYTHONBREAKPOINT",
    "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_NTASKS", "SLURM_NPROCS",
)  # fmt: skip


class PackTrainable(tune.Trainable):
    """A worker, as Tune drives it. After its pack, the trial idles until the scheduler ends it."""

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], environment: Mapping[str, str] | None
    ) -> None:
        """`environment` is the driver's on its own machine, and None on a cluster."""
        if environment is None:
            items = os.environ.items()
            environment = {
                key: text for key, text in items if not key.startswith(LAUNCHERS_VARIABLES)
            }
        elif "HOME" in environment:  # a private Ray has another
            os.environ["HOME"] = environment["HOME"]
        cards = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "")}
        node = f"{platform.node()} ({ray.util.get_node_ip_address()})"
        self._worker = Worker({**environment, **cards}, node)
        self.reset_config(config)

    def cleanup(self) -> None:
        self._worker.close()

    def tell_to_stop(self) -> None:
        self._worker.stop()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._pack: Pack = new_config["pack"]
        self._last_busy: float | None = None
        return True

    def step(self) -> dict[str, Any]:
        # Not in `setup`: Tune may discard a new actor for one that has come free meanwhile.
        if self._last_busy is None:
            self._worker.start(self._pack)
        elif not self._worker.unreported:
            idle_seconds = time.monotonic() - self._last_busy
            time.sleep(min(0.02 + idle_seconds / 4, self._pack.report_seconds))
            return {"events": [], "idle_seconds": idle_seconds}
        events, self._last_busy = self._worker.report(), time.monotonic()
        return {"events": events, "idle_seconds": None if self._worker.unreported else 0}
