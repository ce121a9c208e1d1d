"""Probes every GPU of a cluster, and keeps Tune's trials off those that cannot be used."""

import os
import threading
from collections.abc import Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trainables.worker.gpu_probe import Card, without_busy

SECONDS_TO_FENCE = 30
_fences: list[Any] = []  # Ray ends an actor that nothing refers to


def probe_nodes() -> list[tuple[Mapping[str, Any], Card]]:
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
    pairs = [
        (node, card) for node, one in zip(nodes, ray.get(answers), strict=True) for card in one
    ]
    cards = without_busy([card for _, card in pairs])
    return [(node, card) for (node, _), card in zip(pairs, cards, strict=True)]


def fence_off(node: Mapping[str, Any], ids: set[str]) -> None:
    """Occupy these GPUs until the study ends. Ray lets nobody choose one, so all are tried."""

    class Fence:
        def occupies(self) -> str:
            return str(ray.get_gpu_ids()[0])

    actor: Any = ray.remote(num_cpus=0, num_gpus=1)(Fence).options(**_on(node))
    fences = [actor.remote() for _ in range(int(node["Resources"]["GPU"]))]
    asked = {fence.occupies.remote(): fence for fence in fences}
    _fences.extend(fences)

    def free_the_usable() -> None:
        while asked:
            (answer,), _ = ray.wait(list(asked))
            fence = asked.pop(answer)
            if ray.get(answer) not in ids:
                ray.kill(fence)

    # Another job may hold a GPU for hours. Its fence then takes it, or frees it, when that ends.
    thread = threading.Thread(target=free_the_usable, daemon=True)
    thread.start()
    thread.join(SECONDS_TO_FENCE)


def _on(node: Mapping[str, Any]) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)}
