"""Ends the processes of an engine's session, and removes its folder."""

import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

PATIENCE_SECONDS = 10


def clean_up(session: int, folder: Path) -> None:
    """Kill the session's processes at once, as Ray holds nothing worth saving."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while _kill_members(session) and time.monotonic() < deadline:
        time.sleep(0.02)
    shutil.rmtree(folder, ignore_errors=True)


def end_descendants() -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.kill()


def _kill_members(session: int) -> bool:
    found = False
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            is_member = os.getsid(process.pid) == session and process.pid != os.getpid()
            if is_member and process.status() != psutil.STATUS_ZOMBIE:
                process.kill()
                found = True
    return found


if __name__ == "__main__":
    clean_up(os.getpid(), Path(sys.argv[1]))
