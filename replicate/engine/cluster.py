"""What a cluster has and may still get; waits, visibly and with a bound, for what a study needs."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
import yaml

from replicate.engine.hardware import Hardware
from replicate.engine.messages import EngineError, Progress, Send
from replicate.options import RunOptions
from trainables.errors import InputError, plural
from trainables.worker.events import Notice

SECONDS_BETWEEN_NOTICES = 30
ASSUMED_GROWTH = 4
HEAD = {"node:__internal_head__": 0.001}


def cluster_hardware(options: RunOptions, send: Send) -> Hardware:
    cluster_file = _read_cluster_file()
    growth = _most_resources(cluster_file)
    if options.gpus_per_trial != 0 or not _total("CPU"):
        _wait_for_listed_machines(cluster_file, options, send)
    has_gpus = bool(_total("GPU") or growth.get("GPU"))
    wants_gpu = bool(options.gpus_per_trial) or (options.gpus_per_trial is None and has_gpus)
    needed = "GPU" if wants_gpu else "CPU"
    if not (_total(needed) or growth.get(needed) or options.wait_for_nodes):
        remedy = "Leave out --gpus-per-trial to use its cores, or use" if wants_gpu else "Use"
        raise InputError(
            f"the study needs a {needed}, and the cluster at {options.address} has {describe()}. "
            f"{remedy} --wait-for-nodes SECONDS if more nodes are coming."
        )
    cards = _ask_a_node(needed, options, send) if wants_gpu or not _total("CPU") else []
    if options.gpus_per_trial is None and not wants_gpu and _total("GPU"):  # the new node has one
        cards = _ask_a_node("GPU", options, send)
    if options.gpus_per_trial is None and _total("GPU") and not cards:
        raise InputError(
            "the cluster has GPUs, but PyTorch finds no card there. Check the nodes' NVIDIA driver "
            "and PyTorch build, or use the cores with --gpus-per-trial 0."
        )
    if options.wait_for_nodes and not any(growth.values()):
        # Work must be left waiting, or an autoscaler would add no second node.
        growth = {kind: ASSUMED_GROWTH * _total(kind) for kind in growth}

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    far = int(sum(node.get("CPU", 0) for node in nodes if not node.get("GPU")))
    cpus, gpus = (int(max(_total(kind), growth.get(kind, 0))) for kind in ("CPU", "GPU"))
    usable = min(cpus, options.cpus or cpus)
    near = min(usable, cpus - far)
    return Hardware(usable, gpus, min(cards, default=None), cpus_far_from_gpus=usable - near)


def describe() -> str:
    nodes = sum(node["Alive"] for node in ray.nodes())
    return f"{_total('CPU'):g} cores and {_total('GPU'):g} GPUs on {plural(nodes, 'node')}"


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


def _ask_a_node(kind: str, options: RunOptions, send: Send) -> list[int]:
    """Ask a node for its GPUs' sizes. The waiting task also makes an autoscaler start a node."""

    def card_sizes() -> list[int]:  # nested, so that it travels by value
        if kind == "CPU":
            return []
        try:
            from trainables.worker import gpu
        except ImportError:  # the first trial there says so
            return []
        return gpu.card_sizes()

    share: dict[str, Any] = (
        {"num_cpus": 0, "num_gpus": 0.01} if kind == "GPU" else {"num_cpus": 0.01}
    )
    answer = ray.remote(max_calls=1, **share)(card_sizes).remote()
    quiet_seconds = SECONDS_BETWEEN_NOTICES if _total(kind) else 0
    wait = Wait(f"a node with a free {kind}", options, send, quiet_seconds)
    while not ray.wait([answer], timeout=0.5)[0]:
        wait.go_on()
    sizes: list[int] = ray.get(answer)
    return sizes


def _total(kind: str) -> float:
    return float(ray.cluster_resources().get(kind, 0))


def _wait_for_listed_machines(
    cluster_file: dict[str, Any], options: RunOptions, send: Send
) -> None:
    """Wait for a lab's workers, which may hold the GPUs. `ray up` returns before they are up."""
    expected = 1 + len(cluster_file.get("provider", {}).get("worker_ips", ()))
    wait = Wait(f"all {expected} machines of the cluster file", options, send, quiet_seconds=0)
    with suppress(EngineError):  # then those that are up must do
        while sum(node["Alive"] for node in ray.nodes()) < expected:
            wait.go_on()
            time.sleep(0.5)


def _read_cluster_file() -> dict[str, Any]:
    """Read the file that `ray up` left on the head. Ray shows only the nodes that are up."""

    def read_cluster_file() -> str:
        path = Path.home() / "ray_bootstrap_config.yaml"
        return path.read_text() if path.exists() else ""

    on_head = ray.remote(num_cpus=0, resources=HEAD)(read_cluster_file)
    return yaml.safe_load(ray.get(on_head.remote())) or {}


def _most_resources(config: dict[str, Any]) -> dict[str, float]:
    limits = {"CPU": 0.0, "GPU": 0.0}
    for name, node_type in config.get("available_node_types", {}).items():
        count = node_type.get("max_workers", config.get("max_workers", 0))
        if name == config.get("head_node_type"):
            count = 1
        for kind in limits:
            limits[kind] += count * node_type.get("resources", {}).get(kind, 0)
    return limits
