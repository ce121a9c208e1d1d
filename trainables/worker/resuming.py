"""Saves and restores the files with which an interrupted function or command starts again."""

import json
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from trainables.contract import matches
from trainables.own.metric_files import form_of
from trainables.own.reading import ATTEMPTS
from trainables.worker.messages import FileSet, Resumption, RunFile, Task
from trainables.worker.run_folder import PARENT, Stamps, name_in_folder, send_file

LOG, STEPS = f"{ATTEMPTS}/log", f"{ATTEMPTS}/steps"  # what the run had printed and reported
# A change to these alone is no newer checkpoint.
LOG_SUFFIXES = (".log", ".out", ".err", ".yaml", ".csv", ".jsonl")
# A checkpoint may be several files, so the run must have written none for a moment.
SECONDS_OF_QUIET = (1.0, 0.05)  # at first, and for a run that never pauses for so long
SECONDS_OF_PATIENCE = 5
SECONDS_TO_DIE = 0.005  # a later write comes from a handler of the signal

Wanted = dict[str, tuple[str, tuple[int, ...]]]  # by their names in a set: paths and stamps


class Resumer:
    """One attempt of a run: the set that it started from, and those that it saves."""

    def __init__(
        self, run_id: str, task: Task, folder: Path, side: Path, earlier: Resumption | None
    ) -> None:
        """`side` is a folder of its own, which the run does not see."""
        self._run_id, self._task, self._folder, self._side = run_id, task, folder, side
        self._earlier = earlier
        self.sets: Sequence[FileSet] = earlier.sets if earlier else ()
        self.seconds_before = self.sets[0].seconds if self.sets else 0
        self.resumes = self.sets[0].resumes + 1 if self.sets else 0
        self.has_saved = False
        self._sent: dict[str, tuple[tuple[int, ...], str]] = {}  # each file's stamp and token
        self._restored: Stamps = {}
        self._open_before: set[str] = set()
        self._logs: set[str] = set()  # that the run keeps open
        self._waiting_since: float | None = None
        self.blocker: str | None = None  # the open file that the last try has waited for
        shutil.rmtree(side, ignore_errors=True)
        side.mkdir()

    def restore(self) -> tuple[bytes, list[dict[str, float]]]:
        """Put the files in place, and return the log and the steps of the earlier attempts."""
        assert self._earlier
        for name, token in self.sets[0].tokens.items():
            is_ours = name.startswith(f"{ATTEMPTS}/")
            target = (
                self._side / name if is_ours else self._folder / name.replace(f"{PARENT}/", "../")
            )
            target.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(source := self._earlier.files[token], Path):
                shutil.copyfile(source, target)
            else:
                with target.open("wb") as file:
                    file.writelines(fetch() for fetch in source)
            found = target.stat()
            self._restored[name] = found.st_mode, found.st_size, found.st_mtime_ns
            self._sent[name] = self._restored[name], token
            time.sleep(
                0 if is_ours else 0.005
            )  # a script may take the newest, so times must differ
        return (self._side / LOG).read_bytes(), json.loads((self._side / STEPS).read_bytes())

    def fallback(self) -> Resumption | None:
        """Return what to try after this attempt has failed, which is the set before its own."""
        earlier = self._earlier
        if not (earlier and earlier.sets) or self.has_saved:
            return None
        is_first_set = len(earlier.sets) == 1 and not earlier.is_fallback
        return (
            Resumption(earlier.sets[1:], earlier.files, True)
            if earlier.sets[1:] or is_first_set
            else None
        )

    def earlier_metric_files(self) -> dict[str, Path]:
        files = (path for path in self._side.glob(f"{ATTEMPTS}/*/**/*") if path.is_file())
        return {path.relative_to(self._side).as_posix(): path for path in files}

    def save(
        self,
        list_files: Callable[[], Stamps],
        pid: int | None,
        history: Callable[[], tuple[bytes, Sequence[Mapping[str, float]]]],
        seconds: float,
        is_urgent: bool,
    ) -> tuple[Iterator[RunFile], bool] | None:
        """Take a set if the files are at rest, or return None. `pid` is the run's, while it lives.

        Return the events that send what is new in `sets`, and whether that is more than logs.
        """
        files = self._wanted(list_files())
        if pid and not self._is_at_rest(files, pid, is_urgent):
            return None
        changed = {
            name: one for name, one in files.items() if self._sent.get(name, ((), ""))[0] != one[1]
        }
        is_newer = any(not self._is_log(name, path) for name, (path, _) in changed.items())
        if not (is_newer or (self.sets and changed and self._states(files))):
            return iter(()), False

        copies = {name: self._side / uuid.uuid4().hex for name in (*changed, LOG, STEPS)}
        is_whole = False
        with suppress(FileNotFoundError):
            for name, (path, _) in changed.items():
                shutil.copyfile(path, copies[name])
            is_whole = self._states(self._wanted(list_files())) == self._states(files)
        if not is_whole:  # the run wrote meanwhile
            for copy in copies.values():
                copy.unlink(missing_ok=True)
            return None
        log, steps = history()
        copies[LOG].write_bytes(log)
        copies[STEPS].write_text(json.dumps(steps))

        self._sent |= {
            name: (changed[name][1] if name in changed else (), copy.name)
            for name, copy in copies.items()
        }
        by_age = sorted(files, key=lambda name: files[name][1][2])
        names = [*self.earlier_metric_files(), *by_age, LOG, STEPS]
        new = FileSet({name: self._sent[name][1] for name in names}, seconds, self.resumes)
        self.sets = [new, *(self.sets[:1] if is_newer else self.sets[1:])]
        self.has_saved, self._waiting_since = self.has_saved or is_newer, None
        return self._send(list(copies.values())), is_newer

    def was_writing_at(self, moment: float, files: Stamps) -> bool:
        """Whether a run that a signal ended then may have left half a checkpoint."""
        return (
            -SECONDS_TO_DIE < moment - self._last_write(self._wanted(files)) < SECONDS_OF_QUIET[0]
        )

    def _send(self, copies: Sequence[Path]) -> Iterator[RunFile]:
        for copy in copies:
            about = RunFile(self._run_id, copy.name, b"", is_for_resuming=True)
            yield from send_file(about, copy, self._task.handover, may_move=True)
            copy.unlink(missing_ok=True)

    def _wanted(self, written: Stamps) -> Wanted:
        """Pick the named files, and apart from them those with metrics, which a curve needs."""
        command, wanted = self._task.spec.command, Wanted()
        for path, found in written.items():
            name = name_in_folder(path, self._folder)
            if matches(name, self._task.resume):
                wanted[name] = path, found
            has_metrics = command and (form_of(name) or matches(name, command.metrics_from))
            if has_metrics and self._restored.get(name) != found:
                wanted[f"{ATTEMPTS}/{self.resumes + 1}/{name}"] = path, found
        return wanted

    def _is_at_rest(self, files: Wanted, pid: int, is_urgent: bool) -> bool:
        now, open_now = time.time(), _open_for_writing(pid)
        self._logs |= set(filter(_looks_like_a_log, open_now & self._open_before))
        self._open_before, self._waiting_since = open_now, self._waiting_since or now
        in_use = [
            name
            for name, (path, _) in files.items()
            if path in open_now and not self._is_log(name, path)
        ]
        self.blocker = next(iter(in_use), None)
        patience = min(SECONDS_OF_PATIENCE, self._task.checkpoint_seconds)
        quiet = SECONDS_OF_QUIET[is_urgent or now - self._waiting_since > patience]
        return not in_use and now - self._last_write(files) >= quiet

    def _is_log(self, name: str, path: str) -> bool:
        if name.startswith(f"{ATTEMPTS}/"):
            return True
        if matches(name, (one for one in self._task.resume if one.endswith(LOG_SUFFIXES))):
            return False  # the study has named it for a checkpoint
        return name.endswith(LOG_SUFFIXES) or "tfevents" in name or path in self._logs

    def _states(self, files: Wanted) -> dict[str, tuple[int, ...]]:
        return {
            name: found for name, (path, found) in files.items() if not self._is_log(name, path)
        }

    def _last_write(self, files: Wanted) -> float:
        return max((found[2] for found in self._states(files).values()), default=0) / 1e9


def descendants(pid: int) -> list[psutil.Process]:
    """List a process and all that it has started."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    return []


def _open_for_writing(pid: int) -> set[str]:
    found = set()
    for process in descendants(pid):
        with suppress(psutil.Error):  # macOS gives no mode
            found |= {
                file.path for file in process.open_files() if getattr(file, "mode", "w") != "r"
            }
    return found


def _looks_like_a_log(path: str) -> bool:
    """Text that stays open is a log, and can be copied at any moment. A checkpoint cannot."""
    with suppress(OSError), open(path, "rb") as file:  # noqa: PTH123
        return b"\0" not in file.read(4096) and not path.endswith((".json", ".pt", ".ckpt", ".pth"))
    return False
