"""Starts or joins Ray for a job, and sees what there is to run on."""

import os
from pathlib import Path
from typing import Any

import ray

from replicate.engine.client import Job
from replicate.engine.environment import REAL_HOME
from replicate.engine.tuning import Send, run_schedule
from replicate.resources import Hardware, Request
from replicate.scheduling import make_schedule
from trainables import gpu
from trainables.errors import InputError
from trainables.events import Notice
from trainables.trainable import WorkerSetup


def serve(job: Job, folder: Path, send: Send) -> None:
    if job.hardware:
        ray.init(
            "local",
            num_cpus=job.hardware.cpus,
            num_gpus=job.hardware.gpus,
            include_dashboard=False,
            log_to_driver=False,
            _temp_dir=str(folder),
        )
        hardware, environment = job.hardware, {"HOME": os.environ[REAL_HOME]}
    else:
        ray.init(job.request.address, log_to_driver=False)
        hardware, environment = _cluster_hardware(job.request, send), {}
    schedule = make_schedule(job.runs, job.estimates, hardware, job.request.gpus_per_trial)
    if not job.hardware:
        send([Notice(f"Work: {schedule}")])
    worker = WorkerSetup(
        job.model, _share_data(job), schedule.gpu_share, job.checkpoint_seconds, environment
    )
    run_schedule(job, schedule, worker, folder / "tune", send)


def _share_data(job: Job) -> "ray.ObjectRef[Any]":
    """Put the data in the object store, and keep no copy here."""
    data, info = job.model.load_data(Path(job.data.path) if job.data.path else None)
    if info != job.data:
        raise InputError(f"{job.data.path} changed after the study was planned.")
    return ray.put(data)


def _cluster_hardware(request: Request, send: Send) -> Hardware:
    totals = ray.cluster_resources()
    cpus, gpus = int(totals.get("CPU", 0)), int(totals.get("GPU", 0))
    if not cpus:
        raise InputError(f"the cluster at {request.address} has no cores for trials.")
    cards = []
    if gpus and request.gpus_per_trial != 0:
        send([Notice("Asking one of the cluster's GPUs for its size; this waits for a free one.")])
        probe = ray.remote(num_cpus=0, num_gpus=0.01, max_calls=1)(gpu.card_sizes)
        cards = ray.get(probe.remote())
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    near = int(sum(node.get("CPU", 0) for node in nodes if node.get("GPU")))
    cpus = min(cpus, request.cpus or cpus)
    return Hardware(cpus, gpus, min(cards, default=None), cpus_far_from_gpus=max(cpus - near, 0))
