"""One study set against the store, and which of its stored runs still count."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from replicate.options import RunOptions
from replicate.planning.header import Generation, Header
from replicate.planning.plan import Plan
from replicate.planning.source import Source
from replicate.search.candidate import Contest
from replicate.search.proposals import with_stored_defaults
from replicate.search.replay import SearchReplay
from replicate.storage.decisions import Decisions
from replicate.storage.freshness import Check, InputCheck
from replicate.storage.input_lists import InputLists, current_roots
from replicate.storage.ledger import Ledger
from replicate.storage.record import condition_of
from replicate.storage.store import Store
from trainables.contract import Run
from trainables.own.fingerprints import UNSTABLE


class Slow(NamedTuple):
    """How long a run had been training when it was last seen, and how long its peers take."""

    seconds: float
    usual_seconds: float | None  # None while no peer has finished


class StudyLedger(Ledger):
    """The ledger of a plan. With a search or `max_seeds`, the stored runs decide the next."""

    def __init__(
        self, plan: Plan, store: Store, checks: Sequence[Check], decisions: Decisions
    ) -> None:
        super().__init__(store, checks, decisions)
        self.whole_plan = plan = with_stored_defaults(plan, store)
        self.slow: dict[str, Slow] = {}
        self.replacing: dict[str, Generation] = {}  # what the study counted before this command
        self.earlier: Ledger | None = None  # the same runs, if they had other ids then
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
        while self._add_seeds():
            self.track(self.plan.runs)

    def _add_seeds(self) -> bool:
        """Plan the next look of the claims that are open, once every run so far is stored."""
        plan = self.plan
        if len(plan.study.looks) == 1 or not plan.conditions or self.to_do():
            return False
        from replicate.more_seeds import seeds_wanted  # which needs pandas

        more_seeds = dict(plan.more_seeds)
        for position, seeds in seeds_wanted(self, plan, self.search):
            more_seeds[position] = max(seeds, more_seeds.get(position, 0))
        self.plan = replace(plan, more_seeds=more_seeds)
        return more_seeds != plan.more_seeds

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
        return not self.to_do() and not self.contests_without_winner()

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


def recall_ledger(header: Header, store: Store) -> StudyLedger:
    """Set a study's folder against the store as its last `run` did, and look at no input."""
    plan, check = header.plan(), Check(header.current_inputs, header.outdated_inputs)
    ledger = StudyLedger(plan, store, [check] * len(plan.sources), Decisions(store))
    ledger.replacing = header.replacing
    return ledger


def open_ledger(plan: Plan, store: Store, options: RunOptions, last: Header | None) -> StudyLedger:
    """Set a plan against the store, counting only runs whose inputs are unchanged.

    `last` is the header of the same study's last command.
    """
    replacing, lists, decisions = _last_generations(plan, last), InputLists(store), Decisions(store)
    checks, earlier_sources = [], []
    for source in plan.sources:
        before = replacing.get(source.choice.lineage)
        current = [*last.current_inputs, *before.inputs] if last and before else []
        fingerprints, roots = source.code_fingerprints, current_roots(source.code)
        checks.append(InputCheck(lists, fingerprints, roots, current, options.accept_changes))
        earlier_sources.append(
            source.with_ids_of(before.ids, before.parameters) if before else source
        )

    def ledger_of(sources: list[Source]) -> StudyLedger:
        return StudyLedger(replace(plan, sources=sources), store, checks, decisions)

    # An edit gives new ids. Under the earlier ones are the runs to name as changed, or to keep.
    ledger, earlier = ledger_of(plan.sources), None
    pairs = list(zip(plan.sources, earlier_sources, strict=True))
    if any(now.ids != then.ids for now, then in pairs) and (ledger.to_do() or options.recompute):
        earlier = ledger_of(earlier_sources)
    if options.recompute:
        counted = [ledger, earlier] if earlier and earlier.count_stored() else [ledger]
        decisions.set_aside(record for one in counted for record in one.all_records())
        ledger = ledger_of(plan.sources)
    elif earlier and (kept := _stored_by_source(earlier) - _stored_by_source(ledger)):
        lineages = {plan.sources[position].choice.lineage for position in kept}
        chosen = [then if now.choice.lineage in lineages else now for now, then in pairs]
        is_all = all(one.ids == then.ids for one, then in zip(chosen, earlier_sources, strict=True))
        ledger, earlier = (earlier, None) if is_all else (ledger_of(chosen), earlier)
    if options.retry_failed and ledger.search and (lost := ledger.search.lost):
        decisions.set_aside(record for run_id in lost for record in ledger.history[run_id])
        ledger = ledger_of(ledger.whole_plan.sources)
    decisions.accept(ledger.accepted.values())
    ledger.replacing, ledger.earlier = replacing, earlier
    return ledger


def _stored_by_source(ledger: Ledger) -> Counter[int]:
    return Counter(run.source for run in ledger.runs.values() if ledger.is_stored(run))


def _last_generations(plan: Plan, last: Header | None) -> dict[str, Generation]:
    """Find the results that the user last had of each model, which --accept-changes would keep."""
    found, generations = {}, last.generations() if last else {}
    for source in plan.sources:
        if last and (before := generations.get(lineage := source.choice.lineage)):
            is_going_on = before.ids.version == source.ids.version
            found[lineage] = last.replacing.get(lineage, before) if is_going_on else before
    return found
