"""Turns a run's process into a command's program, and ends a fork as a script would end."""

import atexit
import gc
import io
import os
import runpy
import shutil
import signal
import sys
import threading
import traceback
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from trainables.own.locations import OUR_ROOT, is_users
from trainables.own.step_log import COMMAND_VARIABLE

PYTHONS = ("python", "python3")  # either means the one that runs this project


def find_program(name: str) -> str | None:
    """Look on PATH, and then beside this Python, whose environment may not be active."""
    return shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent)


def python_target(words: Sequence[str]) -> list[str]:
    """Return what follows `python`, if that is a script or -m MODULE, and else nothing."""
    rest = list(words[2:] if words[1:2] == ["-u"] else words[1:])
    if words[0] in PYTHONS and rest and (rest[0].endswith(".py") or (rest[0] == "-m" and rest[1:])):
        return rest
    return []


def become(words: list[str], may_fork: bool) -> NoReturn:
    """Turn this process into the program."""
    status = 1
    try:
        os.environ.update({COMMAND_VARIABLE: "1", "PYTHONUNBUFFERED": "1"})
        # Forked, a script finds its libraries loaded. That cannot be once CUDA has started.
        if (target := python_target(words)) and may_fork and sys.platform == "linux":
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
    sys.audit("subprocess.Popen", words[0], words, None, None)  # for the tracer
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execvp(find_program(words[0]) or words[0], words)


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
