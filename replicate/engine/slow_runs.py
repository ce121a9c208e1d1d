"""Notices runs that take far longer than their peers."""

import statistics
import time
from collections import defaultdict
from collections.abc import Sequence

from replicate.storage.record import condition_of
from replicate.study_ledger import Slow, StudyLedger
from trainables.worker.events import Checkpoint, Event, Outcome, Underway

MIN_SECONDS = 10
TIMES_THE_USUAL = 5
SECONDS_BETWEEN_MEDIANS = 5


class SlowRunWatch:
    """Keeps `ledger.slow` up to date."""

    def __init__(self, ledger: StudyLedger) -> None:
        self._ledger, self._next_medians = ledger, 0.0
        self._advancing: set[str] = set()

    def observe(self, events: Sequence[Event]) -> None:
        slow = self._ledger.slow
        for event in events:
            if isinstance(event, Outcome):
                slow.pop(event.run_id, None)
            elif isinstance(event, Checkpoint):  # it loses little by an interruption
                self._advancing.add(event.run_id)
            elif isinstance(event, Underway) and event.seconds >= MIN_SECONDS:
                for run_id in filter(self._is_unfinished, event.run_ids):
                    usual = self._usual_seconds(run_id)
                    is_alone = usual is None and run_id not in self._advancing
                    if is_alone or (usual is not None and event.seconds > TIMES_THE_USUAL * usual):
                        slow[run_id] = Slow(event.seconds, usual)
                    else:
                        slow.pop(run_id, None)

    def _is_unfinished(self, run_id: str) -> bool:
        return not self._ledger.is_stored(self._ledger.runs[run_id])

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
