"""A plan set against the store: what is stored, what failed, and what is left."""

from collections.abc import Sequence
from typing import Any

from replicate.plan import Plan
from replicate.record import Record, make_record, preferred
from replicate.store import Store
from trainables.contract import Run
from trainables.execution import Outcome


class Ledger:
    def __init__(self, plan: Plan, store: Store) -> None:
        self.plan = plan
        self.runs = {run.id: run for run in plan.runs}
        self._store = store
        self._records = store.read(self.runs.__contains__)

    def entries(self) -> list[tuple[Run[Any], Record]]:
        """The runs that have a record, in the plan's order."""
        return [(run, self._records[run.id]) for run in self.plan.runs if run.id in self._records]

    def with_status(self, status: str) -> list[tuple[Run[Any], Record]]:
        return [(run, record) for run, record in self.entries() if record.status == status]

    def to_do(self) -> list[Run[Any]]:
        """Planned minus stored. Failed runs go last, oldest first, so they block no others."""
        records = self._records
        left = [
            run
            for run in self.plan.runs
            if run.id not in records or not records[run.id].satisfies(run)
        ]
        failed_at = {
            run.id: record.finished_at.timestamp() for run, record in self.with_status("failed")
        }
        return sorted(left, key=lambda run: failed_at.get(run.id, 0))

    def add(self, outcomes: Sequence[Outcome]) -> None:
        model, data = self.plan.model, self.plan.data
        records = [make_record(model, data, self.runs[item.run_id], item) for item in outcomes]
        self._store.add(records)
        for record in records:
            self._records[record.run_id] = preferred(
                self._records.get(record.run_id, record), record
            )
