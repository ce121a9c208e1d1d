"""What several commands share: their arguments, and the lines on a study's state."""

import json
import logging
import platform
from collections import Counter
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Annotated, Any

from cyclopts import Parameter
from rich.filesize import decimal

from replicate.cli.console import FAILED, OK, out
from replicate.planning.header import Header
from replicate.planning.plan import Plan
from replicate.reporting.folder import StudyFolder, find_folders
from replicate.storage.store import Store
from replicate.storage.writer import find_unsent
from replicate.study_ledger import StudyLedger
from trainables.contract import Run, on_data
from trainables.errors import InputError, last_line, plural

RUNS_LISTED = 10
CAUSES_LISTED = 3

StudyName = Annotated[
    str | None, Parameter(help="A study's name in the store, or its folder's path. Default: all.")
]
RunId = Annotated[str, Parameter(help="The run's id in runs.parquet, or its first characters.")]
StoreOption = Annotated[str, Parameter(help="The folder or s3:// URL that keeps every run.")]

log = logging.getLogger(__name__)


def for_each_study(
    location: str,
    name: str | None,
    visit: Callable[[StudyFolder, Store], tuple[Header, StudyLedger | None]],
    with_sizes: bool = False,
) -> int:
    """Visit each study and show its state. Return the status for whether all are complete."""
    store, folders = find_folders(location, name)
    is_complete, sizes = True, _sizes_of_runs(store) if with_sizes else {}
    for folder in folders:
        try:
            header, ledger = visit(folder, store)
        except (InputError, PermissionError) as error:
            log.warning(f"skipping {folder.name}: {error}")
            is_complete = False
            continue
        if ledger:
            show_status(folder, ledger)
            if with_sizes and ledger.records:
                _show_date_and_sizes(folder, ledger, sizes)
        elif header.source:
            out.print(f"{folder.name}: {plural(header.planned_runs, 'run')} from {header.source}")
        else:
            runs = plural(len(folder.finished_rows()), "finished run")
            out.print(f"{folder.name}: {runs} in its own tables, as the store cannot give them all")
        is_complete &= ledger.is_complete() if ledger else header.is_complete
    return OK if is_complete else FAILED


def _sizes_of_runs(store: Store) -> Counter[str]:
    """Add up the bytes of each record's folder, and by its id those of each run's weights."""
    sizes: Counter[str] = Counter()
    for name, size in store.file("files").sizes().items():
        sizes["/".join(["files", *name.split("/")[:2]])] += size
    for name, size in store.file("weights").sizes().items():
        sizes[name.partition(".")[0]] += size
    return sizes


def _show_date_and_sizes(
    folder: StudyFolder, ledger: StudyLedger, sizes: Mapping[str, int]
) -> None:
    records = ledger.records.values()
    last = max(record.finished_at for record in records)
    of_runs = sum(sizes[record.run_folder or ""] + sizes[record.run_id] for record in records)
    of_folder = decimal(sum(folder.place.sizes().values()))
    files = f", and its runs' files take {decimal(of_runs)}" if of_runs else ""
    out.print(f"  Last run {last:%Y-%m-%d %H:%M} UTC. Its folder takes {of_folder}{files}.")


def show_results(folder: StudyFolder, summary: str) -> None:
    out.print(f"\n{summary}\n" if summary else "")
    out.print(f"Report: {folder.place / 'report.html'}")
    out.print(f"Tables and figures: {folder}")


def show_status(folder: StudyFolder, ledger: StudyLedger) -> None:
    plan, left, diverged = ledger.plan, ledger.to_do(), ledger.with_status("diverged")
    missing = {run.id for run in left}
    failed = [(run, record) for run, record in ledger.with_status("failed") if run.id in missing]
    state = f"{ledger.count_stored()} of {len(ledger.runs)} runs stored"
    if diverged:
        state += f" ({len(diverged)} diverged)"
    if stopped := ledger.with_status("stopped"):
        state += f" ({len(stopped)} stopped early)"
    if unread := ledger.unread():
        state += f" ({len(unread)} without metrics)"
    if lost := ledger.search.lost if ledger.search else None:
        state += f", {len(lost)} failed or timed out in the search"
    if left:
        state += f", {len(failed)} failed, {len(left) - len(failed)} not run yet"
    if ledger.is_searching():
        state += ", and the search will plan more"
    if ledger.screening and not ledger.screening.is_over:
        state += ", and the settings that fit will get more"
    out.print(
        f"{folder.name}: {state}; {plan.model_names}{on_data(plan.data.kind, plan.data.name)}"
    )

    if ledger.screening and ledger.screening.has_too_few:
        out.print(f"  Too few of the sample's settings fit: {len(ledger.screening.kept)}.")
    if (header := folder.header()) and header.keeps_last_tables:
        out.print(f"  {folder} keeps its last whole tables until all runs are computed again.")
    for run, record in unread[:1]:
        out.print(f"  Run {run.id} ({plan.label(run)}): {record.error}")
    underway = folder.runs_underway() if left else {}
    for run_id in list(underway)[:RUNS_LISTED]:
        out.print(f"  Training: run {run_id} {underway[run_id]}")
    if len(underway) > RUNS_LISTED:
        out.print(f"  and {len(underway) - RUNS_LISTED} more are training")
    if left and any(key.startswith("runs/") for key in find_unsent(ledger.store)):
        out.print("  More finished runs wait on this machine. Running the study delivers them.")
    without_winner = ledger.contests_without_winner()[:RUNS_LISTED]
    for variant in {ledger.search.variant_of(one): 0 for one in without_winner if ledger.search}:
        whose = f" for {variant}" if variant else ""
        out.print(f"  The search has no winner{whose}: all candidates of a repeat lost.")
    if lost:
        out.print("  The candidates of those runs have lost. --retry-failed tries them again.")
    for cause, count in Counter(record.error for _, record in diverged).most_common(CAUSES_LISTED):
        run = next(run for run, record in diverged if record.error == cause)
        others = f" and {count - 1} more" if count > 1 else ""
        out.print(f"  Run {run.id} ({plan.label(run)}){others} diverged: {cause}")
    show_slow_runs(ledger)
    _show_disagreements(ledger)
    # One of each condition first, so that every cause is seen.
    firsts = {record.parameters: run.id for run, record in reversed(failed)}
    failed.sort(key=lambda pair: firsts[pair[1].parameters] != pair[0].id)
    for run, record in failed[:RUNS_LISTED]:
        out.print(f"  {describe_failure(plan, run, record.error, record.host)}")
    if failed:
        out.print("  `replicate logs RUN_ID` shows a traceback. The same command retries.")
        if ledger.search and ledger.search.broken:
            out.print(
                "  If the values are at fault, narrow the space, or name a good one in start."
            )


def show_slow_runs(ledger: StudyLedger) -> None:
    missing = {run.id for run in ledger.to_do()} if ledger.slow else set()
    slow = [key for key, times in ledger.slow.items() if times.usual_seconds and key in missing]
    for run_id in slow[:RUNS_LISTED]:
        out.print(f"  {describe_slow_run(ledger, run_id)}")
    if slow:
        out.print("  The next command tries other runs first. --timeout S would fail these.")


def describe_slow_run(ledger: StudyLedger, run_id: str) -> str:
    seconds, usual = ledger.slow[run_id]
    return (
        f"Run {run_id} ({ledger.plan.label(ledger.runs[run_id])}) has taken "
        f"{timedelta(seconds=round(seconds))}, and its peers take about {usual:.2g} s."
    )


def describe_failure(plan: Plan, run: Run[Any], error: str | None, host: str) -> str:
    where = f" on {host}" if host and host != platform.node() else ""
    return f"Run {run.id} failed{where} ({plan.label(run)}): {last_line(error or '')}"


def _show_disagreements(ledger: StudyLedger) -> None:
    if not (pairs := list(ledger.disagreements())):
        return
    other, counted = (json.loads(record.metrics) for record in pairs[0])
    name = next((name for name in counted | other if counted.get(name) != other.get(name)), "")
    out.print(
        f"  Two records disagree for {plural(len(pairs), 'run')}, though no input is known to "
        f"differ. In {pairs[0][1].run_id}, {name} is {counted.get(name)} in the one that counts, "
        f"and {other.get(name)} in the other. Does the model draw from an unseeded generator?"
    )
