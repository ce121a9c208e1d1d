"""What `replicate run` prints, from the plan to the results."""

import logging
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import timedelta
from typing import Self

from replicate.cli.changes import CHANGES_LISTED, describe_change, show_changes
from replicate.cli.console import out, printing_logs
from replicate.cli.progress import BatchProgress
from replicate.cli.studies import (
    describe_failure,
    describe_slow_run,
    show_results,
    show_slow_runs,
    show_status,
)
from replicate.executors.choice import ExecutorChoice
from replicate.executors.scheduling import Estimate
from replicate.listener import Listener
from replicate.opening import recall_ledger
from replicate.options import RunOptions
from replicate.planning.plan import count_runs
from replicate.planning.registry import MODELS, analysis_of, import_analysis
from replicate.planning.search_space import Search
from replicate.progress import RunProgress
from replicate.reporting.folder import StudyFolder, list_folders
from replicate.storage.record import condition_of
from replicate.study_ledger import StudyLedger
from trainables.errors import InputError, plural
from trainables.worker.messages import Checkpoint, Event, Notice, Outcome, Saved, Underway

FAILURES_SHOWN = 20
SECONDS_WORTH_RESUMING = 120

log = logging.getLogger(__name__)


class Terminal(Listener):
    """Prints how a study goes."""

    def __enter__(self) -> Self:
        self._open = ExitStack()
        self._open.enter_context(printing_logs())
        self._notices: set[Notice] = set()
        self._named_as_slow: set[str] = set()
        self._shown_as_failed: set[str] = set()
        self._computed = self._failed = 0
        self._has_shown_unread = False
        self.has_advanced = False  # by a run, or by a newer checkpoint
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def planned(self, folder: StudyFolder, ledger: StudyLedger, options: RunOptions) -> None:
        self._recomputes, self._grace_seconds = options.recompute, options.grace_seconds
        self._folder, self._ledger, plan = folder, ledger, ledger.whole_plan
        counts = f"conditions: {len(plan.conditions)}, seeds: {plan.study.seeds}"
        if later := plan.study.looks[1:]:
            counts += f", and {' or '.join(map(str, later))} where a claim is still open"
        if plan.is_pilot:
            counts += " (a pilot)"
        out.print(f"Study {folder.name}: {plan.model_names}; {counts}")
        for size in plan.sizes:
            out.print(f"Data: {size}")
        if search := plan.study.search:
            out.print(
                f"Search: {plural(plan.study.repeats, 'repeat')} of "
                f"{plural(search.candidates, 'candidate')} per winner, by {search.sampler}, on "
                f"{plural(search.seeds, 'seed')} of their own; at most "
                f"{count_runs(plan.study)} runs in all"
            )
            if (wanted := plan.study.wanted_repeats) > plan.study.repeats:
                out.print(f"  Not {wanted} repeats, as each needs one of the study's seeds")
            self._show_spaces(search)
        if sample := plan.study.sample:
            out.print(f"Sample: {plural(sample.settings, 'setting')} of {', '.join(sample.space)}")
        self._show_advice()
        if options.recompute:
            out.print("Every run is computed again. The old records stay in the store.")
        else:
            advice = "They will be computed again; --accept-changes keeps them."
            earlier = ledger.earlier.outdated if ledger.earlier else {}
            edited = {ledger.earlier.runs[key].source for key in earlier if ledger.earlier}
            stored = sum(
                run.source in edited for run, _ in ledger.entries() if ledger.is_stored(run)
            )
            is_replacing = len(earlier) > stored + len(ledger.outdated)
            show_changes(
                (earlier if is_replacing else ledger.outdated).values(), "Out of date", advice
            )
            show_changes(ledger.accepted.values(), "Kept, though out of date", "")
            self._show_rereading()
        self.recounted()
        with suppress(InputError):  # the earlier study's parameters are no longer the model's
            self._announce_replacement()

    def _show_advice(self) -> None:
        """Let a paper's script speak of the store's other studies on the same model and data."""
        plan, others = self._ledger.whole_plan, []
        if (
            not (script := analysis_of(plan.study.only_model))
            or not MODELS[plan.study.model].advises
        ):
            return
        with suppress(InputError, OSError):
            for folder in list_folders(self._ledger.store):
                header = folder.header() if folder.name != self._folder.name else None
                if (
                    header
                    and header.is_whole | header.is_complete
                    and header.data.hash == plan.data.hash
                ):
                    others.append(folder.read())
        for line in import_analysis(script).advise(plan.study, others) if others else ():
            log.warning(line)

    def _show_rereading(self) -> None:
        rereaders = [check.rereader for check in self._ledger.checks if check.rereader]
        if count := sum(one.count for one in rereaders):
            out.print(f"Read again, without training: {plural(count, 'stored run')}")
        for warning in {text: None for one in rereaders for text in one.warnings}:
            log.warning(warning)

    def _show_spaces(self, search: Search) -> None:
        assert self._ledger.search
        lines: dict[str, None] = {}
        for contest in self._ledger.search.contests:
            variants = dict.fromkeys(condition.variant for condition in contest.conditions)
            whose = " and ".join(filter(None, variants)) or "all conditions"
            whose = "each condition" if search.per_condition else whose
            hint = ". [search.variants] would tune each apart" if len(variants) > 1 else ""
            lines[f"  One winner for {whose}: {', '.join(contest.space)}{hint}"] = None
        out.print("\n".join(lines))

    def confirm(self, question: str) -> bool:
        if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
            return True
        out.print(f"{question} [y/N] ", end="")
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def recounted(self) -> None:
        planned, stored = len(self._ledger.runs), self._ledger.count_stored()
        to_do = len(self._ledger.to_do())
        screening = self._ledger.screening
        so_far = (
            " so far"
            if self._ledger.is_searching() or (screening and not screening.is_over)
            else ""
        )
        out.print(f"Runs: {planned} planned{so_far}, {stored} stored, {to_do} to do")

    def scheduled(self, choice: ExecutorChoice) -> None:
        out.print(f"Work: {choice}")

    def batch_started(self, estimates: Mapping[str, Estimate], resumed: int) -> None:
        if resumed:
            out.print(f"Runs that go on from a checkpoint: {resumed}")
        if search := self._ledger.search:
            candidates = [one for contest in search.contests for one in contest.candidates]
            judged = sum(candidate.state != "pending" for candidate in candidates)
            total = sum(
                len(contest.candidates) if contest.is_over else search.settings.candidates
                for contest in search.contests
            )
            ending = "; now the replication" if search.is_over else ""
            out.print(f"Search: {judged} of {total} candidates judged{ending}")
        if (screening := self._ledger.screening) and screening.sampling.fit:
            ending = "fit; now the claims' runs" if screening.is_over else "are left to try"
            out.print(
                f"Sample: {len(screening.kept)} of {len(screening.settings)} settings {ending}"
            )
        if (more := self._ledger.plan.more_seeds) and self._computed:
            conditions = plural(len(set(map(condition_of, self._ledger.to_do()))), "condition")
            where = "" if search else f" in {conditions}"
            out.print(f"Claims are still open: going on to {max(more.values())} seeds{where}")
        costs = {run_id: estimate.seconds or 1 for run_id, estimate in estimates.items()}
        reused = self._ledger.count_stored() - self._computed
        self._progress = BatchProgress(costs, max(reused, 0), self._computed)

    def received(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, Notice) and event not in self._notices:
                self._notices.add(event)
                out.print(event.text)
            elif isinstance(event, Outcome) and event.result.status == "failed":
                self._show_failure(event)
            elif isinstance(event, Outcome):
                self._computed, self.has_advanced = self._computed + 1, True
                self._show_reading(event)
            elif isinstance(event, Checkpoint) or (isinstance(event, Saved) and event.is_newer):
                self.has_advanced = True
            elif isinstance(event, Underway):
                self._show_if_slow(event)
        self._progress.advance(events)

    def underway(self, underway: Mapping[str, RunProgress]) -> None:
        self._progress.underway = [f"{run_id} {progress}" for run_id, progress in underway.items()]

    def stopping(self, unsaved_seconds: Sequence[float]) -> None:
        plan = self._ledger.plan
        if not (unsaved_seconds and any(source.spec.is_plain for source in plan.sources)):
            return
        out.print(f"Stopping. Runs have {self._grace_seconds:g} s to save; Ctrl-C again ends them.")
        if not plan.study.resume and (lost := sum(unsaved_seconds)) >= SECONDS_WORTH_RESUMING:
            out.print(
                f"This loses {timedelta(seconds=round(lost))} of training. With `resume = true` in "
                "the study, a run starts again with its own checkpoint files."
            )

    def batch_ended(self) -> None:
        self._progress.close()

    def inputs_changed(self, keys: Sequence[str]) -> None:
        if keys:
            named = "; ".join(dict.fromkeys(map(describe_change, keys[:CHANGES_LISTED])))
            log.warning(
                f"while the study ran, {named}. The same command computes the runs that read it "
                "before then again."
            )

    def interrupted(self, unsent: str | None) -> None:
        show_slow_runs(self._ledger)
        if unsent:
            out.print(f"Interrupted; {unsent}")
            return
        ledger = self._ledger
        report = ["replicate", "report", self._folder.name, "--store", str(ledger.store.root)]
        command = "The same command without --recompute" if self._recomputes else "The same command"
        out.print(
            f"Interrupted with {ledger.count_stored()} of {len(ledger.runs)} runs stored. "
            f"{command} finishes the study. For a report of the runs so far: {shlex.join(report)}"
        )

    def published(self, folder: StudyFolder, summary: str) -> None:
        show_results(folder, summary)
        if self._ledger.plan.wants_weights:
            out.print(f"Weights: {self._ledger.store.file('weights')}/RUN_ID.safetensors")
        if any(record.run_folder for record in self._ledger.records.values()):
            out.print(f"The runs' files: {self._ledger.store.file('files')} (column run_folder)")
        show_status(self._folder, self._ledger)

    def _show_reading(self, outcome: Outcome) -> None:
        result = outcome.result
        if result.status == "ok" and result.error and not self._has_shown_unread:
            self._has_shown_unread = True
            log.warning(f"run {outcome.run_id}: {result.error}")
        elif result.metrics_from and (notice := Notice(result.metrics_from)) not in self._notices:
            self._notices.add(notice)
            out.print(f"Metrics are read from {result.metrics_from}.")

    def _show_if_slow(self, underway: Underway) -> None:
        for run_id in underway.run_ids:
            slow = self._ledger.slow.get(run_id)
            is_news = slow and slow.usual_seconds and slow.seconds == underway.seconds
            if is_news and run_id not in self._named_as_slow:
                self._named_as_slow.add(run_id)
                out.print(describe_slow_run(self._ledger, run_id), style="yellow")

    def _show_failure(self, outcome: Outcome) -> None:
        self._failed += 1
        if self._failed <= FAILURES_SHOWN and outcome.run_id not in self._shown_as_failed:
            self._shown_as_failed.add(outcome.run_id)
            run, error = self._ledger.runs[outcome.run_id], outcome.result.error
            out.print(describe_failure(self._ledger.plan, run, error, outcome.host), style="red")
        if self._failed == 1 and "\n" in (outcome.result.error or "").strip():  # or it is all said
            out.print(outcome.result.error, style="dim")

    def _announce_replacement(self) -> None:
        before, ledger, plan = self._folder.header(), self._ledger, self._ledger.plan
        is_unplanned = ledger.screening and not ledger.screening.is_over
        if not before or is_unplanned or (before.study, before.data) == (plan.study, plan.data):
            return
        earlier = recall_ledger(before, ledger.store).records
        if not earlier.keys() <= ledger.runs.keys():
            out.print(
                f"This replaces the tables and figures in {self._folder} ({len(earlier)} runs on "
                f"{before.data.name} data). Their runs stay stored; --name keeps both."
            )
