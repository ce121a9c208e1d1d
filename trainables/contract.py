"""What the service asks of a model. Importing a model's entry here must stay cheap."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

from numpy.typing import NDArray

Value = bool | int | float | str
Columns = Mapping[str, Sequence[Any]]
Arrays = Mapping[str, NDArray[Any]]
Status = Literal["ok", "diverged", "failed"]

P = TypeVar("P")  # a model's parameters
D = TypeVar("D")  # a model's data
V = TypeVar("V")


def parameter(default: V, description: str, **constraints: Any) -> V:
    """A field of a parameters dataclass. The service hands the constraints to pydantic."""
    return field(default=default, metadata={"description": description, **constraints})


def public_values(parameters: Any) -> dict[str, Value]:
    """A parameters dataclass under the names that users see."""
    return {
        item.metadata.get("alias", item.name): getattr(parameters, item.name)
        for item in fields(parameters)
    }


def list_changes(parameters: Any, but: Sequence[str]) -> str:
    """The parameters that are not at their default, as "rank 40, gamma 1.0"."""
    values = {name: value for name, value in vars(parameters).items() if name not in but}
    return ", ".join(
        f"{name} {value}"
        for name, value in values.items()
        if value != getattr(type(parameters), name)
    )


@dataclass(frozen=True)
class DataInfo:
    hash: str
    kind: str  # shown beside every result: "synthetic speech", "generated scenes"
    path: str | None  # absolute; None for the model's built-in data

    @property
    def name(self) -> str:
        return Path(self.path).name if self.path else "built-in"


@dataclass(frozen=True)
class Run(Generic[P]):
    id: str
    parameters: P
    seed: int
    # These ask for more of a run, and never change the rest of its result.
    wants_curve: bool
    wants_weights: bool = False


@dataclass(frozen=True)
class Result:
    status: Status = "ok"
    metrics: Mapping[str, float] = field(default_factory=dict)
    curve: Columns | None = None  # one row a `step`
    items: Columns | None = None  # one row a test item
    weights: Arrays = field(default_factory=dict)
    error: str | None = None


@dataclass(frozen=True)
class Footprint:
    """What a run needs on a GPU."""

    stack_key: Hashable  # runs with equal keys can train as one stack
    run_bytes: int
    shared_bytes: int  # once a stack, such as the data


class Context:
    """A model's line to whatever runs it. This one trains on the CPU and remembers nothing."""

    # A PyTorch device, to train runs of one stack key as one stack. None: one by one, on a core.
    stack_device: str | None = None
    checkpoint_seconds: float = math.inf

    def load_checkpoint(self, run: Run[Any]) -> Arrays | None:
        return None

    def save_checkpoint(self, run: Run[Any], state: Arrays) -> None:
        """Hand over all that `load_checkpoint` must return for the run to go on unchanged."""

    def report_progress(self, run: Run[Any], share_done: float) -> None:
        """For runs long enough that the display would otherwise stand still."""


class Model(ABC, Generic[P, D]):
    name: ClassVar[str]
    # Part of every run's id: raise it with any change that can alter a result.
    version: ClassVar[int]
    # The libraries whose versions are stored with each run.
    libraries: ClassVar[tuple[str, ...]] = ("numpy",)
    # Whether to take GPUs where the user has not said.
    prefers_gpu: ClassVar[bool] = False
    has_weights: ClassVar[bool] = False
    # A frozen dataclass whose fields are made by `parameter`.
    parameters: type[P]

    @abstractmethod
    def load_data(self, path: Path | None) -> tuple[D, DataInfo]:
        """Read a prepared data set, or the built-in one."""

    @abstractmethod
    def describe(self, parameters: P, data: D) -> str:
        """Say which sizes a run will use; raise InputError if it cannot run on this data."""

    def caveat(self, parameters: P, data: DataInfo) -> str:
        """What a reader must know before trusting such a result."""
        return ""

    @abstractmethod
    def estimate_seconds(self, run: Run[P], data: D) -> float:
        """A rough cost on one core, for packing and for the time left."""

    @abstractmethod
    def footprint(self, run: Run[P], data: D) -> Footprint:
        """A generous estimate, for choosing a GPU's share and a stack's size."""

    @abstractmethod
    def train(self, runs: Sequence[Run[P]], data: D, context: Context) -> Iterator[Result]:
        """Yield one result a run, in order. No result may depend on the other runs."""
