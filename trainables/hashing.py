"""Hashes files and folders, and reads one again only after it has changed."""

import hashlib
import json
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from trainables.errors import InputError

MAX_HASHED_FILES = 100_000
MAX_HASHED_BYTES = 20 * 2**30
REMEMBERED_FROM_BYTES = 2**18
REMEMBERED_FROM_FILES = 64
SECONDS_TO_SETTLE = 2  # within the clock's grain, a second edit leaves the times as they were

Stamp = list[int] | None


def hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def stamp(path: str) -> Stamp:
    """Return what changes with any write to a file, without reading it. None if it is absent."""
    try:
        found = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino]


def walk_files(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if name not in ("__pycache__", ".git")]
        yield from (f"{parent}/{name}" for name in files if name != ".DS_Store")


def hash_file(path: str) -> str:
    return hash_files([path]).get(path) or read_and_hash(path)


def hash_files(paths: Iterable[str]) -> dict[str, str]:
    """Hash those that are readable files. One is read again only after its stamp has changed."""
    by_folder: dict[str, dict[str, list[int]]] = defaultdict(dict)
    for path in paths:
        if (found := stamp(path)) and os.path.isfile(path):  # noqa: PTH113
            folder, _, name = path.rpartition("/")
            by_folder[folder][name] = found
    size = sum(found[0] for stamps in by_folder.values() for found in stamps.values())
    count = sum(map(len, by_folder.values()))
    remembers = size >= REMEMBERED_FROM_BYTES or count >= REMEMBERED_FROM_FILES
    return {
        f"{folder}/{name}": digest
        for folder, stamps in by_folder.items()
        for name, digest in _hash_in_folder(folder, stamps, remembers).items()
    }


def _hash_in_folder(folder: str, stamps: dict[str, list[int]], remembers: bool) -> dict[str, str]:
    key = hash_bytes(os.fsencode(folder))
    memo = user_cache_path("wordlearn-replicate") / "hashes" / f"{key}.json"
    known: dict[str, tuple[Stamp, str]] = {}
    with suppress(OSError, ValueError):
        known = json.loads(memo.read_bytes()) if remembers else {}
    digests, settled, now = {}, {}, time.time()
    for name, found in stamps.items():
        before, digest = known.get(name, (None, ""))
        with suppress(OSError):
            digests[name] = digest if before == found else read_and_hash(f"{folder}/{name}")
            if before != found and now - found[2] / 1e9 > SECONDS_TO_SETTLE:
                settled[name] = found, digests[name]
    if settled and remembers:
        with suppress(OSError):
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(json.dumps(known | settled))
    return digests


def hash_folder(folder: Path) -> str:
    """Hash a data folder's files."""
    paths, size = [], 0
    for path in walk_files(str(folder.absolute())):
        if (found := stamp(path)) is None:
            raise InputError(f"the data has a link that leads nowhere: {path}")
        paths.append(path)
        if len(paths) > MAX_HASHED_FILES or (size := size + found[0]) > MAX_HASHED_BYTES:
            raise InputError(
                f"the data {folder} has over {MAX_HASHED_FILES:,} files or "
                f"{MAX_HASHED_BYTES >> 30} GiB. Give its path as a parameter, to read it in place."
            )
    hashes = hash_files(paths)
    named = sorted(
        (os.path.relpath(path, folder), hashes.get(path) or read_and_hash(path)) for path in paths
    )
    return hash_bytes(json.dumps(dict(named)).encode())


def read_and_hash(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while piece := file.read(2**16):
            digest.update(piece)
    return digest.hexdigest()
