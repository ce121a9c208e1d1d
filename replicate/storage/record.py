"""A run as the store keeps it. One schema serves every model; what differs is JSON."""

import json
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

import pyarrow as pa

from trainables.contract import DataInfo, Run, Status, public_values
from trainables.own.code import Code
from trainables.own.locations import OUR_ROOT
from trainables.worker.events import Outcome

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

    @property
    def has_ended(self) -> bool:
        """Whether the run came to its own end, and so has the result that it always gives."""
        return self.status in ("ok", "diverged")

    @property
    def key(self) -> str:
        """What tells this record from others of its run."""
        return record_key(self.run_id, (self.finished_at - EPOCH) // timedelta(microseconds=1))


def condition_of(run: Run[Any]) -> str:
    """Return a run's parameters as its record has them."""
    return json.dumps(public_values(run.parameters))


def record_key(run_id: str, finished_at_microseconds: int) -> str:
    return f"{run_id}@{finished_at_microseconds}"


_TYPES = {
    "model_version": pa.int64(),
    "seed": pa.int64(),
    "seconds": pa.float64(),
    "finished_at": pa.timestamp("us", "UTC"),
    "timeout": pa.float64(),
    "cpus": pa.int64(),
}
SCHEMA = pa.schema([(name, _TYPES.get(name, pa.string())) for name in Record.__annotations__])
FORMAT_1_COLUMNS = SCHEMA.get_field_index("inputs")


@dataclass(frozen=True)
class Origin:
    """What all the records of one command have in common."""

    model: str
    id_version: int  # the version in the runs' ids
    data: DataInfo
    code: Code | None
    code_fingerprints: Mapping[str, str]

    @cached_property
    def commit(self) -> str | None:
        """The commit of the repository that holds the model: the user's, or this project's."""
        if not self.code and not (OUR_ROOT / ".git").exists():
            return None
        command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        folder = self.code.folder if self.code else OUR_ROOT
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        except OSError:
            return None
        return done.stdout.strip() or None

    def record(self, run: Run[Any], outcome: Outcome, **references: str | None) -> Record:
        result = outcome.result
        return Record(
            run_id=run.id,
            model=self.model,
            model_version=self.id_version,
            parameters=condition_of(run),
            seed=run.seed,
            status=result.status,
            metrics=json.dumps(result.metrics),
            # An empty curve says that one was asked for, and that the model has none to give.
            curve=json.dumps(result.curve or {}) if result.curve or run.wants_curve else None,
            items=None if result.items is None else json.dumps(result.items),
            error=result.error,
            seconds=outcome.seconds,
            data_name=self.data.name,
            data_hash=self.data.hash,
            data_kind=self.data.kind,
            data_path=self.data.path,
            versions=outcome.versions,
            commit=self.commit,
            device=outcome.device + (f", {outcome.cpus} cores" if outcome.cpus > 1 else ""),
            host=outcome.host,
            finished_at=outcome.finished_at,
            unkept=json.dumps(outcome.unkept) if outcome.unkept else None,
            writes=json.dumps(outcome.writes) if outcome.writes else None,
            timeout=outcome.timeout,
            cpus=outcome.cpus,
            **references,
        )
