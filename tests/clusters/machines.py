"""Several machines on this one. Each has its own network, host name, mounts and process ids.

They are joined by a bridge that lies within the first, and have no route to anything else.
"""

import shlex
import subprocess
from contextlib import ExitStack, contextmanager

import psutil

from tests import needs

NAMESPACES = ("--net", "--uts", "--mount", "--pid")


class Machine:
    def __init__(self, name, address, environment):
        self.name, self.address, self.environment = name, address, environment
        # Its first process collects orphans, and all others end with it.
        first = ["bash", "-c", "echo; read -r"]
        self._holder = subprocess.Popen(
            ["unshare", *NAMESPACES, "--fork", "--mount-proc", "--kill-child", *first],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._holder.stdout.readline()
        self.pid = psutil.Process(self._holder.pid).children()[0].pid

    def run(self, script, cwd="/", check=True, timeout=600, **variables):
        """Run a shell's script there, and return all that it printed."""
        script = f"cd {shlex.quote(str(cwd))} && {script}"
        done = subprocess.run(
            ["nsenter", f"--target={self.pid}", *NAMESPACES, "bash", "-ec", script],
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=timeout,
        )
        assert not (check and done.returncode), done.stdout[-6000:]
        return done.stdout

    def close(self):
        self._holder.communicate()


@contextmanager
def network(folder, environment, **addresses):
    """Yield a machine for each name and address."""
    needs.namespaces()
    needs.program("ip", "iproute2")
    hosts = folder / "hosts"
    hosts.write_text(
        "127.0.0.1 localhost\n" + "".join(f"{ip} {name}\n" for name, ip in addresses.items())
    )
    with ExitStack() as stack:
        machines = []
        for name, address in addresses.items():
            machines.append(machine := Machine(name, address, environment))
            stack.callback(machine.close)
            if machine is machines[0]:
                machine.run("ip link add eth0 type bridge")
            else:
                _plug_in(machine, machines[0])
            machine.run(
                f"hostname {name}; mount --bind {hosts} /etc/hosts; mount -t tmpfs none /run\n"
                f"ip link set lo up; ip address add {address}/24 dev eth0; ip link set eth0 up"
            )
        yield machines


def _plug_in(machine, switch):
    # From here, where both machines' process ids are known.
    ip, port = ["nsenter", f"--target={switch.pid}", "--net", "ip", "link"], f"to-{machine.name}"
    peer = ["peer", "eth0", "netns", str(machine.pid)]
    subprocess.run([*ip, "add", port, "type", "veth", *peer], check=True)
    subprocess.run([*ip, "set", port, "master", "eth0", "up"], check=True)
