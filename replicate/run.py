"""Runs a study: planned minus stored, through the engine, into the store."""

import shlex
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from replicate.console import err, out
from replicate.engine.client import Engine, EngineError, Job, check_reachable
from replicate.ledger import Ledger
from replicate.plan import Plan, expand_conditions, make_plan
from replicate.progress import StudyProgress
from replicate.registry import find_model
from replicate.report import describe_failure, rebuild
from replicate.resources import Request, local_hardware
from replicate.scheduling import Estimate, make_schedule
from replicate.store import Store
from replicate.study import Study
from replicate.view import View
from trainables.errors import InputError
from trainables.events import Checkpoint, Notice, Outcome
from trainables.files import write_whole

FAILURES_BEFORE_STOP = 8
FAILURES_SHOWN = 20
SECONDS_BETWEEN_TABLES = 20


@dataclass(frozen=True)
class Options:
    data: Path | None
    request: Request
    dry_run: bool
    keep_models: bool
    checkpoint_seconds: float

    def __post_init__(self) -> None:
        if not self.checkpoint_seconds >= 0:
            raise InputError(
                f"--checkpoint-seconds must be 0 or more; got {self.checkpoint_seconds}."
            )


def run_study(study: Study, view: View, store: Store, options: Options) -> bool:
    """Return whether every planned run is stored."""
    view.check_is_ours()
    plan, estimates = _plan(study, view.name, options)
    ledger = Ledger(plan, store)
    job = _make_job(ledger, estimates, options)
    if replacement := view.describe_replacement(plan):
        out.print(replacement)
    if options.dry_run:
        return True

    if job and job.request.address:
        check_reachable(job.request.address)
    with ExitStack() as held:
        try:
            store.create()
            waited = held.enter_context(view.exclusive())
            view.define(plan)
        except OSError as error:
            raise InputError(
                f"cannot write to the store {store.root}: {error.strerror}."
            ) from error
        if waited:
            ledger = Ledger(plan, store)
            job = _make_job(ledger, estimates, options)
        _finish(job, ledger, view)
    return not ledger.to_do()


def _finish(job: Job | None, ledger: Ledger, view: View) -> None:
    plan, store = ledger.plan, ledger.store
    ledger.drop_finished_checkpoints()
    try:
        if job:
            _compute(job, ledger, view)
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


def _plan(study: Study, name: str, options: Options) -> tuple[Plan, dict[str, Estimate]]:
    """The plan and each run's estimate, after every check that needs the data."""
    model, conditions = find_model(study.model), expand_conditions(study)
    if options.keep_models and not model.has_weights:
        raise InputError(f"--keep-models does not apply: {model.name} hands back no weights.")
    data, info = model.load_data(options.data)
    sizes = dict.fromkeys(model.describe(condition.parameters, data) for condition in conditions)
    plan = make_plan(study, info, options.keep_models)
    out.print(f"Study {name}: {model.name}; conditions: {len(conditions)}, seeds: {study.seeds}")
    for size in sizes:
        out.print(f"Data: {info.kind} ({info.name}); {size}")
    return plan, {
        run.id: Estimate(model.estimate_seconds(run, data), model.footprint(run, data))
        for run in plan.runs
    }


def _make_job(ledger: Ledger, estimates: dict[str, Estimate], options: Options) -> Job | None:
    """Say what there is to do, and on what; None if nothing."""
    plan, to_do, request = ledger.plan, ledger.to_do(), options.request
    out.print(
        f"Runs: {len(plan.runs)} planned, {len(plan.runs) - len(to_do)} stored, {len(to_do)} to do"
    )
    if not to_do:
        return None
    if request.gpus_per_trial is None and not plan.model.prefers_gpu:
        request = replace(request, gpus_per_trial=0)
    if request.address:
        hardware = None
        out.print(f"Work: packed for the cluster at {request.address} once it is reached")
    else:
        hardware = local_hardware(request)
        out.print(f"Work: {make_schedule(to_do, estimates, hardware, request.gpus_per_trial)}")
    if resumed := len(set(ledger.store.checkpointed()) & {run.id for run in to_do}):
        out.print(f"Runs that go on from a checkpoint: {resumed}")
    own = {run.id: estimates[run.id] for run in to_do}
    return Job(
        plan.model,
        plan.data,
        to_do,
        own,
        request,
        hardware,
        ledger.store,
        options.checkpoint_seconds,
    )


def _compute(job: Job, ledger: Ledger, view: View) -> None:
    began = tables_written = time.monotonic()
    view.write_tables(ledger)
    costs = {run_id: estimate.seconds for run_id, estimate in job.estimates.items()}
    failures: list[Outcome] = []
    notices: set[Notice] = set()
    with StudyProgress(costs, len(ledger.runs) - len(costs)) as progress, Engine(job) as engine:
        for events in engine.events():
            outcomes = [event for event in events if isinstance(event, Outcome)]
            for event in events:
                if isinstance(event, Checkpoint):
                    write_whole(ledger.store.checkpoint_path(event.run_id), event.content)
                elif isinstance(event, Notice) and event not in notices:
                    notices.add(event)
                    out.print(event.text)
                elif isinstance(event, Outcome) and event.result.status == "failed":
                    failures.append(event)
                    _show_failure(ledger, event, len(failures))
            if outcomes:
                ledger.add(outcomes)
            progress.advance(events)
            if not progress.computed and FAILURES_BEFORE_STOP <= len(failures) < len(costs):
                out.print(f"Stopping: the first {len(failures)} runs all failed.", style="red")
                break
            if outcomes and time.monotonic() - tables_written > SECONDS_BETWEEN_TABLES:
                view.write_tables(ledger)
                tables_written = time.monotonic()
    elapsed = timedelta(seconds=round(time.monotonic() - began))
    out.print(f"Computed {progress.computed} in {elapsed}; {len(failures)} failed.")


def _show_failure(ledger: Ledger, outcome: Outcome, number: int) -> None:
    if number <= FAILURES_SHOWN:
        run = ledger.runs[outcome.run_id]
        out.print(describe_failure(ledger.plan, run, outcome.result.error), style="red")
    if number == 1:
        out.print(outcome.result.error, style="dim")
