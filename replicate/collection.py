"""Hands a study's missing runs to the engine, batch by batch, and stores what comes back."""

import logging
import time
from collections.abc import Sequence
from datetime import timedelta
from importlib import import_module

from replicate.engine.client import Engine
from replicate.engine.messages import Batch
from replicate.engine.scheduling import estimate_runs
from replicate.listener import Listener
from replicate.reporting.publish import Publisher
from replicate.storage.outbox import Outbox
from replicate.storage.recorder import Recorder
from replicate.study_ledger import StudyLedger
from trainables.worker.events import Checkpoint, Event, Outcome

FAILURES_BEFORE_STOP = 8
SECONDS_BETWEEN_TABLES = 20
TABLES_SHARE_OF_TIME = 0.02

log = logging.getLogger(__name__)


class Collector:
    """The driver's loop while a study computes."""

    def __init__(
        self, ledger: StudyLedger, publisher: Publisher, outbox: Outbox, listener: Listener
    ) -> None:
        self.ledger, self.outbox, self.listener = ledger, outbox, listener
        self._publisher, plan = publisher, ledger.plan
        self._recorder = outbox.patiently(lambda: Recorder(ledger, outbox, plan.model, plan.data))
        self._computed = self._failed = 0
        self._next_tables = 0.0

    def collect(self, engine: Engine) -> None:
        """Compute a grid as one batch, or a search's batches until a run fails."""
        began, ledger = time.monotonic(), self.ledger
        import_module("replicate.reporting.pipeline")  # slow, and a core is free while Ray loads
        while ledger.to_do() and not self._failed:
            while ledger.unsaved:
                self.outbox.put(*ledger.unsaved.popitem())
            try:
                self._collect_batch(engine)
            finally:
                self._recorder.write()
                self.listener.batch_ended()
            self.outbox.settle()
            self.outbox.patiently(ledger.advance)
        elapsed = timedelta(seconds=round(time.monotonic() - began))
        log.info(f"Computed {self._computed} in {elapsed}; {self._failed} failed.")

    def write_tables(self) -> None:
        self.outbox.attempt(self._publisher.prepare_tables())

    def _collect_batch(self, engine: Engine) -> None:
        runs = self.ledger.to_do()
        estimates = estimate_runs(self.ledger.plan, runs)
        self.listener.batch_started(estimates)
        for events in engine.events(Batch(runs, estimates, set(self._recorder.checkpointed))):
            self._record(events)
            self.listener.received(events)
            self._recorder.write_if_due()
            if not self._computed and FAILURES_BEFORE_STOP <= self._failed < len(runs):
                log.info(f"Stopping: the first {self._failed} runs all failed.")
                return
            self._write_tables_if_due()

    def _record(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, Checkpoint):
                self._recorder.add_checkpoint(event)
            elif isinstance(event, Outcome):
                self._recorder.add_outcome(event)
                if event.result.status == "failed":
                    self._failed += 1
                else:
                    self._computed += 1

    def _write_tables_if_due(self) -> None:
        if (began := time.monotonic()) >= self._next_tables and self.outbox.is_empty:
            self.write_tables()
            pause = (time.monotonic() - began) / TABLES_SHARE_OF_TIME
            self._next_tables = time.monotonic() + max(SECONDS_BETWEEN_TABLES, pause)
