"""What a run's process tells its worker, and a worker tells the driver."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from trainables.contract import Result

if TYPE_CHECKING:  # a run's process should load as little as it can
    from trainables.own.inputs import Inputs, Write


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
    inputs: "Inputs | None" = None
    writes: "Mapping[str, Write]" = field(default_factory=dict)  # outside its folder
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
    inputs: "Inputs | None" = None  # so far


@dataclass(frozen=True)
class Started:
    """A run, or a stack of them, begins to train. The worker keeps this to itself."""

    run_ids: Sequence[str]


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
class Refusal:
    """Why a node must not train for this driver."""

    text: str


Event = Outcome | RunFile | Checkpoint | Started | Step | Underway | Advance | Notice | Refusal
