"""Replays a search over the stored runs, up to the first runs that it still needs.

Candidates come in batches, and a batch is proposed and stopped only by whole earlier ones. So
neither the number of workers nor an interruption can change a search.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from replicate.planning.plan import Condition, Plan
from replicate.planning.search_space import EarlyStopping, Search
from replicate.search.candidate import Candidate, Contest, make_contests
from replicate.search.medians import Medians
from replicate.search.proposals import next_batch
from replicate.search.scoring import curve_of, mean_score
from replicate.storage.ledger import Ledger
from replicate.storage.record import Record
from trainables.contract import Run
from trainables.stopping import StopRule

FIRST_SEED = 1_000_000  # a replication's seeds start at 0, and a study has no more runs than this


class SearchReplay:
    """A search, as far as the ledger's records take it."""

    def __init__(self, plan: Plan, settings: Search, ledger: Ledger) -> None:
        self.settings, self._ledger = settings, ledger
        self._plan = replace(plan, wants_weights=False)
        self.contests = make_contests(plan, settings)
        self.timed_out: set[str] = set()  # runs that are not tried again: their candidates lost

    @property
    def runs(self) -> dict[str, tuple[Run[Any], Condition]]:
        """Contest by contest, as the order in which they took turns depends on interruptions."""
        return {key: entry for contest in self.contests for key, entry in contest.runs.items()}

    @property
    def is_over(self) -> bool:
        return all(contest.is_over for contest in self.contests)

    def variant_of(self, contest: Contest) -> str:
        """Name the variant that sets a contest apart from the others, if there are others."""
        return contest.conditions[0].variant if self.contests[1:] else ""

    def winning_conditions(self) -> list[Condition]:
        """Give each condition its winner's values. One with nothing to search stays as it is."""
        winners = {
            id(one): contest.winner for contest in self.contests for one in contest.conditions
        }
        chosen = []
        for condition in self._plan.conditions:
            if id(condition) not in winners:
                chosen.append(condition)
            elif winner := winners[id(condition)]:
                chosen.append(self._with(condition, winner.values))
        return chosen

    def advance(self) -> None:
        self._files = self._ledger.store.record_files()  # once, as on S3 a listing is a request
        for contest in self.contests:
            while not contest.is_over and self._settle_batch(contest):
                self._go_on(contest)

    def _go_on(self, contest: Contest) -> None:
        """Add the next batch, or end the contest if its budget or its space is used up."""
        search, tried = self.settings, len(contest.candidates)
        left = search.candidates - tried
        if left and (points := next_batch(contest, search, self._plan, self._ledger)[:left]):
            contest.candidates += [Candidate(*point) for point in enumerate(points, tried + 1)]
            contest.rules = [medians.rule(search) for medians in contest.medians]
            return
        contest.is_over = True
        complete = [one for one in contest.candidates if one.state == "complete"]
        contest.winner = max(complete, key=lambda one: search.sign * (one.score or 0), default=None)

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
        if any(record.run_id in self.timed_out for record in records):
            candidate.state = "timed out"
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
        made = self._plan.make_runs(conditions, range(FIRST_SEED, FIRST_SEED + n_seeds))
        runs = [replace(run, stop=rule) for run, rule in zip_longest(made, rules)]
        runs = self._ledger.require(runs, self._files, self.settings.needs_curves)
        contest.runs |= {
            run.id: (run, condition)
            for run, condition in zip(runs, conditions * n_seeds, strict=True)
        }
        self.timed_out.update(filter(self._has_timed_out, (run.id for run in runs)))
        if not all(run.id in self.timed_out or self._ledger.is_stored(run) for run in runs):
            return []
        records = [self._ledger.records[run.id] for run in runs]
        contest.scores_can_change |= any(record.inputs or record.timeout for record in records)
        return records

    def _has_timed_out(self, run_id: str) -> bool:
        record, limit = self._ledger.records.get(run_id), self._plan.study.timeout
        return bool(record and record.timeout and limit and limit <= record.timeout)

    def _with(self, condition: Condition, values: Mapping[str, Any]) -> Condition:
        return condition.changed(self._plan.sources[condition.source], values)
