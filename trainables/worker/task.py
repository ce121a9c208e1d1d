"""What a worker is told once, and what it and its template process tell each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from trainables.contract import Run
from trainables.own.code import Code

if TYPE_CHECKING:
    from trainables.own.inputs import Inputs

THREAD_POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


@dataclass(frozen=True)
class Task:
    """A model, and how its runs are to be trained."""

    model: bytes  # pickled, as a user's class can be read only once its code is in place
    libraries: Sequence[str]
    code: Code | None = None  # None for a shipped model
    has_process_per_run: bool = False  # and otherwise per pack
    cpus: int = 1
    gpu_fraction: float = 0
    checkpoint_seconds: float = float("inf")
    timeout: float | None = None
    store: str = ""  # which is never an input
    data_inputs: "Inputs | None" = None  # what a class's `load_data` read
    checks_code: bool = False  # whether this node's copy of watched packages may differ
    is_attached: bool = False  # whether the run gets the terminal, as under `rerun`
    debugs: bool = False

    @property
    def is_isolated(self) -> bool:
        """Whether runs train in other processes. A shipped model needs that only to be stopped."""
        return bool(self.code or self.timeout)


@dataclass(frozen=True)
class Preload:
    """Import these libraries, which a run was slow to import for itself."""

    modules: Sequence[str]


@dataclass(frozen=True)
class Train:
    """Train these runs in a new process. Their parameters are plain values, by public name."""

    runs: Sequence[Run[Any]]
    checkpoints: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class Ready:
    """The template has imported the model, or the libraries to preload."""

    texts: Sequence[str]  # in the variables of the user's modules, where they may name files


@dataclass(frozen=True)
class Forked:
    """The runs train in this process, which leads a group of its own."""

    pid: int


@dataclass(frozen=True)
class Exited:
    """The runs' process has ended."""

    status: int  # the signal's number, negated, if one ended it
