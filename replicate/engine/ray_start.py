"""Starts a private Ray, or joins a cluster."""

import os
import shlex
import sys
from pathlib import Path

from replicate.engine.environment import REAL_HOME, ray_home
from replicate.engine.hardware import Hardware, object_store_bytes
from trainables.errors import InputError


def start_private_ray(hardware: Hardware, folder: Path) -> None:
    os.environ["HOME"] = str(ray_home(folder))
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(hardware.card_ids)
    import ray

    python = shlex.quote(sys.executable)
    ray.init(
        "local",
        num_cpus=hardware.cpus,
        num_gpus=hardware.gpus,
        object_store_memory=object_store_bytes(),
        include_dashboard=False,
        log_to_driver=False,
        _temp_dir=str(folder),
        # Ray hands this to a shell, where a space in the path would start no worker.
        runtime_env=None if python == sys.executable else {"py_executable": python},
    )
    os.environ["HOME"] = os.environ[REAL_HOME]


def join_cluster(address: str | None) -> None:
    import ray

    try:
        ray.init(address, log_to_driver=False)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        cause = " ".join(str(error).split())[:400]
        raise InputError(f"cannot join the Ray cluster at {address}: {cause}") from error
