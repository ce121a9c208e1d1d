"""What the service asks of a model. Importing a model's entry here must stay cheap."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

Value = bool | int | float | str
Columns = Mapping[str, Sequence[Any]]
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


@dataclass(frozen=True)
class DataInfo:
    hash: str
    kind: str  # shown beside every result: "synthetic speech", "recorded speech"
    path: str | None  # absolute; None for the model's built-in data

    @property
    def name(self) -> str:
        return Path(self.path).name if self.path else "built-in"


@dataclass(frozen=True)
class Run(Generic[P]):
    id: str
    parameters: P
    seed: int
    wants_curve: bool  # adds measurements, and never changes the others


@dataclass(frozen=True)
class Result:
    status: Status = "ok"
    metrics: Mapping[str, float] = field(default_factory=dict)
    curve: Columns | None = None  # one row a `step`
    items: Columns | None = None  # one row a test item
    error: str | None = None


class Model(ABC, Generic[P, D]):
    name: ClassVar[str]
    # Part of every run's id: raise it with any change that can alter a result.
    version: ClassVar[int]
    # The libraries whose versions are stored with each run.
    libraries: ClassVar[tuple[str, ...]] = ("numpy",)
    # A frozen dataclass whose fields are made by `parameter`.
    parameters: type[P]

    @abstractmethod
    def load_data(self, path: Path | None) -> tuple[D, DataInfo]:
        """Read a prepared data set, or the built-in one."""

    @abstractmethod
    def describe(self, parameters: P, data: D) -> str:
        """Say which sizes a run will use; raise InputError if it cannot run on this data."""

    def caveat(self, parameters: P) -> str:
        """What a reader must know before trusting a result with these parameters."""
        return ""

    @abstractmethod
    def estimate_seconds(self, run: Run[P], data: D) -> float:
        """A rough cost on one core, for packing and for the time left."""

    @abstractmethod
    def train(self, runs: Sequence[Run[P]], data: D) -> Iterator[Result]:
        """Yield one result a run, in order. No result may depend on the other runs."""
