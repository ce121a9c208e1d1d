"""A contest's batches and its winner. They are stored, so that no new library can undo a search."""

import hashlib
import json
import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from replicate.planning.old_headers import OLD_SEARCH_METHODS
from replicate.planning.plan import Plan
from replicate.planning.search_space import Search
from replicate.search.candidate import Candidate, Contest, make_contests
from replicate.storage.store import Files, Store

_POINTS = TypeAdapter(list[dict[str, Any]])
# The first release's keys lack these, and so every key does while they are at their defaults.
LATER_SETTINGS: dict[str, Any] = {
    "step": "last",
    "log_integer": None,
    "on_steps": False,
    "from_step": None,
    "sampler": "tpe",
    "winner": "best",
    "start": [],
}
KEYED_OUTCOMES = ("number", "values", "state", "first_look", "score")

log = logging.getLogger(__name__)


class Proposals:
    """The sampler's answers. Reading one asks no sampler, and making one writes nothing."""

    def __init__(self, plan: Plan, search: Search, store: Store) -> None:
        self._plan, self._search, self._store = plan, search, store
        self._made: Files = {}  # which the store may still lack

    def batch(self, contest: Contest) -> list[dict[str, Any]] | None:
        """Return the points to try next, which are none once the space is covered."""
        if (content := self._read(key := self._key(contest))) is None:
            return None
        with suppress(ValidationError):
            points = _POINTS.validate_json(content)
            fits = all(point.keys() == contest.space.keys() for point in points)
            if fits and (points or contest.candidates):
                return points
        log.warning(f"{self._store.file(key)} is damaged, so its candidates are proposed again.")
        return None

    def winner(self, contest: Contest) -> Candidate | None:
        complete = {one.number: one for one in contest.candidates if one.state == "complete"}
        if self._search.winner == "best":
            return max(complete.values(), key=lambda one: self._search.sign * (one.score or 0))
        with suppress(ValueError, KeyError):
            return complete[int(self._read(self._key(contest, "winner-")) or b"")]
        return None

    def make(self, contest: Contest) -> Files:
        """Ask the sampler for what the contest awaits, and return the file for the store."""
        from replicate.search import sampler  # which takes a second to import

        if contest.awaits == "batch":
            made = {self._key(contest): json.dumps(sampler.propose(self._search, contest)).encode()}
        else:
            winner = sampler.fitted_winner(self._search, contest.space, contest.candidates)
            made = {self._key(contest, "winner-"): str(winner.number).encode()}
        self._made |= made
        return made

    def _key(self, contest: Contest, prefix: str = "") -> str:
        return f"{_folder(contest, self._search, self._plan)}/{prefix}{_stage(contest)}.json"

    def _read(self, key: str) -> bytes | None:
        return self._made.get(key) or self._store.file(key).read()


def with_stored_defaults(plan: Plan, store: Store) -> Plan:
    """Let a search that was stored before format 3 keep what its study file leaves unsaid."""
    if not (search := plan.study.search):
        return plan
    defaults = OLD_SEARCH_METHODS | {"seeds": 3}
    unsaid = {key: value for key, value in defaults.items() if key not in search.model_fields_set}
    earlier = search.model_copy(update=unsaid)
    if search.has_old_methods or not earlier.has_old_methods:
        return plan
    firsts = [contest for contest in make_contests(plan, earlier) if contest.repeat == 0]
    if not any(store.file(_folder(one, earlier, plan)).entries() for one in firsts):
        return plan
    return replace(plan, study=plan.study.model_copy(update={"search": earlier}))


def _folder(contest: Contest, search: Search, plan: Plan) -> str:
    """Hash all that a contest's course depends on. Another variant's space is no part of that."""
    pairs = [(plan.sources[one.source], one) for one in contest.conditions]
    names = dict.fromkeys((one.model.name, one.ids.version, one.data.hash) for one, _ in pairs)
    of_contest = search.model_copy(update={"space": contest.space, "start": contest.start})
    identity = [
        [part for name in names for part in name],
        _without_later_defaults(
            of_contest.model_dump(exclude={"candidates", "replicate", "variants", "repeats"})
        ),
        [source.ids.identifying(condition.values) for source, condition in pairs],
        *([contest.repeat] if contest.repeat else []),
    ]
    return f"searches/{_digest(identity)}"


def _stage(contest: Contest) -> str:
    if not contest.scores_can_change:
        return str(len(contest.candidates))
    outcomes = [{name: getattr(one, name) for name in KEYED_OUTCOMES} for one in contest.candidates]
    return f"{len(contest.candidates)}-{_digest(outcomes)}"


def _without_later_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    def trimmed(table: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in table.items() if LATER_SETTINGS.get(key, ...) != value}

    return trimmed(settings) | {
        "space": {name: trimmed(dimension) for name, dimension in settings["space"].items()},
        "early_stopping": settings["early_stopping"] and trimmed(settings["early_stopping"]),
    }


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
