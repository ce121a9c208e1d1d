"""What `run`, `status` and `report` share: going through a store's studies, and their state."""

import logging
import platform
from collections.abc import Callable
from typing import Annotated, Any

from cyclopts import Parameter

from replicate.cli.console import FAILED, OK, out
from replicate.planning.header import Header
from replicate.planning.plan import Plan
from replicate.reporting.folder import StudyFolder, find_folders
from replicate.storage.outbox import unsent_keys
from replicate.storage.store import Store
from replicate.study_ledger import StudyLedger
from trainables.contract import Run
from trainables.errors import InputError

FAILURES_LISTED = 10

StudyName = Annotated[str | None, Parameter(help="A study's folder in the store. Default: all.")]
StoreOption = Annotated[str, Parameter(help="The folder or s3:// URL that keeps every run.")]

log = logging.getLogger(__name__)


def for_each_study(
    location: str, name: str | None, show: Callable[[StudyFolder, Header, StudyLedger], None]
) -> int:
    """Show each study, and return the status for whether all their runs are stored."""
    store, is_complete = Store(location), True
    for folder in find_folders(store, name):
        try:
            header = folder.header()
            assert header
            ledger = StudyLedger(header.plan(), store)
        except InputError as error:
            log.warning(f"skipping {folder.name}: {error}")
            is_complete = False
            continue
        show(folder, header, ledger)
        is_complete &= ledger.is_complete()
    return OK if is_complete else FAILED


def show_results(folder: StudyFolder, summary: str) -> None:
    out.print(f"\n{summary}\n" if summary else "")
    out.print(f"Report: {folder.place / 'report.html'}")
    out.print(f"Tables and figures: {folder}")


def show_status(folder: StudyFolder, ledger: StudyLedger) -> None:
    plan, failed = ledger.plan, ledger.with_status("failed")
    left, diverged = len(ledger.to_do()), len(ledger.with_status("diverged"))
    state = f"{ledger.count_stored()} of {len(ledger.runs)} runs stored"
    if diverged:
        state += f" ({diverged} diverged)"
    if left:
        state += f", {len(failed)} failed, {left - len(failed)} not run yet"
    if ledger.is_searching():
        state += ", and the search will plan more"
    out.print(f"{folder.name}: {state}; {plan.model.name} on {plan.data.kind} ({plan.data.name})")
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
