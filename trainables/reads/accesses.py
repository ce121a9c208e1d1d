"""Decides on each access of a run: what is supplied, hidden or refused, and what is an input."""

import errno
import filecmp
import os
import re
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from trainables.hashing import Stamp, stamp
from trainables.own.locations import OUR_ROOT, is_users, is_within
from trainables.reads import fingerprints as kinds
from trainables.reads import tracing as access
from trainables.reads.fingerprints import ABSENT, describe_listing, fingerprint, list_names
from trainables.reads.inputs import (
    Hashes,
    Inputs,
    Read,
    code_inputs,
    file_inputs,
    variables_in_script,
)
from trainables.reads.outside_files import Author, author_of, note_author, note_end
from trainables.reads.project_view import OWN, SHARED, STAND_IN, ProjectView

WRITING = (access.CREATE, access.APPEND, access.UPDATE, access.MKDIR, access.REMOVE)
NOTES = (
    access.VARIABLE,
    access.VARIABLES,
    access.CODE,
    access.CONNECT,
    access.DETACH,
    access.TOLD_TO_STOP,
)
LEVELS = {access.READ: SHARED, access.EXECUTE: SHARED, access.APPEND: OWN, access.UPDATE: OWN}
OWN_FOLDER = "Use a relative path, which leads into the run's own folder."
MET = (
    "The run read {}, which another run wrote, so its result may be partly that run's. "
    + OWN_FOLDER
)

# Compiled kernels, fonts, credentials, experiment trackers and shared memory decide no result.
NO_INPUT_FOLDERS = re.compile(
    r"/(\.git|\.nv|\.triton|torch_extensions|\.aws|\.ssh|\.?fontconfig|\.fonts|\.matplotlib|mlruns|"
    r"\.(cache|config)/(matplotlib|git|pip|wandb|wordlearn-replicate)|wandb/(run-|latest)[^/]*|"
    r"hsperfdata_[^/]*|shm/joblib_[^/]*)/"
)
NO_INPUT_NAMES = re.compile(
    r"\.git|\.netrc|\.gitconfig|token|mlruns|mlflow\.db.*|.*-shm|(sem\.|psm_|pym-|nccl-|__KMP).*|"
    r"torch_\d+_\d+_\d+|cuda\.shm.*|joblib_memmapping.*|hsperfdata_.*"
)
# Libraries fill these folders with downloads, and keep them up to date themselves.
DOWNLOADS = re.compile(r"/(huggingface|torch/hub|\.keras|scikit_learn_data|tensorflow_datasets)/")
SECONDS_OF_A_DOWNLOAD = 5  # from a connection to its file, and from that file to its unpacking
MAX_READS_IN_A_NOTE = 200


@dataclass
class Findings:
    """What observing a run has shown."""

    inputs: Inputs
    writes: dict[str, bool]  # its paths outside its folder, and whether other runs may read them
    faults: list[str]  # why its result must not be stored
    remarks: list[str]  # worth a warning, and perhaps the cause if the run has failed
    causes: list[str]  # only the latter


@dataclass
class _Run:
    """What the import, or one run, has done so far. Paths are those of the originals."""

    author: Author
    reads: dict[str, Read] = field(default_factory=dict)
    others: dict[str, str] = field(default_factory=dict)  # the fingerprints of what is no file
    variables: set[tuple[str, str]] = field(default_factory=set)
    repeats: set[tuple[str, str]] = field(default_factory=set)  # accesses that need no answer
    links: set[str] = field(default_factory=set)  # that it made in its own folder
    own: set[str] = field(default_factory=set)  # the project's paths that it has written anew
    written: dict[str, bool] = field(default_factory=dict)  # outside; True for a download
    mixed: set[str] = field(default_factory=set)  # other runs' files that it has added to
    updated: set[str] = field(default_factory=set)  # outside inputs that it could change
    faults: dict[str, None] = field(default_factory=dict)
    causes: dict[str, None] = field(default_factory=dict)
    remarks: dict[str, None] = field(default_factory=dict)
    has_detached: bool = False  # whether a process may have left its group
    told: set[int] = field(default_factory=set)  # the processes that have handled a SIGTERM
    has_git: bool = False
    last_download: str = ""
    download_time: float = 0


class Accesses:
    """Answers the accesses of one process tree: first those of the import, and then of each run.

    A path is in the run's copy of the project, elsewhere in `scratch`, in the data, in a library,
    or outside. `handle` is called before the access happens, so it sees what the run will find.
    """

    def __init__(
        self, view: ProjectView, root: str, project: str, scratch: str, author: Author
    ) -> None:
        self._view, self._root, self._project, self._scratch = view, root, project, scratch
        self._import = self.run = _Run(author)
        self._import_inputs = Inputs({"library:python": kinds.library_release("python")})
        self._hashes: Hashes = {}
        # Resolving a path looks at each folder on the way to it.
        ends = map(Path, (project, scratch, sys.executable, os.__file__, str(OUR_ROOT)))
        self._on_the_way = {str(folder) for end in ends for folder in (end, *end.parents)}
        self._data, self._counts = "", True
        self.kernel_observes = False

    def begin_run(self, run_id: str, data_folder: str) -> None:
        first, self._data = self._import, data_folder
        self._view.forget_run()
        self.run = _Run(
            replace(first.author, run=run_id),
            links=set(first.links),
            own=set(first.own),
            has_git=first.has_git,
            reads={path: first.reads[path] for path in first.updated},
            updated=set(first.updated),
            faults=dict(first.faults),
            remarks=dict(first.remarks),
        )

    def handle(self, kind: str, *names: str, thread: int = 0) -> int:
        """Return the number of the error with which the access fails, or 0 to let it happen."""
        try:
            if kind in NOTES:
                self._note(kind, *names)
                return 0
            self._counts = True
            if kind == access.RENAME:
                return self._rename(*(self._resolve(name, follows_last=False) for name in names))
            if kind == access.LINK:  # by which the file can then be changed
                source, target = map(self._resolve, names)
                return self._on_path(access.UPDATE, source) or self._on_path(access.CREATE, target)
            if kind == access.SYMLINK:
                self.run.links.add(link := self._resolve(names[1], follows_last=False))
                self.run.repeats.clear()
                return self._on_path(access.MKDIR, link)
            if (kind, names[0]) in self.run.repeats:
                return 0
            if kind == access.EXECUTE:
                self.run.has_detached = True
                self.run.has_git |= names[0].endswith("/git")
            if not (kind in WRITING or names[0].startswith(self._scratch) or is_users(names[0])):
                return 0
            # git reads every file to say which commit this is, and no result depends on that.
            self._counts = not (self.run.has_git and _program_of(thread) == "git")
            path = self._resolve(names[0], follows_last=kind != access.REMOVE)
            error = self._on_path(kind, path)
            if self._counts and not (error or kind in WRITING or path in self.run.written):
                self.run.repeats.add((kind, names[0]))
            return error
        except Exception as error:
            self.fail(f"The run's reads could not be recorded: {error}.")
            return errno.EIO

    def is_supplied(self, path: str) -> bool:
        """Whether a file in the run's folder is the project's, and as it was supplied."""
        return self._view.is_supplied(path.removeprefix(self._root))

    def fail(self, reason: str) -> None:
        self.run.faults[reason] = None

    def inputs_so_far(self) -> Inputs:
        run = self.run
        reads = {path: read for path, read in run.reads.copy().items() if path not in run.own}
        for path in reads.keys() & run.written.keys():
            read = reads.pop(path)
            if read.kind != kinds.FOUND and (now := stamp(path)) and now[0]:  # it read its own
                reads[path] = Read(kinds.CACHED, path, now, path)
        others = run.others | {
            f"{kind}:{name}": fingerprint(kind, name) for kind, name in run.variables
        }
        return self._import_inputs | file_inputs(reads, self._hashes) | Inputs(others)

    def end(self, has_finished: bool) -> Findings:
        """Sum up the import or a run, and take the supplied files out of its folder."""
        run = self.run
        self._check_changed_inputs()
        for path, is_download in run.written.items():
            if not is_download:
                note_end(path, run.author, has_finished)
        inputs = self.inputs_so_far()
        if run is self._import:
            self._import_inputs = inputs
        self._view.withdraw(is_import=run is self._import)
        run.repeats.clear()
        shared = dict.fromkeys(self._import.written, True)
        writes = {path: is_open for path, is_open in (shared | run.written).items() if stamp(path)}
        return Findings(inputs, writes, list(run.faults), list(run.remarks), list(run.causes))

    def _note(self, kind: str, name: str = "") -> None:
        run = self.run
        if kind == access.CODE:
            run.others |= code_inputs(name)
        elif kind == access.TOLD_TO_STOP:
            run.told.add(int(name))
        elif kind == access.DETACH:
            run.has_detached = True
        elif kind == access.CONNECT:
            if name and not re.match(r"(::ffff:)?127\.|::1?$|0\.0\.0\.0|localhost", name):
                run.download_time = time.time()
        elif not kinds.PASSING_VARIABLES.fullmatch(name):
            run.variables.add((kind, name))

    def _resolve(self, given: str, follows_last: bool = True) -> str:
        """Follow `..` and the run's own links, as the kernel is about to."""
        if not (self.run.links or "/.." in given):
            is_normal = not ("/." in given or "//" in given or given.endswith("/"))
            return given if is_normal else "/" + os.path.normpath(given).lstrip("/")
        path, parts, hops = "", given.split("/")[::-1], 0
        while parts:
            if (part := parts.pop()) == "..":
                if path.startswith(f"{self._root}/") and self.kernel_observes:
                    self._view.supply(path.removeprefix(self._root), STAND_IN)
                is_outside = not is_within(path, self._scratch)
                path = (os.path.realpath(path or "/") if is_outside else path).rpartition("/")[0]
            elif part not in ("", "."):
                step = f"{path}/{part}"
                is_link = step in self.run.links and (follows_last or any(parts))
                if is_link and hops < 40 and Path(step).is_symlink():
                    target, hops = os.readlink(step), hops + 1  # noqa: PTH115
                    parts += target.split("/")[::-1]
                    path = "" if target.startswith("/") else path
                else:
                    path = step
        return path or "/"

    def _on_path(self, kind: str, path: str) -> int:
        error = 0
        if path.startswith(f"{self._root}/"):
            error = self._in_project(kind, path.removeprefix(self._root))
        elif self._data and is_within(path, self._data):
            is_sqlites = path.endswith(("-shm", "-wal"))  # which it needs even to read
            is_change = kind in WRITING and not (kind == access.MKDIR and Path(path).exists())
            if is_change and not is_sqlites:
                self.run.causes["The data is read-only, as other runs read it too."] = None
                return errno.EACCES
            return 0
        elif is_within(path, self._scratch) or not _may_be_input(path):
            return 0
        else:
            error = self._outside(kind, path)
        if kind in (access.READ, access.EXECUTE) and not error:
            for name in variables_in_script(path, kind == access.EXECUTE):
                self._note(access.VARIABLE, name)
        return error

    def _in_project(self, kind: str, path: str) -> int:
        view, run = self._view, self.run
        if view.is_hidden(path):
            return 0
        if not self.kernel_observes:
            return self._in_project_unobserved(kind, path)
        try:
            if kind == access.LIST:
                names = view.supply_listing(path)
                if path not in run.own:
                    self._note_listing(path, self._relative(path), names)
                return 0
            if kind == access.REMOVE:
                view.supply_listing(path)
            is_projects = view.supply(path, LEVELS.get(kind, STAND_IN))
        except (FileNotFoundError, PermissionError) as error:
            if error.filename != path:
                raise
            if isinstance(error, FileNotFoundError):
                self.fail(
                    f"{path} is not on this node. List it under `include`, so that it travels."
                )
            return error.errno or errno.EIO
        if kind == access.CREATE:
            view.discard(path)
        if kind in (access.CREATE, access.REMOVE, access.MKDIR):
            was_read = path in run.reads and _has_content(run.reads[path])
            if not (was_read or (kind == access.MKDIR and stamp(self._root + path))):
                run.own.add(path)
        elif is_projects and kind != access.APPEND and path not in run.own and _may_be_input(path):
            self._note_read(kind, path, view.source(path), self._relative(path))
        return 0

    def _in_project_unobserved(self, kind: str, path: str) -> int:
        """Supply only modules. Compiled code would read a stand-in for any other file unseen."""
        if path.endswith(".py") and kind in (access.LOOK, access.READ):
            if self._view.supply(path, OWN):
                self._note_read(access.READ, path, self._view.source(path), self._relative(path))
        elif kind in (access.LOOK, access.READ) and stamp(path) and not stamp(self._root + path):
            self.run.remarks[f"A run looked for {path}. List it under `include`."] = None
        return 0

    def _outside(self, kind: str, path: str) -> int:
        run, is_download = self.run, _is_for_downloads(path.rpartition("/")[0])
        if kind == access.LIST:
            if not (is_download or path in run.written):
                self._note_listing(path, path, list_names(path) if Path(path).is_dir() else None)
            return 0
        if kind in (access.MKDIR, access.REMOVE):
            if kind == access.MKDIR and not stamp(path):
                run.written[path] = True
            return 0
        if is_download:
            if kind == access.READ and stamp(path) and Path(path).is_file():
                run.reads.setdefault(path, Read(kinds.CACHED, path, stamp(path), path))
            elif kind in WRITING:
                run.written[path] = True
            return 0

        author = author_of(path) if (before := stamp(path)) and before[0] else None
        is_ours = path in run.written or path in self._import.written
        is_foreign = author and not is_ours and author.hides_from(run.author)
        if author and is_ours and not (author.is_same_run(run.author) or not author.run):
            is_foreign = True  # another run has written it meanwhile
        is_reading = kind in (access.READ, access.EXECUTE, access.UPDATE)
        if is_foreign and not is_ours and kind in (access.LOOK, access.READ, access.EXECUTE):
            run.remarks[
                f"{path} is hidden from runs, as another run or older code wrote it. If it suits "
                "every run, as a download does, `touch` it."
            ] = None
            return errno.ENOENT
        if is_reading and (is_foreign or path in run.mixed):
            self.fail(MET.format(path))
        if kind == access.APPEND and is_foreign:
            run.mixed.add(path)
        elif kind == access.CREATE:
            run.mixed.discard(path)

        if kind != access.CREATE and kind != access.APPEND:
            self._note_read(kind, path, path, path, before)
        if (
            kind in WRITING
            and path in run.reads
            and _has_content(run.reads[path])
            and not (is_ours or author)
        ):
            run.updated.add(path)  # the user's own file, which only its end state can show changed
        elif kind in WRITING:
            self._note_write(path)
        return 0

    def _note_read(
        self, kind: str, path: str, source: str, name: str, before: Stamp = None
    ) -> None:
        if path in self._on_the_way or not self._counts:
            return
        of_input = kinds.FOUND if kind == access.LOOK else kinds.FILE
        if path.endswith(".py"):  # Python may only look at it, and read its compiled form
            of_input = kinds.MODULE
        known = self.run.reads.get(path)
        if not known or (known.kind == kinds.FOUND and of_input != kinds.FOUND):
            before = before or stamp(source)
            if before is None and (size := self._view.size_elsewhere(path)) is not None:
                self.run.others[f"{kinds.FOUND}:{name}"] = f"{size} bytes"
            else:
                self.run.reads[path] = Read(of_input, source, before, name)

    def _note_listing(self, path: str, name: str, names: list[str] | None) -> None:
        if self._counts and _may_be_input(path):
            state = ABSENT if names is None else describe_listing(names)
            self.run.others.setdefault(f"{kinds.LISTING}:{name}", state)

    def _note_write(self, path: str) -> None:
        run = self.run
        last = stamp(run.last_download)
        since = time.time() - max(run.download_time, last[1] / 1e9 if last else 0)
        if run.written.get(path) or (path not in run.written and since < SECONDS_OF_A_DOWNLOAD):
            run.written[path], run.last_download = True, path
            note_author(path, None)
            return
        run.written[path] = False
        run.repeats.clear()
        reads = {**self._import.reads, **run.reads}
        opened = [
            one for one, read in reads.items() if _has_content(read) and one not in run.written
        ]
        stamps = {one: stamp(one) for one in opened[:MAX_READS_IN_A_NOTE]}
        note_author(path, replace(run.author, reads=stamps))

    def _rename(self, source: str, target: str) -> int:
        run = self.run
        if source.startswith(f"{self._root}/") and self.kernel_observes:
            self._view.supply_tree(source.removeprefix(self._root))
        is_new = source in run.written or source.removeprefix(self._root) in run.own
        if error := (0 if is_new else self._on_path(access.READ, source)) or self._on_path(
            access.REMOVE, source
        ):
            return error
        if source in run.links:
            run.links.add(target)
        for path in [one for one in run.written if is_within(one, source)]:
            if run.written[path]:  # a download stays one
                run.written[target + path.removeprefix(source)] = True
            elif path != source:
                self._on_path(access.CREATE, target + path.removeprefix(source))
        run.repeats.clear()
        return self._on_path(access.CREATE, target)

    def _check_changed_inputs(self) -> None:
        """Fail a run that has read a file which it did not make, and then changed it."""
        run = self.run
        for path, read in list(run.reads.items()):
            if path in run.updated and not read.is_unchanged():
                self._note_write(path)
                self.fail(f"The run read {path} and changed it for other runs. {OWN_FOLDER}")
            elif read.name[0] == "." and _has_content(read) and self._view.was_changed(path):
                copy = Path(self._root + path)
                if copy.is_file() and not filecmp.cmp(copy, read.source, shallow=False):
                    self.fail(
                        f"The run read {path} and then rewrote it, as with a checkpoint that was "
                        "left in the project. Remove the file, or list it under `include` if every "
                        "run should start from it."
                    )
            elif not read.before and path in run.written and not (stamp(path) or [0])[0]:
                del run.written[path]  # it came and went, as SQLite's log does

    def _relative(self, path: str) -> str:
        if path.startswith(f"{self._project}/"):
            return f"./{path.removeprefix(f'{self._project}/')}"
        return f"./{os.path.relpath(path or '/', self._project)}"


def _may_be_input(path: str) -> bool:
    folder, _, name = path.rpartition("/")
    return is_users(path) and not (_holds_no_input(folder) or NO_INPUT_NAMES.fullmatch(name))


@lru_cache(maxsize=2**12)
def _holds_no_input(folder: str) -> bool:
    return bool(NO_INPUT_FOLDERS.search(f"{folder}/"))


@lru_cache(maxsize=2**12)
def _is_for_downloads(folder: str) -> bool:
    return bool(DOWNLOADS.search(f"{folder}/"))


def _has_content(read: Read) -> bool:
    return bool(read.before and read.before[0]) and read.kind != kinds.FOUND


def _program_of(thread: int) -> str:
    with suppress(OSError):
        return Path(f"/proc/{thread}/comm").read_text().strip()
    return ""
