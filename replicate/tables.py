"""A study's records as flat tables, with a typed column for each parameter and metric."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from replicate.planning.plan import Condition, Plan
from replicate.planning.sampling import AXIS
from replicate.planning.search_space import CANDIDATE_COLUMNS
from replicate.reuse.ledger import Ledger
from replicate.search.replay import SearchReplay
from replicate.search.screening import Screening
from replicate.storage.record import SCHEMA
from trainables.contract import Run
from trainables.values import as_cell

CHARACTERS_PER_PIECE = 2**22
PROVENANCE = (
    "error", "model", "model_version", "data_name", "data_kind", "data_hash",
    "versions", "commit", "device", "host", "finished_at", "resumes", "metrics_from",
)  # fmt: skip


def build_tables(
    ledger: Ledger, plan: Plan, search: SearchReplay | None, screening: Screening | None = None
) -> dict[str, pa.Table]:
    tables = _run_tables(ledger, plan, plan.entries)
    if search:
        of_search = _run_tables(ledger, plan, search.runs.values())
        tables |= {"search_runs": of_search["runs"], "search_curves": of_search["curves"]}
        tables["candidates"] = _candidates(search, list(plan.study.grid))
    if screening:
        tables["fit_runs"] = _run_tables(ledger, plan, screening.runs.values())["runs"]
        tables["settings"] = _settings(screening)
    pa.default_memory_pool().release_unused()
    return tables


def _run_tables(
    ledger: Ledger, plan: Plan, planned: Iterable[tuple[Run[Any], Condition]]
) -> dict[str, pa.Table]:
    present = [(run, condition) for run, condition in planned if run.id in ledger.records]
    records = [ledger.records[run.id] for run, _ in present]

    def stored(*names: str) -> dict[str, pa.Array]:
        return {
            name: pa.array([getattr(record, name) for record in records], SCHEMA.field(name).type)
            for name in names
        }

    parameters = _columns([condition.cells for _, condition in present])
    if plan.study.variants:
        parameters["variant"] = pa.array(
            [condition.variant for _, condition in present], pa.string()
        )
    if plan.study.search:
        parameters["search_repeat"] = pa.array([one.repeat for _, one in present], pa.int64())
    distinct = {id(condition): condition for _, condition in present}
    caveats = {key: _caveat(condition, plan) for key, condition in distinct.items()}
    kinds = [plan.sources[run.source].data.kind for run, _ in present]
    kind = {"data_kind": pa.array(kinds, pa.string())}
    keys = pa.table(stored("run_id", "seed") | parameters | kind)
    curves = [ledger.records[run.id].curve if run.wants_curve else None for run, _ in present]
    metrics = _columns([json.loads(record.metrics) for record in records])
    root = ledger.store.file("").absolute()
    folders = [record.run_folder and str(root / record.run_folder) for record in records]
    return {
        "curves": pa.table(_with_derived(_unnest(keys, curves), plan)),
        "items": _unnest(keys, [record.items for record in records]),
        "runs": pa.table(
            stored("run_id", "seed", "status", "seconds")
            | parameters
            | {_metric_column(name, parameters): column for name, column in metrics.items()}
            | {
                "caveat": pa.array(
                    [caveats[id(condition)] for _, condition in present], pa.string()
                )
            }
            | {"run_folder": pa.array(folders, pa.string())}
            | {"accepted_changes": pa.array(map(ledger.accepted_changes, records), pa.string())}
            | stored(*(name for name in PROVENANCE if name not in parameters))
            | kind
        ),
    }


def _caveat(condition: Condition, plan: Plan) -> str:
    source = plan.sources[condition.source]
    return f"{source.model.caveat(condition.parameters, source.data)} {plan.study.caveat}".strip()


def _with_derived(curves: pa.Table, plan: Plan) -> dict[str, Any]:
    columns = dict(zip(curves.column_names, curves.columns, strict=True))
    for source in plan.sources:
        columns |= source.model.derive(columns)
    return columns


def _candidates(search: SearchReplay, axes: Sequence[str]) -> pa.Table:
    rows, outcomes = [], []
    for contest in search.contests:
        first = contest.conditions[0]
        is_apart = search.settings.per_condition
        shared = {name: first.cells.get(name) for name in axes} if is_apart else {}
        if first.variant and (is_apart or search.settings.variants):
            shared["variant"] = first.variant
        for candidate in contest.candidates:
            rows.append(shared | {"search_repeat": contest.repeat} | candidate.values)
            outcomes.append(
                (
                    candidate.number,
                    candidate.state,
                    candidate.first_look,
                    candidate.stopped_at,
                    candidate.score,
                    candidate is contest.winner,
                )
            )
    kinds = (pa.int64(), pa.string(), pa.float64(), pa.float64(), pa.float64(), pa.bool_())
    columns = zip(CANDIDATE_COLUMNS, kinds, zip(*outcomes, strict=True), strict=True)
    return pa.table(_columns(rows) | {name: pa.array(cells, kind) for name, kind, cells in columns})


def _settings(screening: Screening) -> pa.Table:
    settings = screening.settings
    columns = _columns([{AXIS: one.number, **one.values} for one in settings])
    for fit in range(len(screening.sampling.fit)):
        found = [one.found[fit] if fit < len(one.found) else None for one in settings]
        columns[f"fit_{fit + 1}"] = pa.array(found, pa.float64())
    is_kept = [one.fits if screening.is_over or not one.fits else None for one in settings]
    return pa.table(columns | {"is_kept": pa.array(is_kept, pa.bool_())})


def _columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, pa.Array]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: _typed([as_cell(row.get(name)) for row in rows]) for name in names}


def _metric_column(metric: str, parameters: Iterable[str]) -> str:
    """Rename a metric of one model that is a parameter of another."""
    return f"reported_{metric}" if metric.lower() in map(str.lower, parameters) else metric


def _typed(cells: list[Any]) -> pa.Array:
    """A metric that is text in some runs makes its whole column text."""
    if str in set(map(type, cells)):
        cells = [None if cell is None else str(cell) for cell in cells]
    return pa.array(cells)


def _unnest(keys: pa.Table, nested: Sequence[str | None]) -> pa.Table:
    """Repeat each row of `keys` beside the rows of its JSON table."""
    # In pieces, as Python's numbers take several times the room of Arrow's.
    piece_of = np.cumsum([len(text or "") for text in nested]) // CHARACTERS_PER_PIECE
    starts = [0, *(np.flatnonzero(np.diff(piece_of)) + 1).tolist(), len(nested)]
    pieces = [_unnest_piece(keys[low:high], nested[low:high]) for low, high in pairwise(starts)]
    return pa.concat_tables(pieces, promote_options="permissive")


def _unnest_piece(keys: pa.Table, nested: Sequence[str | None]) -> pa.Table:
    tables: list[dict[str, list[Any]]] = [json.loads(text or "{}") for text in nested]
    lengths = [len(next(iter(table.values()), [])) for table in tables]
    result = keys.take(np.repeat(np.arange(len(tables)), np.array(lengths, int)))
    for name in dict.fromkeys(name for table in tables for name in table):
        cells = [
            cell
            for table, length in zip(tables, lengths, strict=True)
            for cell in table.get(name, [None] * length)
        ]
        result = result.append_column(_metric_column(name, keys.column_names), pa.array(cells))
    return result
