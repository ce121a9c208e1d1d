"""Cuts runs into packs by time, as workers ask for them, and learns how long runs really take."""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trainables.contract import Run

Runs = Sequence[Run[Any]]

# Long enough to hide what a trial costs a worker.
PACK_SECONDS = 8.0
MIN_PACK_SECONDS = 0.5
# What the driver can take with room to spare; docs/performance.md has the measurement.
TRIALS_PER_SECOND = 5
REPORTS_PER_SECOND = 20
MIN_REPORT_SECONDS = 1.0
STRETCH_FOR_A_SEED = 1.5
MAX_PACK_RUNS = 2000
# Without an estimate, a pack has at most this many runs for each one that has been timed.
TRUST_PER_TIMED_RUN = 8


def report_seconds(workers: int) -> float:
    """Say for how long Tune's workers should gather events, so that Tune can keep up."""
    return max(MIN_REPORT_SECONDS, workers / REPORTS_PER_SECOND)


@dataclass
class _Queue:
    """The waiting runs of one source, and how its estimates compare with measured times."""

    runs: deque[tuple[int, Run[Any]]] = field(default_factory=deque)  # with their positions
    cost_left: float = 0
    timed_runs: int = 0
    timed_cost: float = 0
    timed_seconds: float = 0

    @property
    def pace(self) -> float:
        return self.timed_seconds / self.timed_cost if self.timed_cost else 1


class Packer:
    """The runs that wait for a worker. A pack is of one source, and the sources take turns."""

    def __init__(
        self,
        runs: Iterable[Run[Any]],
        seconds: Mapping[str, float | None],
        workers: int,
        ready: Iterable[Runs] = (),
    ) -> None:
        """`ready` are packs cut elsewhere, which go first and whole."""
        self.workers, self._ready, self._seconds = workers, deque(ready), seconds
        self._queues: dict[int, _Queue] = defaultdict(_Queue)
        for position, run in enumerate(runs):
            self._queues[run.source].runs.append((position, run))
            self._queues[run.source].cost_left += self._cost(run)

    @property
    def is_empty(self) -> bool:
        return not (self._ready or any(queue.runs for queue in self._queues.values()))

    def take(self) -> Runs:
        """Begin with the earliest run. Packs grow with the workers, and shrink toward the end."""
        if self._ready:
            return self._ready.popleft()
        if not (queues := [queue for queue in self._queues.values() if queue.runs]):
            return []
        queue = min(queues, key=lambda one: one.runs[0][0])
        seconds_left = sum(one.pace * one.cost_left for one in queues) / self.workers
        usual = max(PACK_SECONDS, self.workers / TRIALS_PER_SECOND)
        budget = min(usual, max(MIN_PACK_SECONDS, seconds_left / 2))
        most = MAX_PACK_RUNS
        if self._seconds[queue.runs[0][1].id] is None:
            most = min(most, max(1, TRUST_PER_TIMED_RUN * queue.timed_runs))
        pack: list[Run[Any]] = []
        cost = 0.0
        while queue.runs and len(pack) < most:
            # A model may share work among the runs of one seed.
            is_mid_seed = pack and pack[-1].seed == queue.runs[0][1].seed
            if queue.pace * cost >= budget * (STRETCH_FOR_A_SEED if is_mid_seed else 1):
                break
            pack.append(queue.runs.popleft()[1])
            cost += self._cost(pack[-1])
        queue.cost_left -= cost
        return pack

    def put_back(self, pack: Runs) -> None:
        if pack:
            self._ready.appendleft(pack)

    def observe(self, run: Run[Any], seconds: float) -> None:
        queue = self._queues[run.source]
        queue.timed_runs += 1
        queue.timed_cost += self._cost(run)
        queue.timed_seconds += seconds

    def _cost(self, run: Run[Any]) -> float:
        return self._seconds[run.id] or 1.0
