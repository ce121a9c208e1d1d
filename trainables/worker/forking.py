"""Decides by the state of this process whether a fork of it would work, and be on its own."""

import ctypes
import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

GPU_DEVICES = ("/dev/nvidia", "/dev/dxg", "/dev/kfd")
# Libraries that start their threads anew in a child. Any other thread would be waited for in vain.
RESTART_THEIR_THREADS = ("libarrow", "libopenblas", "libscipy_openblas", "libjemalloc")
STACK_BYTES = 2**16
SECONDS_TO_REST = 0.5


def can_fork() -> bool:
    if sys.platform != "linux":
        return False
    mappings = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines()]
    # A semaphore, such as tqdm's lock, is the same again after each run that ends in order.
    shares_memory = any(one[1] == "rw-s" and "/dev/shm/sem." not in one[-1] for one in mappings)
    files = [os.path.realpath(file) for file in Path("/proc/self/fd").iterdir()]
    # numba ends a child whose parent has used OpenMP, even with a single thread.
    numba = sys.modules.get("numba.np.ufunc.parallel")
    return not (
        shares_memory
        or any(file.startswith(GPU_DEVICES) for file in files)
        or sys.modules["multiprocessing"].active_children()
        or getattr(numba, "_is_initialized", False)
        or any(not _is_restarted(thread, mappings) for thread in _other_threads())
    )


def _other_threads() -> set[int]:
    """Leave out tqdm's monitor, which only redraws bars."""
    harmless = {one.native_id for one in threading.enumerate() if type(one).__name__ == "TMonitor"}
    return {int(task.name) for task in Path("/proc/self/task").iterdir()} - {os.getpid(), *harmless}


def _is_restarted(thread: int, mappings: list[list[str]]) -> bool:
    """Tell whose a waiting thread is, by the code addresses on its stack."""
    if thread in {one.native_id for one in threading.enumerate()}:
        return False
    bounds = [one[0].partition("-") for one in mappings]
    spans = [
        (int(start, 16), int(end, 16), one[1], one[-1])
        for (start, _, end), one in zip(bounds, mappings, strict=True)
    ]
    with suppress(OSError, ValueError, IndexError, StopIteration):
        top = int(_await_rest(thread).split()[-2], 16)
        size = min(next(end for start, end, _, _ in spans if start <= top < end) - top, STACK_BYTES)
        words = memoryview(ctypes.string_at(top, size - size % 8)).cast("Q")
        code = [
            (start, end)
            for start, end, mode, file in spans
            if "x" in mode and Path(file).name.startswith(RESTART_THEIR_THREADS)
        ]
        return any(start <= word < end for word in words for start, end in code)
    return False


def _await_rest(thread: int) -> str:
    """Return the call in which a thread waits. After its work, it may spin for a moment."""
    file, deadline = Path(f"/proc/self/task/{thread}/syscall"), time.monotonic() + SECONDS_TO_REST
    while (call := file.read_text()).startswith("running") and time.monotonic() < deadline:
        time.sleep(0.01)
    return call
