"""A study's records as flat tables, with a typed column for each parameter and metric."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from replicate.ledger import Ledger
from replicate.record import SCHEMA
from trainables.contract import public_values

PROVENANCE = (
    "error", "model", "model_version", "data_name", "data_kind", "data_hash",
    "versions", "commit", "device", "host", "finished_at",
)  # fmt: skip


def build_tables(ledger: Ledger) -> dict[str, pa.Table]:
    plan, entries = ledger.plan, ledger.entries()
    records = [record for _, record in entries]

    def stored(*names: str) -> dict[str, pa.Array]:
        return {
            name: pa.array([getattr(record, name) for record in records], SCHEMA.field(name).type)
            for name in names
        }

    values = [public_values(run.parameters) for run, _ in entries]
    parameters = {
        name: pa.array([own[name] for own in values], pa.scalar(example).type)
        for name, example in public_values(plan.runs[0].parameters).items()
    }
    metrics = [json.loads(record.metrics) for record in records]
    metric_names = dict.fromkeys(name for own in metrics for name in own)
    caveats = pa.array(
        [plan.model.caveat(run.parameters, plan.data) for run, _ in entries], pa.string()
    )
    keys = pa.table(stored("run_id", "seed") | parameters | stored("data_kind"))
    return {
        "curves": _unnest(
            keys, [record.curve if run.wants_curve else None for run, record in entries]
        ),
        "items": _unnest(keys, [record.items for record in records]),
        "runs": pa.table(
            stored("run_id", "seed", "status", "seconds")
            | parameters
            | {name: pa.array([own.get(name) for own in metrics]) for name in metric_names}
            | {"caveat": caveats}
            | stored(*PROVENANCE)
        ),
    }


def _unnest(keys: pa.Table, nested: Sequence[str | None]) -> pa.Table:
    """Repeat each row of `keys` beside the rows of its JSON table."""
    tables: list[dict[str, list[Any]]] = [json.loads(text or "{}") for text in nested]
    lengths = [len(next(iter(table.values()), [])) for table in tables]
    result = keys.take(np.repeat(np.arange(len(tables)), np.array(lengths, int)))
    for name in dict.fromkeys(name for table in tables for name in table):
        cells = [
            cell
            for table, length in zip(tables, lengths, strict=True)
            for cell in table.get(name, [None] * length)
        ]
        result = result.append_column(name, pa.array(cells))
    return result
