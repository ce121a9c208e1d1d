"""What a cluster has, and may still get, for a study."""

from dataclasses import replace

import ray

from replicate.engine.cluster_file import wait_for_listed_machines
from replicate.engine.cluster_gpus import fence_off, probe_nodes
from replicate.engine.hardware import Hardware, no_usable_gpu
from replicate.engine.messages import Progress, Send
from replicate.engine.waiting import SECONDS_BETWEEN_NOTICES, Wait, describe, total
from replicate.options import RunOptions
from trainables.errors import InputError
from trainables.worker.events import Notice

ASSUMED_GROWTH = 4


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
    send(Progress([Notice(f"warning: {problem}. It is left out.") for problem in problems]))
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
