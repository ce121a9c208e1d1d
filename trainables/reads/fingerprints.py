"""What a run can depend on, and a short text for the present state of each such input.

An input's key is KIND:NAME. A path that starts with a dot is relative to the model's folder. A
worker takes fingerprints of what a run has read, and the driver takes them again to see whether the
run is still what running it now would give.
"""

import hashlib
import os
import platform
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path

from trainables.hashing import hash_bytes, hash_file, hash_files
from trainables.own.code import hash_source
from trainables.released import current_version

ABSENT = "absent"
UNSTABLE = "changed while a run used it"

FILE = "file"  # read, and counts by its content
MODULE = "module"  # the same, without comments and layout
STAMPED = "stamped"  # one of too many to hash, which counts by its size and time
CACHED = "cached"  # a file that may also be gone, as the run would then make or fetch it again
FOUND = "found"  # only looked for
LISTING = "listing"  # the names in a folder
VARIABLE, LIBRARY, SHIPPED_MODEL = "variable", "library", "model"
VARIABLES = "variables"  # all whose names start so
PATH_KINDS = (
    FILE,
    MODULE,
    STAMPED,
    CACHED,
    FOUND,
    LISTING,
    "seen",
    "named",
    "made",
)  # and format 2's

UNLISTED = {"__pycache__", ".DS_Store", ".git", ".ipynb_checkpoints", "_store"}
# Set by a shell, a scheduler or this service, and so different from one start to the next.
PASSING_VARIABLES = re.compile(
    r"(SLURM|PBS_|LSB_|SGE_|KUBERNETES_|OMPI_|PMI_|RAY_|WORDLEARN_).*|.*_THREADS|_|(OLD)?PWD|TMPDIR|"
    r"CUDA_VISIBLE_DEVICES|HOSTNAME|PYTHONHASHSEED|(PYTHON|LD_LIBRARY_)?PATH|PYTHONIOENCODING|"
    r"PYTHONUNBUFFERED|TORCHELASTIC_.*|(PET_)?MASTER_(ADDR|PORT)|(LOCAL_)?(RANK|WORLD_SIZE)"
)


def fingerprint(kind: str, name: str) -> str:
    if kind == VARIABLE:
        return hash_secret(name, os.environ[name]) if name in os.environ else ABSENT
    if kind == VARIABLES:
        names = [key for key in sorted(os.environ) if key.startswith(name)]
        items = [(key, os.environ[key]) for key in names if not PASSING_VARIABLES.fullmatch(key)]
        return hash_secret(name, repr(items)) if items else ABSENT
    if kind == LIBRARY:
        return library_release(name) + _library_content(name)
    if kind == SHIPPED_MODEL:
        return str(current_version(name))
    try:
        return _of_path(kind, name)
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except OSError:
        return "unreadable"


def fingerprint_all(inputs: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Fingerprint many inputs, which is quicker than one by one."""
    pairs = list(inputs)
    hashes = hash_files(name for kind, name in pairs if kind == FILE)
    return {
        (kind, name): hashes[name][:20]
        if kind == FILE and name in hashes
        else fingerprint(kind, name)
        for kind, name in pairs
    }


def _of_path(kind: str, path: str) -> str:
    found = os.stat(path)  # noqa: PTH116
    if stat.S_ISDIR(found.st_mode) and kind == LISTING:
        return describe_listing(list_names(path))
    if not stat.S_ISREG(found.st_mode):
        return "no regular file"
    if kind == FOUND:
        return f"{found.st_size} bytes"
    if kind == STAMPED:
        return f"{found.st_size} bytes at {found.st_mtime_ns}"
    return hash_source(Path(path).read_bytes()) if kind == MODULE else hash_file(path)[:20]


def list_names(folder: str) -> list[str]:
    """List a folder, without stores and what tools leave in it."""
    with os.scandir(folder) as entries:
        kept = (entry for entry in entries if entry.name not in UNLISTED)
        return [entry.name for entry in kept if not (entry.is_dir() and holds_results(entry.path))]


def holds_results(folder: str) -> bool:
    """Whether this is a store, or a study's folder."""
    return any(os.access(f"{folder}/{name}", os.F_OK) for name in ("_store", ".outputs.json"))


def describe_listing(names: Iterable[str]) -> str:
    """Keep the names themselves, so that those which runs have added can be left out later."""
    return "/".join(["", *sorted(names)])


def library_release(name: str) -> str:
    if name == "python":
        return platform.python_version().rpartition(".")[0]
    try:
        return version(name).partition("+")[0]  # a CPU build of PyTorch may lead CUDA builds
    except PackageNotFoundError:
        return ABSENT


def _library_content(name: str) -> str:
    """Hash a package that may be a user's own: one in pure Python, or one that is from no index."""
    with suppress(PackageNotFoundError):
        read = distribution(name).read_text
        if read("direct_url.json") or "-none-any" in (read("WHEEL") or ""):
            rows = re.findall(
                r"^(?!\.\.|[^/,]*-info/)[^,\n]*,sha256=[^,]*", read("RECORD") or "", re.M
            )
            return f" ({hash_bytes(repr(sorted(rows)).encode())[:8]})"
    return ""


@cache
def hash_secret(salt: str, value: str) -> str:
    """Hash a value that may be a password: slowly, and too short to confirm a guess by."""
    return hashlib.scrypt(
        os.fsencode(value), salt=os.fsencode(salt), n=2**14, r=8, p=1, dklen=4
    ).hex()
