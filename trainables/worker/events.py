"""What travels from a worker to the driver."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from trainables.contract import Result


@dataclass(frozen=True)
class Outcome:
    """A result, and where and when it was computed."""

    run_id: str
    result: Result
    seconds: float = 0.0
    device: str = ""
    host: str = ""
    versions: str = "{}"
    finished_at: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass(frozen=True)
class Checkpoint:
    run_id: str
    content: bytes  # safetensors


@dataclass(frozen=True)
class Advance:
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


Event = Outcome | Checkpoint | Advance | Notice | Refusal
