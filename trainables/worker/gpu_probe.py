"""Which of a machine's GPUs PyTorch can compute on, and what is wrong with the others.

The computing happens in a process of its own, which takes CUDA's memory along when it ends.
"""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from trainables.errors import last_line
from trainables.worker.gpu import CONTEXT_BYTES

MIN_FREE_BYTES = 2 * CONTEXT_BYTES
FREE_SHARE_OF_A_BUSY_GPU = 0.25
SECONDS_TO_ANSWER = 300  # PyTorch's first import from a shared disk can take minutes
BUSY = "is busy. Wait for the programs that nvidia-smi lists on it, or end them"
OLDER_BUILD = "a PyTorch built for an older CUDA, such as 12.6"


@dataclass(frozen=True)
class Card:
    """A physical GPU that this process may use."""

    id: str  # as CUDA_VISIBLE_DEVICES and Ray call it
    name: str
    free_bytes: int = 0
    total_bytes: int = 0
    takes_one_process: bool = False  # as in exclusive-process mode
    problem: str = ""

    def __str__(self) -> str:
        return f"GPU {self.id} ({self.name}) {self.problem}"


def probe() -> list[Card]:
    """Compute on every GPU. A machine without a physical one has an empty list."""
    visible = visible_ids()
    try:
        listed = [] if visible == [] else _ask_the_driver()
    except subprocess.TimeoutExpired:
        return [Card("0", "NVIDIA", problem="has a driver that hangs, as nvidia-smi does")]
    if not listed:
        return []
    ids = visible or [str(index) for index in range(len(listed))]
    command = [sys.executable, "-Pm", __spec__.name, listed[0][1], *ids]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=SECONDS_TO_ANSWER, check=True
        )
        cards = [Card(**card) for card in json.loads(last_line(done.stdout))]
    except subprocess.TimeoutExpired:
        cards = [Card(one, "", problem="does not answer PyTorch") for one in ids]
    except subprocess.CalledProcessError as error:
        cause = last_line(error.stderr) or f"it ends with status {error.returncode}"
        cards = [Card(one, "", problem=f"cannot be used by PyTorch: {cause}") for one in ids]
    exclusive = {str(index) for index, row in enumerate(listed) if row[2].startswith("Exclusive")}
    # An id that is a UUID says nothing of its place in the list.
    return [
        replace(
            card,
            name=card.name or listed[0][0],
            takes_one_process=card.id in exclusive if card.id.isdigit() else bool(exclusive),
        )
        for card in cards
    ]


def visible_ids() -> list[str] | None:
    """List the GPUs to which this process is confined, or return None if it is not."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return None
    return [one for one in visible.split(",") if one not in ("", "-1", "NoDevFiles")]


def without_busy(cards: list[Card]) -> list[Card]:
    """Mark the GPUs that are full, or so much fuller than others that they would cramp the plan."""

    def has_room(card: Card) -> bool:
        return card.free_bytes > FREE_SHARE_OF_A_BUSY_GPU * card.total_bytes

    is_any_roomy, marked = any(map(has_room, cards)), []
    for card in cards:
        is_busy = card.free_bytes < MIN_FREE_BYTES or (is_any_roomy and not has_room(card))
        marked.append(replace(card, problem=card.problem or (BUSY if is_busy else "")))
    return marked


def _ask_the_driver() -> list[list[str]]:
    """List each GPU's name, driver version and compute mode."""
    if shutil.which("nvidia-smi"):
        query = [
            "nvidia-smi",
            "--query-gpu=name,driver_version,compute_mode",
            "--format=csv,noheader",
        ]
        done = subprocess.run(
            query, capture_output=True, text=True, timeout=SECONDS_TO_ANSWER, check=False
        )
        if not done.returncode:
            return [
                line.rsplit(", ", 2) for line in done.stdout.splitlines() if line.count(", ") > 1
            ]
    # A container may have the devices without the tools.
    return [["NVIDIA", "unknown", ""] for _ in Path("/dev").glob("nvidia[0-9]*")]


def _compute_on_each(driver: str, ids: list[str]) -> list[Card]:
    import torch

    cards = []
    for index, one in enumerate(ids):
        name = ""
        try:
            name = torch.cuda.get_device_name(index)
            ones = torch.ones(8, 8, device=f"cuda:{index}")
            (ones @ ones).sum().item()
            cards.append(Card(one, name, *torch.cuda.mem_get_info(index)))
        except Exception as error:
            cards.append(Card(one, name, problem=_explain(str(error), driver, torch.version.cuda)))
    return cards


def _explain(error: str, driver: str, cuda: str | None) -> str:
    if cuda is None:
        return "cannot be used, as this PyTorch is built without CUDA. Install a build with it"
    if "too old" in error or "insufficient" in error:
        advice = f"Update it, or install {OLDER_BUILD}"
        return f"has driver {driver}, too old for PyTorch's CUDA {cuda}. {advice}"
    if "no kernel image" in error or "ARCH_MISMATCH" in error:
        return f"is not supported by this PyTorch, built for CUDA {cuda}. Install {OLDER_BUILD}"
    if any(sign in error for sign in ("busy or unavailable", "out of memory", "ALLOC_FAILED")):
        return BUSY
    return f"cannot be used by PyTorch: {error.strip().partition(chr(10))[0].rstrip('.')}"


if __name__ == "__main__":
    print(json.dumps([asdict(card) for card in _compute_on_each(sys.argv[1], sys.argv[2:])]))
