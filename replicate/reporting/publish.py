"""Writes a study's folder from its ledger, and never replaces results by fewer or older ones."""

import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from replicate.opening import recall_ledger
from replicate.planning.header import Header
from replicate.progress import Live
from replicate.reporting.folder import SUMMARY, Files, StudyFolder
from replicate.storage.store import Store
from replicate.study_ledger import StudyLedger
from replicate.tables import build_tables
from replicate.verdicts.results import Results
from trainables.errors import InputError, plural
from trainables.parquet import encode_table
from trainables.worker.compatibility import source_hash

ROWS_PER_GROUP = 2**17  # which bounds the memory for writing long curves

log = logging.getLogger(__name__)


class Publisher:
    """Keeps a study's folder in step with its ledger."""

    def __init__(
        self,
        folder: StudyFolder,
        ledger: StudyLedger,
        command: str,
        last: Header | None = None,
        is_recomputing: bool = False,
    ) -> None:
        """Publish for a new command, or for the one that wrote the header `last`."""
        self.folder, self._ledger, self._command = folder, ledger, command
        self.started_at = last.started_at if last else datetime.now(UTC)
        self._is_recomputing = is_recomputing
        self._replaces_whole_tables = bool(last and last.keeps_last_tables)

    @property
    def target(self) -> StudyFolder:
        """Where tables go. The last whole ones stay until all their runs are computed again."""
        return self.folder.unfinished if self._keeps_last_tables() else self.folder

    def begin(self) -> None:
        """Give the folder to this plan. Figures and verdicts must not outlive their own."""
        self.started_at = datetime.now(UTC)
        with self.folder.writing():
            self._rescue_unstored_results()
            self.folder.add_looks([], self._ledger.store)  # a colleague's folder brings its own
            self._replaces_whole_tables = self._would_replace_whole_tables()
            self.folder.write_header(self._header())
            (self.folder.place / SUMMARY).delete()
            self.folder.unfinished.remove()
            self.target.replace_outputs({})

    def prepare_tables(self) -> Callable[[], None]:
        """Build the tables now, and return what writes them."""
        return partial(self._write_tables, self.target, self._header(), self.tables())

    def _write_tables(self, target: StudyFolder, header: Header, tables: Files) -> None:
        with self.folder.writing():
            if target is self.folder and self._replaces_whole_tables:
                self.folder.replace_outputs({})
                self.folder.unfinished.remove()
            target.write_tables(tables)
            if self._replaces_whole_tables:
                self.folder.write_header(header)

    def preview(self) -> Results:
        return self.folder.read(self.tables())

    def write_tables_and_report(self) -> str:
        """Write everything, and return the tables and verdicts as text for a terminal."""
        from replicate.reporting.pipeline import analyse

        tables = self.tables()
        self._write_tables(self.target, self._header(), tables)  # first, in case drawing fails
        outputs = analyse(self.folder.read(tables, self._ledger.store, spares_memory=True))
        summary = {"stamp": self._stamp(), "text": outputs.text, "files": [*tables, *outputs.files]}
        with self.folder.writing():
            self.folder.add_looks(outputs.looks, self._ledger.store)
            self.target.replace_outputs(outputs.files)
            self.folder.write_header(self._header(published_at=datetime.now(UTC)))
            (self.folder.place / SUMMARY).write(json.dumps(summary).encode())
        return outputs.text

    def unchanged_summary(self) -> str | None:
        """Return the last summary, if its files are all there and it would write the same."""
        with suppress(ValueError, KeyError):
            summary = json.loads((self.folder.place / SUMMARY).read() or b"")
            if summary["stamp"] == self._stamp():
                paths = [name.rpartition("/") for name in summary["files"]]
                parents = {parent for parent, _, _ in paths}
                listed = {parent: (self.folder.place / parent).entries() for parent in parents}
                if all(name in listed[parent] for parent, _, name in paths):
                    return str(summary["text"])
        return None

    def _keeps_last_tables(self) -> bool:
        return self._replaces_whole_tables and not self._ledger.has_tried_all()

    def _would_replace_whole_tables(self) -> bool:
        last = self.folder.header()
        if not (
            last
            and (
                last.keeps_last_tables
                or (self._is_recomputing and (last.is_whole or last.is_complete))
            )
        ):
            return False
        counted = {record.key for record in self._ledger.records.values()}
        return not counted.issuperset(self.folder.finished_rows().values())

    def _rescue_unstored_results(self) -> None:
        """Copy aside tables with runs that are nowhere else, such as a colleague's."""
        ledger, rows = self._ledger, self.folder.finished_rows()
        stored = {record.key for run_id in rows for record in ledger.history.get(run_id, ())}
        elsewhere = {run_id for run_id, key in rows.items() if key not in stored}
        if elsewhere:
            stored.update(record.key for record in ledger.store.read(elsewhere.__contains__))
        if lost := set(rows.values()) - stored:
            copy = ledger.store.file(f"replaced/{self.folder.name}-{self.started_at:%Y%m%dT%H%M%S}")
            self.folder.copy_results(copy)
            log.warning(
                f"{self.folder} held {plural(len(lost), 'run')} that the store lacks. Its tables "
                f"are kept in {copy}."
            )

    def _header(self, **facts: Any) -> Header:
        ledger = self._ledger
        finished = [record for record in ledger.records.values() if record.status != "failed"]
        current = {record.inputs or "" for record in finished}
        outdated = {
            record.inputs or ""
            for record in ledger.all_records()
            if (record.inputs or "") not in current and ledger.is_outdated(record)
        }
        accepted = {one.inputs or "": ledger.accepted_changes(one) for one in finished}
        return Header.of_plan(
            ledger.plan,
            name=self.folder.name,
            command=self._command,
            started_at=self.started_at,
            is_complete=ledger.is_complete(),
            current_inputs=sorted(current),
            replacing={} if ledger.is_complete() else ledger.replacing,
            accepted_inputs={key: names for key, names in accepted.items() if names},
            is_whole=ledger.has_tried_all(),
            keeps_last_tables=self._keeps_last_tables(),
            outdated_inputs=sorted(outdated),
            **facts,
        )

    def tables(self) -> Files:
        header, ledger = self._header().model_dump(mode="json"), self._ledger
        tables = build_tables(ledger, ledger.plan, ledger.search, ledger.screening)
        return {
            f"{name}.parquet": bytes(encode_table(table, header, ROWS_PER_GROUP))
            for name, table in tables.items()
        }

    def _stamp(self) -> str:
        parts = [self._header().model_dump_json(exclude={"started_at"})]
        parts.append(str(self._ledger.store.root.absolute()))  # which `run_folder` names
        parts += [source_hash(package) for package in ("analysis", "replicate", "trainables")]
        parts += [f"{run.id}{record.finished_at}" for run, record in self._ledger.entries()]
        return hashlib.sha256("".join(parts).encode()).hexdigest()


def find_ledger(folder: StudyFolder, store: Store) -> tuple[Header, StudyLedger | None]:
    """Return the study's ledger, or None if its tables hold runs that the store cannot give."""
    header, rows = folder.header(), folder.finished_rows()
    try:
        ledger = recall_ledger(header, store) if header and not header.source else None
    except InputError:  # the model's class is not here
        if not rows:
            raise
        ledger = None
    if (
        header
        and ledger
        and (header.keeps_last_tables or all(_is_as_new(ledger, *row) for row in rows.items()))
    ):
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


class Rebuilt(NamedTuple):
    """What `rebuild` has written, and where."""

    target: StudyFolder
    summary: str
    header: Header
    ledger: StudyLedger | None


def rebuild(folder: StudyFolder, store: Store | None, refresh_seconds: int = 0) -> Rebuilt:
    """Write the report from the store where it has all runs, and else from the folder's tables."""
    from replicate.reporting.pipeline import analyse

    header_before, tables_before = folder.state()
    header, ledger = find_ledger(folder, store) if store else (folder.read().header, None)
    tables = Publisher(folder, ledger, header.command, header).tables() if ledger else None
    store = store if store and store.id else None  # a copied folder may lie in no store
    target = folder.unfinished if ledger and header.keeps_last_tables else folder
    live = Live(folder.runs_underway(), refresh_seconds)
    outputs = analyse(folder.read(tables, store, spares_memory=True), live)
    with folder.writing():
        header_now, tables_now = folder.state()
        if header_now != header_before:
            log.info(f"Another command has just written {folder}, and its results stand.")
            return Rebuilt(folder, "", header, ledger)
        if tables and tables_now == tables_before:
            target.write_tables(tables)
        folder.add_looks(outputs.looks, store)
        target.replace_outputs(outputs.files)
    return Rebuilt(target, outputs.text, header, ledger)
