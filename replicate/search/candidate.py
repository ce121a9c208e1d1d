"""The candidates of a search, and the contests in which they meet."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from replicate.planning.plan import Condition, Plan
from replicate.planning.search_space import Search, Space
from replicate.search.scoring import Medians
from trainables.contract import Run
from trainables.stopping import StopRule
from trainables.values import Value

State = Literal["pending", "stopped", "diverged", "timed out", "failed", "complete"]


@dataclass
class Candidate:
    """One point of the space, with its scores once it has them."""

    number: int
    values: dict[str, Value]
    state: State = "pending"
    first_look: float | None = None  # the score that early stopping went by
    score: float | None = None
    stopped_at: float | None = None  # the step, if its first runs were ended early


@dataclass
class Contest:
    """One repeat of the search for one winner, who serves all of `conditions`."""

    conditions: list[Condition]
    space: Space
    repeat: int = 0
    positions: tuple[int, ...] = ()  # of the conditions in the plan; the same in every repeat
    start: list[dict[str, Any]] = field(default_factory=list)  # the points to try first
    candidates: list[Candidate] = field(default_factory=list)
    runs: dict[str, tuple[Run[Any], Condition]] = field(default_factory=dict)  # by id
    awaits: Literal["batch", "winner"] | None = None  # from the sampler
    is_over: bool = False
    winner: Candidate | None = None
    scores_can_change: bool = False  # with an input or a failure, while the runs keep their ids

    # For stopping on steps, with one for each of a candidate's first runs.
    medians: list[Medians] = field(default_factory=list)
    rules: list[StopRule | None] = field(default_factory=list)  # for the current batch

    @property
    def has_unlike_steps(self) -> bool:
        """Whether candidates have reported different steps, on which no run can be stopped."""
        return any(medians.has_unlike_steps for medians in self.medians)

    def pending(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.state == "pending"]


def make_contests(plan: Plan, search: Search) -> list[Contest]:
    """Group the conditions that share a winner. A group with nothing to search has no contest."""
    groups: dict[int | str, list[int]] = {}
    for position, condition in enumerate(plan.conditions):
        variant = condition.variant if search.variants else ""
        groups.setdefault(position if search.per_condition else variant, []).append(position)
    contests = []
    for positions in groups.values():
        group = [plan.conditions[position] for position in positions]
        known = {name for one in group for name in plan.sources[one.source].rules.listed}
        offered = search.space_of(group[0].variant)
        if space := {name: dimension for name, dimension in offered.items() if name in known}:
            for repeat in range(plan.study.repeats):
                conditions = [replace(one, repeat=repeat) for one in group]
                start = search.start_of(group[0].variant, space)
                contests.append(Contest(conditions, space, repeat, tuple(positions), start))
    return contests
