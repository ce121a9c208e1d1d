"""`replicate report`."""

from replicate.cli.studies import StoreOption, StudyName, for_each_study, show_results, show_status
from replicate.options import DEFAULT_STORE
from replicate.planning.header import Header
from replicate.reporting.folder import StudyFolder
from replicate.reporting.publish import Publisher
from replicate.study_ledger import StudyLedger


def command(name: StudyName = None, /, *, store: StoreOption = DEFAULT_STORE) -> int:
    """Rebuild tables, verdicts and report from the runs so far. Exits with 1 if any are missing."""
    return for_each_study(store, name, _rebuild)


def _rebuild(folder: StudyFolder, header: Header, ledger: StudyLedger) -> None:
    show_results(folder, Publisher(folder, ledger, header.command).publish())
    show_status(folder, ledger)
