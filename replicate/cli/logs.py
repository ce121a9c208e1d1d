"""`replicate logs`."""

from replicate.cli.console import err, out
from replicate.cli.studies import RunId, StoreOption
from replicate.options import DEFAULT_STORE
from replicate.reporting.folder import list_folders
from replicate.reuse.decisions import Decisions
from replicate.storage.store import Store


def command(run_id: RunId, /, *, store: StoreOption = DEFAULT_STORE) -> None:
    """Show what a run printed when it was last computed, and any error that ended it.

    Of a run that is still training, it shows the end of the log so far.
    """
    opened = Store(store)
    for folder in list_folders(opened):
        for key, progress in folder.runs_underway().items():
            if key.startswith(run_id):
                out.write(progress.log)
                err.print(f"Run {key} is still training {progress}")
                return
    record = Decisions(opened).without_pruned(opened.find(run_id)[-1])
    if text := opened.read_log(record):
        out.write(text if text.endswith("\n") else f"{text}\n")
    else:
        err.print(f"Run {record.run_id} has no log.")
    if record.error:
        err.print(f"{record.status.capitalize()}: {record.error}", style="red")
    if record.run_folder:
        err.print(f"Its files: {opened.file(record.run_folder)}")
