"""`replicate export`."""

from pathlib import Path

from replicate.actions.export import export_study
from replicate.cli.console import out
from replicate.cli.studies import StoreOption
from replicate.options import DEFAULT_STORE
from replicate.reporting.folder import find_folders
from replicate.reporting.publish import find_ledger
from trainables.errors import InputError, plural


def command(
    name: str, folder: Path, /, *, without_data: bool = False, store: StoreOption = DEFAULT_STORE
) -> None:
    """Write one folder with a study, its code, data, pinned versions and stored runs.

    Parameters
    ----------
    name
        A study's name in the store, or its folder's path.
    folder
        A new or empty folder.
    without_data
        Leave out the data sets, which may be large, or not yours to pass on.
    """
    opened, (study,) = find_folders(store, name)
    header, ledger = find_ledger(study, opened)
    if not ledger or not ledger.records:
        raise InputError(f"the store lacks the runs of {name}. Copy {study} to pass on its tables.")
    export_study(study, header, ledger, folder, with_data=not without_data)
    out.print(f"Wrote {folder}, with {plural(len(ledger.records), 'run')}. See its README.txt.")
