"""What a cluster has, and may still get, for a study. This runs in the engine."""

import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
import yaml
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from replicate.executors.base import ExecutorError
from replicate.executors.hardware import Hardware, no_usable_gpu
from replicate.options import RunOptions
from trainables.errors import InputError, plural
from trainables.worker.gpu_probe import Card, without_busy
from trainables.worker.messages import Event, Notice

ASSUMED_GROWTH = 4
SECONDS_BETWEEN_NOTICES = 30
SECONDS_BETWEEN_LOOKS = 2
SECONDS_TO_FENCE = 30
HEAD = {"node:__internal_head__": 0.001}
LOG_CHARACTERS = 2**20

Send = Callable[[list[Event]], None]

_fences: list[Any] = []  # Ray ends an actor that nothing refers to


def cluster_hardware(options: RunOptions, send: Send) -> Hardware:
    may_wait = options.gpus_per_trial != 0 or not total("CPU")
    growth = wait_for_listed_machines(options, send, may_wait).most_resources()
    has_gpus = bool(total("GPU") or growth["GPU"])
    wants_gpu = bool(options.gpus_per_trial) or (options.gpus_per_trial is None and has_gpus)
    needed = "GPU" if wants_gpu else "CPU"
    if not (total(needed) or growth[needed] or options.wait_for_nodes):
        remedy = "Leave out --gpus-per-trial to use its cores, or use" if wants_gpu else "Use"
        raise InputError(
            f"the study needs a {needed}, and the cluster at {options.address} has {describe()}. "
            f"{remedy} --wait-for-nodes SECONDS if more nodes are coming."
        )
    if wants_gpu or not total("CPU"):
        _wait_for_a_node(needed, options, send)
    if options.wait_for_nodes and not any(growth.values()):
        # Work must be left waiting, or an autoscaler would add no second node.
        growth = {kind: ASSUMED_GROWTH * total(kind) for kind in growth}

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    far = int(sum(node.get("CPU", 0) for node in nodes if not node.get("GPU")))
    cpus, gpus = (int(max(total(kind), growth[kind])) for kind in ("CPU", "GPU"))
    usable = min(cpus, options.cpus or cpus)
    hardware = Hardware(usable, gpus, cpus_far_from_gpus=usable - min(usable, cpus - far))
    if not growth["GPU"]:
        most = max(int(node.get("GPU", 0)) for node in nodes)
        hardware = replace(hardware, most_gpus_of_a_node=most)
    if options.gpus_per_trial == 0 or not total("GPU"):
        return hardware
    return _with_usable_gpus(hardware, options, send)


def _with_usable_gpus(hardware: Hardware, options: RunOptions, send: Send) -> Hardware:
    found = probe_nodes(Wait("the test of the GPUs", options, send, SECONDS_BETWEEN_NOTICES))
    usable = [card for _, card in found if not card.problem]
    unusable = [(node, card) for node, card in found if card.problem]
    problems = [
        f"on {node['NodeManagerHostname']} ({node['NodeManagerAddress']}), {card}"
        for node, card in unusable
    ]
    if not usable and (found or options.gpus_per_trial is None):
        raise no_usable_gpu(problems or ["Ray counts GPUs, but its nodes have no NVIDIA device"])
    send([Notice(f"warning: {problem}. It is left out.") for problem in problems])
    for node_id, node in {node["NodeID"]: node for node, _ in unusable}.items():
        fence_off(node, {card.id for other, card in unusable if other["NodeID"] == node_id})
    return replace(hardware.with_cards(usable), gpus=hardware.gpus - len(unusable))


def _wait_for_a_node(kind: str, options: RunOptions, send: Send) -> None:
    """Wait for a free bit of a resource. The waiting task also makes an autoscaler start a node."""
    shares = {"num_cpus": 0, "num_gpus": 0.01} if kind == "GPU" else {"num_cpus": 0.01}
    answer = ray.remote(lambda: None).options(**shares).remote()
    quiet_seconds = SECONDS_BETWEEN_NOTICES if total(kind) else 0
    wait = Wait(f"a node with a free {kind}", options, send, quiet_seconds)
    while not ray.wait([answer], timeout=0.5)[0]:
        wait.go_on()


def total(kind: str) -> float:
    return float(ray.cluster_resources().get(kind, 0))


def describe() -> str:
    nodes = sum(node["Alive"] for node in ray.nodes())
    return f"{total('CPU'):g} cores and {total('GPU'):g} GPUs on {plural(nodes, 'node')}"


class Wait:
    """A wait for the cluster, with a notice now and then and a time limit."""

    def __init__(self, what: str, options: RunOptions, send: Send, quiet_seconds: float) -> None:
        self._what, self._bound, self._send = what, options.seconds_for_nodes, send
        self._began, self._next_notice = time.monotonic(), quiet_seconds

    def go_on(self) -> None:
        waited = time.monotonic() - self._began
        if waited >= self._next_notice:
            self._next_notice += SECONDS_BETWEEN_NOTICES
            state = f"{waited:.0f} of at most {self._bound:g} s; the cluster has {describe()}"
            self._send([Notice(f"Waiting for {self._what}: {state}.")])
        if waited > self._bound and self._next_notice > SECONDS_BETWEEN_NOTICES:
            raise ExecutorError(
                f"gave up waiting for {self._what} after {waited:.0f} s; the cluster has "
                f"{describe()}. The same command goes on, and --wait-for-nodes sets the bound."
            )


@dataclass(frozen=True)
class ClusterFile:
    """The file, with the autoscaler's log. Ray itself shows only the nodes that are up."""

    config: dict[str, Any]
    age: float  # the seconds since `ray up`
    log: str

    @classmethod
    def read(cls) -> "ClusterFile":
        def read_on_head(characters: int) -> tuple[str, float, str]:  # nested, to travel by value
            path = Path.home() / "ray_bootstrap_config.yaml"
            if not path.exists():
                return "", 0, ""
            node: Any = ray._private.worker.global_worker.node
            logs = Path(node.get_logs_dir_path())
            texts = [log.read_text(errors="replace") for log in sorted(logs.glob("monitor.*"))]
            age = time.time() - path.stat().st_mtime
            return path.read_text(), age, "\n".join(text[-characters:] for text in texts)

        on_head = ray.remote(num_cpus=0, resources=HEAD)(read_on_head)
        text, age, log = ray.get(on_head.remote(LOG_CHARACTERS))
        return cls(yaml.safe_load(text) or {}, age, re.sub(r"\x1b\[[\d;]*m", "", log))

    def most_resources(self) -> dict[str, float]:
        limits = {"CPU": 0.0, "GPU": 0.0}
        for name, node_type in self.config.get("available_node_types", {}).items():
            count = node_type.get("max_workers", self.config.get("max_workers", 0))
            if name == self.config.get("head_node_type"):
                count = 1
            for kind in limits:
                limits[kind] += count * node_type.get("resources", {}).get(kind, 0)
        return limits

    def absent_machines(self) -> Iterator[tuple[str, str | None]]:
        """Yield each of a lab's machines that is not up, and what has gone wrong, if anything."""
        listed = self.config.get("provider", {}).get("worker_ips", ())
        nodes = [node for node in ray.nodes() if node["Alive"]]
        addresses = {node["NodeManagerAddress"] for node in nodes}
        # A machine with several addresses may join under another, and then only the count tells.
        for machine in listed if len(nodes) <= len(listed) else ():
            if (address := _resolve(machine)) not in addresses:
                yield machine, self._trouble_of(machine, address)

    def _trouble_of(self, machine: str, address: str | None) -> str | None:
        if address is None:
            return "the head cannot resolve its name"
        named = rf"(?<![\w.])(?:{re.escape(machine)}|{re.escape(address)})(?![\w.])"
        if found := re.findall(rf"ssh: .*{named}.*|\S*@{named}: Permission denied.*", self.log):
            return str(found[-1]).strip().rstrip(".")
        if re.search(rf"{named}.*(?:launch failed|Failed to update)", self.log):
            return "its set-up or its `ray start` failed"
        return None


def wait_for_listed_machines(options: RunOptions, send: Send, may_wait: bool) -> ClusterFile:
    """Wait for a lab's machines while they may still come, and name those that are absent.

    `ray up` returns before they are up, and they may hold the GPUs.
    """
    wait = Wait("the machines of the cluster file", options, send, quiet_seconds=0)
    while True:
        cluster_file = ClusterFile.read()
        absent = dict(cluster_file.absent_machines())
        is_young = cluster_file.age < options.seconds_for_nodes
        if not (may_wait and is_young and None in absent.values()):
            break
        with suppress(ExecutorError):  # the age ends it
            wait.go_on()
        time.sleep(SECONDS_BETWEEN_LOOKS)
    for machine, trouble in absent.items():
        cause = trouble or f"it is not up {cluster_file.age:.0f} s after `ray up`"
        advice = "The study goes on without it, and `ray monitor` with the cluster file shows more"
        send([Notice(f"warning: {machine} has not joined: {cause}. {advice}.")])
    return cluster_file


def _resolve(machine: str) -> str | None:
    with suppress(OSError):
        return socket.gethostbyname(machine)
    return None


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
