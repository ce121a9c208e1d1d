"""The runs that are training now, as the display, `status` and `logs` show them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from trainables.worker.events import Advance, Event, Outcome, Underway

SECONDS_UNTIL_LOST = 15  # without a sign of life, as when a worker has died
METRICS_SHOWN = 3


@dataclass(frozen=True)
class Glimpse:
    """What was last heard of a run that is still training."""

    label: str
    seconds: float
    latest: dict[str, Any] = field(default_factory=dict)  # its step, and each metric's last value
    share_done: float | None = None
    log: str = ""  # its end

    def __str__(self) -> str:
        parts = [str(timedelta(seconds=round(self.seconds)))]
        parts += [] if self.share_done is None else [f"{self.share_done:.0%}"]
        latest = list(self.latest.items())[: METRICS_SHOWN + 1]
        parts += [f"{name} {value:.{10 if name == 'step' else 4}g}" for name, value in latest]
        return f"({self.label}): {', '.join(parts)}"


class RunsUnderway:
    """Follows the workers' events."""

    def __init__(self) -> None:
        self._heard: dict[str, tuple[float, Underway]] = {}
        self._shares: dict[str, float] = {}

    def observe(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, Underway):
                self._heard |= dict.fromkeys(event.run_ids, (time.monotonic(), event))
            elif isinstance(event, Advance):
                self._shares[event.run_id] = event.share_done
            elif isinstance(event, Outcome):
                self._heard.pop(event.run_id, None)
                self._shares.pop(event.run_id, None)

    def glimpses(self, label_of: Callable[[str], str]) -> dict[str, Glimpse]:
        return {
            run_id: Glimpse(
                label_of(run_id), event.seconds, event.latest, self._shares.get(run_id), event.log
            )
            for run_id, (heard_at, event) in self._heard.items()
            if time.monotonic() - heard_at < SECONDS_UNTIL_LOST
        }
