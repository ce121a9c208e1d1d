"""Gives a study's missing runs to the executor, and stores and shows what comes back."""

import logging
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from importlib import import_module
from typing import Any

from replicate.executors.base import Executor
from replicate.executors.scheduling import estimate_runs
from replicate.interrupts import DeferredInterrupt
from replicate.listener import Listener
from replicate.options import RunOptions
from replicate.planning.checks import unknown_metrics
from replicate.progress import ProgressWatch, RunProgress
from replicate.reporting.publish import Publisher
from replicate.reuse.recorder import Recorder
from replicate.search.replay import FAILURES_BEFORE_STOP
from replicate.storage.record import condition_of
from replicate.storage.writer import Writer
from replicate.study_ledger import StudyLedger
from trainables.contract import Run
from trainables.errors import unknown_name
from trainables.reads.observer import Surroundings
from trainables.worker.messages import Event, Outcome

SECONDS_BETWEEN_PROGRESS = 1
RUNS_WRITTEN_PER_SECOND = 20  # each with the end of its log, and its curves
FILES_NAMED = 5
SECONDS_BETWEEN_TABLES = 20
TABLES_SHARE_OF_TIME = 0.02

log = logging.getLogger(__name__)


class Collector:
    """Takes in the executor's events, and decides when failures should end the command."""

    def __init__(
        self,
        ledger: StudyLedger,
        publisher: Publisher,
        writer: Writer,
        listener: Listener,
        options: RunOptions,
    ) -> None:
        self.ledger, self.writer, self.listener = ledger, writer, listener
        self._publisher, self._recomputes = publisher, options.recompute
        plan = ledger.plan
        around = Surroundings(plan.study.observe, str(ledger.store.root.absolute()))
        self._recorder = writer.retry_during_outage(
            lambda: Recorder(
                plan.sources, ledger, writer, around, bool(options.address), bool(plan.study.resume)
            )
        )
        self._progress, self._slow_written = ProgressWatch(ledger, ledger.slow), dict(ledger.slow)
        self._began = time.monotonic()
        self._computed = self._failed = self._failures_in_a_row = 0
        self._is_stopping = self._is_retry = self._has_round_succeeded = False
        self._is_stopping_runs = False
        self._warned_of_steps: set[str] = set()
        self._metrics: set[str] = set()
        is_known = all(source.model.metrics is not None for source in plan.sources)
        first_runs = [] if is_known else plan.runs[: len(plan.conditions)]
        self._unseen_conditions = {(run.source, condition_of(run)) for run in first_runs}
        self._next_tables = self._next_progress = 0.0
        self._has_written_progress = True  # an earlier command may have left some

    def has_work(self) -> bool:
        """Whether runs are left, and no failure says that the command should stop."""
        self._warn_of_unlike_steps()
        has_begun = self._computed or self._failed
        if has_begun and not self._is_stopping and (reason := self._why_search_must_stop()):
            log.info(f"Stopping: {reason}.")
            self._is_stopping = True
        return not self._is_stopping and bool(self.ledger.to_do())

    def compute_round(self, executor: Executor) -> None:
        """Compute the runs that are missing now. A search's failed runs are retried one by one."""
        alone = {run.id: run for run in self.ledger.to_retry_alone()}
        together = [run for run in self.ledger.to_do() if run.id not in alone]
        for runs in filter(None, [together, *([run] for run in alone.values())]):
            self._is_retry = runs[0].id in alone
            try:
                if not self._collect_batch(executor, runs):
                    self._is_stopping = True
                    return
            finally:
                self._recorder.flush()
                self.listener.batch_ended()
                self._write_progress({})

    def sum_up(self) -> None:
        elapsed = timedelta(seconds=round(time.monotonic() - self._began))
        if names := sorted(self._recorder.project_files):
            more = f" and {len(names) - FILES_NAMED} more" if names[FILES_NAMED:] else ""
            log.info(
                f"Runs read these files of the project: {', '.join(names[:FILES_NAMED])}{more}"
            )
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
        self.writer.attempt(self._publisher.prepare_tables())

    def _collect_batch(self, executor: Executor, runs: Sequence[Run[Any]]) -> bool:
        """Return whether the study should go on."""
        estimates = estimate_runs(self.ledger.plan, runs)
        ids = {run.id for run in runs}
        if self._recomputes:
            self._recorder.discard_checkpoints(ids)
            ids = set()
        resumed = self.writer.retry_during_outage(lambda: self._recorder.usable_checkpoints(ids))
        self.listener.batch_started(estimates, len(resumed))
        with DeferredInterrupt() as interrupt:
            for events in executor.run(runs, estimates, resumed):
                self._take(events)
                if interrupt.has_come:
                    self._stop(executor)
                elif not self._computed and self._fails_from_the_start(len(runs)):
                    log.info(f"Stopping: the first {self._failed} runs all failed.")
                    return False
                else:
                    self._write_tables_if_due()
        return True

    def _take(self, events: Sequence[Event]) -> None:
        recorded = list(map(self._record, events))
        self._progress.observe(recorded)
        self._show_progress()
        self._write_slow_runs()  # before the user hears of one, and interrupts
        self.listener.received(recorded)
        if self.writer.is_flush_due():
            self._recorder.flush()
        self.writer.check_patience()
        self._warn_of_unknown_metrics(recorded)

    def _stop(self, executor: Executor) -> None:
        if not self._is_stopping_runs:
            self._is_stopping_runs = True
            executor.stop()
            self._recorder.flush()  # SIGKILL may follow
            self.listener.stopping(self._progress.unsaved_seconds())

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
            self.writer.put_all(ledger.decisions.note_failure_alone(ledger.records[event.run_id]))
        return event

    def _fails_from_the_start(self, batch_size: int) -> bool:
        if not FAILURES_BEFORE_STOP <= self._failed < batch_size:
            return False
        return not (self.ledger.is_searching() and self.ledger.count_stored())

    def _warn_of_unknown_metrics(self, events: Sequence[Event]) -> None:
        """Where only a run can tell a model's metrics, look once every condition has a result."""
        if not self._unseen_conditions:
            return
        for event in events:
            if (
                isinstance(event, Outcome)
                and event.result.status == "ok"
                and not event.result.error
            ):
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

    def _show_progress(self) -> None:
        ledger = self.ledger
        if time.monotonic() >= self._next_progress:
            self._next_progress = time.monotonic() + SECONDS_BETWEEN_PROGRESS
            runs = self._progress.underway(lambda run_id: ledger.plan.label(ledger.runs[run_id]))
            self.listener.underway(runs)
            # Short runs would be over before anyone asked.
            self._write_progress({key: one for key, one in runs.items() if one.seconds >= 1})

    def _write_progress(self, runs: Mapping[str, RunProgress]) -> None:
        if runs or self._has_written_progress:
            self._has_written_progress = bool(runs)
            self._next_progress += len(runs) / RUNS_WRITTEN_PER_SECOND
            self.writer.attempt(lambda: self._publisher.folder.write_runs_underway(runs))

    def _write_slow_runs(self) -> None:
        """Tell `status` and the next command, when a run joins or leaves, or its time doubles."""
        slow, written = dict(self.ledger.slow), self._slow_written
        if slow.keys() != written.keys() or any(
            times.seconds > 2 * written[key].seconds
            or (times.usual_seconds is None) != (written[key].usual_seconds is None)
            for key, times in slow.items()
        ):
            self._slow_written = slow
            self.writer.attempt(lambda: self._publisher.folder.write_slow_runs(slow))

    def _write_tables_if_due(self) -> None:
        if (began := time.monotonic()) >= self._next_tables and self.writer.is_empty:
            self.write_tables()
            import_module("replicate.reporting.pipeline")  # while the workers train, and not after
            pause = (time.monotonic() - began) / TABLES_SHARE_OF_TIME
            self._next_tables = time.monotonic() + max(SECONDS_BETWEEN_TABLES, pause)
