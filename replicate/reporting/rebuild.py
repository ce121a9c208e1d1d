"""Rebuilds a study's report, and never replaces its results by fewer or older ones."""

import logging

from replicate.opening import recall_ledger
from replicate.planning.header import Header
from replicate.reporting.folder import StudyFolder
from replicate.reporting.publish import Publisher
from replicate.storage.store import Store
from replicate.study_ledger import StudyLedger
from trainables.errors import InputError

log = logging.getLogger(__name__)


def find_ledger(folder: StudyFolder, store: Store) -> tuple[Header, StudyLedger | None]:
    """Return the study's ledger, or None if its tables hold runs that the store cannot give."""
    header, rows = folder.header(), folder.finished_rows()
    try:
        ledger = recall_ledger(header, store) if header and not header.source else None
    except InputError:  # the model's class is not here
        if not rows:
            raise
        ledger = None
    if header and ledger and all(_is_as_new(ledger, *row) for row in rows.items()):
        ledger.slow = folder.slow_runs()
        return header, ledger
    return folder.read().header, None


def _is_as_new(ledger: StudyLedger, run_id: str, key: str) -> bool:
    """Whether the store has a table's record, and counts it, its equal or a later one."""
    counted = ledger.records.get(run_id)
    shown = next((record for record in ledger.history.get(run_id, ()) if record.key == key), None)
    if not (counted and shown) or counted.status == "failed":
        return False
    return counted.finished_at >= shown.finished_at or counted.metrics == shown.metrics


def rebuild(folder: StudyFolder, store: Store | None) -> tuple[str, Header, StudyLedger | None]:
    """Write the report from the store where it has all runs, and else from the folder's tables."""
    from replicate.reporting.pipeline import analyse

    header_before, tables_before = folder.state()
    header, ledger = find_ledger(folder, store) if store else (folder.read().header, None)
    tables = Publisher(folder, ledger, header.command, header).tables() if ledger else None
    store = store if store and store.id else None  # a copied folder may lie in no store
    outputs = analyse(folder.read(tables, store, spares_memory=True))
    with folder.writing():
        header_now, tables_now = folder.state()
        if header_now != header_before:
            log.info(f"Another command has just written {folder}, and its results stand.")
            return "", header, ledger
        if tables and tables_now == tables_before:
            folder.write_tables(tables)
        folder.add_looks(outputs.looks, store)
        folder.replace_outputs(outputs.files)
    return outputs.text, header, ledger
