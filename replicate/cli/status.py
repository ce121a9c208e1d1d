"""`replicate status`."""

from replicate.cli.studies import StoreOption, StudyName, for_each_study
from replicate.options import DEFAULT_STORE
from replicate.reporting.publish import find_ledger


def command(name: StudyName = None, /, *, store: StoreOption = DEFAULT_STORE) -> int:
    """Show how far the store's studies have come. Exits with 1 if runs are missing."""
    return for_each_study(store, name, find_ledger, with_sizes=True)
