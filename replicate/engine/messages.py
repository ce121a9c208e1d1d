"""What the driver sends the engine: a user's code, a job, and then batches of runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replicate.resources import Hardware, Request
from replicate.scheduling import Estimate
from trainables.contract import Model, Run
from trainables.events import Event
from trainables.own.code import Code

# None says that Tune has finished a batch, and stopped its workers.
Send = Callable[[list[Event] | Exception | None], None]


class EngineError(Exception):
    """Ray stopped, or had nothing to run on, before every run had an outcome."""


@dataclass(frozen=True)
class Job:
    code: Code | None
    model: Model[Any, Any]
    data_file: Path | None
    data_hash: str
    request: Request
    hardware: Hardware | None  # for a private Ray; a cluster is asked for its own
    checkpoint_sources: Sequence[str]  # the outbox, and then the store
    checkpoint_seconds: float


@dataclass(frozen=True)
class Batch:
    runs: Sequence[Run[Any]]
    estimates: Mapping[str, Estimate]
    checkpointed: set[str]
