"""What a SLURM job has been granted, and a Ray that spans its nodes and takes no more."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from replicate.executors.cleanup import end_descendants
from replicate.executors.environment import engine_environment, temporary_root
from replicate.executors.hardware import granted_cores, granted_gpus, object_store_bytes
from trainables.errors import InputError

SECONDS_TO_JOIN = 300
SECONDS_TO_LEAVE = 5
LINES_SHOWN = 15
MARK = "Ray's failure on this node:"
SHARED_WITH_NODES = ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_USAGE_STATS_ENABLED")


@contextmanager
def ray_on_all_nodes(n_nodes: int) -> Iterator[str]:
    """Yield the address of a new cluster. Its head is in this process's part of the job."""
    with _scratch() as folder:
        address = _start_head(folder)
        # One step for all nodes inherits the job's request, however that was worded.
        step = ["srun", f"--ntasks={n_nodes}", "--ntasks-per-node=1", "--cpu-bind=none", "--wait=0"]
        command = [
            *step,
            "--kill-on-bad-exit=0",
            "--export=ALL",
            sys.executable,
            "-Pum",
            __spec__.name,
            address,
        ]
        nodes = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        try:
            _await_nodes(nodes, n_nodes)
            yield address
        finally:
            with suppress(subprocess.TimeoutExpired):
                nodes.communicate(timeout=SECONDS_TO_LEAVE)


@contextmanager
def _scratch() -> Iterator[Path]:
    """Yield a folder for one Ray node, and afterwards end that node and remove the folder."""
    folder = Path(tempfile.mkdtemp(prefix="wl-", dir=temporary_root()))
    try:
        yield folder
    finally:
        end_descendants()
        shutil.rmtree(folder, ignore_errors=True)


def _start_head(folder: Path) -> str:
    quiet = engine_environment(os.environ, folder, is_private=True)
    os.environ.update({name: quiet[name] for name in SHARED_WITH_NODES})
    del quiet["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]  # the other nodes must reach this one
    port = _free_port()
    head = ["--head", f"--port={port}", "--include-dashboard=false", "--num-cpus=0", "--num-gpus=0"]
    _start_ray([*head, f"--ray-client-server-port={_free_port()}"], folder, quiet)
    return f"{socket.gethostname()}:{port}"


def _await_nodes(nodes: "subprocess.Popen[str]", count: int) -> None:
    assert nodes.stdout
    patience = threading.Timer(SECONDS_TO_JOIN, nodes.terminate)
    patience.daemon = True
    patience.start()
    joined = 0
    for line in nodes.stdout:
        if MARK not in line:  # a site's prolog may print
            sys.stderr.write(line)
        elif failure := json.loads(line.partition(MARK)[2]):
            raise InputError(failure)
        elif (joined := joined + 1) == count:
            patience.cancel()
            return
    raise InputError(f"only {joined} of {count} nodes joined, and then srun ended.")


def _start_ray(options: Sequence[str], folder: Path, environment: Mapping[str, str]) -> None:
    """Start one node, on ports that are free whatever else runs on this machine."""
    ports = ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"]
    command = [sys.executable, "-Pum", "ray.scripts.scripts", "start", "--block", *ports, *options]
    command.append(f"--temp-dir={folder}")
    if size := object_store_bytes():
        command.append(f"--object-store-memory={size}")
    process = subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert process.stdout
    printed = []
    for line in process.stdout:
        printed.append(line)
        if "Ray runtime started" in line:
            threading.Thread(target=process.stdout.read, daemon=True).start()
            return
    for log in folder.glob("session_latest/logs/raylet.err"):
        printed += log.read_text(errors="replace").splitlines(keepends=True)[:LINES_SHOWN]
    causes = [line for line in printed if not line.startswith("  ")]  # without the traceback
    node = os.environ["SLURMD_NODENAME"]
    raise InputError(f"Ray did not start on {node}:\n{''.join(causes[-LINES_SHOWN:])}")


def _free_port() -> int:
    with socket.create_server(("", 0)) as listener:
        return int(listener.getsockname()[1])


def _serve_as_node(address: str) -> None:
    """Join the cluster, and tell the head in one line what has failed, if anything."""
    resources = [f"--num-cpus={granted_cores()}", f"--num-gpus={granted_gpus()}"]
    with _scratch() as folder:
        try:
            _start_ray([f"--address={address}", *resources], folder, os.environ)
        except InputError as error:
            print(MARK, json.dumps(str(error)))
        else:
            print(MARK, json.dumps(None))
            sys.stdin.read()  # which the head closes


if __name__ == "__main__":
    _serve_as_node(sys.argv[1])
