"""Probes every GPU of a cluster, and keeps Tune's trials off those that cannot be used."""

import os
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from replicate.engine.waiting import Wait
from trainables.worker.gpu_probe import Card, without_busy

SECONDS_TO_FENCE = 30
_fences: list[Any] = []  # Ray ends an actor that nothing refers to


def probe_nodes(wait: Wait) -> list[tuple[Mapping[str, Any], Card]]:
    """Return each physical GPU with its node."""

    def probe_node(count: int) -> Any:  # nested, so that it travels by value
        try:
            from trainables.worker.gpu_probe import probe
        except ImportError:  # the first trial there says so
            return []
        # Ray may have been told to use only the first few.
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
        return probe()[:count]

    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    task = ray.remote(num_cpus=0, max_calls=1)(probe_node)
    answers = [task.options(**_on(node)).remote(int(node["Resources"]["GPU"])) for node in nodes]
    while ray.wait(answers, num_returns=len(answers), timeout=0.5)[1]:
        wait.go_on()
    pairs = []
    for node, answer in zip(nodes, answers, strict=True):
        with suppress(ray.exceptions.RayError):  # the node is lost
            pairs += [(node, card) for card in ray.get(answer)]
    cards = without_busy([card for _, card in pairs])
    return [(node, card) for (node, _), card in zip(pairs, cards, strict=True)]


def fence_off(node: Mapping[str, Any], ids: set[str]) -> None:
    """Occupy these GPUs until the study ends. Ray lets nobody choose one, so all are tried."""

    class Fence:
        def occupies(self) -> str:
            return str(ray.get_gpu_ids()[0])

    actor: Any = ray.remote(num_cpus=0, num_gpus=1)(Fence).options(**_on(node))
    missing = set(ids)

    def try_all() -> None:
        fences = [actor.remote() for _ in range(int(node["Resources"]["GPU"]) - len(ids - missing))]
        asked = {fence.occupies.remote(): fence for fence in fences}
        for answer in ray.wait(list(asked), num_returns=len(asked), timeout=SECONDS_TO_FENCE)[0]:
            with suppress(ray.exceptions.RayError):  # the node is lost
                if (taken := ray.get(answer)) in missing:
                    missing.remove(taken)
                    _fences.append(asked.pop(answer))
        for fence in asked.values():
            ray.kill(fence)

    def keep_trying() -> None:
        """Another job may hold one of them for now."""
        while missing:
            time.sleep(SECONDS_TO_FENCE)
            try_all()

    try_all()
    threading.Thread(target=keep_trying, daemon=True).start()


def _on(node: Mapping[str, Any]) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)}
