"""Whether a run of a function or a command has diverged, which depends on the metrics in use."""

import json
import math
from collections.abc import Collection
from dataclasses import replace

from replicate.storage.record import Record

FINAL = "the final "  # stored errors begin so, and `is_whole` reads them

Watched = Collection[str] | None  # the metrics that claims or a search use; None for all


def judged(record: Record, watched: Watched) -> Record:
    """Give a run that came to its own end the status that its final metrics mean for this study."""
    if not (lost := _not_finite(record)) or not is_whole(record):
        return record
    for name, value in lost.items():
        if watched is None or name in watched:
            return replace(record, status="diverged", error=f"{FINAL}{name} is {value}")
    return replace(record, status="ok", error=None)


def is_whole(record: Record) -> bool:
    return record.status == "ok" or (record.error or "").startswith(FINAL)


def ended_by(record: Record) -> list[str]:
    """Name the metric for which a run was ended early, if there is one."""
    return [] if is_whole(record) else list(_not_finite(record))


def was_ended_needlessly(record: Record, watched: Watched) -> bool:
    return watched is not None and any(name not in watched for name in ended_by(record))


def _not_finite(record: Record) -> dict[str, float]:
    if "NaN" not in record.metrics and "Infinity" not in record.metrics:  # spares parsing
        return {}
    values = json.loads(record.metrics).items()
    return {name: one for name, one in values if isinstance(one, float) and not math.isfinite(one)}
