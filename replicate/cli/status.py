"""`replicate status` and `replicate report`."""

import platform
from collections.abc import Callable
from typing import Any

from replicate.console import out, warn
from replicate.ledger import Ledger
from replicate.outbox import unsent_keys
from replicate.plan import Plan
from replicate.publish import publish
from replicate.store import Store
from replicate.view import Definition, View, find_views
from trainables.contract import Run
from wordlearn_io.errors import InputError

FAILURES_LISTED = 10

Show = Callable[[View, Definition, Ledger], None]


def for_each_study(location: str, name: str | None, show: Show) -> bool:
    """Return whether every planned run of these studies is stored."""
    store, complete = Store(location), True
    for view in find_views(store, name):
        try:
            definition = view.definition()
            assert definition
            ledger = Ledger(definition.plan(), store)
        except InputError as error:
            warn(f"skipping {view.name}: {error}")
            complete = False
            continue
        show(view, definition, ledger)
        complete &= ledger.is_complete()
    return complete


def rebuild(view: View, definition: Definition, ledger: Ledger) -> None:
    show_results(view, definition, ledger, publish(view, definition, ledger))


def show_results(view: View, definition: Definition, ledger: Ledger, text: str) -> None:
    out.print(f"\n{text}\n" if text else "")
    out.print(f"Report: {view.folder / 'report.html'}")
    out.print(f"Tables and figures: {view.folder}")
    if ledger.plan.wants_weights:
        out.print(f"Weights: {ledger.store.file('weights')}/RUN_ID.safetensors")
    show_status(view, definition, ledger)


def show_status(view: View, definition: Definition, ledger: Ledger) -> None:
    plan, failed = ledger.plan, ledger.with_status("failed")
    left, diverged = len(ledger.to_do()), len(ledger.with_status("diverged"))
    state = f"{len(ledger.runs) - left} of {len(ledger.runs)} runs stored"
    if diverged:
        state += f" ({diverged} diverged)"
    if left:
        state += f", {len(failed)} failed, {left - len(failed)} not run yet"
    if ledger.exploration and not ledger.exploration.is_over:
        state += ", and the search will plan more"
    out.print(f"{view.name}: {state}; {plan.model.name} on {plan.data.kind} ({plan.data.name})")
    if left and any(key.startswith("runs/") for key in unsent_keys(ledger.store)):
        out.print("  More finished runs wait on this machine. Running the study delivers them.")
    if ledger.lacks_winner():
        out.print("  The search has no winner, as its candidates diverged. Change the space.")
    for run, record in failed[:FAILURES_LISTED]:
        out.print(f"  {describe_failure(plan, run, record.error, record.host)}")
    if failed:
        table = "runs" if plan.conditions else "search_runs"
        out.print(f"  Tracebacks are in {table}.parquet, column error. The same command retries.")
        if not plan.conditions:
            out.print("  If a candidate always fails, narrow the space or have it return NaN.")


def describe_failure(plan: Plan, run: Run[Any], error: str | None, host: str) -> str:
    last_line = (error or "").strip().rpartition("\n")[2]
    where = f" on {host}" if host and host != platform.node() else ""
    return f"Run {run.id} failed{where} ({plan.label(run)}): {last_line}"
