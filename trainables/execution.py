"""Trains a pack of runs, so that one run's exception fails that run alone."""

import json
import platform
import time
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

from trainables.contract import Model, Result, Run


@dataclass(frozen=True)
class Outcome:
    """A result, and where and when it was computed."""

    run_id: str
    result: Result
    seconds: float = 0.0
    device: str = ""
    host: str = ""
    versions: str = "{}"
    finished_at: datetime = field(default_factory=lambda: datetime.now(UTC))


def compute(model: Model[Any, Any], runs: Sequence[Run[Any]], data: Any) -> Iterator[Outcome]:
    results: Iterator[Result] | None = None
    for position, run in enumerate(runs):
        began = time.perf_counter()
        try:
            results = results or model.train(runs[position:], data)
            result = next(results)
        except Exception:
            results, result = None, Result("failed", error=traceback.format_exc())
        yield Outcome(
            run.id,
            result,
            seconds=time.perf_counter() - began,
            device=f"cpu ({platform.machine()})",
            host=platform.node(),
            versions=_versions(model.libraries),
        )


@cache
def _versions(libraries: tuple[str, ...]) -> str:
    installed = {name: version(name) for name in ("wordlearn-replicate", *libraries)}
    return json.dumps({"python": platform.python_version(), **installed})
