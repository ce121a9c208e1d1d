"""The messages between the driver, the workers and the runs' processes.

    driver ── Pack ──▶ worker ── Train ──▶ template process ── fork ──▶ a run's process
    driver ◀── Events ── worker ◀─────────────── Events ─────────────── a run's process

Each is one pickle on a `multiprocessing` connection. Under Tune, the engine passes the same packs
and events on. Every run of a pack gets exactly one `Outcome`, as its last event, unless the worker
dies or sends a `Failure`.
"""

import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from trainables.contract import Result, Run
from trainables.reads.inputs import Inputs
from trainables.reads.observer import Surroundings
from trainables.spec import ModelSpec
from trainables.worker.data import DataFiles


@dataclass(frozen=True)
class Task:
    """A model with its data, and how its runs are to be trained."""

    spec: ModelSpec
    model: bytes  # pickled, as a user's class can be read only once its code is in place
    data: DataFiles | None
    libraries: Sequence[str] = ()  # those that the model names
    cpus: int = 1
    gpu_fraction: float = 0
    checkpoint_seconds: float = float("inf")
    timeout: float | None = None
    surroundings: Surroundings = field(default_factory=Surroundings)
    # On a cluster, the driver's versions, which a node must have too.
    software: Mapping[str, str] | None = None
    is_attached: bool = False  # whether the run gets the terminal, as under `rerun`
    debugs: bool = False

    @property
    def is_isolated(self) -> bool:
        """Whether runs train in other processes than the worker's own."""
        return self.spec.kind != "shipped" or bool(self.timeout) or self.is_attached


@dataclass(frozen=True)
class TaskFile:
    """Fetches a task on the driver's machine."""

    path: Path

    def __call__(self) -> Task:
        task: Task = pickle.loads(self.path.read_bytes())
        return task


@dataclass(frozen=True)
class Pack:
    """Runs of one task, which a worker trains one after another or as one stack.

    Large parts are functions that fetch them, because Tune sends a pack back with every result.
    """

    number: int
    source: int  # the same in all packs of a task, so that a worker fetches that once
    task: Callable[[], Task]
    runs: bytes = field(repr=False)  # pickled, which spares Tune's deep copies
    checkpoints: Mapping[str, Callable[[], bytes]]
    report_seconds: float  # for how long the worker gathers events before it sends them


@dataclass(frozen=True)
class Train:
    """Tells a template process to train these runs in a new process."""

    model: bytes
    data: Path | None
    runs: Sequence[Run[Any]]
    checkpoints: Mapping[str, bytes]


@dataclass(frozen=True)
class Ready:
    """A template process has imported the model."""

    can_fork: bool


@dataclass(frozen=True)
class Exited:
    """The runs' process has ended."""

    status: int  # the signal's number, negated, if one ended it


@dataclass(frozen=True)
class Outcome:
    """A result, and how it came about."""

    run_id: str
    result: Result
    seconds: float = 0.0
    device: str = ""
    host: str = ""
    versions: str = "{}"
    finished_at: datetime = field(default_factory=lambda: datetime.now(UTC))

    # Only a run in a process of its own has these.
    log: str = ""
    inputs: Inputs | None = None
    # Its paths outside its folder, and whether other runs may read them, as they may a download.
    writes: Mapping[str, bool] = field(default_factory=dict)
    unkept: Sequence[str] = ()  # its files that `keep` left out
    timeout: float | None = None  # the limit that stopped it
    cpus: int = 1


@dataclass(frozen=True)
class RunFile:
    """A file that a run wrote in its folder. It arrives before the run's outcome."""

    run_id: str
    name: str
    content: bytes


@dataclass(frozen=True)
class Checkpoint:
    """A run's state, from which it can go on."""

    run_id: str
    content: bytes  # safetensors
    inputs: Inputs | None = None  # so far


@dataclass(frozen=True)
class Started:
    """A run, or a stack of them, begins to train. The worker keeps this to itself."""

    run_ids: Sequence[str]
    pid: int = field(default_factory=os.getpid)


@dataclass(frozen=True)
class Step:
    """A row of a run's curve, sent at once so that it outlives a crash. The worker keeps it."""

    run_id: str
    row: Mapping[str, float]


@dataclass(frozen=True)
class Underway:
    """These runs are still training, and have each taken this long."""

    run_ids: Sequence[str]
    seconds: float
    latest: dict[str, Any] = field(default_factory=dict)  # the step, and each metric's last value
    log: str = ""  # its end


@dataclass(frozen=True)
class Advance:
    """How much of a run is done."""

    run_id: str
    share_done: float


@dataclass(frozen=True)
class Notice:
    """A line for the user, shown once however many workers send it."""

    text: str


@dataclass(frozen=True)
class Failure:
    """The study cannot go on, as when a node has other software. The driver raises the error."""

    error: Exception


Event = Outcome | RunFile | Checkpoint | Started | Step | Underway | Advance | Notice | Failure
