"""The messages between the driver, the workers and the runs' processes.

    driver ── Pack ──▶ worker ── Train ──▶ template process ── fork ──▶ a run's process
    driver ◀── Events ── worker ◀─────────────── Events ─────────────── a run's process

Each is one pickle on a `multiprocessing` connection. Under Tune, the engine passes the same packs
and events on. Every run of a pack gets exactly one `Outcome`, as its last event, unless the worker
dies or sends a `Failure`. A worker that is told to stop sends what it has, and then dies.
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
    watched: Sequence[str] | None = None  # the metrics that claims or a search use; None for all
    resume: Sequence[str] = ()  # patterns for the files with which an interrupted run starts again
    grace_seconds: float = 0  # from a run's SIGTERM to its SIGKILL
    handover: Path | None = None  # on the driver's machine, where large files go by their path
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
    checkpoints: Mapping[str, "Callable[[], bytes] | Resumption"]
    report_seconds: float  # for how long the worker gathers events before it sends them


@dataclass(frozen=True)
class Train:
    """Tells a template process to train these runs in a new process."""

    model: bytes
    data: Path | None
    runs: Sequence[Run[Any]]
    checkpoints: Mapping[str, bytes]
    # Of a function or command that is resumed. A function's has the rows of its curve so far.
    earlier_steps: Sequence[Mapping[str, float]] | None = None


@dataclass(frozen=True)
class Stop:
    """Down: tell the runs to stop. Up: SIGTERM has come, or all runs have stopped."""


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
    resumes: int = 0


@dataclass(frozen=True)
class RunFile:
    """A file that a run wrote in its folder. It arrives before the run's outcome."""

    run_id: str
    name: str
    content: bytes | Path  # a path is the driver's to remove
    is_for_resuming: bool = False  # and then `name` is a token of a `FileSet`
    offset: int = 0  # from a cluster's node, a large file comes in pieces
    is_last: bool = True


@dataclass(frozen=True)
class FileSet:
    """The files with which a run can start again, as they were at one moment."""

    tokens: Mapping[str, str]  # under which each is stored, by its path in the run's folder
    seconds: float  # that the run had trained
    resumes: int  # how often it had been resumed


@dataclass(frozen=True)
class Saved:
    """A run can now be resumed from these sets, the newest first. Their files have been sent."""

    run_id: str
    sets: Sequence[FileSet]
    inputs: Inputs  # so far
    is_newer: bool  # whether more than its logs have changed


@dataclass(frozen=True)
class Resumption:
    """The sets that a run may start from, and their files by token: as paths, or in pieces."""

    sets: Sequence[FileSet]
    files: Mapping[str, Path | Sequence[Callable[[], bytes]]]
    is_fallback: bool = False  # whether a newer set has failed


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
    device: str = ""
    pid: int = field(default_factory=os.getpid)


@dataclass(frozen=True)
class Step:
    """Values of a run's curve, sent at once so that they outlive a crash. The worker keeps them."""

    run_id: str
    row: Mapping[str, float]


@dataclass(frozen=True)
class Underway:
    """These runs are still training, and have each taken this long."""

    run_ids: Sequence[str]
    seconds: float
    latest: dict[str, Any] = field(default_factory=dict)  # the step, and each metric's last value
    log: str = ""  # its end
    curves: Mapping[str, Sequence[tuple[float, float]]] = field(default_factory=dict)  # some points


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


Event = (
    Outcome
    | RunFile
    | Checkpoint
    | Saved
    | Started
    | Step
    | Underway
    | Advance
    | Notice
    | Failure
    | Stop
)
