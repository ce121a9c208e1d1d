"""Supplies the project's files to a run's folder, each at the moment when the run asks for it.

The run's folder lies in a tree that stands for /, so any path in it has an **original**. A file
that is only looked at becomes an empty stand-in of its size. One that is read is linked to a
**snapshot**, which all runs of a command share. One that is written is copied first.
"""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from trainables.contract import matches
from trainables.hashing import stamp
from trainables.own.locations import is_within
from trainables.reads.fingerprints import UNLISTED, holds_results, list_names

# Beyond these, a file is read from its original, through a symbolic link.
MAX_SNAPSHOT_FILE_BYTES = 64 * 2**20
MAX_SNAPSHOT_BYTES = 2**30

STAND_IN, SHARED, OWN = range(3)  # how far a file is supplied
# By their originals, the sizes of files that are on the driver alone. A folder has None.
Inventory = Mapping[str, int | None]


class ProjectView:
    """What has been supplied to one tree. Paths are those of the originals."""

    def __init__(
        self,
        root: str,
        project: str,
        snapshots: str,
        store: str,
        elsewhere: Inventory,
        never: Sequence[str],
    ) -> None:
        self._root, self._project, self._snapshots, self._store = root, project, snapshots, store
        self._elsewhere, self._never, self._snapshot_bytes = elsewhere, never, 0
        self._hidden: dict[str, bool] = {"": False}
        self._kept: set[str] = set()
        self._decided: set[str] = set()  # whatever the run has since done to these paths stands
        self._files: dict[
            str, tuple[int, list[int]]
        ] = {}  # how far each is supplied, and its state
        self._listed: dict[str, list[str] | None] = {}

    def is_hidden(self, path: str) -> bool:
        """Whether a path is never supplied, as results and files to resume from are not."""
        if path not in self._hidden:
            parent, _, name = path.rpartition("/")
            is_results = path == self._store or name in UNLISTED - {".git"} or holds_results(path)
            relative = path.removeprefix(f"{self._project}/")
            # A folder goes too if all that it holds would.
            is_named = relative != path and any(
                matches(one, self._never) for one in (relative, f"{relative}/\0")
            )
            is_hidden = self.is_hidden(parent) or is_results or is_named
            self._hidden[path] = is_hidden and not is_within(self._project, path)
        return self._hidden[path]

    def supply(self, path: str, level: int) -> bool:
        """Put a path into the tree if the project has it. Return whether the project decides it."""
        if path not in self._decided:
            if parent := path.rpartition("/")[0]:
                self.supply(parent, STAND_IN)
            self._decided.add(path)
            if self.is_hidden(path) or os.path.lexists(self._root + path):
                return False
            self._files[path] = STAND_IN, []
            self._make(path, level)
        elif path in self._files and self._files[path][0] < level and self.is_unchanged(path):
            self._make(path, level)
        return path in self._files

    def discard(self, path: str) -> None:
        """Let the run write a file anew, which needs none of the original's content."""
        if self.supply(path, STAND_IN) and self._files[path][1] and self.is_unchanged(path):
            os.unlink(self._root + path)  # noqa: PTH108
            Path(self._root + path).touch(0o666)
            self._files[path] = OWN, []

    def supply_tree(self, path: str) -> None:
        """Copy all under a path, which is about to move."""
        self.supply(path, OWN)
        for name in self.supply_listing(path) or ():
            self.supply_tree(f"{path}/{name}")

    def supply_listing(self, folder: str) -> list[str] | None:
        """Return the names that the project has in a folder, or None if it has no such folder."""
        if folder not in self._listed:
            found = []
            for place in (
                [] if self.is_hidden(folder) else [folder or "/", self._snapshots + folder]
            ):
                with suppress(OSError):
                    found.append(list_names(place))
            if here := [path for path in self._elsewhere if path.rpartition("/")[0] == folder]:
                found.append([path.rpartition("/")[2] for path in here])
            self._listed[folder] = sorted(set().union(*found)) if found else None
            for name in self._listed[folder] or ():
                self.supply(f"{folder}/{name}", STAND_IN)
        return self._listed[folder]

    def source(self, path: str) -> str:
        """Return where the state that runs see of a path is kept."""
        return self._snapshots + path if os.access(self._snapshots + path, os.F_OK) else path

    def size_elsewhere(self, path: str) -> int | None:
        return self._elsewhere.get(path)

    def is_unchanged(self, path: str) -> bool:
        return self._files[path][1] == self._state(path)

    def is_supplied(self, path: str) -> bool:
        return path in self._files and self.is_unchanged(path)

    def was_changed(self, path: str) -> bool:
        return path in self._files and not self.is_unchanged(path)

    def withdraw(self, is_import: bool) -> None:
        """Remove the files that are still as they were supplied. What the import did stands."""
        for path, (_, state) in self._files.items():
            if self.is_unchanged(path):
                self._decided.discard(path)
                if state:
                    os.unlink(self._root + path)  # noqa: PTH108
            elif is_import:
                self._kept.add(path)
        self._files, self._listed = {}, {}

    def forget_run(self) -> None:
        self._decided = set(self._kept)

    def _state(self, path: str) -> list[int]:
        """A folder and an absent file have none."""
        with suppress(OSError):
            found = os.lstat(self._root + path)
            if not stat.S_ISDIR(found.st_mode):
                return [found.st_size, found.st_mtime_ns, found.st_ino]
        return []

    def _make(self, path: str, level: int) -> None:
        source, target = self.source(path), Path(self._root + path)
        try:
            found = os.stat(source)  # noqa: PTH116
        except OSError:
            self._make_without_original(path, level)
            return
        if not target.parent.is_dir():  # the run has removed it
            return
        if stat.S_ISDIR(found.st_mode):
            target.mkdir(exist_ok=True)
        elif stat.S_ISREG(found.st_mode):
            if level > STAND_IN and not os.access(source, os.R_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
            target.unlink(missing_ok=True)
            if level == STAND_IN:
                _make_stand_in(target, found.st_size, found.st_mode)
                os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))
            elif level == OWN:
                shutil.copy2(self._snapshot(path, found.st_size), target)
            elif (shared := self._snapshot(path, found.st_size)) == path:
                target.symlink_to(path)
            else:
                target.hardlink_to(shared)
        self._files[path] = level, self._state(path)

    def _make_without_original(self, path: str, level: int) -> None:
        if path not in self._elsewhere:
            return
        if (size := self._elsewhere[path]) is None:
            Path(self._root + path).mkdir(exist_ok=True)
        elif level == STAND_IN:
            _make_stand_in(Path(self._root + path), size, 0o755)
            self._files[path] = STAND_IN, self._state(path)
        else:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)

    def _snapshot(self, path: str, size: int) -> str:
        """Return the command's one version of a file. The first worker to need it makes it."""
        snapshot = Path(self._snapshots + path)
        if snapshot.exists():
            return str(snapshot)
        if size > MAX_SNAPSHOT_FILE_BYTES or self._snapshot_bytes > MAX_SNAPSHOT_BYTES:
            return path
        self._snapshot_bytes += size + 4096
        snapshot.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(f"{self._snapshots}-{uuid.uuid4().hex}")
        try:
            shutil.copy2(path, draft)
            with suppress(FileExistsError):
                snapshot.hardlink_to(draft)
        finally:
            draft.unlink(missing_ok=True)
        return str(snapshot)


def take_inventory(folders: set[str]) -> Inventory:
    """List these folders on the driver, so that a node's runs can find the same names in them."""
    paths = [f"{folder}/{name}" for folder in folders for name in list_names(folder)]
    return {
        path: None if Path(path).is_dir() else found[0] for path in paths if (found := stamp(path))
    }


def _make_stand_in(target: Path, size: int, mode: int) -> None:
    descriptor = os.open(target, os.O_WRONLY | os.O_CREAT, stat.S_IMODE(mode))
    try:
        os.ftruncate(descriptor, size)
    finally:
        os.close(descriptor)
