"""Refuses a store that is about to vanish with its job."""

import os
from pathlib import Path

from replicate.options import RAY_JOB_VARIABLE
from replicate.storage.places import LocalPlace, Place
from trainables.errors import InputError


def check_outlives_job(store: Place) -> None:
    if isinstance(store, LocalPlace) and (reason := _why_temporary(store.path.resolve())):
        raise InputError(
            f"the store {store.absolute()} lies in {reason}, and would vanish with it. Use "
            "--store s3://BUCKET/results, or a lasting folder's full path."
        )


def _why_temporary(path: Path) -> str | None:
    if "runtime_resources" in path.parts and RAY_JOB_VARIABLE in os.environ:
        return "a Ray job's temporary folder"
    if "SLURM_JOB_ID" in os.environ:
        for variable in ("SLURM_TMPDIR", "TMPDIR"):
            if os.environ.get(variable) and path.is_relative_to(
                Path(os.environ[variable]).resolve()
            ):
                return f"the SLURM job's ${variable}"
    if {"KUBERNETES_SERVICE_HOST", RAY_JOB_VARIABLE} <= os.environ.keys():
        existing = next(folder for folder in [path, *path.parents] if folder.exists())
        if existing.stat().st_dev == Path("/").stat().st_dev:
            return "a pod's own file system"
    return None
