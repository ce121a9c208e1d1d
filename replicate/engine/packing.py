"""Cuts runs into packs by time, as workers ask for them, and learns how long runs really take."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trainables.contract import Run

Pack = Sequence[Run[Any]]

# Long enough to hide what a trial costs a worker.
PACK_SECONDS = 8.0
MIN_PACK_SECONDS = 0.5
# What the driver can take with room to spare; docs/performance.md has the measurement.
TRIALS_PER_SECOND = 5
REPORTS_PER_SECOND = 20
MIN_LINGER_SECONDS = 1.0
STRETCH_FOR_A_SEED = 1.5
MAX_PACK_RUNS = 2000
# Without an estimate, a pack has at most this many runs for each one that has been timed.
TRUST_PER_TIMED_RUN = 8


def linger_seconds(workers: int) -> float:
    return max(MIN_LINGER_SECONDS, workers / REPORTS_PER_SECOND)


class Packer:
    """The runs that wait for a worker. A pack is those that a worker takes at once."""

    def __init__(
        self,
        runs: Iterable[Run[Any]],
        seconds: Mapping[str, float | None],
        workers: int,
        ready: Iterable[Pack] = (),
    ) -> None:
        """`ready` are packs cut elsewhere, which go first and whole."""
        self.workers = workers
        self._runs, self._ready, self._seconds = deque(runs), deque(ready), seconds
        self._cost_left = sum(map(self._cost, self._runs))
        self._timed_runs, self._timed_cost, self._timed_seconds = 0, 0.0, 0.0

    @property
    def is_empty(self) -> bool:
        return not (self._runs or self._ready)

    def seconds_left(self) -> float:
        """Estimate how long the workers will need for the runs that are in no pack yet."""
        return self._pace * self._cost_left / self.workers

    @property
    def _pace(self) -> float:
        return self._timed_seconds / self._timed_cost if self._timed_cost else 1

    def take(self) -> Pack:
        """Keep the runs' order. Packs grow with the workers, and shrink toward the end."""
        if self._ready:
            return self._ready.popleft()
        usual = max(PACK_SECONDS, self.workers / TRIALS_PER_SECOND)
        budget = min(usual, max(MIN_PACK_SECONDS, self.seconds_left() / 2))
        most = MAX_PACK_RUNS
        if self._runs and self._seconds[self._runs[0].id] is None:
            most = min(most, max(1, TRUST_PER_TIMED_RUN * self._timed_runs))
        pack: list[Run[Any]] = []
        cost = 0.0
        while self._runs and len(pack) < most:
            # A model may share work among the runs of one seed.
            is_mid_seed = pack and pack[-1].seed == self._runs[0].seed
            if self._pace * cost >= budget * (STRETCH_FOR_A_SEED if is_mid_seed else 1):
                break
            pack.append(self._runs.popleft())
            cost += self._cost(pack[-1])
        self._cost_left -= cost
        return pack

    def put_back(self, pack: Pack) -> None:
        if pack:
            self._ready.appendleft(pack)

    def observe(self, run: Run[Any], seconds: float) -> None:
        self._timed_runs += 1
        self._timed_cost += self._cost(run)
        self._timed_seconds += seconds

    def _cost(self, run: Run[Any]) -> float:
        return self._seconds[run.id] or 1.0
