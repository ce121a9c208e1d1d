"""From a path or URL to a `Place`, and whether a store there will outlive its job."""

import os
from pathlib import Path

from replicate.options import RAY_JOB_VARIABLE
from replicate.storage.places import LocalPlace, Place
from trainables.errors import InputError


def place(location: str | os.PathLike[str]) -> Place:
    text = os.fspath(location)
    if text.startswith("s3://"):
        from replicate.storage.s3 import S3Place  # boto3 is slow to import

        return S3Place.from_url(text)
    if "://" in text or text.lower().startswith("s3:"):
        raise InputError(f"a location is a path or s3://BUCKET/KEY, not {text.split(':')[0]}:...")
    return LocalPlace(Path(text).expanduser())


def check_outlives_job(store: Place) -> None:
    if isinstance(store, LocalPlace) and (reason := _why_temporary(store.path.resolve())):
        raise InputError(
            f"the store {store.absolute()} lies in {reason}, and would vanish with it. Use "
            "--store s3://BUCKET/results, or a lasting folder's full path."
        )


def _why_temporary(path: Path) -> str | None:
    if "runtime_resources" in path.parts and RAY_JOB_VARIABLE in os.environ:
        return "a Ray job's temporary folder"
    for variable in ("SLURM_TMPDIR", "TMPDIR") if "SLURM_JOB_ID" in os.environ else ():
        folder = Path(os.environ.get(variable) or os.devnull).resolve()
        # A folder from which the job was submitted was there before it, and so is not the job's.
        is_older = Path(os.environ.get("SLURM_SUBMIT_DIR", "/")).resolve().is_relative_to(folder)
        if path.is_relative_to(folder) and not is_older:
            return f"the SLURM job's ${variable} (if that folder lasts, submit from within it)"
    if {"KUBERNETES_SERVICE_HOST", RAY_JOB_VARIABLE} <= os.environ.keys():
        existing = next(folder for folder in [path, *path.parents] if folder.exists())
        if existing.stat().st_dev == Path("/").stat().st_dev:
            return "a pod's own file system"
    return None
