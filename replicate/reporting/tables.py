"""A study's records as flat tables, with a typed column for each parameter and metric."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pyarrow as pa

from replicate.ledger import Ledger
from replicate.plan import Condition
from replicate.record import SCHEMA
from replicate.search.exploration import Exploration
from trainables.contract import Run

PROVENANCE = (
    "error", "model", "model_version", "data_name", "data_kind", "data_hash",
    "versions", "commit", "device", "host", "finished_at",
)  # fmt: skip


def build_tables(ledger: Ledger) -> dict[str, pa.Table]:
    plan = ledger.plan
    tables = _run_tables(ledger, zip(plan.runs, cycle(plan.conditions), strict=False))
    if exploration := ledger.exploration:
        tables["search_runs"] = _run_tables(ledger, exploration.runs.values())["runs"]
        tables["candidates"] = _candidates(exploration, list(plan.study.grid))
    return tables


def _run_tables(
    ledger: Ledger, planned: Iterable[tuple[Run[Any], Condition]]
) -> dict[str, pa.Table]:
    plan = ledger.plan
    present = [(run, condition) for run, condition in planned if run.id in ledger.records]
    records = [ledger.records[run.id] for run, _ in present]

    def stored(*names: str) -> dict[str, pa.Array]:
        return {
            name: pa.array([getattr(record, name) for record in records], SCHEMA.field(name).type)
            for name in names
        }

    parameters = _columns([condition.values for _, condition in present])
    if plan.study.variants:
        parameters["variant"] = pa.array([own.variant for _, own in present], pa.string())
    distinct = {id(condition): condition.parameters for _, condition in present}
    caveats = {
        key: f"{plan.model.caveat(own, plan.data)} {plan.study.caveat}".strip()
        for key, own in distinct.items()
    }
    kind = {"data_kind": pa.array([plan.data.kind] * len(records), pa.string())}
    keys = pa.table(stored("run_id", "seed") | parameters | kind)
    curves = [ledger.records[run.id].curve if run.wants_curve else None for run, _ in present]
    return {
        "curves": _unnest(keys, curves),
        "items": _unnest(keys, [record.items for record in records]),
        "runs": pa.table(
            stored("run_id", "seed", "status", "seconds")
            | parameters
            | _columns([json.loads(record.metrics) for record in records])
            | {"caveat": pa.array([caveats[id(own)] for _, own in present], pa.string())}
            | stored(*PROVENANCE)
            | kind
        ),
    }


def _candidates(exploration: Exploration, axes: Sequence[str]) -> pa.Table:
    rows, outcomes = [], []
    for contest in exploration.contests:
        first = contest.conditions[0]
        shared = {name: first.values[name] for name in axes}
        shared |= {"variant": first.variant} if first.variant else {}
        for own in contest.candidates:
            rows.append((shared if exploration.search.per_condition else {}) | own.values)
            outcomes.append(
                (own.number, own.state, own.first_look, own.score, own is contest.winner)
            )
    kinds = {
        "candidate": pa.int64(),
        "candidate_state": pa.string(),
        "first_look": pa.float64(),
        "candidate_score": pa.float64(),
        "is_winner": pa.bool_(),
    }
    columns = zip(kinds.items(), zip(*outcomes, strict=True), strict=True)
    return pa.table(_columns(rows) | {name: pa.array(own, kind) for (name, kind), own in columns})


def _columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, pa.Array]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: pa.array([row.get(name) for row in rows]) for name in names}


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
