"""Takes the workers' results and checkpoints into the ledger and the store."""

import logging
import time
from typing import Any

from safetensors.numpy import save

from replicate.storage.ledger import Ledger
from replicate.storage.outbox import Outbox
from replicate.storage.record import Record, make_record
from replicate.storage.store import checkpoint_key, encode_records, weights_key
from trainables.contract import Arrays, DataInfo, Model
from trainables.worker.events import Checkpoint, Outcome

WEIGHTS_METADATA = ("parameters", "seed", "data_hash", "metrics", "device")
# Results wait for company a little longer with every file, so that an hour leaves hundreds.
FILES_PER_SECOND_OF_WAIT = 100
MAX_WAIT_SECONDS = 30

log = logging.getLogger(__name__)


class Recorder:
    """Turns outcomes into records, and writes them in batches."""

    def __init__(
        self, ledger: Ledger, outbox: Outbox, model: Model[Any, Any], data: DataInfo
    ) -> None:
        self._ledger, self._outbox, self._model, self._data = ledger, outbox, model, data
        self.checkpointed = ledger.store.run_ids_in("checkpoints")
        self._unwritten: list[Record] = []
        self._files, self._next_write = 0, 0.0

    def add_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._outbox.put(checkpoint_key(checkpoint.run_id), checkpoint.content)
        self.checkpointed.add(checkpoint.run_id)

    def add_outcome(self, outcome: Outcome) -> None:
        record = make_record(self._model, self._data, self._ledger.runs[outcome.run_id], outcome)
        self._ledger.add([record])
        if outcome.result.weights:
            self._keep_weights(outcome.result.weights, record)
        self._unwritten.append(record)

    def write_if_due(self) -> None:
        if time.monotonic() >= self._next_write:
            self.write()
        self._outbox.check_patience()

    def write(self) -> None:
        if self._unwritten:
            self._outbox.put(*encode_records(self._unwritten))
            self._unwritten, self._files = [], self._files + 1
            wait = min(0.5 + self._files / FILES_PER_SECOND_OF_WAIT, MAX_WAIT_SECONDS)
            self._next_write = time.monotonic() + wait
        self._drop_finished_checkpoints()

    def _keep_weights(self, weights: Arrays, record: Record) -> None:
        about = {name: str(getattr(record, name)) for name in WEIGHTS_METADATA}
        self._outbox.put(weights_key(record.run_id), save(dict(weights), about))
        self._ledger.with_weights.add(record.run_id)
        if self._ledger.records[record.run_id].metrics != record.metrics:
            log.warning(
                f"run {record.run_id} was trained again for its weights, and rounding gave other "
                "scores than the stored ones. The weights file's metadata has its own."
            )

    def _drop_finished_checkpoints(self) -> None:
        for run_id in list(self.checkpointed):
            if (run := self._ledger.runs.get(run_id)) and self._ledger.is_stored(run):
                self.checkpointed.remove(run_id)
                self._outbox.attempt(self._ledger.store.file(checkpoint_key(run_id)).delete)
