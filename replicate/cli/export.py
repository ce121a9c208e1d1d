"""`replicate export`."""

from pathlib import Path

from replicate.actions.export import Export
from replicate.cli.console import out
from replicate.cli.studies import StoreOption
from replicate.options import DEFAULT_STORE
from replicate.reporting.folder import find_folders
from replicate.reporting.publish import find_ledger
from trainables.errors import InputError, plural

NAMES_SHOWN = 12


def command(
    name: str,
    folder: Path,
    /,
    *,
    without_data: bool = False,
    with_private: bool = False,
    store: StoreOption = DEFAULT_STORE,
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
    with_private
        Also hand over code that git ignores or that lies outside the project, and files such as
        .env. Secrets in code stay out.
    """
    opened, (study,) = find_folders(store, name)
    header, ledger = find_ledger(study, opened)
    if not ledger or not ledger.records:
        raise InputError(f"the store lacks the runs of {name}. Copy {study} to pass on its tables.")
    if header.keeps_last_tables:
        raise InputError(
            f"{name} is half computed again. Finish it, or undo the change and run it."
        )
    export = Export(study, header, ledger, with_private)
    export.write(folder, with_data=not without_data)
    out.print(f"Wrote {folder}, with {plural(len(ledger.records), 'run')}. See its README.txt.")
    manifest = export.manifest
    for heading, names in (("Code", sorted(manifest.code)), ("Data", manifest.data)):
        if names:
            out.print(f"  {heading}: {_some(names)}")
    if manifest.files_of_runs:
        out.print(f"  The runs' logs, and {plural(manifest.files_of_runs, 'file')} that they wrote")
    for line in export.accepted_changes:
        out.print(f"  {line}")
    if manifest.lacking:
        out.print("Your colleague will lack:")
    for reason in dict.fromkeys(manifest.lacking.values()):
        names = sorted(name for name, why in manifest.lacking.items() if why == reason)
        out.print(f"  {_some(names)}, as {reason}")


def _some(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if names[NAMES_SHOWN:] else ""
    return ", ".join(names[:NAMES_SHOWN]) + more
