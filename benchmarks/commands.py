"""Times whole commands, and watches the driver's processes while they run."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

REPLICATE = str(Path(sys.executable).with_name("replicate"))


@dataclass
class Measured:
    seconds: float
    peak_mib: float  # of the driver and its engine together
    printed: str


def drivers(process):
    """The command's own process, and the one that runs its workers."""
    with suppress(psutil.Error):
        return [process, *process.children()]
    return []


def measure(*command, cwd, env=None, watch=lambda process: None):
    with tempfile.TemporaryFile("w+") as log:
        began, peak = time.perf_counter(), 0
        child = subprocess.Popen(list(map(str, command)), cwd=cwd, env=env, stdout=log, stderr=log)
        process = psutil.Process(child.pid)
        while True:
            with suppress(psutil.Error):
                peak = max(peak, sum(own.memory_info().rss for own in drivers(process)))
                watch(process)
            with suppress(subprocess.TimeoutExpired):
                status = child.wait(timeout=0.05)
                break
        seconds = time.perf_counter() - began
        log.seek(0)
        printed = log.read()
    if status:
        sys.exit(f"{command} failed:\n{printed}")
    return Measured(seconds, peak / 2**20, printed)
