"""Ends the processes of a session. As a program, it ends its own and removes a folder."""

import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

PATIENCE_SECONDS = 10


def clean_up(session: int, folder: Path) -> None:
    end_sessions({session})
    shutil.rmtree(folder, ignore_errors=True)


def end_sessions(sessions: set[int]) -> None:
    """Kill their processes at once, as neither Ray nor a worker holds anything worth saving."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while sessions and _kill_members(sessions) and time.monotonic() < deadline:
        time.sleep(0.005)


def end_descendants() -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()


def _kill_members(sessions: set[int]) -> bool:
    found = False
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            is_member = os.getsid(process.pid) in sessions and process.pid != os.getpid()
            if is_member and process.status() != psutil.STATUS_ZOMBIE:
                process.kill()
                found = True
    return found


if __name__ == "__main__":
    clean_up(os.getpid(), Path(sys.argv[1]))
