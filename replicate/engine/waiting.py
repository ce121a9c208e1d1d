"""Waits, visibly and with a bound, for what a study needs of a cluster."""

import time

import ray

from replicate.engine.messages import EngineError, Progress, Send
from replicate.options import RunOptions
from trainables.errors import plural
from trainables.worker.events import Notice

SECONDS_BETWEEN_NOTICES = 30


def total(kind: str) -> float:
    return float(ray.cluster_resources().get(kind, 0))


def describe() -> str:
    nodes = sum(node["Alive"] for node in ray.nodes())
    return f"{total('CPU'):g} cores and {total('GPU'):g} GPUs on {plural(nodes, 'node')}"


class Wait:
    """One stretch with nothing to run on."""

    def __init__(self, what: str, options: RunOptions, send: Send, quiet_seconds: float) -> None:
        self._what, self._bound, self._send = what, options.seconds_for_nodes, send
        self._began, self._next_notice = time.monotonic(), quiet_seconds

    def go_on(self) -> None:
        waited = time.monotonic() - self._began
        if waited >= self._next_notice:
            self._next_notice += SECONDS_BETWEEN_NOTICES
            state = f"{waited:.0f} of at most {self._bound:g} s; the cluster has {describe()}"
            self._send(Progress([Notice(f"Waiting for {self._what}: {state}.")]))
        if waited > self._bound and self._next_notice > SECONDS_BETWEEN_NOTICES:
            raise EngineError(
                f"gave up waiting for {self._what} after {waited:.0f} s; the cluster has "
                f"{describe()}. The same command goes on, and --wait-for-nodes sets the bound."
            )
