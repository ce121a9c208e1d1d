"""Starts or joins Ray for a job, and runs its batches."""

import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ray

from replicate.engine.cluster import cluster_hardware
from replicate.engine.environment import REAL_HOME
from replicate.engine.hardware import Hardware
from replicate.engine.messages import Batch, BatchFinished, Job, Progress, RayIsUp, Send
from replicate.engine.scheduling import make_schedule
from replicate.engine.task import make_task
from replicate.engine.tuning import run_schedule
from trainables.errors import InputError
from trainables.own.function import FunctionModel
from trainables.worker.compatibility import software
from trainables.worker.data_folder import PackedFolder
from trainables.worker.events import Notice
from trainables.worker.shared_data import place_data
from trainables.worker.task import Task
from trainables.worker.trainable import WorkerSetup


def serve(job: Job, receive: Callable[[], Batch], folder: Path, send: Send) -> None:
    """Run batch after batch, until the driver ends this process."""
    batch = receive()
    if job.hardware:
        _start_private_ray(job.hardware, folder)
        send(RayIsUp())
        hardware, environment = job.hardware, {"HOME": os.environ[REAL_HOME]}
        os.environ.update(environment)  # for a user's `load_data`
    else:
        _join(job.options.address)
        send(RayIsUp())
        hardware, environment = cluster_hardware(job.options, send), {}
    prepared: dict[int, tuple[Task, Any]] = {}
    shared: dict[Any, Any] = {}  # a file or a folder, once for all the functions that read it
    while True:
        subject = job.subjects[source := batch.runs[0].source]
        if source not in prepared:
            task, data = make_task(job, subject, folder)
            key = subject.data_file if isinstance(subject.model, FunctionModel) else source
            if key not in shared:
                shared[key] = ray.put(_within_reach(data, folder, bool(job.hardware)))
            prepared[source] = task, shared[key]
        task, data = prepared[source]  # and no copy of the data stays here
        schedule = make_schedule(batch.runs, batch.estimates, hardware, subject.gpus, subject.cpus)
        if not job.hardware:
            send(Progress([Notice(f"Work: {schedule}")]))
        libraries = [*subject.model.libraries, "torch"] if schedule.gpu_fraction else task.libraries
        task = replace(task, gpu_fraction=schedule.gpu_fraction, libraries=libraries)
        worker = WorkerSetup(task, data, software(subject.model.libraries), environment)
        run_schedule(job, batch, schedule, worker, folder / "tune", send)
        send(BatchFinished())
        batch = receive()


def _within_reach(data: Any, folder: Path, is_private: bool) -> Any:
    """Copy a data folder to where this machine's workers link to it, or else into the cluster."""
    if not isinstance(data, PackedFolder):
        return data
    if is_private:
        place_data(data, folder / "wordlearn-data")
        return data
    return replace(data, parcels=[partial(ray.get, ray.put(one)) for one in data.read_parcels()])


def _start_private_ray(hardware: Hardware, folder: Path) -> None:
    python = shlex.quote(sys.executable)
    ray.init(
        "local",
        num_cpus=hardware.cpus,
        num_gpus=hardware.gpus,
        include_dashboard=False,
        log_to_driver=False,
        _temp_dir=str(folder),
        # Ray hands this to a shell, where a space in the path would start no worker.
        runtime_env=None if python == sys.executable else {"py_executable": python},
    )


def _join(address: str | None) -> None:
    try:
        ray.init(address, log_to_driver=False)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        cause = " ".join(str(error).split())[:400]
        raise InputError(f"cannot join the Ray cluster at {address}: {cause}") from error
