"""A contest's next batch of candidates. It is stored, so that a new Optuna cannot undo a search."""

import hashlib
import json
import logging
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from replicate.planning.plan import Plan
from replicate.planning.search_space import Search
from replicate.search.candidate import Contest
from replicate.storage.ledger import Ledger

_POINTS = TypeAdapter(list[dict[str, Any]])
# The first release's keys lack these, and so every key does while they are at their defaults.
LATER_SETTINGS = {"step": "last", "log_integer": None, "on_steps": False, "from_step": None}
KEYED_OUTCOMES = ("number", "values", "state", "first_look", "score")

log = logging.getLogger(__name__)


def next_batch(
    contest: Contest, search: Search, plan: Plan, ledger: Ledger
) -> list[dict[str, Any]]:
    """Return the points to try next, or none once the space is covered."""
    key = _key(contest, search, plan)
    file = ledger.store.file(key)
    if (content := file.read()) is not None:
        with suppress(ValidationError):
            points = _POINTS.validate_json(content)
            fits = all(point.keys() == contest.space.keys() for point in points)
            if fits and (points or contest.candidates):
                return points
        log.warning(f"{file} is damaged, so its candidates are proposed again.")
    from replicate.search.sampler import propose

    points = propose(search, contest.space, contest.candidates)
    ledger.unsaved[key] = json.dumps(points).encode()
    return points


def _key(contest: Contest, search: Search, plan: Plan) -> str:
    """Hash all that the batch depends on. Another variant's space is no part of that."""
    pairs = [(plan.sources[one.source], one) for one in contest.conditions]
    names = dict.fromkeys((one.model.name, one.ids.version, one.data.hash) for one, _ in pairs)
    of_contest = search.model_copy(update={"space": contest.space})
    identity = [
        [part for name in names for part in name],
        _without_later_defaults(
            of_contest.model_dump(exclude={"candidates", "replicate", "variants"})
        ),
        [source.ids.identifying(condition.values) for source, condition in pairs],
    ]
    key = f"searches/{_digest(identity)}/{len(contest.candidates)}"
    if contest.scores_can_change:
        outcomes = [
            {name: getattr(one, name) for name in KEYED_OUTCOMES} for one in contest.candidates
        ]
        key += f"-{_digest(outcomes)}"
    return f"{key}.json"


def _without_later_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    def trimmed(table: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in table.items() if LATER_SETTINGS.get(key, ...) != value}

    return trimmed(settings) | {
        "space": {name: trimmed(dimension) for name, dimension in settings["space"].items()},
        "early_stopping": settings["early_stopping"] and trimmed(settings["early_stopping"]),
    }


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
