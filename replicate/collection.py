"""Hands a study's missing runs to the engine, batch by batch, and stores what comes back."""

import logging
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from replicate.engine.client import Engine
from replicate.engine.messages import Batch
from replicate.engine.scheduling import estimate_runs
from replicate.engine.slow_runs import SlowRunWatch
from replicate.listener import Listener
from replicate.options import RunOptions
from replicate.planning.checks import unknown_metrics
from replicate.planning.source import Source
from replicate.reporting.publish import Publisher
from replicate.search.replay import FAILURES_BEFORE_STOP
from replicate.storage.freshness import Check, InputCheck
from replicate.storage.outbox import Outbox
from replicate.storage.record import Origin, condition_of
from replicate.storage.recorder import Recorder
from replicate.study_ledger import StudyLedger
from replicate.underway import Glimpse, RunsUnderway
from trainables.contract import Run
from trainables.errors import unknown_name
from trainables.worker.events import Event, Outcome

SECONDS_BETWEEN_GLIMPSES = 1
SECONDS_BETWEEN_TABLES = 20
TABLES_SHARE_OF_TIME = 0.02

log = logging.getLogger(__name__)


class Collector:
    """The driver's loop while a study computes."""

    def __init__(
        self,
        ledger: StudyLedger,
        publisher: Publisher,
        outbox: Outbox,
        listener: Listener,
        options: RunOptions,
    ) -> None:
        self.ledger, self.outbox, self.listener = ledger, outbox, listener
        self._publisher, self._recomputes = publisher, options.recompute
        plan = ledger.plan
        self._recorders = [
            outbox.patiently(partial(self._make_recorder, source, check, bool(options.address)))
            for source, check in zip(plan.sources, ledger.checks, strict=True)
        ]
        self._slow_runs, self._slow_written = SlowRunWatch(ledger), dict(ledger.slow)
        self._computed = self._failed = self._failures_in_a_row = 0
        self._is_stopping = self._is_retry = self._has_round_succeeded = False
        self._warned_of_steps: set[str] = set()
        self._metrics: set[str] = set()
        is_known = all(source.model.metrics is not None for source in plan.sources)
        first_runs = [] if is_known else plan.runs[: len(plan.conditions)]
        self._unseen_conditions = {(run.source, condition_of(run)) for run in first_runs}
        self._next_tables = self._next_glimpses = 0.0
        self._has_written_glimpses = True  # an earlier command may have left some

    def _make_recorder(self, source: Source, check: Check, on_cluster: bool) -> Recorder:
        assert isinstance(check, InputCheck)
        ledger, fingerprints = self.ledger, source.code_fingerprints
        origin = Origin(
            source.model.name, source.ids.version, source.data, source.code, fingerprints
        )
        recorder = Recorder(ledger, check, self.outbox, origin, on_cluster)
        recorder.recall_leftovers(ledger.earlier.all_records() if ledger.earlier else ())
        return recorder

    def collect(self, engine: Engine) -> None:
        """Compute what is missing, one batch per source, and then the runs that follow from it."""
        began, ledger = time.monotonic(), self.ledger
        while (to_do := ledger.to_do()) and not self._is_stopping:
            alone = {run.id: run for run in ledger.to_retry_alone()}
            by_source = defaultdict(list)
            for run in to_do:
                if run.id not in alone:
                    by_source[run.source].append(run)
            for runs in [*by_source.values(), *([run] for run in alone.values())]:
                self._recorder = self._recorders[runs[0].source]
                self._is_retry = runs[0].id in alone
                self._recorder.write()
                try:
                    if not self._collect_batch(engine, runs):
                        self._is_stopping = True
                        break
                finally:
                    self._recorder.write()
                    self.listener.batch_ended()
                    self._write_glimpses({})
            self.outbox.settle()
            self.outbox.patiently(ledger.advance)
            self.outbox.put_all(ledger.unsaved)
            self._warn_of_unlike_steps()
            if not self._is_stopping and (reason := self._why_search_must_stop()):
                log.info(f"Stopping: {reason}.")
                self._is_stopping = True
        elapsed = timedelta(seconds=round(time.monotonic() - began))
        log.info(f"Computed {self._computed} in {elapsed}; {self._failed} failed.")

    def _why_search_must_stop(self) -> str | None:
        """After a round of batches, tell a fault of the script or machine from a candidate's."""
        if self._has_round_succeeded:
            self._failures_in_a_row, self._has_round_succeeded = 0, False
        if not (search := self.ledger.search) or search.is_over:
            return None
        if search.broken:
            whose = {one.variant for key, (_, one) in search.runs.items() if key in search.broken}
            names = " and ".join(sorted(whose)) or "a winner"
            return f"every run has failed in the search for {names}"
        if self._failures_in_a_row >= FAILURES_BEFORE_STOP:
            return (
                f"the last {self._failures_in_a_row} runs all failed or timed out. If only their "
                "values are at fault, the same command goes on"
            )
        return None

    def write_tables(self) -> None:
        self.outbox.attempt(self._publisher.prepare_tables())

    def _collect_batch(self, engine: Engine, runs: Sequence[Run[Any]]) -> bool:
        """Return whether the study should go on."""
        estimates = estimate_runs(self.ledger.plan, runs)
        ids = set() if self._recomputes else {run.id for run in runs}
        resumed = self.outbox.patiently(lambda: self._recorder.usable_checkpoints(ids))
        self.listener.batch_started(estimates, len(resumed))
        underway = RunsUnderway()
        for events in engine.events(Batch(runs, estimates, resumed)):
            recorded = list(map(self._record, events))
            self._slow_runs.observe(recorded)
            underway.observe(recorded)
            self._show_underway(underway)
            self._write_slow_runs()  # before the user hears of one, and interrupts
            self.listener.received(recorded)
            self._recorder.write_if_due()
            if not self._computed and self._fails_from_the_start(len(runs)):
                log.info(f"Stopping: the first {self._failed} runs all failed.")
                return False
            self._warn_of_unknown_metrics(recorded)
            self._write_tables_if_due()
        return True

    def _record(self, event: Event) -> Event:
        event = self._recorder.add(event)
        if not isinstance(event, Outcome):
            return event
        ledger = self.ledger
        if event.result.status != "failed":
            self._computed, self._has_round_succeeded = self._computed + 1, True
            return event
        self._failed += 1
        self._failures_in_a_row += not self._is_retry
        self._is_stopping |= not ledger.is_searching()  # where only the candidate loses
        if self._is_retry:
            ledger.decisions.note_failure_alone(ledger.records[event.run_id])
        return event

    def _fails_from_the_start(self, batch_size: int) -> bool:
        if not FAILURES_BEFORE_STOP <= self._failed < batch_size:
            return False
        return not (self.ledger.is_searching() and self.ledger.count_stored())

    def _warn_of_unknown_metrics(self, events: Sequence[Event]) -> None:
        """Where only a run can tell a model's metrics, look once every condition has a result."""
        for event in events if self._unseen_conditions else ():
            if isinstance(event, Outcome) and event.result.status == "ok":
                result = event.result
                self._metrics.update(result.metrics, result.curve or (), result.items or ())
                run = self.ledger.runs[event.run_id]
                self._unseen_conditions.discard((run.source, condition_of(run)))
                if not self._unseen_conditions:
                    for name in unknown_metrics(self.ledger.plan.study, self._metrics):
                        log.warning(
                            f"so far, {unknown_name('metric', name, sorted(self._metrics))}"
                        )
                    return

    def _warn_of_unlike_steps(self) -> None:
        if not (search := self.ledger.search):
            return
        for contest in search.contests:
            variant = search.variant_of(contest)
            is_hampered = contest.has_unlike_steps and not contest.is_over
            if is_hampered and variant not in self._warned_of_steps:
                self._warned_of_steps.add(variant)
                whose = f" of {variant}" if variant else ""
                log.warning(
                    f"on_steps stops no more runs{whose}, as the candidates report different "
                    "steps. Number the steps by something that the search does not change, such "
                    "as the epoch."
                )

    def _show_underway(self, underway: RunsUnderway) -> None:
        ledger = self.ledger
        if time.monotonic() >= self._next_glimpses:
            self._next_glimpses = time.monotonic() + SECONDS_BETWEEN_GLIMPSES
            glimpses = underway.glimpses(lambda run_id: ledger.plan.label(ledger.runs[run_id]))
            self.listener.underway(glimpses)
            # Short runs would be over before anyone asked.
            self._write_glimpses({key: one for key, one in glimpses.items() if one.seconds >= 1})

    def _write_glimpses(self, glimpses: Mapping[str, Glimpse]) -> None:
        if glimpses or self._has_written_glimpses:
            self._has_written_glimpses = bool(glimpses)
            self.outbox.attempt(lambda: self._publisher.folder.write_runs_underway(glimpses))

    def _write_slow_runs(self) -> None:
        """Tell `status` and the next command, when a run joins or leaves, or its time doubles."""
        slow, written = dict(self.ledger.slow), self._slow_written
        if slow.keys() != written.keys() or any(
            times.seconds > 2 * written[key].seconds
            or (times.usual_seconds is None) != (written[key].usual_seconds is None)
            for key, times in slow.items()
        ):
            self._slow_written = slow
            self.outbox.attempt(lambda: self._publisher.folder.write_slow_runs(slow))

    def _write_tables_if_due(self) -> None:
        if (began := time.monotonic()) >= self._next_tables and self.outbox.is_empty:
            self.write_tables()
            pause = (time.monotonic() - began) / TABLES_SHARE_OF_TIME
            self._next_tables = time.monotonic() + max(SECONDS_BETWEEN_TABLES, pause)
