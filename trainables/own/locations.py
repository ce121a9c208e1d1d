"""Tells a user's files from those of libraries, the system and this project."""

import os
import sys
import sysconfig
from pathlib import Path

OURS = ("replicate", "trainables")  # on every node already
OUR_ROOT = Path(__file__).resolve().parents[2]
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
COPY_PREFIX = "wordlearn-model-"  # of the folders that hold a copy of a user's code

# Python may be reached through a link, as under uv, and then has two names.
_PYTHONS = {name for one in (sys.prefix, sys.base_prefix) for name in (one, os.path.realpath(one))}
_PREFIXES = {"", "/usr", "/usr/local", *_PYTHONS}
_SYSTEM_FOLDERS = (
    *(f"{prefix}/{name}/" for prefix in _PREFIXES for name in ("bin", "sbin", "lib", "lib64")),
    *(f"{prefix}/{name}/" for prefix in _PYTHONS for name in ("etc", "include", "share", "ssl")),
    *(f"{prefix}/pyvenv.cfg/" for prefix in _PYTHONS),
    *("/dev/", "/etc/", "/proc/", "/sys/", "/usr/include/", "/usr/local/cuda", "/usr/share/"),
    *("/var/cache/", "/var/run/", "/run/nscd/", "/run/systemd/", "/Library/", "/System/"),
    sysconfig.get_path("stdlib") + "/",
    *(f"{OUR_ROOT}/{package}/" for package in OURS),
)


def library_of(path: str) -> str | None:
    """Name the installed package that holds a file, as it is imported; None if there is none."""
    for folder in LIBRARY_FOLDERS:
        _, found, rest = f"{path}/".rpartition(f"/{folder}/")
        if found:
            return rest.partition("/")[0].partition(".")[0]
    return None


def is_users(path: str) -> bool:
    """Whether an absolute path is neither a library's, the system's nor this project's."""
    path += "/"
    if "/site-packages/" in path or "/dist-packages/" in path or "/__pycache__/" in path:
        return False
    return not path.startswith(_SYSTEM_FOLDERS) or path.startswith("/dev/shm/")


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def is_copy(path: str) -> bool:
    return f"/{COPY_PREFIX}" in path


def import_path() -> str:
    """Return this process's import path for a child, less the working folder and any copy."""
    here = Path.cwd().resolve()
    entries = [Path(entry).resolve() for entry in sys.path]
    kept = [str(entry) for entry in entries if entry == OUR_ROOT or entry != here]
    return os.pathsep.join(entry for entry in kept if not is_copy(entry))
