"""One study set against the store, and which of its stored runs still count."""

import json
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

from replicate.options import RunOptions
from replicate.planning.header import Header
from replicate.planning.plan import Plan
from replicate.search.replay import SearchReplay
from replicate.storage.decisions import Decisions
from replicate.storage.freshness import Changes, Check, InputCheck
from replicate.storage.input_lists import InputLists, current_roots
from replicate.storage.ledger import Ledger
from replicate.storage.record import Record
from replicate.storage.store import Store
from trainables.contract import Run, public_values
from trainables.own.fingerprints import UNSTABLE

EARLIER_VERSIONS_TRIED = 3


class Slow(NamedTuple):
    """How long a run had been training when it was last seen, and how long its peers take."""

    seconds: float
    usual_seconds: float | None  # None while no peer has finished


class StudyLedger(Ledger):
    """The ledger of a plan's runs. With a search, the stored runs decide what is planned next."""

    def __init__(self, plan: Plan, store: Store, check: Check, decisions: Decisions) -> None:
        super().__init__(store, check, decisions)
        self.whole_plan = plan
        self.slow: dict[str, Slow] = {}
        self.superseded: list[tuple[Record, Changes]] = []  # outdated runs that had other ids
        self.search = SearchReplay(plan, plan.study.search, self) if plan.study.search else None
        # A search has nothing to replicate until it has a winner.
        self.plan = replace(plan, conditions=[]) if self.search else plan
        self.advance()

    def advance(self) -> None:
        """Plan the runs that follow from those stored."""
        if self.search and not self.search.is_over:
            self.search.advance()
            if self.search.is_over and self.search.settings.replicate:
                self.plan = replace(self.plan, conditions=self.search.winning_conditions())
        self.track(self.plan.runs)

    def to_do(self) -> list[Run[Any]]:
        """List what is left. What has failed or been slow goes last, so that it blocks nothing."""
        lost = self.search.timed_out if self.search else ()
        left = [run for run in self.runs.values() if not (self.is_stored(run) or run.id in lost)]
        named = [key for key, slow in self.slow.items() if slow.usual_seconds and key in self.runs]
        slow_conditions = {condition_of(self.runs[key]) for key in named}

        def delay(run: Run[Any]) -> tuple[bool, bool, float]:
            record = self.records.get(run.id)
            failed_at = record.finished_at.timestamp() if record and record.error else 0
            is_like_slow = bool(slow_conditions) and condition_of(run) in slow_conditions
            return run.id in self.slow, is_like_slow, failed_at

        return sorted(left, key=delay)

    def is_searching(self) -> bool:
        return bool(self.search and not self.search.is_over)

    def lacks_winner(self) -> bool:
        contests = self.search.contests if self.search else []
        return any(contest.is_over and not contest.winner for contest in contests)

    def is_complete(self) -> bool:
        return not self.to_do() and not self.lacks_winner()

    def check_again(self) -> list[str]:
        """List the inputs that have changed since the study began.

        Runs that all saw an input in one state stay, and are outdated for the next command only.
        Where they saw different states, a table would mix them, and so the outdated ones go now.
        """
        check = self.check
        assert isinstance(check, InputCheck)
        check.forget()
        finished = [record for record in self.records.values() if record.status != "failed"]
        changed = [(record, changes) for record in finished if (changes := self.changes(record))]
        keys = {key for _, changes in changed for key in changes}
        states = defaultdict(set)
        for record in {record.inputs: record for record in finished}.values() if keys else ():
            inputs = check.lists.of(record)
            for key in keys & inputs.fingerprints.keys() if inputs else ():
                states[key].add(inputs and inputs.fingerprints[key])
        mixed = {key for key, seen in states.items() if len(seen) > 1 or UNSTABLE in seen}
        for record, changes in changed:
            if mixed & changes.keys():
                self.withdraw(record, changes)
        return sorted(keys)


def condition_of(run: Run[Any]) -> str:
    """Return a run's parameters as its record has them."""
    return json.dumps(public_values(run.parameters))


def recall_ledger(header: Header, store: Store) -> StudyLedger:
    """Set a study's folder against the store as its last `run` did, and look at no input."""
    check = Check(header.current_inputs, header.outdated_inputs)
    return StudyLedger(header.plan(), store, check, Decisions(store))


def check_ledger(plan: Plan, store: Store, options: RunOptions, last: Header | None) -> StudyLedger:
    """Set a plan against the store, counting only runs whose inputs are unchanged."""
    check = InputCheck(
        InputLists(store),
        plan.code_fingerprints,
        current_roots(plan.code),
        last.current_inputs if last else (),
        options.accept_changes,
    )
    decisions = Decisions(store)
    ledgers = [StudyLedger(plan, store, check, decisions)]
    # An edit gives new ids. Under the earlier ones are the runs to name as changed, or to keep.
    if ledgers[0].to_do() or options.recompute:
        versions = store.versions_of(plan.model.name)
        versions.sort(key=lambda version: not last or version[0] != last.model_version)
        earlier = [plan.with_ids_of(*version) for version in versions]
        earlier = [other for other in earlier if other.ids != plan.ids][:EARLIER_VERSIONS_TRIED]
        ledgers += [StudyLedger(other, store, check, decisions) for other in earlier]

    if options.recompute:
        histories = [history for ledger in ledgers for history in ledger.history.values()]
        decisions.set_aside(record for history in histories for record in history)
        return StudyLedger(plan, store, check, decisions)
    chosen = max(ledgers, key=StudyLedger.count_stored)
    fullest = max(ledgers, key=lambda ledger: ledger.count_stored() + len(ledger.outdated))
    if fullest is not chosen:
        chosen.superseded = list(fullest.outdated.values())
    decisions.accept(chosen.accepted.values())
    return chosen
