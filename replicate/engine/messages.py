"""What passes between the driver and the engine, which is the process that runs the workers.

The driver sends the `Code` of a user's class or None, a `Job`, and then a `Batch` at a time. The
engine answers each batch with `Progress` until every run has an outcome, and then with
`BatchFinished`. Around the start of a private Ray, it says `StartingRay` and `RayIsUp`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replicate.engine.hardware import Hardware
from replicate.engine.scheduling import Estimate
from replicate.options import RunOptions
from trainables.contract import Model, Run
from trainables.errors import InputError
from trainables.own.code import Code
from trainables.worker.events import Event


class EngineError(Exception):
    """The engine stopped, or had nothing to run on, before every run had an outcome."""


@dataclass(frozen=True)
class Subject:
    """What the engine needs of a source of runs."""

    model: Model[Any, Any]
    code: Code | None
    data_file: Path | None
    data_hash: str
    gpus: float | None = 0  # per trial; None has it chosen
    cpus: int = 1


@dataclass(frozen=True)
class Job:
    """What all batches of one command have in common."""

    subjects: Sequence[Subject]
    timeout: float | None
    options: RunOptions
    hardware: Hardware | None  # this machine's; a cluster is asked for its own
    store: str
    unsent: Path  # the outbox's folder, where a checkpoint may still be
    sources_kept: int = 1  # for how many a core keeps a worker, between batches
    # Ray takes over a batch on this machine's cores that has run for so long, and has so long left.
    seconds_before_tune: float = 0
    seconds_worth_tune: float = 0


@dataclass(frozen=True)
class Batch:
    """Runs of one source to compute, in this order."""

    runs: Sequence[Run[Any]]
    estimates: Mapping[str, Estimate]
    checkpointed: set[str]


@dataclass(frozen=True)
class Progress:
    """Events from the workers, or the engine's own notices."""

    events: list[Event]


class StartingRay:
    """A private Ray is about to start, which may hang."""


class RayIsUp:
    """It has started."""


class BatchFinished:
    """A batch is over, and Tune has stopped any workers that it had."""


@dataclass(frozen=True)
class Failure:
    """The engine cannot go on. The driver raises the error."""

    error: InputError | EngineError


Reply = StartingRay | RayIsUp | Progress | BatchFinished | Failure
Send = Callable[[Reply], None]
