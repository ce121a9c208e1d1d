"""The folder in which runs train one after another, and which of their files go to the store.

Its path never changes, because the model's modules remember it from their import.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainables.contract import Run
from trainables.hashing import hash_bytes
from trainables.worker.messages import Notice, RunFile

# Given to every file of the starting state, so that any write shows, however soon it comes.
STARTING_TIME_NS = 10**18

Stamps = dict[str, tuple[int, int, int]]  # by path: mode, size and time
MAX_FILE_BYTES = 2**30  # a file passes through the driver's memory
MAX_FILES = 10_000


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


def keep_files(
    run: Run[Any], written: Stamps, folder: Path, unkept: list[str]
) -> Iterator[RunFile | Notice]:
    """Yield the files to keep, and a notice for any that cannot be. `unkept` gets the unwanted."""
    count = 0
    for path, (mode, size, _) in sorted(written.items()):
        name = os.path.relpath(path, folder).replace("../", "_parent/")
        name = os.fsencode(name).decode(errors="replace")
        if not run.keeps(name):
            unkept.append(name)
        elif not stat.S_ISREG(mode):
            yield Notice(f"warning: {name} is not kept, as it is a link or no regular file.")
        elif size > MAX_FILE_BYTES:
            yield Notice(
                f"warning: {name} is not kept, as it is larger than {MAX_FILE_BYTES / 2**30:g} "
                "GiB. Write such a file to an absolute path of its own, or leave it out of `keep`."
            )
        elif (count := count + 1) <= MAX_FILES:
            Path(path).chmod(mode | stat.S_IRUSR)
            yield RunFile(run.id, name, Path(path).read_bytes())
    if count > MAX_FILES:
        yield Notice(
            f"warning: of a run's {count:,} files, only the first {MAX_FILES:,} by name are kept. "
            "Choose some with `keep`, or write an archive."
        )
