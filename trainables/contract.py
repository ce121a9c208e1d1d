"""What the service asks of a model. Importing a model's entry here must stay cheap."""

import inspect
import math
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields
from fnmatch import fnmatchcase
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, get_type_hints

from trainables.errors import InputError
from trainables.stopping import StopRule
from trainables.values import Value, thawed

if TYPE_CHECKING:  # a user's function that needs no NumPy should not depend on its version
    from numpy.typing import NDArray

Columns = Mapping[str, Sequence[Any]]
Arrays = Mapping[str, "NDArray[Any]"]
OwnValues = tuple[tuple[str, Value], ...]
Status = Literal["ok", "diverged", "failed", "stopped"]  # only a search stops runs
# How far a data set can speak for a paper's claims: in full, on directions only, or not at all.
Evidence = Literal["original", "stand-in", "generated"]

# The service's own columns, which no parameter or metric may be named after.
RESERVED = frozenset({
    "run_id", "seed", "status", "seconds", "step", "variant", "caveat", "error", "model",
    "model_version", "data_name", "data_kind", "data_hash", "versions", "commit", "device", "host",
    "finished_at", "run_folder", "search_repeat", "resumes", "metrics_from", "accepted_changes",
})  # fmt: skip

NO_DATA, BUILT_IN = "the model's own data", "built-in"  # a data set's kind and name in the tables

P = TypeVar("P")  # a model's parameters
D = TypeVar("D")  # a model's data
V = TypeVar("V")


def parameter(default: V, description: str, **constraints: Any) -> V:
    """A field of a parameters dataclass. The service hands the constraints to pydantic."""
    return field(default=default, metadata={"description": description, **constraints})


def own_values() -> Any:
    """The field `own` of a model that calls users' functions: the values of their parameters."""
    return field(default=(), metadata={"is_own": True})


def public_values(parameters: Any) -> dict[str, Value]:
    """A parameters dataclass under the names that users see."""
    if isinstance(parameters, dict):
        return parameters
    declared = {
        item.metadata.get("alias", item.name): getattr(parameters, item.name)
        for item in _declared(parameters)
    }
    return declared | dict(_own(parameters))


def _declared(parameters: Any) -> list[Field[Any]]:
    return [item for item in fields(parameters) if "is_own" not in item.metadata]


def _own(parameters: Any) -> OwnValues:
    return parameters.own if len(_declared(parameters)) < len(fields(parameters)) else ()


def find_hook(value: str, own: OwnValues = ()) -> Any:
    """Return the user's function that a parameter names, or None if it names one of ours.

    It gets the values `own`, and its caller's keywords, as far as it has arguments for them.
    """
    location, _, name = value.rpartition(":")
    module = Path(location).stem if location.endswith(".py") else location
    if not module:
        return None
    arguments = arguments_of(function := getattr(import_module(module), name))
    takes_any = any(one.kind == one.VAR_KEYWORD for one in arguments.values())
    values = {key: thawed(one) for key, one in own if key in arguments}

    @wraps(function)
    def call(*given: Any, **named: Any) -> Any:
        wanted = {key: one for key, one in named.items() if takes_any or key in arguments}
        return function(*given, **wanted, **values)

    return call


def arguments_of(function: Any) -> Mapping[str, inspect.Parameter]:
    """List a function's arguments, whose annotations may name what only type checkers import."""
    if sys.version_info < (3, 14):
        return inspect.signature(function).parameters
    from annotationlib import Format

    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def as_columns(rows: Sequence[Mapping[str, Any]]) -> Columns | None:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names} or None


def check_metric_names(model: str, metrics: Iterable[Any], parameters: Iterable[str]) -> None:
    """Refuse a name that another column has, in any letter case: DuckDB would confuse the two."""
    taken = {name.lower(): name for name in (*RESERVED, *parameters)}
    for name in metrics:
        if not isinstance(name, str) or (name != "step" and name.lower() in taken):
            raise InputError(
                f"{model} cannot call a metric {name!r}: the results have a column "
                f"{taken.get(str(name).lower(), name)} already. Rename it, for example to "
                f"'final_{name}'."
            )
        taken[name.lower()] = name


def matches(file: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern matches the file's path, its name, or a folder that holds it."""
    plain = [pattern.removeprefix("./").removeprefix("**/").rstrip("/") for pattern in patterns]
    return any(
        fnmatchcase(file, form.format(one)) for one in plain for form in ("{}", "*/{}", "{}/*")
    )


def names_test_data(metric: str) -> bool:
    return bool(re.search(r"(?<![A-Za-z])(test|TEST)(?![a-z])|Test(?![a-z])", metric))


def describe_data(kind: str, names: Iterable[str] = ()) -> str:
    """Name a data set for a reader, and say nothing where the study names none."""
    files = ", ".join(name for name in names if name != BUILT_IN)
    return "" if kind == NO_DATA else f"{kind} ({files})" if files else kind


def on_data(kind: str, *names: str) -> str:
    return f" on {words}" if (words := describe_data(kind, names)) else ""


def list_changes(parameters: Any, but: Sequence[str]) -> str:
    """The parameters that are not at their default, as "rank 40, gamma 1.0"."""
    values = {name: value for name, value in vars(parameters).items() if name not in (*but, "own")}
    return ", ".join(
        f"{name} {value}"
        for name, value in values.items()
        if value != getattr(type(parameters), name)
    )


@dataclass(frozen=True)
class Parameter:
    """What a model says of one of its parameters."""

    kind: Any  # a type; None takes any value, as it is written
    is_required: bool = False
    description: str = ""
    default: Any = None
    constraints: Mapping[str, Any] = field(default_factory=dict)
    takes_none: bool = False
    takes_hook: bool = False  # a user's function, as "FILE.py:FUNCTION"


@dataclass(frozen=True)
class DataInfo:
    """Which data set a run used."""

    hash: str
    kind: str  # shown beside every result: "synthetic speech", "generated scenes"
    path: str | None  # absolute, or a URL; None for the model's built-in data

    @property
    def name(self) -> str:
        return Path(self.path).name if self.path else BUILT_IN


@dataclass(frozen=True, slots=True)
class Run(Generic[P]):
    """One condition with one seed."""

    id: str
    parameters: P
    seed: int
    # These ask for more of a run, and never change the rest of its result.
    wants_curve: bool
    wants_weights: bool = False
    keep: Sequence[str] | None = None  # patterns for the files to keep; None keeps all
    source: int = 0  # which of a study's models and data sets it is of
    stop: StopRule | None = None  # a search's, which may end the run early

    def keeps(self, file: str) -> bool:
        return self.keep is None or matches(file, self.keep)


@dataclass(frozen=True)
class Result:
    """What a run found."""

    status: Status = "ok"
    metrics: Mapping[str, float | str] = field(default_factory=dict)
    curve: Columns | None = None  # one row per `step`
    items: Columns | None = None  # one row per test item, whose id is in the column `item`
    weights: Arrays = field(default_factory=dict)
    error: str | None = None  # of a run that is ok: why its metrics could not be read
    metrics_from: str | None = None  # a command's, unless it printed them in the usual ways


@dataclass(frozen=True)
class Footprint:
    """What a run needs on a GPU."""

    stack_key: Hashable  # runs with equal keys can train as one stack
    run_bytes: int
    shared_bytes: int  # once per stack, such as the data


class Context:
    """Callbacks for checkpoints and progress. This one trains on the CPU and stores nothing."""

    # A PyTorch device, to train runs of one stack key as one stack. None: one by one, on a core.
    stack_device: str | None = None
    checkpoint_seconds: float = math.inf
    watched: Sequence[str] | None = None  # the metrics that claims or a search use; None for all

    def earlier_steps(self, run: Run[Any]) -> Sequence[Mapping[str, float]]:
        """Return the rows of a function's curve from before it was resumed."""
        return ()

    def load_checkpoint(self, run: Run[Any]) -> Arrays | None:
        return None

    def save_checkpoint(self, run: Run[Any], state: Arrays) -> None:
        """Hand over all that `load_checkpoint` must return for the run to go on unchanged."""

    def report_progress(self, run: Run[Any], share_done: float) -> None:
        """Say how far a run is, if it is so long that the display would otherwise stand still."""

    def report_step(self, run: Run[Any], row: Mapping[str, float], is_final: bool = True) -> None:
        """Hand over a row of the curve, which is then kept even if the run fails.

        A search may end the run here, by an exception that the model must let pass. A row that
        is not final may be handed over again with other values.
        """


class Model(ABC, Generic[P, D]):
    """A thing that trains runs. It knows nothing of Ray or the store."""

    name: str
    # Part of every run's id. A user's class gets a hash of its code, unless it sets one.
    version: int
    # A frozen dataclass whose fields are made by `parameter`.
    parameters: type[P]
    # The names in a result's metrics, curve and items; None if only a run can tell.
    metrics: Sequence[str] | None = None
    # A column of the items backs the metric of its name. These metrics have one of another name.
    item_columns: Mapping[str, str] = {}
    # Their versions are stored with each run, and must be the same on every node.
    libraries: tuple[str, ...] = ("numpy",)
    # Whether to take GPUs where the user has not said.
    prefers_gpu: bool = False
    has_weights: bool = False
    # For a model of a paper: shown in the report, and beside each verdict.
    departures: Sequence[str] = ()
    verdict_caveat: str = ""
    # Defaults that are left out of a run's id, also where a study spells them out.
    implied: Mapping[str, Value] = {}
    # Those of the user's functions that a shipped model calls, such as a gate.
    own_parameters: Mapping[str, Parameter] = {}

    @abstractmethod
    def train(self, runs: Sequence[Run[P]], data: D, context: Context) -> Iterator[Result]:
        """Yield one result per run, in order. No result may depend on the other runs."""

    @abstractmethod
    def load_data(self, path: Path | None) -> tuple[D, DataInfo]:
        """Read a prepared data set, or the built-in one."""

    def describe(self, parameters: P, data: D) -> str:
        """Say which sizes a run will use; raise InputError if it cannot run on this data."""
        return ""

    def caveat(self, parameters: P, data: DataInfo) -> str:
        """What a reader must know before trusting such a result."""
        return ""

    def evidence(self, data: DataInfo) -> Evidence:
        return "original"

    def derive(self, curves: Mapping[str, Any]) -> dict[str, Any]:
        """Compute further columns from the curves of all runs, which need no new runs."""
        return {}

    def may_guide_search(self, metric: str) -> bool:
        """False for what is measured on test data."""
        return not names_test_data(metric)

    def check_measures(self, metric: str, parameters: P) -> None:
        """Raise InputError if a run with these parameters would lack one of `metrics`."""

    def estimate_seconds(self, run: Run[P], data: D) -> float | None:
        """A rough cost on one core, for packing and the time left. Measured times correct it."""
        return None

    def footprint(self, run: Run[P], data: D) -> Footprint | None:
        """A generous estimate, for a GPU fraction and a stack's size; None if runs never stack."""
        return None

    def list_parameters(self) -> Mapping[str, Parameter]:
        kinds, listed = get_type_hints(self.parameters), {}
        for item in _declared(self.parameters):
            constraints = dict(item.metadata)
            name, text = constraints.pop("alias", item.name), constraints.pop("description", "")
            is_required = item.default is MISSING
            takes_hook = constraints.pop("takes_hook", False)
            listed[name] = Parameter(
                kinds[item.name], is_required, text, item.default, constraints, False, takes_hook
            )
        return listed | dict(self.own_parameters)

    def make_parameters(self, values: Mapping[str, Value]) -> P:
        """From checked values under their public names, with defaults for the rest."""
        declared, own = _declared(self.parameters), self.own_parameters
        names = {item.metadata.get("alias", item.name): item.name for item in declared}
        given: dict[str, Any] = {
            names[name]: one for name, one in values.items() if name not in own
        }
        if own:
            given["own"] = tuple(
                (name, values.get(name, one.default))
                for name, one in own.items()
                if name in values or one.default is not None
            )
        return self.parameters(**given)
