"""Starts or joins Ray for a job, and runs its batches."""

import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import ray

from replicate.engine.cluster import cluster_hardware
from replicate.engine.environment import REAL_HOME
from replicate.engine.hardware import Hardware
from replicate.engine.messages import Batch, BatchFinished, Job, Progress, RayIsUp, Send
from replicate.engine.scheduling import make_schedule
from replicate.engine.task import make_task
from replicate.engine.tuning import run_schedule
from trainables.errors import InputError
from trainables.worker.compatibility import software
from trainables.worker.events import Notice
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
    task, data = make_task(job, folder)
    data = ray.put(data)  # and no copy stays here
    while True:
        schedule = make_schedule(batch.runs, batch.estimates, hardware, job.options.gpus_per_trial)
        if not job.hardware:
            send(Progress([Notice(f"Work: {schedule}")]))
        libraries = [*job.model.libraries, "torch"] if schedule.gpu_fraction else task.libraries
        task = replace(task, gpu_fraction=schedule.gpu_fraction, libraries=libraries)
        worker = WorkerSetup(task, data, software(job.model.libraries), environment)
        run_schedule(job, batch, schedule, worker, folder / "tune", send)
        send(BatchFinished())
        batch = receive()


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
