"""Stand-ins for nvidia-smi and PyTorch, which fail with the words of the real ones.

FAKE_GPUS lists the state of each GPU of a machine: ok, exclusive, full, taken, old or unsupported.
"""

import os
import sys

NVIDIA_SMI = """
import os
for state in filter(None, os.environ.get("FAKE_GPUS", "").split(",")):
    print("Pretend 24GB, 535.1,", "Exclusive_Process" if state == "exclusive" else "Default")
"""
TORCH = """
import os
from types import SimpleNamespace

GIB = 2**30
ERRORS = {
    "old": "The NVIDIA driver on your system is too old (found version 12020).",
    "unsupported": "CUDA error: no kernel image is available for execution on the device",
    "taken": "CUDA error: CUDA-capable device(s) is/are busy or unavailable",
}

def state(index=0):
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return os.environ["FAKE_GPUS"].split(",")[int(visible.split(",")[index]) if visible else index]

class ones:
    def __init__(self, *shape, device):
        if error := ERRORS.get(state(int(device[-1]))):
            raise RuntimeError(error)
    __matmul__ = sum = item = lambda self, *other: self

version = SimpleNamespace(cuda="13.0")
save = manual_seed = get_rng_state = set_rng_state = lambda *arguments: None
cuda = SimpleNamespace(
    is_available=lambda: state() != "old",
    get_device_name=lambda index=0: "Pretend 24GB",
    mem_get_info=lambda index: (GIB // 2 if state(index) == "full" else 23 * GIB, 24 * GIB),
    get_device_properties=lambda index: SimpleNamespace(total_memory=24 * GIB),
    caps=(caps := []),
    set_per_process_memory_fraction=caps.append,
    empty_cache=lambda: None,
)
"""
# Says where it ran, and waits until runs have been seen in `places` places.
MODEL = """
import os, platform, time
from pathlib import Path

def train(seed, meeting, places):
    folder = Path("/proc/self/root", meeting)
    place = platform.node() + ":" + os.environ["CUDA_VISIBLE_DEVICES"]
    (folder / place).touch()
    while len(list(folder.iterdir())) < places:
        time.sleep(0.1)
    return {"place": place, "score": seed}
"""


def install(folder, states):
    """Return the variables that give a process these GPUs."""
    folder.mkdir(exist_ok=True)
    (folder / "torch.py").write_text(TORCH)
    (folder / "nvidia-smi").write_text(f"#!{sys.executable} -S{NVIDIA_SMI}")
    (folder / "nvidia-smi").chmod(0o755)
    return {
        "FAKE_GPUS": states,
        "PATH": f"{folder}:{os.environ['PATH']}",
        "PYTHONPATH": str(folder),
    }


def write_study(folder, seeds, places):
    # Nothing in a tracker's folder is an input.
    (meeting := folder / f"mlruns/{len(list(folder.glob('mlruns/*')))}").mkdir(parents=True)
    (folder / "where.py").write_text(MODEL)
    (folder / "where.toml").write_text(
        f'model = "where.py:train"\nseeds = {seeds}\n'
        f'[fixed]\nmeeting = "{str(meeting)[1:]}"\nplaces = {places}'
    )
    return meeting
