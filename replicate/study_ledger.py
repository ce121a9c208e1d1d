"""One study set against the store, and which of its stored runs still count."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from replicate.planning.header import Generation
from replicate.planning.plan import Plan
from replicate.progress import Slow
from replicate.reuse.decisions import Decisions
from replicate.reuse.freshness import Check, InputCheck
from replicate.reuse.ledger import Ledger
from replicate.search.candidate import Contest
from replicate.search.proposals import with_stored_defaults
from replicate.search.replay import SearchReplay
from replicate.search.screening import Screening
from replicate.storage.record import Record, condition_of
from replicate.storage.store import Store
from trainables.contract import Run
from trainables.reads.fingerprints import UNSTABLE


class StudyLedger(Ledger):
    """The ledger of a plan, to which `replicate.advancing` adds the runs that follow."""

    def __init__(
        self, plan: Plan, store: Store, checks: Sequence[Check], decisions: Decisions
    ) -> None:
        super().__init__(store, checks, decisions, plan.study.watched)
        self.whole_plan = plan = with_stored_defaults(plan, store)
        self.slow: dict[str, Slow] = {}
        self.replacing: dict[str, Generation] = {}  # what the study counted before this command
        self.earlier: Ledger | None = None  # the same runs, if they had other ids then
        self.search = SearchReplay(plan, plan.study.search, self) if plan.study.search else None
        self.screening = Screening(plan, plan.study.sample, self) if plan.study.sample else None
        # There is nothing to replicate until a search has a winner, or a sample is screened.
        self.follow(replace(plan, conditions=[]) if self.search or self.screening else plan)

    def follow(self, plan: Plan) -> None:
        self.plan = plan
        self.track(plan.runs)

    def to_do(self) -> list[Run[Any]]:
        """List what is left. What has failed or been slow goes last, so that it blocks nothing."""
        lost = self.search.lost if self.search else ()
        left = [run for run in self.runs.values() if not (self.is_stored(run) or run.id in lost)]
        named = [key for key, slow in self.slow.items() if slow.usual_seconds and key in self.runs]
        slow_conditions = {condition_of(self.runs[key]) for key in named}

        def delay(run: Run[Any]) -> tuple[bool, bool, float]:
            record = self.records.get(run.id)
            failed_at = record.finished_at.timestamp() if record and record.error else 0
            is_like_slow = bool(slow_conditions) and condition_of(run) in slow_conditions
            return run.id in self.slow, is_like_slow, failed_at

        return sorted(left, key=delay)

    def to_retry_alone(self) -> list[Run[Any]]:
        """List a search's runs that have failed, which may have been another run's doing."""
        if not (self.search and self.is_searching()):
            return []
        failed = {run.id for run, _ in self.with_status("failed")} - self.search.broken
        return [
            run for run in self.to_do() if run.id in failed and not self.records[run.id].timeout
        ]

    def is_searching(self) -> bool:
        return bool(self.search and not self.search.is_over)

    def contests_without_winner(self) -> list[Contest]:
        contests = self.search.contests if self.search and not self.search.broken else []
        return [contest for contest in contests if contest.is_over and not contest.winner]

    def is_complete(self) -> bool:
        is_open = self.to_do() or self.is_searching() or self.contests_without_winner()
        return not (is_open or self.unread() or (self.screening and self.screening.has_too_few))

    def unread(self) -> list[tuple[Run[Any], Record]]:
        """List a command's runs that ended well, and whose metrics could not be read."""
        return [(run, record) for run, record in self.entries() if record.is_unread]

    def has_tried_all(self) -> bool:
        """Whether every run has a record, and not all of them have failed."""
        is_done = self.runs.keys() <= self.records.keys() and not self.is_searching()
        return is_done and self.count_stored() > len(self.unread())

    def check_again(self) -> list[str]:
        """List the inputs that have changed since the study began.

        Runs that all saw an input in one state stay, and are outdated for the next command only.
        Where they saw different states, a table would mix them, and so the outdated ones go now.
        """
        for check in self.checks:
            assert isinstance(check, InputCheck)
            check.forget()
            lists = check.lists  # which all share
        finished = [record for record in self.records.values() if record.status != "failed"]
        changed = [(record, changes) for record in finished if (changes := self.changes(record))]
        keys = {key for _, changes in changed for key in changes}
        states = defaultdict(set)
        for record in {record.inputs: record for record in finished}.values() if keys else ():
            inputs = lists.of(record)
            for key in keys & inputs.fingerprints.keys() if inputs else ():
                states[key].add(inputs and inputs.fingerprints[key])
        mixed = {key for key, seen in states.items() if len(seen) > 1 or UNSTABLE in seen}
        for record, changes in changed:
            if mixed & changes.keys():
                self.withdraw(record, changes)
        return sorted(keys)
