"""Starts or joins Ray for a job, and runs its batches."""

import os
import pickle
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray

from replicate.engine.cluster import cluster_hardware
from replicate.engine.environment import REAL_HOME
from replicate.engine.messages import Batch, BatchFinished, Job, Progress, Send
from replicate.engine.scheduling import make_schedule
from replicate.engine.tuning import run_schedule
from trainables.errors import InputError
from trainables.worker.events import Notice
from trainables.worker.fingerprint import fingerprint
from trainables.worker.trainable import WorkerSetup


def serve(job: Job, receive: Callable[[], Batch], folder: Path, send: Send) -> None:
    """Run batch after batch, until the driver ends this process."""
    batch = receive()
    if job.hardware:
        python = shlex.quote(sys.executable)
        ray.init(
            "local",
            num_cpus=job.hardware.cpus,
            num_gpus=job.hardware.gpus,
            include_dashboard=False,
            log_to_driver=False,
            _temp_dir=str(folder),
            # Ray hands this to a shell, where a space in the path would start no worker.
            runtime_env=None if python == sys.executable else {"py_executable": python},
        )
        hardware, environment = job.hardware, {"HOME": os.environ[REAL_HOME]}
    else:
        _join(job.options.address)
        hardware, environment = cluster_hardware(job.options, send), {}
    libraries, data = job.model.libraries, _share_data(job)
    while True:
        schedule = make_schedule(batch.runs, batch.estimates, hardware, job.options.gpus_per_trial)
        if not job.hardware:
            send(Progress([Notice(f"Work: {schedule}")]))
        worker = WorkerSetup(
            fingerprint(libraries),
            libraries,
            job.code,
            pickle.dumps(job.model),
            data,
            schedule.gpu_fraction,
            job.options.checkpoint_seconds,
            environment,
        )
        run_schedule(job, batch, schedule, worker, folder / "tune", send)
        send(BatchFinished())
        batch = receive()


def _join(address: str | None) -> None:
    try:
        ray.init(address, log_to_driver=False)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        cause = " ".join(str(error).split())[:400]
        raise InputError(f"cannot join the Ray cluster at {address}: {cause}") from error


def _share_data(job: Job) -> "ray.ObjectRef[Any]":
    """Put the data in the object store, and keep no copy here."""
    data, info = job.model.load_data(job.data_file)
    if info.hash != job.data_hash:
        raise InputError(f"{job.data_file} changed after the study was planned.")
    return ray.put(data)
