"""Starts the real command line, and watches what it starts in turn."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import psutil

from replicate.executors.environment import engine_environment


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.25)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


class Driver:
    def __init__(self, process, temporary):
        self.process, self.temporary = process, temporary
        self.descendants = set()

    def watch(self):
        with suppress(psutil.Error):
            self.descendants.update(psutil.Process(self.process.pid).children(recursive=True))

    def living(self):
        return [process for process in self.descendants if is_alive(process)]

    def wait_until(self, condition):
        wait_until(lambda: self.watch() or condition())

    def finish(self):
        self.wait_until(lambda: self.process.poll() is not None)
        return self.process.returncode, self.process.stdout.read()

    def left_behind(self):
        return [*self.living(), *self.temporary.iterdir()]


@contextmanager
def start_grid(*arguments, keep_ray_variables=False):
    # Short, or the product would put Ray's sockets elsewhere.
    with tempfile.TemporaryDirectory(dir="/tmp") as temporary:
        # Whatever keeps Ray quiet around the tests must not hide that the product does so itself.
        environment = {k: v for k, v in os.environ.items() if keep_ray_variables or k[:4] != "RAY_"}
        with subprocess.Popen(
            [sys.executable, "-m", "replicate.grid", *map(str, arguments)],
            env=environment | {"TMPDIR": temporary},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                yield Driver(process, Path(temporary))
            finally:
                process.kill()


@contextmanager
def quiet_ray_environment():
    """For a Ray that a test starts itself: on loopback, and asking no cloud who it is."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        environment = engine_environment(os.environ, Path(folder), is_private=True)
        del environment["PYTHONPATH"]
        yield environment


def stored_ids():
    files = Path("results/_store/runs").glob("*.parquet")
    return [run_id for path in files for run_id in pd.read_parquet(path).run_id]
