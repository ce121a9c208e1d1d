"""`replicate report`."""

from replicate.cli.studies import StoreOption, StudyName, for_each_study, show_results
from replicate.options import DEFAULT_STORE
from replicate.planning.header import Header
from replicate.reporting.folder import StudyFolder
from replicate.reporting.publish import rebuild
from replicate.storage.store import Store
from replicate.study_ledger import StudyLedger


def command(name: StudyName = None, /, *, store: StoreOption = DEFAULT_STORE) -> int:
    """Rebuild tables, verdicts and report from the runs so far. Exits with 1 if any are missing."""
    return for_each_study(store, name, _report)


def _report(folder: StudyFolder, store: Store) -> tuple[Header, StudyLedger | None]:
    summary, header, ledger = rebuild(folder, store)
    show_results(folder, summary)
    return header, ledger
