"""Starts this project's child processes, and sees that none outlives its parent."""

import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

THREAD_POOLS = (
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)  # fmt: skip
# The child imports its module by name, so that what it pickles can be found by its parent.
ENTRY = "from trainables.processes import enter_child; enter_child()"
JANITOR = """exec 3<&0
(while read -r line; do groups=$line; done <&3
[ -n "$0" ] && marked=$(grep -lzxF -- "$0" /proc/[0-9]*/environ | cut -d/ -f3)
kill -KILL $groups $marked; rm -rf "$@") &"""


def start_child(
    module: str, environment: Mapping[str, str], folder: Path, output: int | None, **options: Any
) -> tuple["subprocess.Popen[bytes]", Connection]:
    """Call a module's `main(connection)` in a new interpreter, and return the other end.

    `output` is a descriptor for all that it prints. With None, it shares this process's terminal.
    """
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-Puc", ENTRY, module, str(theirs.fileno())],
            stdin=options.pop("stdin", None if output is None else subprocess.DEVNULL),
            stdout=output,
            stderr=output,
            pass_fds=[theirs.fileno()],
            env=environment,
            cwd=folder,
            **options,
        )
    return process, ours


def enter_child() -> None:
    module, descriptor = sys.argv[1], int(sys.argv[2])
    os.set_inheritable(descriptor, False)
    import_module(module).main(Connection(descriptor))
    os._exit(0)  # a user's model may have started threads that never end


class Janitor:
    """A shell that kills some process groups and removes some paths when this process ends.

    It waits for a pipe to close, so it also acts after SIGKILL.
    """

    def __init__(self, *paths: Path, mark: str = "") -> None:
        """Processes that have `mark`, as NAME=VALUE, in their environment are killed too."""
        theirs, self._pipe = os.pipe()
        command, quiet = ["/bin/sh", "-c", JANITOR, mark, *map(str, paths)], subprocess.DEVNULL
        subprocess.call(command, stdin=theirs, stdout=quiet, stderr=quiet, start_new_session=True)
        os.close(theirs)

    def watch(self, *groups: int) -> None:
        """Replace the groups to kill."""
        with suppress(OSError):
            os.write(self._pipe, " ".join(f"-{group}" for group in groups).encode() + b"\n")

    def dismiss(self) -> None:
        """Have it remove the paths now, and kill nothing."""
        self.watch()
        os.close(self._pipe)
