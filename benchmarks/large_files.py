"""The memory that it takes to bring a 3 GB file to S3. It needs SeaweedFS's `weed` on PATH."""

import os
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.commands import REPLICATE, measure
from replicate.storage.locations import place
from tests.clusters.servers import RayCluster, S3Server
from tests.processes import quiet_ray_environment

SIZE = 3 * 10**9
SCRIPT = f"open('weights.bin', 'wb').truncate({SIZE}); print('{{\"loss\": 1}}')"


def bring(folder, store, environment, *options, nodes=()):
    peaks = Counter()

    def watch(driver):
        roots = [driver, *(psutil.Process(node.pid) for node in nodes)]
        for process in [driver, *(one for root in roots for one in root.children(recursive=True))]:
            with suppress(psutil.Error):
                words, memory = " ".join(process.cmdline()), process.memory_info()
                roles = {"engine": "engine", "worker.worker": "worker", "PackTrainable": "worker"}
                role = (
                    "driver"
                    if process is driver
                    else next((roles[key] for key in roles if key in words), "")
                )
                peaks[role] = max(peaks[role], (memory.rss - memory.shared) / 2**20)

    command = [REPLICATE, "run", "s.toml", "--store", store, *options]
    seconds = measure(*command, cwd=folder, env=environment, watch=watch).seconds
    assert list((place(store) / "_store/files").sizes().values()) == [SIZE]
    memory = ", ".join(f"{role} {peak:.0f} MiB" for role, peak in peaks.items() if role)
    print(f"{'a cluster' if nodes else 'one machine'}: {seconds:.0f} s; {memory}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, quiet_ray_environment() as quiet:
        folder = Path(temporary)
        (folder / "t.py").write_text(SCRIPT)
        (folder / "s.toml").write_text('command = "python t.py"')
        (folder / "s3").mkdir()
        server, cluster = S3Server(folder / "s3"), RayCluster(quiet)
        try:
            server.start()
            os.environ.update(server.variables, XDG_STATE_HOME=str(folder / "state"))
            bring(folder, "s3://lab/local", os.environ)
            node, rays = cluster.add_node(), {k: v for k, v in quiet.items() if k[:4] == "RAY_"}
            options = "--address", cluster.address
            bring(folder, "s3://lab/remote", os.environ | rays, *options, nodes=[node])
        finally:
            for node in reversed(list(cluster.nodes)):
                cluster.remove(node)
            server.stop()
