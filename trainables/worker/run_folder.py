"""The folder in which runs train one after another, and which of their files go to the store.

Its path never changes, because the model's modules remember it from their import.
"""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from trainables.hashing import hash_bytes
from trainables.worker.messages import RunFile

# Given to every file of the starting state, so that any write shows, however soon it comes.
STARTING_TIME_NS = 10**18

Stamps = dict[str, tuple[int, int, int]]  # by path: mode, size and time
PARENT = "_parent"  # stands for .. in the name of a stored file
MAX_INLINE_BYTES = 2**18
PIECE_BYTES = 16 * 2**20


class RunFolder:
    """A tree that can be put back to its starting state."""

    def __init__(self, root: Path, backup: Path) -> None:
        self._root, self._backup = str(root), backup
        self._start: Stamps = {}
        self._reported: Stamps = {}

    def remember_start(self) -> None:
        """Take the tree as it is now for the state in which each run must find it."""
        self._backup.mkdir(exist_ok=True)
        self._links = {}
        for path, (mode, _, _) in self._scan(self._root):
            if stat.S_ISLNK(mode):
                self._links[path] = Path(path).readlink()
            elif stat.S_ISREG(mode):
                shutil.copyfile(path, self._backup_of(path))
                os.utime(path, ns=(STARTING_TIME_NS, STARTING_TIME_NS))
        self._start = self._reported = dict(self._scan(self._root))

    def new_files(self) -> Stamps:
        """List the files and links that are new or changed since the last call."""
        Path(self._root).mkdir(exist_ok=True)  # a run may have removed it
        before, self._reported = self._reported, dict(self._scan(self._root))
        return {
            path: stamp
            for path, stamp in self._reported.items()
            if stamp != before.get(path) and not stat.S_ISDIR(stamp[0])
        }

    def files_so_far(self) -> Stamps:
        """List the regular files that differ from the starting state, while a run goes on."""
        for _ in range(3):
            with suppress(FileNotFoundError):  # the run has just removed one
                found = self._scan(self._root)
                return {
                    path: now
                    for path, now in found
                    if stat.S_ISREG(now[0]) and now != self._start.get(path)
                }
        raise FileNotFoundError(self._root)

    def is_new(self, path: str) -> bool:
        return path not in self._start

    def restore(self) -> None:
        """Undo what `new_files` last saw."""
        now, self._reported = self._reported, self._start
        if now == self._start:
            return
        for path, (mode, _, _) in now.items():
            if path not in self._start or stat.S_IFMT(mode) != stat.S_IFMT(self._start[path][0]):
                if stat.S_ISDIR(mode):
                    shutil.rmtree(path, ignore_errors=True)
                else:
                    Path(path).unlink(missing_ok=True)
        for path, stamp in self._start.items():
            if now.get(path) != stamp:
                self._put_back(Path(path), stamp[0])
        self._start = self._reported = dict(self._scan(self._root))

    def _backup_of(self, path: str | Path) -> Path:
        return self._backup / hash_bytes(os.fsencode(path))

    def _put_back(self, path: Path, mode: int) -> None:
        if stat.S_ISDIR(mode):
            path.mkdir(exist_ok=True)
        elif stat.S_ISLNK(mode):
            path.unlink(missing_ok=True)
            path.symlink_to(self._links[str(path)])
        elif stat.S_ISREG(mode):
            if path.exists():
                path.chmod(0o600)
            shutil.copyfile(self._backup_of(path), path)  # in place: the template may hold it open
            path.chmod(stat.S_IMODE(mode))
            os.utime(path, ns=(STARTING_TIME_NS, STARTING_TIME_NS))

    def _scan(self, folder: str) -> Iterator[tuple[str, tuple[int, int, int]]]:
        """Yield each folder before what it holds. Compiled code may outlive a run."""
        for entry in list(os.scandir(folder)):
            found = entry.stat(follow_symlinks=False)
            if not stat.S_ISDIR(found.st_mode):
                yield entry.path, (found.st_mode, found.st_size, found.st_mtime_ns)
            elif entry.name != "__pycache__":
                if found.st_mode & stat.S_IRWXU != stat.S_IRWXU:
                    Path(entry).chmod(0o700)
                yield entry.path, (stat.S_IFDIR, 0, 0)
                yield from self._scan(entry.path)


def name_in_folder(path: str, folder: Path) -> str:
    """Give a file that a run wrote the name under which it is stored."""
    name = os.path.relpath(path, folder).replace("../", f"{PARENT}/")
    return os.fsencode(name).decode(errors="replace")


def send_file(
    about: RunFile, path: Path, handover: Path | None, may_move: bool
) -> Iterator[RunFile]:
    """Yield the events that take a file to the driver, in bounded memory."""
    size = path.stat().st_size
    path.chmod(path.stat().st_mode | stat.S_IRUSR)
    if size <= MAX_INLINE_BYTES:
        yield replace(about, content=path.read_bytes())
    elif handover:
        (shutil.move if may_move else shutil.copyfile)(path, target := handover / uuid.uuid4().hex)
        yield replace(about, content=target)
    else:
        with path.open("rb") as file:
            for offset in range(0, size, PIECE_BYTES):
                is_last = offset + PIECE_BYTES >= size
                yield replace(about, content=file.read(PIECE_BYTES), offset=offset, is_last=is_last)
