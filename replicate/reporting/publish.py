"""Writes a study's folder from its ledger: tables, and then figures, verdicts and report."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from replicate.analysis import outputs
from replicate.ledger import Ledger
from replicate.registry import MODELS
from replicate.view import Definition, View
from trainables.fingerprint import source_hash

SUMMARY = ".summary.json"


def prepare_tables(view: View, definition: Definition, ledger: Ledger) -> Callable[[], None]:
    """Build the tables now, and return what writes them."""
    from replicate.tables import build_tables
    from trainables.parquet import encode_table

    header = _header(view, definition, ledger)
    files = {name: bytes(encode_table(own, header)) for name, own in build_tables(ledger).items()}

    def write() -> None:
        (view.folder / SUMMARY).delete()
        for name, content in files.items():
            (view.folder / f"{name}.parquet").write(content)
        for name in {"search_runs", "candidates"} - files.keys():
            (view.folder / f"{name}.parquet").delete()

    return write


def withdraw_outputs(view: View) -> None:
    """Figures and verdicts must not outlive the plan that they were made for."""
    (view.folder / SUMMARY).delete()
    outputs.remove_earlier(view.folder)


def publish(view: View, definition: Definition, ledger: Ledger) -> str:
    """Return what to show in the terminal."""
    from replicate.analysis import pipeline

    prepare_tables(view, definition, ledger)()
    text = pipeline.analyse(view.folder)
    files = ["runs.parquet", "curves.parquet", "items.parquet", *outputs.earlier(view.folder)]
    summary = {"stamp": _stamp(definition, ledger), "text": text, "files": files}
    (view.folder / SUMMARY).write(json.dumps(summary).encode())
    return text


def published_text(view: View, definition: Definition, ledger: Ledger) -> str | None:
    """What `publish` returned, if its files are all there and it would write them the same."""
    with suppress(ValueError, KeyError):
        summary = json.loads((view.folder / SUMMARY).read() or b"")
        if summary["stamp"] == _stamp(definition, ledger):
            paths = [name.rpartition("/") for name in summary["files"]]
            listed = {own: (view.folder / own).entries() for own in {path[0] for path in paths}}
            if all(name in listed[folder] for folder, _, name in paths):
                return str(summary["text"])
    return None


def _stamp(definition: Definition, ledger: Ledger) -> str:
    parts = [definition.model_dump_json(exclude={"started_at"})]
    parts += [source_hash(package) for package in ("analysis", "replicate", "trainables")]
    parts += [f"{run.id}{record.finished_at.timestamp()}" for run, record in ledger.entries()]
    return hashlib.sha256("".join(parts).encode()).hexdigest()


def _header(view: View, definition: Definition, ledger: Ledger) -> dict[str, Any]:
    """What was planned and claimed, so that the analysis needs only the Parquet files."""
    plan, study, model = ledger.plan, ledger.plan.study, ledger.plan.model
    planned: dict[str, dict[Any, None]] = {}
    for condition in plan.conditions:
        for name, value in condition.values.items():
            planned.setdefault(name, {})[value] = None
    return {
        "name": view.name,
        "description": study.description,
        "model": model.name,
        "analysis": MODELS[study.model].analysis if study.model in MODELS else None,
        "parameters": {name: sorted(values) for name, values in planned.items()},
        "axes": list(study.grid),
        "variants": study.variants,
        "search": study.search and study.search.model_dump(),
        "planned_runs": len(plan.runs),
        "has_curves": study.curves != [],
        "is_complete": ledger.is_complete(),
        "claims": [claim.model_dump() for claim in study.claims],
        "data_kind": plan.data.kind,
        "evidence": model.evidence(plan.data),
        "verdict_caveat": "; ".join(filter(None, [model.verdict_caveat, study.caveat.rstrip(".")])),
        "departures": list(model.departures),
        "command": definition.command,
        "study_file": definition.study_file,
    }
