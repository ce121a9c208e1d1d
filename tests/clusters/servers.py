"""Real servers on loopback: SeaweedFS for S3, and Ray nodes."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import boto3
import psutil
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests import needs
from tests.processes import wait_until

KEYS = {"AWS_ACCESS_KEY_ID": "AKIAWRITERKEY", "AWS_SECRET_ACCESS_KEY": "the-writers-secret"}
READER = {"AWS_ACCESS_KEY_ID": "AKIAREADERKEY", "AWS_SECRET_ACCESS_KEY": "the-readers-secret"}
BUCKET = "lab"


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [own.getsockname()[1] for own in held]


def kill_tree(process):
    with suppress(psutil.Error):
        parent = psutil.Process(process.pid)
        parent.suspend()
        for member in [*parent.children(recursive=True), parent]:
            with suppress(psutil.Error):
                member.kill()
    process.wait()


class S3Server:
    def __init__(self, folder):
        weed = needs.program("weed", "conda-forge's seaweedfs")
        identities = [
            {
                "name": name,
                "actions": actions,
                "credentials": [{"accessKey": key, "secretKey": secret}],
            }
            for name, actions, (key, secret) in (
                ("writer", ["Admin", "Read", "List", "Write"], KEYS.values()),
                ("reader", ["Read", "List"], READER.values()),
            )
        ]
        (folder / "keys.json").write_text(json.dumps({"identities": identities}))
        names = [
            f"{own}.port{kind}"
            for own in ("s3", "master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        self._command = [
            weed, "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3",
            "-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=200",
            "-s3.port.iceberg=0", f"-s3.config={folder}/keys.json",
            *(f"-{name}={port}" for name, port in ports.items()),
        ]  # fmt: skip
        self._folder = folder
        self.variables = KEYS | {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.client = boto3.client(
            "s3",
            endpoint_url=self.variables["AWS_ENDPOINT_URL"],
            config=Config(retries={"total_max_attempts": 1}, read_timeout=40),
            **{name.lower(): value for name, value in KEYS.items()},
        )

    def start(self):
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                self._command, cwd=self._folder, stdout=log, stderr=log
            )
        wait_until(self._takes_writes)

    def stop(self):
        kill_tree(self._process)

    @contextmanager
    def frozen(self):
        """It accepts connections, and answers nothing."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def keys(self, prefix):
        found = self.client.list_objects_v2(Bucket=BUCKET, Prefix=prefix)
        return [item["Key"] for item in found.get("Contents", ())]

    def read(self, key):
        return self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def _takes_writes(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()[-2000:]
        with suppress(BotoCoreError, ClientError):
            self.client.create_bucket(Bucket=BUCKET)
        with suppress(BotoCoreError, ClientError):
            self.client.put_object(Bucket=BUCKET, Key="probe", Body=os.urandom(5000))
            return self.read("probe")
        return False


class RayCluster:
    """A head without cores, and worker nodes that are added and killed one by one."""

    def __init__(self, environment):
        (port,) = free_ports(1)
        self.address, self.nodes = f"127.0.0.1:{port}", []
        self.environment = environment | {
            "RAY_health_check_initial_delay_ms": "1000",
            "RAY_health_check_period_ms": "1000",
        }
        self._start(["--head", f"--port={port}", "--num-cpus=0", "--include-dashboard=false"], {})

    def add_node(self, *options, hidden=None, **variables):
        """The node cannot see the folder `hidden`."""
        wrapper = []
        if hidden:
            wrapper = [
                "unshare",
                "--mount",
                "sh",
                "-c",
                'mount -t tmpfs none "$0" && exec "$@"',
                hidden,
            ]
        # Without this, `ray start` lets no node join a head that is on loopback alone.
        variables["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
        return self._start(
            [f"--address={self.address}", "--num-cpus=1", *options], variables, wrapper
        )

    def remove(self, node):
        self.nodes.remove(node)
        kill_tree(node)

    def _start(self, options, variables, wrapper=()):
        command = [
            *wrapper, Path(sys.executable).with_name("ray"), "start", "--block",
            "--node-ip-address=127.0.0.1", "--object-store-memory=100000000",
            "--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0",
            *options,
        ]  # fmt: skip
        with tempfile.NamedTemporaryFile("w+") as log:
            environment = self.environment | variables | {"PYTHONUNBUFFERED": "1"}
            node = subprocess.Popen(command, env=environment, cwd="/", stdout=log, stderr=log)
            self.nodes.append(node)

            def is_up():
                printed = Path(log.name).read_text()
                assert node.poll() is None, printed
                return "Ray runtime started" in printed

            wait_until(is_up)
        return node
