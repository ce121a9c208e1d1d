"""What a run can depend on, and a short text for the present state of each such input.

An input's key is KIND:NAME. A worker takes fingerprints as a run reads, and the driver takes them
again to see whether the run is still what running it now would give.
"""

import hashlib
import json
import os
import platform
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from trainables.errors import InputError
from trainables.own.code import hash_bytes, hash_source
from trainables.released import current_version

ABSENT = "absent"
UNSTABLE = "changed while a run used it"
TOO_LARGE = "too large to check"

FILE = "file"  # opened for reading
MODULE = "module"  # code that no import statement beside the model reaches
LISTING = "listing"  # the names in a folder
SEEN = "seen"  # looked at, perhaps by a reader that Python cannot watch
NAMED = "named"  # spelt out in the code or a parameter; a folder counts with all that it holds
MADE = "made"  # looked for, and then written and read by the run itself, like a download
VARIABLE, LIBRARY, SHIPPED_MODEL = "variable", "library", "model"
PATH_KINDS = (FILE, MODULE, LISTING, SEEN, NAMED, MADE)

MAX_FOLDER_FILES = 100_000
MAX_FOLDER_BYTES = 20 * 2**30
REMEMBERED_FROM_BYTES = 2**18
SECONDS_TO_SETTLE = 2  # within the clock's grain, a second edit leaves the times as they were

Stamp = list[int] | None

_hashes: dict[str, str] = {}


def fingerprint(kind: str, name: str) -> str:
    if kind == VARIABLE:
        return _hash_secret(name, os.environ[name]) if name in os.environ else ABSENT
    if kind == LIBRARY:
        return library_release(name)
    if kind == SHIPPED_MODEL:
        return str(current_version(name))
    try:
        return _of_path(kind, Path(name))
    except (FileNotFoundError, NotADirectoryError):
        return ABSENT
    except OSError:
        return "unreadable"


def _of_path(kind: str, path: Path) -> str:
    mode = path.stat().st_mode
    if stat.S_ISREG(mode):
        return hash_source(path.read_bytes()) if kind == MODULE else hash_file(str(path))[:20]
    if stat.S_ISDIR(mode) and kind == LISTING:
        return describe_listing(entry.name for entry in path.iterdir())
    if stat.S_ISDIR(mode) and kind == NAMED:
        if (files := folder_stamps(str(path))) is None:
            return TOO_LARGE
        contents = [(name, fingerprint(FILE, str(path / name))) for name in sorted(files)]
        return hash_bytes(ascii(contents).encode())
    return "no regular file"


def describe_listing(names: Iterable[str]) -> str:
    """Keep the names themselves, so that those which runs have added can be left out later."""
    return "/".join(["", *sorted(set(names) - {"__pycache__", ".DS_Store"})])


def stamp(path: str) -> Stamp:
    """Return what changes with any write to a file, without reading it. None if it is absent."""
    try:
        found = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino]


def folder_stamps(folder: str) -> dict[str, Stamp] | None:
    """Stamp every file under a folder, by its path within. None if that passes the limits."""
    stamps, size = {}, 0
    for path in _walk(folder):
        found = stamps[os.path.relpath(path, folder)] = stamp(path)
        size += found[0] if found else 0
        if len(stamps) > MAX_FOLDER_FILES or size > MAX_FOLDER_BYTES:
            return None
    return stamps


def _walk(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if name not in ("__pycache__", ".git")]
        yield from (f"{parent}/{name}" for name in files if name != ".DS_Store")


def hash_file(path: str) -> str:
    """Hash a file's content. It is read again only when its stamp has changed."""
    from platformdirs import user_cache_path

    size, _, changed_ns, _ = before = stamp(path) or [0, 0, 0, 0]
    key = hash_bytes(ascii([path, before]).encode())
    if key in _hashes:
        return _hashes[key]
    is_large = size >= REMEMBERED_FROM_BYTES
    memo = user_cache_path("wordlearn-replicate") / "hashes" / key if is_large else None
    with suppress(OSError):
        if memo and len(digest := memo.read_text()) == 64:
            return _hashes.setdefault(key, digest)
    is_settled = time.time() - changed_ns / 1e9 > SECONDS_TO_SETTLE
    digest = _read_and_hash(Path(path))
    if is_settled and stamp(path) == before:
        _hashes[key] = digest
        with suppress(OSError):
            if memo:
                memo.parent.mkdir(parents=True, exist_ok=True)
                memo.write_text(digest)
    return digest


def hash_folder(folder: Path) -> str:
    """Hash a data folder's files. Each is read again only when its stamp has changed."""
    from platformdirs import user_cache_path

    if (stamps := folder_stamps(str(folder))) is None:
        raise InputError(
            f"the data {folder} has over {MAX_FOLDER_FILES:,} files or {MAX_FOLDER_BYTES >> 30} "
            "GiB. Give its absolute path as a parameter, and it is read in place."
        )
    key = hash_bytes(os.fsencode(folder.absolute()))
    memo, known = user_cache_path("wordlearn-replicate") / "hashes" / f"{key}.json", {}
    with suppress(OSError, ValueError):
        known = json.loads(memo.read_bytes())
    digests, settled, now = {}, {}, time.time()
    for name, found in sorted(stamps.items()):
        if found is None:
            raise InputError(f"the data has a link that leads nowhere: {folder / name}")
        before, digest = known.get(name, (None, ""))
        digests[name] = digest if before == found else _read_and_hash(folder / name)
        if now - found[2] / 1e9 > SECONDS_TO_SETTLE:
            settled[name] = [found, digests[name]]
    if settled != known:
        with suppress(OSError):
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(json.dumps(settled))
    return hash_bytes(json.dumps(digests).encode())


def _read_and_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def library_release(name: str) -> str:
    if name == "python":
        return platform.python_version().rpartition(".")[0]
    try:
        return version(name).partition("+")[0]  # a CPU build of PyTorch may lead CUDA builds
    except PackageNotFoundError:
        return ABSENT


@cache
def _hash_secret(name: str, value: str) -> str:
    """Hash a value that may be a password: slowly, and too short to confirm a guess by."""
    secret, salt = os.fsencode(value), os.fsencode(name)
    return hashlib.scrypt(secret, salt=salt, n=2**14, r=8, p=1, dklen=4).hex()
