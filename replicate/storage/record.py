"""A run as the store keeps it. One schema serves every model; what differs is JSON."""

import json
import subprocess
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from trainables.contract import DataInfo, Model, Run, Status, public_values
from trainables.worker.events import Outcome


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


_TYPES = {
    "model_version": pa.int64(),
    "seed": pa.int64(),
    "seconds": pa.float64(),
    "finished_at": pa.timestamp("us", "UTC"),
}
SCHEMA = pa.schema([(name, _TYPES.get(name, pa.string())) for name in Record.__annotations__])


def make_record(model: Model[Any, Any], data: DataInfo, run: Run[Any], outcome: Outcome) -> Record:
    result = outcome.result
    return Record(
        run_id=run.id,
        model=model.name,
        model_version=model.version,
        parameters=json.dumps(public_values(run.parameters)),
        seed=run.seed,
        status=result.status,
        metrics=json.dumps(result.metrics),
        # An empty curve says that one was asked for, and that the model has none to give.
        curve=json.dumps(result.curve or {}) if result.curve or run.wants_curve else None,
        items=None if result.items is None else json.dumps(result.items),
        error=result.error,
        seconds=outcome.seconds,
        data_name=data.name,
        data_hash=data.hash,
        data_kind=data.kind,
        data_path=data.path,
        versions=outcome.versions,
        commit=_commit(),
        device=outcome.device,
        host=outcome.host,
        finished_at=outcome.finished_at,
    )


def preferred(first: Record, second: Record) -> Record:
    """Of two records of one run: the fuller, then the earlier; of two failures, the later."""

    def rank(record: Record) -> tuple[bool, bool, float]:
        failed, time = record.status == "failed", record.finished_at.timestamp()
        return failed, record.curve is None, -time if failed else time

    return min(first, second, key=rank)


@cache
def _commit() -> str | None:
    root = Path(__file__).parents[2]
    if not (root / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        described = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        return None
    return described.stdout.strip() or None
