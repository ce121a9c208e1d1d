"""Replays a search over the stored runs, up to the first runs that it still needs.

Candidates come in batches, and a batch is proposed and stopped only by whole earlier ones. So
neither the number of workers nor an interruption can change a search.
"""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from replicate.planning.plan import Condition, Plan
from replicate.planning.search_space import MAX_REPEATS, MAX_SEEDS, EarlyStopping, Search
from replicate.reuse.ledger import Ledger
from replicate.search.candidate import Candidate, Contest, State, make_contests
from replicate.search.proposals import Proposals
from replicate.search.scoring import Medians, curve_of, mean_score
from replicate.storage.record import Record
from replicate.storage.store import Files
from trainables.contract import Run
from trainables.stopping import StopRule

FIRST_SEED = 1_000_000  # a replication's seeds start at 0, and a study has no more runs than this
BLOCKS_OF_SEEDS = 2_000_000  # so that every seed fits a 32-bit integer
FAILURES_BEFORE_STOP = 8


def tuning_seeds(search: Search, contest: Contest, count: int) -> range:
    """Give each repeat of each sampler seed a block of seeds of its own."""
    sampler_seed = 0 if search.has_old_methods else search.sampler_seed
    block = (sampler_seed * MAX_REPEATS + contest.repeat) % BLOCKS_OF_SEEDS
    first = FIRST_SEED + block * MAX_SEEDS
    return range(first, first + count)


class SearchReplay:
    """A search, as far as the ledger's records take it."""

    def __init__(self, plan: Plan, settings: Search, ledger: Ledger) -> None:
        self.settings, self._ledger = settings, ledger
        self._plan = replace(plan, wants_weights=False)
        self.broken: set[str] = set()  # the failed runs of a method that no candidate can run
        self._proposals = Proposals(plan, settings, ledger.store)
        self._start()

    @property
    def runs(self) -> dict[str, tuple[Run[Any], Condition]]:
        """Contest by contest, as the order in which they took turns depends on interruptions."""
        return {key: entry for contest in self.contests for key, entry in contest.runs.items()}

    @property
    def is_over(self) -> bool:
        return all(contest.is_over for contest in self.contests) and not self.broken

    @property
    def lost(self) -> set[str]:
        """The runs that are not tried again, as they timed out or failed on their own."""
        return self._lost.keys() - self.broken

    def variant_of(self, contest: Contest) -> str:
        """Name the variant that sets a contest apart from the others, if there are others."""
        has_others = any(one.positions != contest.positions for one in self.contests)
        return contest.conditions[0].variant if has_others else ""

    def winning_conditions(self) -> list[Condition]:
        """Give each condition each repeat's winner. One with nothing to search stays as it is."""
        contests = {(at, one.repeat): one for one in self.contests for at in one.positions}
        chosen = []
        for position, condition in enumerate(self._plan.conditions):
            for repeat in range(self._plan.study.repeats):
                own, contest = replace(condition, repeat=repeat), contests.get((position, repeat))
                if not contest:
                    chosen.append(own)
                elif contest.winner:
                    chosen.append(self._with(own, contest.winner.values))
        return chosen

    def ask_sampler(self) -> Files:
        """Get what the contests await, and return it as files for the store."""
        files: Files = {}
        for contest in self.contests:
            if contest.awaits:
                files |= self._proposals.make(contest)
                contest.awaits = None
        return files

    def replay(self) -> None:
        """Go on until each contest is over, or needs a run or an answer of the sampler."""
        self._files = self._ledger.store.record_files()  # once, as on S3 a listing is a request
        if self.broken:  # those runs have been tried again, and may no longer lose
            self._start()
        for contest in self.contests:
            while not (contest.is_over or contest.awaits) and self._settle_batch(contest):
                self._go_on(contest)
        self.broken = self._find_broken()

    def _start(self) -> None:
        self.contests = make_contests(self._plan, self.settings)
        self._lost: dict[str, State] = {}  # by the run's id

    def _find_broken(self) -> set[str]:
        """Where every run fails, in all repeats, the fault is the script's and no candidate's."""
        methods = defaultdict(list)
        for contest in self.contests:
            methods[contest.positions].append(contest)
        broken: set[str] = set()
        records = self._ledger.records
        for contests in methods.values():
            tried = [records[key] for one in contests for key in one.runs if key in records]
            is_enough = len(tried) >= FAILURES_BEFORE_STOP or all(one.is_over for one in contests)
            if is_enough and all(one.status == "failed" and not one.timeout for one in tried):
                broken.update(record.run_id for record in tried)
        return broken

    def _go_on(self, contest: Contest) -> None:
        """Add the next batch, or end the contest if its budget or its space is used up."""
        search, tried = self.settings, len(contest.candidates)
        left = search.candidates - tried
        points = self._proposals.batch(contest) if left else []
        if points is None:
            contest.awaits = "batch"
        elif points:
            numbered = enumerate(points[:left], tried + 1)
            contest.candidates += [Candidate(*point) for point in numbered]
            contest.rules = [medians.rule(search) for medians in contest.medians]
        elif any(candidate.state == "complete" for candidate in contest.candidates):
            contest.winner = self._proposals.winner(contest)
            contest.is_over, contest.awaits = (True, None) if contest.winner else (False, "winner")
        else:
            contest.is_over = True

    def _settle_batch(self, contest: Contest) -> bool:
        """Judge the pending candidates as far as their runs allow. Return whether none is left."""
        if stopping := self.settings.early_stopping:
            unseen = [candidate for candidate in contest.pending() if candidate.first_look is None]
            for candidate in unseen:
                self._take_first_look(contest, candidate, stopping)
            if any(candidate.first_look is None for candidate in contest.pending()):
                return False
            if unseen and (stopping.seeds < self.settings.seeds or not stopping.on_steps):
                self._stop_worse_half(contest)
        for candidate in contest.pending():
            if records := self._records(contest, candidate, self.settings.seeds):
                candidate.score = self._score(candidate, records)
            if candidate.score is not None:
                candidate.state = "complete"
        return not contest.pending()

    def _take_first_look(
        self, contest: Contest, candidate: Candidate, stopping: EarlyStopping
    ) -> None:
        search = self.settings
        seeds = min(stopping.seeds, search.seeds) if stopping.on_steps else stopping.seeds
        if not (records := self._records(contest, candidate, seeds, stopping.fixed, contest.rules)):
            return
        stops = [
            stop
            for rule, record in zip(contest.rules, records, strict=False)
            if rule and (stop := self._ledger.first_stop(record, rule))
        ]
        if 2 * len(stops) > len(records):
            candidate.state, candidate.stopped_at = "stopped", max(step for step, _ in stops)
            candidate.first_look = statistics.fmean(score for _, score in stops)
            return
        # The others have outvoted a run that stopped, so that it is needed whole after all.
        if stops and not (records := self._records(contest, candidate, seeds)):
            return
        candidate.first_look = self._score(candidate, records)
        if stopping.on_steps and candidate.first_look is not None:
            contest.medians = contest.medians or [Medians() for _ in records]
            for medians, record in zip(contest.medians, records, strict=True):
                medians.add(curve_of(record, search))

    def _stop_worse_half(self, contest: Contest) -> None:
        """Spare the further runs of candidates whose first look is below the median so far."""
        whole = [one for one in contest.candidates if one.stopped_at is None]
        looks = [one.first_look for one in whole if one.first_look is not None]
        for candidate in contest.pending():
            if self.settings.sign * ((candidate.first_look or 0) - statistics.median(looks)) < 0:
                candidate.state = "stopped"

    def _score(self, candidate: Candidate, records: Sequence[Record]) -> float | None:
        """Score a candidate, or rule it out and return None."""
        if losses := [self._lost[one.run_id] for one in records if one.run_id in self._lost]:
            candidate.state = losses[0]
        elif any(record.status == "diverged" for record in records):
            candidate.state = "diverged"
        else:
            return mean_score(records, self.settings)
        return None

    def _records(
        self,
        contest: Contest,
        candidate: Candidate,
        n_seeds: int,
        changes: Mapping[str, Any] | None = None,
        rules: Sequence[StopRule | None] = (),
    ) -> list[Record]:
        """Plan a candidate's runs. Return their records, or nothing while any is missing."""
        values = {**candidate.values, **(changes or {})}
        conditions = [self._with(condition, values) for condition in contest.conditions]
        made = self._plan.make_runs(conditions, tuning_seeds(self.settings, contest, n_seeds))
        runs = [replace(run, stop=rule) for run, rule in zip_longest(made, rules)]
        runs = self._ledger.require(runs, self._files, self.settings.needs_curves)
        contest.runs |= {
            run.id: (run, condition)
            for run, condition in zip(runs, conditions * n_seeds, strict=True)
        }
        self._lost |= {run.id: loss for run in runs if (loss := self._loss(run.id))}
        if not all(run.id in self._lost or self._ledger.is_stored(run) for run in runs):
            return []
        records = [self._ledger.records[run.id] for run in runs]
        contest.scores_can_change |= any(one.inputs or one.status == "failed" for one in records)
        return records

    def _loss(self, run_id: str) -> State | None:
        record, limit = self._ledger.records.get(run_id), self._plan.study.timeout
        if record and record.timeout and limit and limit <= record.timeout:
            return "timed out"
        return "failed" if self._ledger.has_failed_alone(run_id) else None

    def _with(self, condition: Condition, values: Mapping[str, Any]) -> Condition:
        return condition.changed(self._plan.sources[condition.source], values)
