"""Starts a command's program from a run's process, and ends a fork as a script would end."""

import atexit
import gc
import io
import os
import random
import re
import runpy
import select
import shutil
import signal
import sys
import threading
import traceback
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from trainables.own.locations import OUR_ROOT, is_users
from trainables.own.step_log import COMMAND_VARIABLE

PYTHONS = ("python", "python3")  # either means the one that runs this project
LINES_IN_ERROR = 20
SECONDS_BETWEEN_CHECKS = 0.2


class CommandError(Exception):
    """A command failed. The message says all that there is to say."""


@dataclass
class _Child:
    """The program's process."""

    pid: int
    status: int | None = None  # once it has ended

    def wait(self, options: int = 0) -> int | None:
        if self.status is None and (found := os.waitpid(self.pid, options))[0]:
            self.status = os.waitstatus_to_exitcode(found[1])
        return self.status


def python_target(words: Sequence[str]) -> list[str]:
    """Return what follows `python`, if that is a script or -m MODULE, and else nothing."""
    rest = list(words[2:] if words[1:2] == ["-u"] else words[1:])
    if words[0] in PYTHONS and rest and (rest[0].endswith(".py") or (rest[0] == "-m" and rest[1:])):
        return rest
    return []


def output_lines(words: list[str], on_gpu: bool) -> Generator[str, None, None]:
    """Run the program, and yield each line of its output and errors, which also go to the log."""
    pipes, state = {stream: os.pipe() for stream in (1, 2)}, random.getstate()
    if not (pid := os.fork()):
        random.setstate(state)  # which a fork seeds anew
        for stream, (ours, theirs) in pipes.items():
            os.dup2(theirs, stream)
            os.close(ours)
            os.close(theirs)
        _become(words, on_gpu)
    for _, theirs in pipes.values():
        os.close(theirs)

    last: dict[int, deque[str]] = {stream: deque(maxlen=LINES_IN_ERROR) for stream in pipes}
    child = _Child(pid)
    try:
        for stream, line in _lines({ours: stream for stream, (ours, _) in pipes.items()}, child):
            last[stream].append(line)
            yield line
        child.wait()
    finally:
        if child.status is None:
            os.kill(pid, signal.SIGKILL)
            child.wait()
    if status := child.status:
        how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        *earlier, last_words = last[2] or last[1] or ["it printed nothing"]
        raise CommandError("\n".join([*earlier, f"The command {how}: {last_words}"]))


def _lines(streams: dict[int, int], child: _Child) -> Iterator[tuple[int, str]]:
    """Read until the pipes close, or until the program has ended and left them to its children."""
    unread = dict.fromkeys(streams, b"")
    while unread:
        has_ended = child.wait(os.WNOHANG) is not None
        ready = select.select(list(unread), [], [], 0 if has_ended else SECONDS_BETWEEN_CHECKS)[0]
        for pipe in list(unread) if has_ended else ready:
            content = os.read(pipe, 2**20) if pipe in ready else b""  # all that a pipe can hold
            os.write(streams[pipe], content)
            *lines, unread[pipe] = re.split(rb"[\r\n]", unread[pipe] + content)
            if has_ended or not content:
                lines.append(unread.pop(pipe))
            yield from ((streams[pipe], line.decode(errors="replace")) for line in lines if line)


def _become(words: list[str], on_gpu: bool) -> NoReturn:
    """Turn this process into the program."""
    status = 1
    try:
        os.environ.update({COMMAND_VARIABLE: "1", "PYTHONUNBUFFERED": "1"})
        # Forked, a script finds its libraries loaded. That cannot be once CUDA has started.
        if (target := python_target(words)) and not on_gpu and sys.platform == "linux":
            status = _run_python(target)
        else:
            _execute([sys.executable, *words[1:]] if words[0] in PYTHONS else words)
    except BaseException as error:
        print(f"cannot start {words[0]}: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(status)


def _execute(words: list[str]) -> NoReturn:
    # Another Python must not find this one's libraries.
    entries = filter(is_users, os.environ["PYTHONPATH"].split(os.pathsep))
    os.environ["PYTHONPATH"] = os.pathsep.join(entries)
    sys.audit("subprocess.Popen", shutil.which(words[0]), words, None, None)  # for the tracer
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp(words[0], words)


def _run_python(target: list[str]) -> int:
    """Run a script or a module as the interpreter would, and return its exit status."""
    status = 0
    try:
        if target[0] == "-m":
            sys.argv = target[1:]
            runpy.run_module(target[1], run_name="__main__", alter_sys=True)
        else:
            script = Path(target[0]).resolve()
            sys.argv, sys.path[0] = target, str(script.parent)
            runpy.run_path(str(script), run_name="__main__")
    except SystemExit as stop:
        if not isinstance(stop.code, int | None):
            print(stop.code, file=sys.stderr)
        status = stop.code or 0 if isinstance(stop.code, int | None) else 1
    except BaseException as error:
        report, ours = traceback.TracebackException.from_exception(error), f"{OUR_ROOT}/trainables"
        report.stack[:] = [one for one in report.stack if not one.filename.startswith((ours, "<"))]
        print("".join(report.format()), end="", file=sys.stderr)
        status = 1
    finish_threads_and_exit_handlers()
    flush(open_files())
    return status


def finish_threads_and_exit_handlers() -> None:
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()


def open_files() -> list[Any]:
    """Find the files that may hold unwritten output, among the objects that are not frozen."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    return [item for item in gc.get_objects() if type(item) in kinds]


def flush(files: Iterable[Any]) -> None:
    for file in (sys.stdout, sys.stderr, *files):
        with suppress(Exception):
            file.flush()
