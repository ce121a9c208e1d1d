"""Runs a study: planned minus stored, through the engine, into the store."""

import shlex
import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

from replicate.console import err, out
from replicate.engine.client import Engine, EngineError, Job, check_reachable
from replicate.ledger import Ledger
from replicate.packing import make_packs
from replicate.plan import Plan, expand_conditions, make_plan
from replicate.progress import StudyProgress
from replicate.registry import find_model
from replicate.report import describe_failure, rebuild
from replicate.resources import Resources
from replicate.store import Store
from replicate.study import Study
from replicate.view import View
from trainables.errors import InputError

FAILURES_BEFORE_STOP = 8
FAILURES_SHOWN = 20
SECONDS_BETWEEN_TABLES = 20


def run_study(
    study: Study,
    view: View,
    store: Store,
    data_path: Path | None,
    resources: Resources,
    dry_run: bool,
) -> bool:
    """Return whether every planned run is stored."""
    view.check_is_ours()
    plan, costs = _plan(study, view.name, data_path)
    ledger = Ledger(plan, store)
    to_do = ledger.to_do()
    packs = make_packs(to_do, costs, resources.workers)
    counts = f"{len(plan.runs)} planned, {len(plan.runs) - len(to_do)} stored, {len(to_do)} to do"
    out.print(f"Runs: {counts}" + (f", in {len(packs)} packs on {resources}" if to_do else ""))
    if dry_run:
        return True

    if to_do and resources.address:
        check_reachable(resources.address)
    try:
        store.create()
        view.define(plan)
    except OSError as error:
        raise InputError(f"cannot write to the store {store.root}: {error.strerror}.") from error
    if to_do:
        job = Job(plan.model, plan.data, packs, resources)
        try:
            _compute(job, ledger, view, {run.id: costs[run.id] for run in to_do})
        except EngineError as error:
            err.print(f"error: {error}", style="red")
        except KeyboardInterrupt:
            view.write_tables(ledger)
            out.print(
                f"Interrupted with {len(plan.runs) - len(ledger.to_do())} of {len(plan.runs)} runs "
                "stored. The same command finishes the study. For figures of the runs so far: "
                + shlex.join(["replicate", "report", view.name, "--store", str(store.root)])
            )
            raise
    rebuild(view, ledger)
    return not ledger.to_do()


def _plan(study: Study, name: str, data_path: Path | None) -> tuple[Plan, dict[str, float]]:
    """The plan and each run's estimated cost, after every check that needs the data."""
    model, conditions = find_model(study.model), expand_conditions(study)
    data, info = model.load_data(data_path)
    sizes = dict.fromkeys(model.describe(condition.parameters, data) for condition in conditions)
    plan = make_plan(study, info)
    out.print(f"Study {name}: {model.name}, {len(conditions)} conditions × {study.seeds} seeds")
    for size in sizes:
        out.print(f"Data: {info.kind} ({info.name}); {size}")
    return plan, {run.id: model.estimate_seconds(run, data) for run in plan.runs}


def _compute(job: Job, ledger: Ledger, view: View, costs: Mapping[str, float]) -> None:
    began = tables_written = time.monotonic()
    view.write_tables(ledger)
    failures = 0
    with StudyProgress(costs, len(ledger.runs) - len(costs)) as progress, Engine(job) as engine:
        for outcomes in engine.outcomes():
            ledger.add(outcomes)
            progress.advance(outcomes)
            for outcome in outcomes:
                if (
                    outcome.result.status == "failed"
                    and (failures := failures + 1) <= FAILURES_SHOWN
                ):
                    run = ledger.runs[outcome.run_id]
                    out.print(describe_failure(ledger.plan, run, outcome.result.error), style="red")
                    if failures == 1:
                        out.print(outcome.result.error, style="dim")
            if not progress.computed and FAILURES_BEFORE_STOP <= failures < len(costs):
                out.print(f"Stopping: the first {failures} runs all failed.", style="red")
                break
            if time.monotonic() - tables_written > SECONDS_BETWEEN_TABLES:
                view.write_tables(ledger)
                tables_written = time.monotonic()
    elapsed = timedelta(seconds=round(time.monotonic() - began))
    out.print(f"Computed {progress.computed} runs in {elapsed}; {failures} failed.")
