"""Takes what the workers send into the ledger and the store."""

import json
import logging
import time
import uuid
from collections.abc import Iterable
from dataclasses import asdict, replace
from datetime import UTC, datetime

from safetensors.numpy import save

from replicate.storage.clashes import Clashes, is_clash
from replicate.storage.decisions import SET_ASIDE
from replicate.storage.freshness import InputCheck
from replicate.storage.input_lists import InputList
from replicate.storage.input_recording import InputRecorder
from replicate.storage.ledger import Ledger
from replicate.storage.outbox import Outbox
from replicate.storage.record import Origin, Record
from replicate.storage.store import checkpoint_key, encode_logs, encode_records, weights_key
from trainables.contract import Arrays, Result
from trainables.own.inputs import Inputs
from trainables.worker.events import Checkpoint, Event, Outcome, RunFile

WEIGHTS_METADATA = ("parameters", "seed", "data_hash", "metrics", "device")
# Results wait for company a little longer with every file, so that an hour leaves hundreds.
FILES_PER_SECOND_OF_WAIT = 100
MAX_WAIT_SECONDS = 30
MAX_LOG_BYTES_WAITING = 64 * 2**20

log = logging.getLogger(__name__)


class Recorder:
    """Turns outcomes into records, and writes them in batches."""

    def __init__(
        self, ledger: Ledger, check: InputCheck, outbox: Outbox, origin: Origin, on_cluster: bool
    ) -> None:
        self._ledger, self._check, self._outbox, self._origin = ledger, check, outbox, origin
        archives = {f"code/{name}" for name in ledger.store.file("code").entries()}
        self._inputs = InputRecorder(origin, outbox, archives, on_cluster)
        self._clashes = Clashes()
        for record in ledger.records.values() if origin.code else ():
            self._clashes.recall(record, check.lists.of(record), on_cluster)
        self.recall_leftovers(
            record
            for record in ledger.all_records()
            if record.writes and (is_clash(record) or ledger.changes(record))
        )
        self._run_folders: dict[str, str] = {}
        self._read_before_checkpoint: dict[str, Inputs] = {}
        self.checkpointed = ledger.store.run_ids_in("checkpoints")
        self._files, self._next_write = 0, 0.0
        self._start_batch()

    def recall_leftovers(self, outdated: Iterable[Record]) -> None:
        """Learn of records that no longer count, so that no run goes on from their files."""
        self._clashes.recall_leftovers(outdated)

    def usable_checkpoints(self, run_ids: set[str]) -> set[str]:
        """Of these runs, pick those with a checkpoint whose inputs are unchanged."""
        return set(filter(self._is_checkpoint_usable, run_ids & self.checkpointed))

    def add(self, event: Event) -> Event:
        """Store what an event brings, and return the event as it was recorded."""
        if isinstance(event, Checkpoint):
            self._add_checkpoint(event)
        elif isinstance(event, RunFile):
            self._add_file(event)
        return self._add_outcome(event) if isinstance(event, Outcome) else event

    def _add_checkpoint(self, checkpoint: Checkpoint) -> None:
        run_id = checkpoint.run_id
        inputs = self._inputs.list_for(self._with_earlier_reads(run_id, checkpoint.inputs))
        self._outbox.put(checkpoint_key(run_id), checkpoint.content)
        if inputs:
            self._outbox.put(_checkpoint_inputs_key(run_id), json.dumps(asdict(inputs)).encode())
        self.checkpointed.add(run_id)

    def _add_file(self, file: RunFile) -> None:
        # A folder for each record, so that computing a run again replaces no file.
        new = f"files/{file.run_id}/{datetime.now(UTC):%Y%m%dT%H%M%S%f}"
        self._outbox.put(
            f"{self._run_folders.setdefault(file.run_id, new)}/{file.name}", file.content
        )

    def _add_outcome(self, outcome: Outcome) -> Outcome:
        """Record an outcome, and return it: as a failure, if the run has met another."""
        run_id = outcome.run_id
        inputs = self._inputs.list_for(self._with_earlier_reads(run_id, outcome.inputs))
        if inputs and self._check.lists.add(inputs):
            self._new_lists[inputs.id] = inputs
        if outcome.log:
            self._logs[run_id] = outcome.log
            self._log_bytes += len(outcome.log)
        record = self._origin.record(
            self._ledger.runs[run_id],
            outcome,
            inputs=inputs.id if inputs else None,
            log=f"logs/{self._batch}.parquet" if outcome.log else None,
            run_folder=self._run_folders.pop(run_id, None),
        )
        victims = self._clashes.add(record, inputs) if self._origin.code else {}
        if reason := victims.pop(run_id, None):
            record = _as_failure(record, reason)
            outcome = replace(outcome, result=Result("failed", error=record.error))
        self._keep(record)
        self._fail_earlier_runs(victims)
        if outcome.result.weights:
            self._keep_weights(outcome.result.weights, record)
        return outcome

    def write_if_due(self) -> None:
        if time.monotonic() >= self._next_write or self._log_bytes > MAX_LOG_BYTES_WAITING:
            self.write()
        self._outbox.check_patience()

    def write(self) -> None:
        """Write what records refer to, and then the records."""
        self._outbox.put_all(self._ledger.unsaved, self._ledger.decisions.unsaved)
        if self._new_lists:
            lists = {key: asdict(inputs) for key, inputs in self._new_lists.items()}
            self._outbox.put(f"inputs/{self._batch}.json", json.dumps(lists).encode())
        if self._logs:
            self._outbox.put(f"logs/{self._batch}.parquet", encode_logs(self._logs))
        if self._unwritten:
            self._outbox.put(*encode_records(self._unwritten))
            self._start_batch()
            self._files += 1
            wait = min(0.5 + self._files / FILES_PER_SECOND_OF_WAIT, MAX_WAIT_SECONDS)
            self._next_write = time.monotonic() + wait
        for run_id in list(self.checkpointed):
            if (run := self._ledger.runs.get(run_id)) and self._ledger.is_stored(run):
                self.drop_checkpoint(run_id)

    def drop_checkpoint(self, run_id: str) -> None:
        self.checkpointed.discard(run_id)
        for key in (checkpoint_key(run_id), _checkpoint_inputs_key(run_id)):
            self._outbox.attempt(self._ledger.store.file(key).delete)

    def _start_batch(self) -> None:
        self._batch, self._log_bytes = uuid.uuid4().hex[:16], 0
        self._unwritten: list[Record] = []
        self._logs: dict[str, str] = {}
        self._new_lists: dict[str, InputList] = {}

    def _keep(self, record: Record) -> None:
        self._ledger.add(record)
        self._unwritten.append(record)

    def _fail_earlier_runs(self, victims: dict[str, str]) -> None:
        for run_id, reason in victims.items():
            record = self._ledger.records.get(run_id)
            if record and record.status != "failed":
                self._ledger.decisions.set_aside([record])
                self._ledger.withdraw(record, {SET_ASIDE: ""})
                self._keep(replace(_as_failure(record, reason), finished_at=datetime.now(UTC)))

    def _is_checkpoint_usable(self, run_id: str) -> bool:
        origin = self._origin
        if content := self._ledger.store.file(_checkpoint_inputs_key(run_id)).read():
            inputs = InputList(**json.loads(content))
            self._read_before_checkpoint[run_id] = Inputs(inputs.fingerprints)
            if self._check.accepts_changes or not self._check.compare(inputs):
                return True
            del self._read_before_checkpoint[run_id]
            return False
        return self._check.accepts_changes or not (origin.code or self._inputs.list_for(None))

    def _with_earlier_reads(self, run_id: str, inputs: Inputs | None) -> Inputs | None:
        earlier = self._read_before_checkpoint.get(run_id)
        if not (inputs and earlier):
            return inputs
        return Inputs({**earlier.fingerprints, **inputs.fingerprints}, inputs.sources)

    def _keep_weights(self, weights: Arrays, record: Record) -> None:
        about = {name: str(getattr(record, name)) for name in WEIGHTS_METADATA}
        self._outbox.put(weights_key(record.run_id), save(dict(weights), about))
        self._ledger.with_weights.add(record.run_id)
        if self._ledger.records[record.run_id].metrics != record.metrics:
            log.warning(
                f"run {record.run_id} was trained again for its weights, and rounding gave other "
                "scores than the stored ones. The weights file's metadata has its own."
            )


def _checkpoint_inputs_key(run_id: str) -> str:
    return f"checkpoints/{run_id}.inputs.json"


def _as_failure(record: Record, reason: str) -> Record:
    return replace(record, status="failed", metrics="{}", items=None, error=reason)
