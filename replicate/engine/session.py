"""Runs a job's batches: on local workers while they are short, and otherwise through Ray Tune.

Ray is imported only once it is needed, as that alone takes longer than a small study.
"""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from replicate.engine.backlog import Backlog
from replicate.engine.environment import REAL_HOME
from replicate.engine.local_workers import LocalWorkers
from replicate.engine.messages import (
    Batch,
    BatchFinished,
    Job,
    Progress,
    RayIsUp,
    Send,
    StartingRay,
)
from replicate.engine.ray_start import join_cluster, start_private_ray
from replicate.engine.scheduling import Schedule, make_schedule
from replicate.engine.task import make_task
from trainables.own.function import FunctionModel
from trainables.worker.compatibility import software
from trainables.worker.data_folder import PackedFolder
from trainables.worker.events import Notice
from trainables.worker.shared_data import PlacedData, pack_data, place_data
from trainables.worker.task import Task
from trainables.worker.worker import WorkerSetup


def serve(job: Job, receive: Callable[[], Batch], folder: Path, send: Send) -> None:
    """Run batch after batch, until the driver ends this process."""
    batch, session = receive(), _Session(job, folder, send)
    while True:
        session.run(batch)
        send(BatchFinished())
        batch = receive()


class _Session:
    """What outlasts a batch: the data, the local workers, and Ray."""

    def __init__(self, job: Job, folder: Path, send: Send) -> None:
        self._job, self._folder, self._send = job, folder, send
        self._tasks: dict[int, Task] = {}
        self._data: dict[Any, Any] = {}  # a file or a folder, once for all that read it
        self._is_ray_up, self._environment = False, dict[str, str]()
        if job.hardware:
            self._hardware, self._environment = job.hardware, {"HOME": os.environ[REAL_HOME]}
            os.environ.update(self._environment)  # also for a user's `load_data`
        else:
            from replicate.engine.cluster import cluster_hardware

            join_cluster(job.options.address)
            self._is_ray_up, self._hardware = True, cluster_hardware(job.options, send)
        self._local = LocalWorkers(self._hardware.cpus, job.sources_kept, dict(os.environ))

    def run(self, batch: Batch) -> None:
        job, source = self._job, batch.runs[0].source
        subject = job.subjects[source]
        schedule = make_schedule(
            batch.runs, batch.estimates, self._hardware, subject.gpus, subject.cpus
        )
        setup, backlog = self._setup(source, schedule), Backlog(job, batch, schedule, self._send)
        if not job.hardware:
            self._send(Progress([Notice(f"Work: {schedule}")]))
        elif not schedule.gpu_fraction and job.seconds_before_tune:
            self._local.start(backlog, source, setup)
            if self._finishes_locally(backlog):
                return
        self._hand_to_tune(backlog, schedule, setup)

    def _finishes_locally(self, backlog: Backlog) -> bool:
        """Wait for the local workers, unless so much is left that Ray's start hardly counts."""
        began, job = time.monotonic(), self._job
        while self._local.count_busy(patience=min(1, job.seconds_before_tune)):
            has_pace = time.monotonic() - began >= job.seconds_before_tune
            if has_pace and backlog.packer.seconds_left() > job.seconds_worth_tune:
                return False
        return True

    def _hand_to_tune(self, backlog: Backlog, schedule: Schedule, setup: WorkerSetup) -> None:
        if not self._is_ray_up:
            self._send(Progress([Notice("Starting Ray Tune, which schedules the rest.")]))
            self._send(StartingRay())
            start_private_ray(self._hardware, self._folder)
            self._is_ray_up = True
            self._send(RayIsUp())
        import ray

        from replicate.engine.tuning import run_on_tune

        if self._job.hardware:
            setup = replace(setup, data=ray.put(setup.data))
        self._local.retire()
        run_on_tune(self._job, backlog, schedule, setup, self._local, self._folder / "tune")
        self._local.count_busy(patience=None)

    def _setup(self, source: int, schedule: Schedule) -> WorkerSetup:
        subject = self._job.subjects[source]
        key = subject.data_file if isinstance(subject.model, FunctionModel) else source
        if source not in self._tasks:
            self._tasks[source], data = make_task(self._job, subject, self._folder)
            if key not in self._data:  # and no copy of the data stays here
                self._data[key] = self._within_reach(data, self._tasks[source])
        task = self._tasks[source]
        libraries = [*subject.model.libraries, "torch"] if schedule.gpu_fraction else task.libraries
        task = replace(task, gpu_fraction=schedule.gpu_fraction, libraries=libraries)
        drivers_software = software(subject.model.libraries)
        must_probe = bool(schedule.gpu_fraction) and not self._job.hardware
        return WorkerSetup(task, self._data[key], drivers_software, self._environment, must_probe)

    def _within_reach(self, data: Any, task: Task) -> Any:
        """Write the data to where this machine's workers share it, or put it into the cluster."""
        if self._job.hardware:
            packed = data if task.is_isolated else pack_data(data)
            return PlacedData(packed.token, place_data(packed, self._folder / "wordlearn-data"))
        import ray

        if isinstance(data, PackedFolder):
            parcels = [partial(ray.get, ray.put(parcel)) for parcel in data.read_parcels()]
            data = replace(data, parcels=parcels)
        return ray.put(data)
