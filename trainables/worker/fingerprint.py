"""What must be the same on the driver and on every node for their results to be one study."""

import hashlib
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

ROOT = Path(__file__).parents[2]


def fingerprint(libraries: Iterable[str]) -> dict[str, str]:
    return {"this project's code": source_hash("trainables")} | {
        name: _release(name) for name in libraries
    }


def differences(drivers: Mapping[str, str], nodes: Mapping[str, str]) -> list[str]:
    return [
        f"{name} is {nodes[name]}, not {expected}"
        for name, expected in drivers.items()
        if nodes[name] != expected
    ]


@cache
def source_hash(package: str) -> str:
    """Hash a package's code, templates and built-in data."""
    digest = hashlib.sha256()
    for path in sorted((ROOT / package).rglob("[!.]*")):
        if path.suffix in (".py", ".html", ".parquet"):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:12]


def _release(library: str) -> str:
    try:
        return version(library).partition("+")[0]  # a CPU build of PyTorch may lead CUDA builds
    except PackageNotFoundError:
        return "missing"
