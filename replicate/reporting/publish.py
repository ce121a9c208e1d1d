"""Writes a study's folder from its ledger: tables, and then verdicts, figures and the report."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from replicate.planning.header import Header
from replicate.reporting.folder import Files, StudyFolder
from replicate.reporting.tables import build_tables
from replicate.study_ledger import StudyLedger
from replicate.verdicts.results import Results
from trainables.parquet import encode_table
from trainables.worker.fingerprint import source_hash

SUMMARY = ".summary.json"  # lets a finished study answer without drawing anything


class Publisher:
    """Keeps a study's folder in step with its ledger."""

    def __init__(self, folder: StudyFolder, ledger: StudyLedger, command: str) -> None:
        self.folder, self._ledger, self._command = folder, ledger, command
        self.started_at = datetime.now(UTC)

    def begin(self) -> None:
        """Announce the plan. Figures and verdicts must not outlive the one they were made for."""
        self.started_at = datetime.now(UTC)
        (self.folder.place / SUMMARY).delete()
        self.folder.replace_outputs({})
        self.folder.write_header(self._header())

    def prepare_tables(self) -> Callable[[], None]:
        """Build the tables now, and return what writes them."""
        tables = self._tables()
        return lambda: self.folder.write_tables(tables)

    def preview(self) -> Results:
        return self.folder.read(self._tables())

    def publish(self) -> str:
        """Write everything, and return the tables and verdicts as text for a terminal."""
        from replicate.reporting.pipeline import analyse

        tables = self._tables()
        (self.folder.place / SUMMARY).delete()
        self.folder.write_tables(tables)
        outputs = analyse(self.folder.read(tables))
        self.folder.replace_outputs(outputs.files)
        summary = {"stamp": self._stamp(), "text": outputs.text, "files": [*tables, *outputs.files]}
        (self.folder.place / SUMMARY).write(json.dumps(summary).encode())
        return outputs.text

    def unchanged_summary(self) -> str | None:
        """Return what `publish` did, if its files are all there and it would write the same."""
        with suppress(ValueError, KeyError):
            summary = json.loads((self.folder.place / SUMMARY).read() or b"")
            if summary["stamp"] == self._stamp():
                paths = [name.rpartition("/") for name in summary["files"]]
                parents = {parent for parent, _, _ in paths}
                listed = {parent: (self.folder.place / parent).entries() for parent in parents}
                if all(name in listed[parent] for parent, _, name in paths):
                    return str(summary["text"])
        return None

    def _header(self) -> Header:
        return Header.describe(
            self._ledger.plan,
            name=self.folder.name,
            command=self._command,
            started_at=self.started_at,
            is_complete=self._ledger.is_complete(),
        )

    def _tables(self) -> Files:
        header = self._header().model_dump(mode="json")
        return {
            f"{name}.parquet": bytes(encode_table(table, header))
            for name, table in build_tables(self._ledger).items()
        }

    def _stamp(self) -> str:
        parts = [self._header().model_dump_json(exclude={"started_at"})]
        parts += [source_hash(package) for package in ("analysis", "replicate", "trainables")]
        parts += [f"{run.id}{record.finished_at}" for run, record in self._ledger.entries()]
        return hashlib.sha256("".join(parts).encode()).hexdigest()
