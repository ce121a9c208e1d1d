"""A plan set against the store: what is stored, what failed, and what is left."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from replicate.plan import Plan
from replicate.record import Record, preferred
from replicate.search.exploration import Exploration
from replicate.store import Store
from trainables.contract import Run


class Ledger:
    def __init__(self, plan: Plan, store: Store) -> None:
        self.store = store
        self.runs: dict[str, Run[Any]] = {}  # all that are planned so far, a search's included
        self.records: dict[str, Record] = {}
        self.with_weights = store.run_ids_in("weights") if plan.wants_weights else set()
        self.plan, self.exploration = plan, None
        if search := plan.study.search:
            self.plan = replace(plan, conditions=[])  # until there is a winner
            self.exploration = Exploration(plan, search, store, self._lookup)
        self.advance()

    def advance(self) -> None:
        """Plan the runs that follow from those stored."""
        if self.exploration and not self.exploration.is_over:
            self.exploration.advance()
            if self.exploration.is_over and self.exploration.search.replicate:
                self.plan = replace(self.plan, conditions=self.exploration.winning_conditions())
        self._track(self.plan.runs)

    def entries(self) -> list[tuple[Run[Any], Record]]:
        """The runs that have a record, in the plan's order."""
        return [(run, self.records[key]) for key, run in self.runs.items() if key in self.records]

    def with_status(self, status: str) -> list[tuple[Run[Any], Record]]:
        return [(run, record) for run, record in self.entries() if record.status == status]

    def is_stored(self, run: Run[Any]) -> bool:
        record = self.records.get(run.id)
        if record is None or record.status != "ok":
            return record is not None and record.status == "diverged"
        has_curve = record.curve is not None or not run.wants_curve
        return has_curve and (not run.wants_weights or run.id in self.with_weights)

    def to_do(self) -> list[Run[Any]]:
        """Planned minus stored. Failed runs go last, oldest first, so they block no others."""
        failed_at = {
            run.id: record.finished_at.timestamp() for run, record in self.with_status("failed")
        }
        left = [run for run in self.runs.values() if not self.is_stored(run)]
        return sorted(left, key=lambda run: failed_at.get(run.id, 0))

    def lacks_winner(self) -> bool:
        contests = self.exploration.contests if self.exploration else []
        return any(contest.is_over and not contest.winner for contest in contests)

    def is_complete(self) -> bool:
        return not self.to_do() and not self.lacks_winner()

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            earlier = self.records.get(record.run_id)
            self.records[record.run_id] = preferred(earlier, record) if earlier else record

    def _track(self, runs: Sequence[Run[Any]]) -> None:
        if new := {run.id: run for run in runs if run.id not in self.runs}:
            self.runs |= new
            self.add(self.store.read(new.__contains__).values())

    def _lookup(self, runs: Sequence[Run[Any]]) -> list[Record] | None:
        self._track(runs)
        return [self.records[run.id] for run in runs] if all(map(self.is_stored, runs)) else None
