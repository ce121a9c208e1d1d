"""`replicate prune`."""

from rich.filesize import decimal

from replicate.actions.pruning import delete_unused, find_unused
from replicate.cli.console import out
from replicate.cli.studies import StoreOption
from replicate.options import DEFAULT_STORE
from replicate.storage.store import Store
from trainables.errors import InputError, plural

LISTED = 20


def command(
    *, delete: bool = False, unplanned: bool = False, store: StoreOption = DEFAULT_STORE
) -> None:
    """List the files, checkpoints and weights that no study uses any more. Records always stay.

    Parameters
    ----------
    delete
        Delete them.
    unplanned
        Also take those of runs that are up to date, but that no study's last command planned.
    """
    opened = Store(store)
    if not opened.record_files():
        raise InputError(f"the store {opened.root} holds no run. Name another with --store.")
    unused = sorted(find_unused(opened, unplanned), key=lambda one: -sum(one.sizes.values()))
    if not unused:
        out.print("Every file in the store is in use.")
        return
    for one in unused[:LISTED]:
        out.print(f"{decimal(sum(one.sizes.values())):>10}  {opened.file(one.key)}")
    if unused[LISTED:]:
        out.print(f"and {len(unused) - LISTED} smaller ones")
    sizes = [size for one in unused for size in one.sizes.values()]
    total = f"{plural(len(sizes), 'file')}, {decimal(sum(sizes))}"
    if delete:
        delete_unused(opened, unused)
        out.print(f"Deleted {total}.")
    else:
        out.print(f"No study uses these: {total}. --delete deletes them.")
