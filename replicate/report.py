"""What a study has to show: its state, its tables and its figures."""

from collections.abc import Callable
from typing import Any

from replicate.console import out, warn
from replicate.ledger import Ledger
from replicate.plan import Plan
from replicate.registry import find_analysis
from replicate.store import Store
from replicate.view import View, find_views
from trainables.contract import Run
from trainables.errors import InputError

FAILURES_LISTED = 10


def for_each_study(location: str, name: str | None, show: Callable[[View, Ledger], None]) -> bool:
    """Return whether every planned run of these studies is stored."""
    store, complete = Store(location), True
    for view in find_views(store, name):
        try:
            ledger = Ledger(view.plan(), store)
        except InputError as error:
            warn(f"skipping {view.name}: {error}")
            complete = False
            continue
        show(view, ledger)
        complete &= not ledger.to_do()
    return complete


def rebuild(view: View, ledger: Ledger) -> None:
    view.write_tables(ledger)
    analysis = find_analysis(ledger.plan.study.model)
    if analysis and len(ledger.entries()) > len(ledger.with_status("failed")):
        out.print()
        analysis.analyse(view.folder)
    out.print(f"Tables: {view.folder}/{{runs,curves,items}}.parquet")
    if (example := ledger.plan.runs[0]).wants_weights:
        out.print(f"Weights: {ledger.store.weights_path(example.id).parent}/RUN_ID.safetensors")
    show_status(view, ledger)


def show_status(view: View, ledger: Ledger) -> None:
    plan, failed = ledger.plan, ledger.with_status("failed")
    left, diverged = len(ledger.to_do()), len(ledger.with_status("diverged"))
    state = f"{len(plan.runs) - left} of {len(plan.runs)} runs stored"
    if diverged:
        state += f" ({diverged} diverged)"
    if left:
        state += f", {len(failed)} failed, {left - len(failed)} not run yet"
    out.print(f"{view.name}: {state}; {plan.model.name} on {plan.data.kind} ({plan.data.name})")
    for run, record in failed[:FAILURES_LISTED]:
        out.print(f"  {describe_failure(plan, run, record.error)}")
    if failed:
        out.print(
            "  Tracebacks are in runs.parquet, column error. Running the study again retries."
        )


def describe_failure(plan: Plan, run: Run[Any], error: str | None) -> str:
    last_line = (error or "").strip().rpartition("\n")[2]
    return f"Run {run.id} failed ({plan.label(run)}): {last_line}"
