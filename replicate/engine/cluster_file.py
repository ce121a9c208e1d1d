"""What `ray up` left on a cluster's head: the nodes that it may get, and why some never came."""

import re
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import yaml

from replicate.engine.messages import EngineError, Progress, Send
from replicate.engine.waiting import Wait
from replicate.options import RunOptions
from trainables.worker.events import Notice

HEAD = {"node:__internal_head__": 0.001}
SECONDS_BETWEEN_LOOKS = 2
LOG_CHARACTERS = 2**20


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
        with suppress(EngineError):  # the age ends it
            wait.go_on()
        time.sleep(SECONDS_BETWEEN_LOOKS)
    for machine, trouble in absent.items():
        cause = trouble or f"it is not up {cluster_file.age:.0f} s after `ray up`"
        advice = "The study goes on without it, and `ray monitor` with the cluster file shows more"
        send(Progress([Notice(f"warning: {machine} has not joined: {cause}. {advice}.")]))
    return cluster_file


def _resolve(machine: str) -> str | None:
    with suppress(OSError):
        return socket.gethostbyname(machine)
    return None
