"""What the interpreter does when a script ends, for a forked process that leaves by `os._exit`."""

import atexit
import gc
import io
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any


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
