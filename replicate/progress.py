"""How the runs that are training now are doing, for the display, `status` and `logs`."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NamedTuple

from replicate.reuse.ledger import Ledger
from replicate.storage.record import condition_of
from trainables.worker.messages import Advance, Checkpoint, Event, Outcome, Saved, Underway

SECONDS_UNTIL_LOST = 15  # without a sign of life, as when a worker has died
METRICS_SHOWN = 3
SLOW_FROM_SECONDS = 10
TIMES_THE_USUAL = 5
SECONDS_BETWEEN_MEDIANS = 5


class Slow(NamedTuple):
    """How long a run had been training when it was last seen, and how long its peers take."""

    seconds: float
    usual_seconds: float | None  # None while no peer has finished


@dataclass(frozen=True)
class RunProgress:
    """What was last heard of a run that is still training."""

    label: str
    seconds: float
    latest: dict[str, Any] = field(default_factory=dict)  # its step, and each metric's last value
    share_done: float | None = None
    log: str = ""  # its end
    curves: Mapping[str, Sequence[Sequence[float]]] = field(default_factory=dict)  # some points

    def __str__(self) -> str:
        parts = [str(timedelta(seconds=round(self.seconds)))]
        parts += [] if self.share_done is None else [f"{self.share_done:.0%}"]
        latest = list(self.latest.items())[: METRICS_SHOWN + 1]
        parts += [f"{name} {value:.{10 if name == 'step' else 4}g}" for name, value in latest]
        return f"({self.label}): {', '.join(parts)}"


class Live(NamedTuple):
    """What a report shows of a study that is running."""

    runs: Mapping[str, RunProgress] = {}
    refresh_seconds: int = 0  # after which the open page loads itself again


class ProgressWatch:
    """Follows the workers' events, and notices the runs that take far longer than their peers."""

    def __init__(self, ledger: Ledger, slow: dict[str, Slow]) -> None:
        """`slow` is kept up to date."""
        self._ledger, self.slow, self._next_medians = ledger, slow, 0.0
        self._heard: dict[str, tuple[float, Underway]] = {}
        self._shares: dict[str, float] = {}
        self._checkpointed: set[str] = set()  # which lose little by an interruption

    def observe(self, events: Sequence[Event]) -> None:
        for event in events:
            if isinstance(event, Underway):
                for run_id in event.run_ids:
                    self._heard[run_id] = time.monotonic(), event
                    if event.seconds >= SLOW_FROM_SECONDS:
                        self._judge_pace(run_id, event.seconds)
            elif isinstance(event, Advance):
                self._shares[event.run_id] = event.share_done
            elif isinstance(event, Checkpoint | Saved):
                self._checkpointed.add(event.run_id)
            elif isinstance(event, Outcome):
                for table in (self._heard, self._shares, self.slow):
                    table.pop(event.run_id, None)

    def underway(self, label_of: Callable[[str], str]) -> dict[str, RunProgress]:
        return {
            run_id: RunProgress(
                label_of(run_id),
                event.seconds,
                event.latest,
                self._shares.get(run_id),
                event.log,
                event.curves,
            )
            for run_id, (heard_at, event) in self._heard.items()
            if time.monotonic() - heard_at < SECONDS_UNTIL_LOST
        }

    def unsaved_seconds(self) -> list[float]:
        """List how long each run under way has trained, with 0 for one that has a checkpoint."""
        heard = self._heard.items()
        return [0 if key in self._checkpointed else event.seconds for key, (_, event) in heard]

    def _judge_pace(self, run_id: str, seconds: float) -> None:
        if self._ledger.is_stored(self._ledger.runs[run_id]):
            return
        usual = self._usual_seconds(run_id)
        is_alone = usual is None and run_id not in self._checkpointed
        if is_alone or (usual is not None and seconds > TIMES_THE_USUAL * usual):
            self.slow[run_id] = Slow(seconds, usual)
        else:
            self.slow.pop(run_id, None)

    def _usual_seconds(self, run_id: str) -> float | None:
        """Take the median of the run's condition, or else that of the slowest condition."""
        if time.monotonic() >= self._next_medians:
            self._next_medians = time.monotonic() + SECONDS_BETWEEN_MEDIANS
            times = defaultdict(list)
            for _, record in self._ledger.with_status("ok"):
                times[record.parameters].append(record.seconds)
            self._medians = {key: statistics.median(values) for key, values in times.items()}
        condition = condition_of(self._ledger.runs[run_id])
        return self._medians.get(condition, max(self._medians.values(), default=None))
