"""A run as the store keeps it. One schema serves every model; what differs is JSON."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

from trainables.contract import Result, Run, Status, public_values

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Record:
    """One computation of a run: its result, and where it came from."""

    run_id: str
    model: str
    model_version: int
    parameters: str
    seed: int
    status: Status
    metrics: str
    curve: str | None
    items: str | None
    error: str | None
    seconds: float
    data_name: str
    data_hash: str
    data_kind: str
    data_path: str | None  # None for the model's built-in data
    versions: str
    commit: str | None
    device: str
    host: str
    finished_at: datetime

    # Format 1 ends here.
    inputs: str | None = None  # the id of its `InputList`
    log: str | None = None  # the key of the file that holds its log
    run_folder: str | None = None  # the key of the folder that holds its files
    unkept: str | None = None  # the names of its files that `keep` left out
    writes: str | None = None  # a `Write` for each path outside its folder that it wrote to
    timeout: float | None = None  # the limit that stopped it
    cpus: int = 1

    # Format 2 ends here.
    resumes: int = 0
    metrics_from: str | None = None
    has_weights: bool | None = None

    @property
    def has_ended(self) -> bool:
        """Whether the run came to its own end, and so has the result that it always gives."""
        return self.status in ("ok", "diverged")

    def agrees_with(self, other: "Record") -> bool:
        """Compare the metrics that both have, as a later release of a model may add some."""
        if self.metrics == other.metrics:
            return True
        ours, theirs = (json.loads(one.metrics, parse_constant=str) for one in (self, other))
        shared = ours.keys() & theirs.keys()
        return bool(shared) and all(ours[name] == theirs[name] for name in shared)

    @property
    def is_unread(self) -> bool:
        """Whether a command ended well, and its metrics could not be read."""
        return self.status == "ok" and self.error is not None

    @property
    def key(self) -> str:
        """What tells this record from others of its run."""
        return record_key(self.run_id, (self.finished_at - EPOCH) // timedelta(microseconds=1))


def condition_of(run: Run[Any]) -> str:
    """Return a run's parameters as its record has them."""
    return json.dumps(public_values(run.parameters))


def result_columns(result: Result, wants_curve: bool) -> dict[str, Any]:
    return {
        "status": result.status,
        "metrics": json.dumps(result.metrics),
        # An empty curve says that one was asked for, and that the model has none to give.
        "curve": json.dumps(result.curve or {}) if result.curve or wants_curve else None,
        "items": None if result.items is None else json.dumps(result.items),
        "error": result.error,
        "metrics_from": result.metrics_from,
    }


def record_key(run_id: str, finished_at_microseconds: int) -> str:
    return f"{run_id}@{finished_at_microseconds}"


_TYPES = {
    "model_version": pa.int64(),
    "seed": pa.int64(),
    "seconds": pa.float64(),
    "finished_at": pa.timestamp("us", "UTC"),
    "timeout": pa.float64(),
    "cpus": pa.int64(),
    "resumes": pa.int64(),
    "has_weights": pa.bool_(),
}
SCHEMA = pa.schema([(name, _TYPES.get(name, pa.string())) for name in Record.__annotations__])
FORMAT_1_COLUMNS = SCHEMA.get_field_index("inputs")
