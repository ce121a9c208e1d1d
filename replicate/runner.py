"""Runs a study: planned minus stored, through the engine, into the store."""

import shlex
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from replicate.checks import unplanned_values
from replicate.computing import Computation, check_stored_metrics
from replicate.console import err, out, warn
from replicate.durability import check_outlives_job
from replicate.engine.client import Engine, check_reachable
from replicate.engine.messages import EngineError, Job
from replicate.experiment import Experiment, resolve
from replicate.ledger import Ledger
from replicate.order import Order
from replicate.outbox import Outbox, unsent_folder
from replicate.plan import count_runs
from replicate.publish import prepare_tables, publish, published_text, withdraw_outputs
from replicate.recorder import Recorder
from replicate.report import show_results
from replicate.resources import local_hardware
from replicate.scheduling import make_schedule
from replicate.store import Store
from replicate.view import Definition, View, list_views
from wordlearn_io.errors import InputError

SECONDS_TO_SEND_ON_INTERRUPT = 3


def run_study(order: Order) -> bool:
    """Return whether every planned run is stored."""
    experiment, store = resolve(order), Store(order.store)
    check_outlives_job(store.root)
    view, definition = View(store, order.folder_name), experiment.definition
    before = view.definition()
    _introduce(experiment, view)
    for slip in () if order.values else unplanned_values(experiment.plan):
        warn(slip)
    ledger = Ledger(experiment.plan, store)
    check_stored_metrics(ledger)
    _show_counts(ledger)
    job = _make_job(experiment, ledger, order)
    _announce_replacement(view, before, ledger)
    if order.dry_run:
        return True
    if not job and (text := published_text(view, definition, ledger)) is not None:
        show_results(view, definition, ledger, text)
        return ledger.is_complete()

    if job and job.request.address:
        check_reachable(job.request.address)
    with ExitStack() as held:
        try:
            store.create()
            held.enter_context(view.exclusive())
            withdraw_outputs(view)
            definition.started_at = datetime.now(UTC)
            view.define(definition)
        except OSError as error:
            if not error.strerror:  # S3's, which says it all
                raise
            raise InputError(
                f"cannot write to the store {store.root}: {error.strerror}."
            ) from error
        outbox = held.enter_context(Outbox(store, order.wait_for_store))
        outbox.settle()
        if job:
            outbox.patiently(partial(_wait_for_overlapping_studies, view, definition, ledger))
            expected = len(ledger.to_do())
            ledger = outbox.patiently(partial(Ledger, experiment.plan, store))
            if len(ledger.to_do()) != expected:
                _show_counts(ledger)
        _finish(experiment, view, ledger, outbox, job)
    return ledger.is_complete()


def _finish(
    experiment: Experiment, view: View, ledger: Ledger, outbox: Outbox, job: Job | None
) -> None:
    definition = experiment.definition
    recorder = outbox.patiently(partial(Recorder, ledger, outbox))
    try:
        with ExitStack() as running:
            if job and ledger.to_do():
                engine = running.enter_context(Engine(job))
                running.callback(recorder.write)  # before the engine, which takes a second to stop
                Computation(experiment, view, ledger, recorder, outbox).run(engine)
            recorder.write()
            outbox.settle()
    except EngineError as error:
        err.print(f"error: {error}", style="red")
        outbox.settle()
    except InputError:
        outbox.settle()
        raise
    except KeyboardInterrupt:
        _sum_up_interruption(view, definition, ledger, outbox)
        raise
    text = outbox.patiently(partial(publish, view, definition, ledger))
    show_results(view, definition, ledger, text)


def _sum_up_interruption(
    view: View, definition: Definition, ledger: Ledger, outbox: Outbox
) -> None:
    outbox.attempt(prepare_tables(view, definition, ledger))
    if not outbox.settle(SECONDS_TO_SEND_ON_INTERRUPT):
        out.print(f"Interrupted; {outbox.describe_unsent()}")
        return
    out.print(
        f"Interrupted with {len(ledger.runs) - len(ledger.to_do())} of {len(ledger.runs)} runs "
        "stored. The same command finishes the study. For a report of the runs so far: "
        + shlex.join(["replicate", "report", view.name, "--store", str(ledger.store.root)])
    )


def _introduce(experiment: Experiment, view: View) -> None:
    plan, sizes = experiment.plan, experiment.sizes()
    counts = f"conditions: {len(plan.conditions)}, seeds: {plan.study.seeds}"
    out.print(f"Study {view.name}: {plan.model.name}; {counts}")
    for size in sizes:
        out.print(f"Data: {plan.data.kind} ({plan.data.name})" + f"; {size}" * bool(size))
    if search := plan.study.search:
        out.print(
            f"Search: {search.candidates} candidates for {', '.join(search.space)}"
            f"{' in each condition' * search.per_condition}, on {search.seeds} seeds of their own; "
            f"at most {count_runs(plan.study)} runs in all"
        )


def _show_counts(ledger: Ledger) -> None:
    planned, left = len(ledger.runs), len(ledger.to_do())
    so_far = " so far" if ledger.exploration and not ledger.exploration.is_over else ""
    out.print(f"Runs: {planned} planned{so_far}, {planned - left} stored, {left} to do")


def _make_job(experiment: Experiment, ledger: Ledger, order: Order) -> Job | None:
    """Say what the work will run on; None if there is none."""
    plan, to_do, request = experiment.plan, ledger.to_do(), order.request
    if not to_do:
        return None
    if request.gpus_per_trial is None and not plan.model.prefers_gpu:
        request = replace(request, gpus_per_trial=0)
    if request.address:
        hardware = None
        out.print(f"Work: packed for the cluster at {request.address} once it is reached")
    else:
        hardware = local_hardware(request)
        estimates = experiment.estimates(to_do)
        out.print(f"Work: {make_schedule(to_do, estimates, hardware, request.gpus_per_trial)}")
    if resumed := len(ledger.store.run_ids_in("checkpoints") & {run.id for run in to_do}):
        out.print(f"Runs that go on from a checkpoint: {resumed}")
    return Job(
        experiment.code,
        plan.model,
        experiment.data_file,
        plan.data.hash,
        request,
        hardware,
        [str(unsent_folder(ledger.store)), str(ledger.store.file("").absolute())],
        order.checkpoint_seconds,
    )


def _announce_replacement(view: View, before: Definition | None, ledger: Ledger) -> None:
    with suppress(InputError):  # its parameters are no longer the model's
        if not before or (before.study, before.data, before.model_version) == (
            ledger.plan.study,
            ledger.plan.data,
            ledger.plan.model.version,
        ):
            return
        earlier = Ledger(before.plan(), ledger.store)
        if not earlier.records.keys() <= ledger.runs.keys():
            why = ", as the model's code has changed" * (
                before.study.model == ledger.plan.study.model
                and before.model_version not in (None, ledger.plan.model.version)
            )
            out.print(
                f"This replaces the tables and figures in {view.folder} ({len(earlier.records)} "
                f"runs on {before.data.name} data){why}. Their runs stay stored; --name keeps both."
            )


def _wait_for_overlapping_studies(view: View, definition: Definition, ledger: Ledger) -> None:
    """Only for one that started earlier, so that two never wait for each other."""
    needed = {run.id for run in ledger.to_do()}
    for other in list_views(ledger.store):
        with suppress(InputError):
            theirs = other.name != view.name and other.folder.is_locked() and other.definition()
            is_earlier = theirs and theirs.started_at < definition.started_at
            if theirs and is_earlier and needed & Ledger(theirs.plan(), ledger.store).runs.keys():
                out.print(f"The study {other.name} is computing some of the same runs.")
                with other.exclusive():
                    pass
