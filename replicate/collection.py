"""Hands a ledger's missing runs to the engine, batch by batch, and shows what comes back."""

import json
import time
from collections.abc import Sequence
from datetime import timedelta
from importlib import import_module

from replicate.checks import check_metrics
from replicate.console import out
from replicate.engine.client import Engine
from replicate.engine.messages import Batch
from replicate.experiment import Experiment
from replicate.ledger import Ledger
from replicate.outbox import Outbox
from replicate.progress import StudyProgress
from replicate.publish import prepare_tables
from replicate.recorder import Recorder
from replicate.report import describe_failure
from replicate.view import View
from trainables.events import Checkpoint, Event, Notice, Outcome

FAILURES_BEFORE_STOP = 8
FAILURES_SHOWN = 20
SECONDS_BETWEEN_TABLES = 20
TABLES_SHARE_OF_TIME = 0.02


class Computation:
    def __init__(
        self, experiment: Experiment, view: View, ledger: Ledger, recorder: Recorder, outbox: Outbox
    ) -> None:
        self._experiment, self._view, self._ledger = experiment, view, ledger
        self._recorder, self._outbox = recorder, outbox
        self._computed = self._failed = 0
        self._notices: set[Notice] = set()
        self._next_tables = 0.0

    def run(self, engine: Engine) -> None:
        """A grid is one batch. A search plans each from the last, until a run fails."""
        began, ledger = time.monotonic(), self._ledger
        import_module("replicate.analysis.pipeline")  # slow, and a core is free while Ray loads
        while ledger.to_do() and not self._failed:
            self._announce_search()
            self._run_batch(engine)
            self._recorder.write()
            self._outbox.settle()
            self._outbox.patiently(ledger.advance)
        elapsed = timedelta(seconds=round(time.monotonic() - began))
        out.print(f"Computed {self._computed} in {elapsed}; {self._failed} failed.")

    def _announce_search(self) -> None:
        if not (exploration := self._ledger.exploration):
            return
        while exploration.unsaved:
            self._outbox.put(*exploration.unsaved.popitem())
        states = [own.state for contest in exploration.contests for own in contest.candidates]
        total = exploration.search.candidates * len(exploration.contests)
        judged = f"Search: {len(states) - states.count('pending')} of {total} candidates judged"
        out.print(judged + "; replicating the winner" * exploration.is_over)

    def _run_batch(self, engine: Engine) -> None:
        runs = self._ledger.to_do()
        estimates = self._experiment.estimates(runs)
        costs = {run_id: estimate.seconds or 1 for run_id, estimate in estimates.items()}
        reused = len(self._ledger.runs) - len(runs) - self._computed
        with StudyProgress(costs, reused, self._computed) as progress:
            for events in engine.events(Batch(runs, estimates, set(self._recorder.checkpointed))):
                self._take(events)
                progress.advance(events)
                self._recorder.write_if_due()
                if not self._computed and FAILURES_BEFORE_STOP <= self._failed < len(runs):
                    out.print(f"Stopping: the first {self._failed} runs all failed.", style="red")
                    return
                self._write_tables_if_due()

    def _take(self, events: Sequence[Event]) -> None:
        had_result = bool(self._computed)
        for event in events:
            if isinstance(event, Checkpoint):
                self._recorder.add_checkpoint(event)
            elif isinstance(event, Notice) and event not in self._notices:
                self._notices.add(event)
                out.print(event.text)
            elif isinstance(event, Outcome):
                self._recorder.add_outcome(event)
                if event.result.status == "failed":
                    self._show_failure(event)
                else:
                    self._computed += 1
        if self._computed and not had_result:
            check_stored_metrics(self._ledger)

    def _show_failure(self, outcome: Outcome) -> None:
        self._failed += 1
        if self._failed <= FAILURES_SHOWN:
            run = self._ledger.runs[outcome.run_id]
            line = describe_failure(self._ledger.plan, run, outcome.result.error, outcome.host)
            out.print(line, style="red")
        if self._failed == 1:
            out.print(outcome.result.error, style="dim")

    def _write_tables_if_due(self) -> None:
        if (began := time.monotonic()) >= self._next_tables and self._outbox.is_empty:
            definition = self._experiment.definition
            self._outbox.attempt(prepare_tables(self._view, definition, self._ledger))
            pause = (time.monotonic() - began) / TABLES_SHARE_OF_TIME
            self._next_tables = time.monotonic() + max(SECONDS_BETWEEN_TABLES, pause)


def check_stored_metrics(ledger: Ledger) -> None:
    """Where only a run can tell a model's metrics, a misspelt one shows at the first result."""
    plan, finished = ledger.plan, ledger.with_status("ok")
    if plan.model.metrics is None and finished:
        texts = [(own.metrics, own.curve, own.items) for _, own in finished[:1000]]
        known = {name: None for own in texts for text in own for name in json.loads(text or "{}")}
        check_metrics(plan.study, plan.model, known)
