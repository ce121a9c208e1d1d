"""deploy/lab.yaml and the manual's commands, over ssh to machines that the test makes."""

import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import yaml

import replicate as api
from tests import fake_gpus, needs
from tests.clusters.machines import network
from tests.processes import quiet_ray_environment

ROOT = Path(api.__file__).parents[1]
BIN = Path(sys.executable).parent
SMALL = "theta_lambda --seeds 2 --set theta=0,0.8 --set lambda=0.2"
MACHINES = {"laptop": "192.0.2.99"} | {
    name: f"192.0.2.{number}" for number, name in enumerate(["head", "twin", "apart", "broken"], 1)
}
SWITCHED_OFF = "192.0.2.5"


def prepare_home(home):
    """An environment that has the dependencies already, so that install.sh needs no network."""
    environment = home / "wordlearn-venv"
    venv.create(environment, symlinks=True)
    packages = next(environment.glob("lib/*/site-packages"))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    script = (BIN / "ray").read_text().partition("\n")[2]
    (environment / "bin/ray").write_text(f"#!{environment}/bin/python\n{script}")
    (environment / "bin/ray").chmod(0o755)
    return home


def start_sshd(machine, home, folder):
    variables = {name: value for name, value in machine.environment.items() if name[:4] == "RAY_"}
    variables |= {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "RAY_TMPDIR": "/run"}
    Path(folder, "sshd_config").write_text(
        f"HostKey {folder}/host_key\nAuthorizedKeysFile {folder}/key.pub\nStrictModes no\n"
        f"PidFile none\nSetEnv {' '.join(f'{name}={value}' for name, value in variables.items())}\n"
    )
    machine.run(
        f"mkdir /run/sshd /run/home; mount --bind {home} /run/home\n"
        "sed -E 's|^(root(:[^:]*){4}):.*|\\1:/run/home:/bin/bash|' /etc/passwd >/run/passwd\n"
        f"mount --bind /run/passwd /etc/passwd; {shutil.which('sshd')} -f {folder}/sshd_config"
    )


def write_cluster_file(folder):
    for key in ("host_key", "key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    config = yaml.safe_load((ROOT / "deploy/lab.yaml").read_text())
    config["provider"]["worker_ips"] += [MACHINES["broken"], SWITCHED_OFF]
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(folder / "key")}
    for role in ("head", "worker"):
        config[f"{role}_start_ray_commands"][-1] += " --num-cpus=1 --object-store-memory=100000000"
    (folder / "lab.yaml").write_text(yaml.safe_dump(config))
    return folder / "lab.yaml"


def test_a_study_lands_on_all_machines_that_can_join_and_names_the_others(
    replicate, tmp_path, computed, saved
):
    for program in ("sshd", "ssh", "rsync"):
        needs.program(program, "your system's packages")
    lab = write_cluster_file(tmp_path)
    shared, broken = prepare_home(tmp_path / "shared"), prepare_home(tmp_path / "broken")
    (broken / "wordlearn-venv/bin/python").unlink()
    (broken / "wordlearn-venv/bin/python").symlink_to("/bin/false")
    homes = [shared, shared, prepare_home(tmp_path / "apart"), broken]
    Path("job").mkdir()
    fake_gpus.write_study(tmp_path / "job", seeds=6, places=3)

    with quiet_ray_environment() as environment:
        del environment["RAY_AUTH_TOKEN"], environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]
        environment["PATH"] = f"{BIN}:{os.environ['PATH']}"
        with network(tmp_path, environment, **MACHINES) as (laptop, *machines):
            for machine, home in zip(machines, homes, strict=True):
                start_sshd(machine, home, tmp_path)
            head = machines[0]
            laptop.run(f"ray up --yes --no-config-cache {lab}", ROOT)
            installed = (shared / "wordlearn-venv/installed").stat().st_mtime_ns

            # The agent may use GPUs, and so waits for the machines that are on their way.
            agent = "curiosity_seeds --seeds 1 --set epochs=1 --set selection=random"
            submit = f"ray submit {lab} deploy/submit.py -- {{}} --store {tmp_path}/cluster"
            first = laptop.run(submit.format(agent), ROOT)
            later = laptop.run(submit.format(SMALL), ROOT)
            job = "ray job submit --address http://127.0.0.1:8265 --working-dir . -- replicate run"
            on_head = {"cwd": tmp_path / "job", "HOME": "/run/home"}
            head.run(f"{job} where.toml --store {tmp_path}/cluster", **on_head)
            refused = head.run(f"{job} where.toml", check=False, **on_head)
            laptop.run(f"ray down --yes {lab}", ROOT)
            assert not head.run("pgrep raylet", check=False)

    for printed in (first, later):
        assert f"{SWITCHED_OFF} has not joined: ssh: connect to host {SWITCHED_OFF}" in printed
        assert f"{MACHINES['broken']} has not joined: its set-up" in printed
        assert (printed.count("has not joined"), "on 3 cores" in printed) == (2, True)
    assert "Waiting" not in later
    assert set(api.load("cluster/where").runs.host) == {"head", "twin", "apart"}
    assert (shared / "wordlearn-venv/installed").stat().st_mtime_ns == installed
    assert "a Ray job's temporary folder" in refused
    replicate("run", *SMALL.split())
    on_cluster, here = (api.load(f"{store}/theta_lambda") for store in ("cluster", "results"))
    assert on_cluster.items.equals(here.items)
    assert on_cluster.runs.accuracy.equals(here.runs.accuracy)
