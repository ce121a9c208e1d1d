"""The software on a node, which must be the driver's for their results to be one study."""

import hashlib
import json
import platform
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version

from trainables.own.locations import OUR_ROOT
from trainables.reads.fingerprints import library_release

OUR_CODE = "this project's code"


def software(libraries: Iterable[str]) -> dict[str, str]:
    releases = {name: library_release(name) for name in libraries if name != OUR_CODE}
    return {OUR_CODE: source_hash("trainables")} | releases


def differences(drivers: Mapping[str, str]) -> list[str]:
    here = software(drivers)
    return [
        f"{name} is {here[name]}, not {expected}"
        for name, expected in drivers.items()
        if here[name] != expected
    ]


@cache
def describe_versions(*libraries: str) -> str:
    """Return the JSON for a run's `versions` column."""
    versions = {"python": platform.python_version()}
    for name in ("wordlearn-replicate", *libraries):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return json.dumps(versions)


@cache
def source_hash(package: str) -> str:
    """Hash a package's code, templates and built-in data."""
    digest = hashlib.sha256()
    for path in sorted((OUR_ROOT / package).rglob("[!.]*")):
        if path.suffix in (".py", ".html", ".parquet"):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:12]
