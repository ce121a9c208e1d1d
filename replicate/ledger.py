"""A plan set against the store: what is stored, what failed, and what is left."""

from collections.abc import Sequence
from typing import Any

from safetensors.numpy import save

from replicate.console import warn
from replicate.plan import Plan
from replicate.record import Record, make_record, preferred
from replicate.store import Store
from trainables.contract import Arrays, Run
from trainables.events import Outcome
from trainables.files import write_whole

WEIGHTS_METADATA = ("parameters", "seed", "data_hash", "metrics", "device")


class Ledger:
    def __init__(self, plan: Plan, store: Store) -> None:
        self.plan, self.store = plan, store
        self.runs = {run.id: run for run in plan.runs}
        self._records = store.read(self.runs.__contains__)

    def entries(self) -> list[tuple[Run[Any], Record]]:
        """The runs that have a record, in the plan's order."""
        return [(run, self._records[run.id]) for run in self.plan.runs if run.id in self._records]

    def with_status(self, status: str) -> list[tuple[Run[Any], Record]]:
        return [(run, record) for run, record in self.entries() if record.status == status]

    def is_stored(self, run: Run[Any]) -> bool:
        record = self._records.get(run.id)
        if record is None or record.status != "ok":
            return record is not None and record.status == "diverged"
        has_curve = record.curve is not None or not run.wants_curve
        return has_curve and (not run.wants_weights or self.store.weights_path(run.id).exists())

    def to_do(self) -> list[Run[Any]]:
        """Planned minus stored. Failed runs go last, oldest first, so they block no others."""
        failed_at = {
            run.id: record.finished_at.timestamp() for run, record in self.with_status("failed")
        }
        left = [run for run in self.plan.runs if not self.is_stored(run)]
        return sorted(left, key=lambda run: failed_at.get(run.id, 0))

    def add(self, outcomes: Sequence[Outcome]) -> None:
        model, data = self.plan.model, self.plan.data
        records = [make_record(model, data, self.runs[item.run_id], item) for item in outcomes]
        for item, record in zip(outcomes, records, strict=True):
            if item.result.weights:
                self._keep_weights(item.result.weights, record)
        self.store.add(records)
        for record in records:
            earlier = self._records.get(record.run_id, record)
            self._records[record.run_id] = preferred(earlier, record)
        self.drop_finished_checkpoints()

    def _keep_weights(self, weights: Arrays, record: Record) -> None:
        about = {name: str(getattr(record, name)) for name in WEIGHTS_METADATA}
        write_whole(self.store.weights_path(record.run_id), save(dict(weights), about))
        earlier = self._records.get(record.run_id, record)
        if preferred(earlier, record).metrics != record.metrics:
            warn(
                f"run {record.run_id} was trained again for its weights, and rounding gave other "
                "scores than the stored ones. The weights file's metadata has its own."
            )

    def drop_finished_checkpoints(self) -> None:
        for run_id in self.store.checkpointed():
            if run_id in self.runs and self.is_stored(self.runs[run_id]):
                self.store.checkpoint_path(run_id).unlink(missing_ok=True)
