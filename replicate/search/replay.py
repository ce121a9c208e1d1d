"""Replays a search over the stored runs, up to the first runs that it still needs.

Candidates come in batches, and a batch is proposed only from whole earlier ones. So neither the
number of workers nor an interruption can change a search.
"""

import hashlib
import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from replicate.parameters import ParameterRules
from replicate.plan import Condition, Plan
from replicate.record import Record
from replicate.search.candidate import Candidate
from replicate.search.schema import Search
from replicate.store import Store
from trainables.contract import Run
from wordlearn_io.errors import unknown_name

FIRST_SEED = 1_000_000  # a replication's seeds start at 0, and a study has no more runs than this

# The records of these runs, or None if any is still to do.
Lookup = Callable[[Sequence[Run[Any]]], list[Record] | None]


@dataclass
class Contest:
    """The search for one winner, who serves all of `conditions`."""

    conditions: list[Condition]
    candidates: list[Candidate] = field(default_factory=list)
    is_over: bool = False
    winner: Candidate | None = None


class Exploration:
    def __init__(self, plan: Plan, search: Search, store: Store, lookup: Lookup) -> None:
        self.search, self._store, self._lookup = search, store, lookup
        self._plan = replace(plan, wants_weights=False)
        self._rules = ParameterRules(plan.model)
        groups = [[own] for own in plan.conditions] if search.per_condition else [plan.conditions]
        self.contests = [Contest(group) for group in groups]
        self.runs: dict[str, tuple[Run[Any], Condition]] = {}
        self.unsaved: dict[str, bytes] = {}  # proposals, by their key in the store
        self._sign = 1 if search.goal == "maximize" else -1

    @property
    def is_over(self) -> bool:
        return all(contest.is_over for contest in self.contests)

    def winning_conditions(self) -> list[Condition]:
        return [
            self._with(condition, contest.winner.values)
            for contest in self.contests
            if contest.winner
            for condition in contest.conditions
        ]

    def advance(self) -> None:
        for contest in self.contests:
            while not contest.is_over and self._settle_batch(contest):
                if missing := self.search.candidates - len(contest.candidates):
                    first = len(contest.candidates) + 1
                    points = self._proposals(contest)[:missing]
                    contest.candidates += [Candidate(*own) for own in enumerate(points, first)]
                else:
                    contest.is_over = True
                    contest.winner = max(
                        (own for own in contest.candidates if own.state == "complete"),
                        key=lambda own: self._sign * (own.score or 0),
                        default=None,
                    )

    def _settle_batch(self, contest: Contest) -> bool:
        def pending() -> list[Candidate]:
            return [own for own in contest.candidates if own.state == "pending"]

        if stopping := self.search.early_stopping:
            unseen = [own for own in pending() if own.first_look is None]
            for own in unseen:
                own.first_look = self._score(contest, own, stopping.seeds, stopping.fixed)
            if any(own.first_look is None for own in pending()):
                return False
            looks = [own.first_look for own in contest.candidates if own.first_look is not None]
            for own in pending() if unseen else ():
                if self._sign * ((own.first_look or 0) - statistics.median(looks)) < 0:
                    own.state = "stopped"
        for own in pending():
            own.score = self._score(contest, own, self.search.seeds, {})
            if own.score is not None:
                own.state = "complete"
        return not pending()

    def _score(
        self, contest: Contest, candidate: Candidate, n_seeds: int, changes: dict[str, Any]
    ) -> float | None:
        """None while runs are missing, or if one diverged, which rules the candidate out."""
        conditions = [
            replace(self._with(own, candidate.values | changes), wants_curve=False)
            for own in contest.conditions
        ]
        runs = self._plan.make_runs(conditions, range(FIRST_SEED, FIRST_SEED + n_seeds))
        self.runs |= {
            run.id: (run, own) for run, own in zip(runs, conditions * n_seeds, strict=True)
        }
        records = self._lookup(runs)
        if records is None:
            return None
        if any(record.status == "diverged" for record in records):
            candidate.state = "diverged"
            return None
        measured = [json.loads(record.metrics) for record in records]
        for name in self.search.metrics:
            if lacking := [own for own in measured if name not in own]:
                raise unknown_name("final metric", name, lacking[0])
        return statistics.fmean(own[name] for own in measured for name in self.search.metrics)

    def _with(self, condition: Condition, values: dict[str, Any]) -> Condition:
        return condition.changed(self._plan.model, self._rules.all_canonical(values))

    def _proposals(self, contest: Contest) -> list[dict[str, Any]]:
        """Stored, so that another release of Optuna cannot undo a search."""
        model = self._plan.model
        identity = [
            [model.name, model.version, self._plan.data.hash],
            self.search.model_dump(exclude={"candidates", "replicate"}),
            [condition.values for condition in contest.conditions],
        ]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]
        key = f"searches/{digest}/{len(contest.candidates)}.json"
        content = self._store.file(key).read()
        if content is None:
            from replicate.search.sampler import propose

            content = json.dumps(propose(self.search, contest.candidates)).encode()
            self.unsaved[key] = content
        points: list[dict[str, Any]] = json.loads(content)
        return points
