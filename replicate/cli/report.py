"""`replicate report`."""

import os
import time
from contextlib import suppress

from replicate.cli.console import out
from replicate.cli.studies import StoreOption, StudyName, for_each_study, show_results
from replicate.options import DEFAULT_STORE
from replicate.planning.header import Header
from replicate.reporting.folder import StudyFolder, find_folders
from replicate.reporting.publish import rebuild
from replicate.storage.store import Store
from replicate.study_ledger import StudyLedger

SECONDS_BETWEEN_REPORTS = 5
REPORTS_SHARE_OF_TIME = 0.1
TO_THE_WHOLE_REPORT = b'<meta http-equiv="refresh" content="0; ../report.html">'


def command(
    name: StudyName = None, /, *, watch: bool = False, store: StoreOption = DEFAULT_STORE
) -> int:
    """Rebuild tables, verdicts and report from the runs so far. Exits with 1 if any are missing.

    Parameters
    ----------
    watch
        Keep the report up to date for as long as the study runs. The open page follows.
    """
    if watch:
        _watch(*find_folders(store, name))
    return for_each_study(store, name, _report)


def _watch(store: Store, folders: list[StudyFolder]) -> None:
    with suppress(OSError):
        os.nice(19)  # the study may need every core
    targets: dict[str, StudyFolder] = {}
    while running := [folder for folder in folders if folder.is_running()]:
        began = time.process_time()
        for folder in running:
            target = rebuild(folder, store, SECONDS_BETWEEN_REPORTS).target
            if folder.name not in targets:
                targets[folder.name] = target
                out.print(f"Watching {folder.name}. Open {target.place / 'report.html'}")
        pause = max(SECONDS_BETWEEN_REPORTS, (time.process_time() - began) / REPORTS_SHARE_OF_TIME)
        until = time.monotonic() + pause
        while time.monotonic() < until and all(folder.is_running() for folder in running):
            time.sleep(1)
    if not targets:
        out.print("No study is running, so there is nothing to watch.")
    for target in targets.values():
        if not target.place.entries():  # a recomputation has ended, and the open page must follow
            target.replace_outputs({"report.html": TO_THE_WHOLE_REPORT})


def _report(folder: StudyFolder, store: Store) -> tuple[Header, StudyLedger | None]:
    rebuilt = rebuild(folder, store)
    show_results(rebuilt.target, rebuilt.summary)
    return rebuilt.header, rebuilt.ledger
