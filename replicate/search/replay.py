"""Replays a search over the stored runs, up to the first runs that it still needs.

Candidates come in batches, and a batch is proposed only from whole earlier ones. So neither the
number of workers nor an interruption can change a search.
"""

import hashlib
import json
import logging
import statistics
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from replicate.planning.plan import Condition, Plan
from replicate.planning.search_space import Search
from replicate.search.candidate import Candidate
from replicate.storage.ledger import Ledger
from trainables.contract import Run
from trainables.errors import InputError, unknown_name

FIRST_SEED = 1_000_000  # a replication's seeds start at 0, and a study has no more runs than this
_POINTS = TypeAdapter(list[dict[str, Any]])

log = logging.getLogger(__name__)


@dataclass
class Contest:
    """The search for one winner, who serves all of `conditions`."""

    conditions: list[Condition]
    candidates: list[Candidate] = field(default_factory=list)
    is_over: bool = False
    winner: Candidate | None = None
    scores_can_change: bool = False  # with an input or a timeout, while the runs keep their ids


class SearchReplay:
    """A search, as far as the ledger's records take it."""

    def __init__(self, plan: Plan, settings: Search, ledger: Ledger) -> None:
        self.settings, self._ledger = settings, ledger
        self._plan = replace(plan, wants_weights=False)
        groups = (
            [[condition] for condition in plan.conditions]
            if settings.per_condition
            else [plan.conditions]
        )
        self.contests = [Contest(group) for group in groups]
        self.runs: dict[str, tuple[Run[Any], Condition]] = {}
        self.timed_out: set[str] = set()  # runs that are not tried again: their candidates lost
        self._sign = 1 if settings.goal == "maximize" else -1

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
                if missing := self.settings.candidates - len(contest.candidates):
                    first = len(contest.candidates) + 1
                    points = self._proposals(contest)[:missing]
                    contest.candidates += [Candidate(*point) for point in enumerate(points, first)]
                else:
                    contest.is_over = True
                    contest.winner = max(
                        (
                            candidate
                            for candidate in contest.candidates
                            if candidate.state == "complete"
                        ),
                        key=lambda candidate: self._sign * (candidate.score or 0),
                        default=None,
                    )

    def _settle_batch(self, contest: Contest) -> bool:
        def pending() -> list[Candidate]:
            return [candidate for candidate in contest.candidates if candidate.state == "pending"]

        if stopping := self.settings.early_stopping:
            unseen = [candidate for candidate in pending() if candidate.first_look is None]
            for candidate in unseen:
                candidate.first_look = self._score(
                    contest, candidate, stopping.seeds, stopping.fixed
                )
            if any(candidate.first_look is None for candidate in pending()):
                return False
            looks = [
                candidate.first_look
                for candidate in contest.candidates
                if candidate.first_look is not None
            ]
            for candidate in pending() if unseen else ():
                if self._sign * ((candidate.first_look or 0) - statistics.median(looks)) < 0:
                    candidate.state = "stopped"
        for candidate in pending():
            candidate.score = self._score(contest, candidate, self.settings.seeds, {})
            if candidate.score is not None:
                candidate.state = "complete"
        return not pending()

    def _score(
        self, contest: Contest, candidate: Candidate, n_seeds: int, changes: dict[str, Any]
    ) -> float | None:
        """Score a candidate. None while runs are missing, or if one rules it out."""
        conditions = [
            replace(self._with(condition, candidate.values | changes), wants_curve=False)
            for condition in contest.conditions
        ]
        runs = self._plan.make_runs(conditions, range(FIRST_SEED, FIRST_SEED + n_seeds))
        self.runs |= {
            run.id: (run, condition)
            for run, condition in zip(runs, conditions * n_seeds, strict=True)
        }
        self._ledger.track(runs)
        timed_out = set(filter(self._has_timed_out, (run.id for run in runs)))
        self.timed_out |= timed_out
        if not all(run.id in timed_out or self._ledger.is_stored(run) for run in runs):
            return None
        records = [self._ledger.records[run.id] for run in runs]
        contest.scores_can_change |= any(record.inputs or record.timeout for record in records)
        if timed_out or any(record.status == "diverged" for record in records):
            candidate.state = "timed out" if timed_out else "diverged"
            return None
        measured = [json.loads(record.metrics) for record in records]
        for name in self.settings.metrics:
            if lacking := [metrics for metrics in measured if name not in metrics]:
                raise unknown_name("final metric", name, lacking[0])
            if any(isinstance(metrics[name], str) for metrics in measured):
                raise InputError(f"the search's metric {name} is text, and must be a number.")
        return statistics.fmean(
            metrics[name] for metrics in measured for name in self.settings.metrics
        )

    def _has_timed_out(self, run_id: str) -> bool:
        record, limit = self._ledger.records.get(run_id), self._plan.study.timeout
        return bool(record and record.timeout and limit and limit <= record.timeout)

    def _with(self, condition: Condition, values: dict[str, Any]) -> Condition:
        return condition.changed(self._plan.sources[condition.source], values)

    def _proposals(self, contest: Contest) -> list[dict[str, Any]]:
        """Return the next batch. It is stored, so that a new Optuna cannot undo a search."""
        pairs = [(self._plan.sources[one.source], one) for one in contest.conditions]
        names = dict.fromkeys((one.model.name, one.ids.version, one.data.hash) for one, _ in pairs)
        identity = [
            [part for name in names for part in name],
            self.settings.model_dump(exclude={"candidates", "replicate"}),
            [source.ids.identifying(condition.values) for source, condition in pairs],
        ]
        key = f"searches/{_digest(identity)}/{len(contest.candidates)}"
        if contest.scores_can_change:
            key += f"-{_digest([asdict(candidate) for candidate in contest.candidates])}"
        file = self._ledger.store.file(f"{key}.json")
        if (content := file.read()) is not None:
            with suppress(ValidationError):
                points = _POINTS.validate_json(content)
                if points and all(point.keys() == self.settings.space.keys() for point in points):
                    return points
            log.warning(f"{file} is damaged, so its candidates are proposed again.")
        from replicate.search.sampler import propose

        points = propose(self.settings, contest.candidates)
        self._ledger.unsaved[f"{key}.json"] = json.dumps(points).encode()
        return points


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
