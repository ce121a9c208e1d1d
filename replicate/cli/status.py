"""`replicate status`."""

from replicate.cli.studies import StoreOption, StudyName, for_each_study, show_status
from replicate.options import DEFAULT_STORE


def command(name: StudyName = None, /, *, store: StoreOption = DEFAULT_STORE) -> int:
    """Show how far the store's studies have come. Exits with 1 if runs are missing."""
    return for_each_study(store, name, lambda folder, _, ledger: show_status(folder, ledger))
