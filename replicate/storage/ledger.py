"""Planned minus stored."""

from collections.abc import Iterable, Sequence
from typing import Any

from replicate.storage.record import Record, preferred
from replicate.storage.store import Store
from trainables.contract import Run


class Ledger:
    """Planned runs beside their records: what is stored, what failed, and what is left."""

    def __init__(self, store: Store, wants_weights: bool) -> None:
        self.store = store
        self.runs: dict[str, Run[Any]] = {}
        self.records: dict[str, Record] = {}
        self.unsaved: dict[str, bytes] = {}  # files that planning has made for the store, by key
        self._wants_weights = wants_weights
        self.with_weights = store.run_ids_in("weights") if wants_weights else set()
        self._files_read = set(store.record_files())

    def track(self, runs: Sequence[Run[Any]]) -> None:
        """Add runs to those planned, and look them up in the store."""
        if new := {run.id: run for run in runs if run.id not in self.runs}:
            self.runs |= new
            self.add(self.store.read(new.__contains__))

    def refresh(self) -> None:
        """Take in what other commands have stored meanwhile."""
        new_files = set(self.store.record_files()) - self._files_read
        self._files_read |= new_files
        self.add(self.store.read(self.runs.__contains__, sorted(new_files)))
        if self._wants_weights:
            self.with_weights |= self.store.run_ids_in("weights")

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            earlier = self.records.get(record.run_id)
            self.records[record.run_id] = preferred(earlier, record) if earlier else record

    def entries(self) -> list[tuple[Run[Any], Record]]:
        """List the runs that have a record, in the plan's order."""
        return [(run, self.records[key]) for key, run in self.runs.items() if key in self.records]

    def with_status(self, status: str) -> list[tuple[Run[Any], Record]]:
        return [(run, record) for run, record in self.entries() if record.status == status]

    def is_stored(self, run: Run[Any]) -> bool:
        record = self.records.get(run.id)
        if record is None or record.status != "ok":
            return record is not None and record.status == "diverged"
        has_curve = record.curve is not None or not run.wants_curve
        return has_curve and (not run.wants_weights or run.id in self.with_weights)

    def count_stored(self) -> int:
        return sum(map(self.is_stored, self.runs.values()))

    def to_do(self) -> list[Run[Any]]:
        """List what is left. Failed runs go last, oldest first, so that they block no others."""
        failed_at = {
            run.id: record.finished_at.timestamp() for run, record in self.with_status("failed")
        }
        left = [run for run in self.runs.values() if not self.is_stored(run)]
        return sorted(left, key=lambda run: failed_at.get(run.id, 0))
