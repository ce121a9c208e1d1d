"""The files in deploy/: run where one machine can, and checked offline where it cannot."""

import json
import os
import shlex
import shutil
import site
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

import botocore.session
import jsonschema
import kubernetes_validate
import pytest
import yaml
from botocore.validate import ParamValidator

import replicate as api
from replicate.engine.cleanup import clean_up
from tests import needs
from tests.clusters.servers import free_ports
from tests.processes import quiet_ray_environment

ROOT = Path(api.__file__).parents[1]
BIN = Path(sys.executable).parent
SMALL = ["theta_lambda", "--seeds", "2", "--set", "theta=0,0.8", "--set", "lambda=0.2"]


def read(name):
    return yaml.safe_load((ROOT / "deploy" / name).read_text())


def write_script(path, text):
    path.write_text(f"#!/usr/bin/env bash\n{text}\n")
    path.chmod(0o755)


def prepare_node(home):
    """An environment that has the dependencies already, so that install.sh needs no network."""
    environment = home / "wordlearn-venv"
    venv.create(environment, symlinks=True)
    packages = next(environment.glob("lib/*/site-packages"))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    script = (BIN / "ray").read_text().partition("\n")[2]
    (environment / "bin/ray").write_text(f"#!{environment}/bin/python\n{script}")
    (environment / "bin/ray").chmod(0o755)


def test_ray_up_submit_and_job_submit_fill_s3_with_the_laptops_results(
    replicate, study, s3, tmp_path, no_ray
):
    needs.namespaces()
    for program in ("sshd", "ssh", "rsync"):
        needs.program(program, "your system's packages")
    shutil.copytree(tmp_path, tmp_path / "job")
    for key in ("host_key", "key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    port, agents_port = free_ports(2)
    config = read("lab.yaml")
    # Another test's Ray may hold the usual port.
    config["head_start_ray_commands"][-1] += f" --dashboard-agent-listen-port={agents_port}"
    config["provider"] |= {"head_ip": "127.0.0.1", "worker_ips": []}
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(tmp_path / "key")}
    Path("lab.yaml").write_text(yaml.safe_dump(config))
    Path("bin").mkdir()
    write_script(Path("bin/ssh"), f'exec {shutil.which("ssh")} -p {port} "$@"')

    with quiet_ray_environment() as environment:
        prepare_node(Path(environment["HOME"]))
        del environment["RAY_AUTH_TOKEN"]  # `ray up` makes one
        on_node = {key: own for key, own in environment.items() if key.startswith(("RAY_", "AWS_"))}
        on_node |= {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}
        Path("sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host_key\nStrictModes no\n"
            f"AuthorizedKeysFile {tmp_path}/key.pub\nPasswordAuthentication no\nPidFile none\n"
            f"SetEnv {' '.join(f'{key}={own}' for key, own in on_node.items())}\n"
        )
        private = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        done = subprocess.run(
            [
                *private,
                "bash",
                Path(__file__).with_name("launcher.sh"),
                tmp_path,
                "s3://lab/ways",
                *SMALL,
            ],
            cwd=ROOT,
            env=environment | {"PATH": f"{tmp_path}/bin:{BIN}:{os.environ['PATH']}"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )

    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-3000:]
    assert done.stdout.count("packed for the cluster at auto") == 2
    replicate("run", *SMALL)
    clusters, laptops = (
        api.load(f"{own}/theta_lambda") for own in ("s3://lab/ways/submit", "results")
    )
    assert clusters.items.equals(laptops.items)
    assert clusters.runs.accuracy.equals(laptops.runs.accuracy)
    study.assert_whole("s3://lab/ways/job")
    assert "a Ray job's temporary folder" in Path("refused.txt").read_text()


def test_the_slurm_script_spans_two_nodes(study, tmp_path):
    """With stand-ins for srun and scontrol, which start both nodes here."""
    Path("bin").mkdir()
    write_script(Path("bin/scontrol"), r"printf '127.0.0.1\n127.0.0.1\n'")
    write_script(
        Path("bin/srun"),
        "while [[ $1 == --* ]]; do shift; done; [[ $* == *--head* ]] || "
        "export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1\n"
        'exec "$@" --node-ip-address=127.0.0.1 --dashboard-agent-listen-port=0 '
        "--min-worker-port=0 --max-worker-port=0",
    )
    job = {"JOB_ID": "4242", "JOB_NUM_NODES": "2", "JOB_NODELIST": "n[1-2]", "CPUS_PER_TASK": "1"}
    with quiet_ray_environment() as environment, Path("log").open("w") as log:
        environment |= {f"SLURM_{name}": value for name, value in job.items()}
        environment["PATH"] = f"{tmp_path}/bin:{BIN}:{os.environ['PATH']}"
        script = subprocess.Popen(
            ["bash", ROOT / "deploy/slurm.sh", "own.toml"],
            env=environment, stdout=log, stderr=log, start_new_session=True,
        )  # fmt: skip
        try:
            assert script.wait(timeout=300) == 0, Path("log").read_text()
        finally:
            clean_up(script.pid, Path("bin"))  # as SLURM does when a job ends
    assert "on 2 cores" in Path("log").read_text()
    study.assert_whole("results")


def test_submit_wants_a_store():
    done = subprocess.run(
        [sys.executable, ROOT / "deploy/submit.py", "theta_lambda"], capture_output=True
    )
    assert (done.returncode, done.stderr[:19]) == (2, b"error: name a store")


def test_the_aws_file_passes_rays_and_ec2s_schemas_and_is_closed_by_default(monkeypatch):
    from ray.autoscaler._private.util import prepare_config, validate_config

    monkeypatch.chdir(ROOT)
    config = prepare_config(read("aws.yaml"))
    validate_config(config)
    ec2 = botocore.session.get_session().get_service_model("ec2")
    for node_type in config["available_node_types"].values():
        request = node_type["node_config"] | {"MinCount": 1, "MaxCount": 1}
        report = ParamValidator().validate(request, ec2.operation_model("RunInstances").input_shape)
        assert not report.has_errors(), report.generate_report()
    assert config["provider"].keys() == {"type", "region", "cache_stopped_nodes"}
    assert config["file_mounts"] == read("lab.yaml")["file_mounts"]
    assert "nightly" not in str(config)
    assert "ray-wheels" not in str(config)
    assert "0.0.0.0" not in str(config)
    assert all(
        "RAY_AUTH_MODE=token" in config[f"{own}_start_ray_commands"][1]
        for own in ("head", "worker")
    )

    statements = json.loads((ROOT / "deploy/aws-head-policy.json").read_text())["Statement"]
    for statement in statements:
        for service, action in (own.split(":") for own in statement["Action"]):
            if service == "s3":
                assert all(":::BUCKET" in own for own in statement["Resource"])
            else:
                assert action in ec2.operation_names


def closed(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


def test_the_rayjob_passes_kubernetes_schemas_and_its_entrypoint_is_a_valid_command(replicate):
    """No package ships KubeRay's own schema, so its fields are listed from its API reference."""
    text, number, switch = ({"type": kind} for kind in ("string", "integer", "boolean"))
    group = {"rayStartParams": {"type": "object", "additionalProperties": text}, "template": {}}
    workers = closed(
        groupName=text, replicas=number, minReplicas=number, maxReplicas=number, **group
    )
    cluster = closed(
        rayVersion={"const": version("ray")},
        enableInTreeAutoscaling=switch,
        authOptions=closed(mode={"const": "token"}),
        headGroupSpec=closed(**group),
        workerGroupSpecs={"type": "array", "items": workers},
    )
    spec = closed(
        entrypoint=text,
        backoffLimit=number,
        shutdownAfterJobFinishes=switch,
        ttlSecondsAfterFinished=number,
        rayClusterSpec=cluster,
    )
    job = read("rayjob.yaml")
    jsonschema.validate(job["spec"], spec)
    groups = job["spec"]["rayClusterSpec"]
    for own in (groups["headGroupSpec"], *groups["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": job["metadata"], **own["template"]}
        kubernetes_validate.validate(pod, "1.33", strict=True)
    pod["spec"]["contaners"] = []
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(pod, "1.33", strict=True)

    words = shlex.split(job["spec"]["entrypoint"].replace("s3://BUCKET/", ""))
    shutil.copy(ROOT / "tests/format_1/scenes.parquet", ".")
    assert replicate(*words[1:], "--address", "auto", "--dry-run")[0] == 0
    copied = [
        line.split()[1:-1]
        for line in (ROOT / "deploy/Dockerfile").read_text().splitlines()
        if line.startswith("COPY")
    ]
    assert {name for names in copied for name in names} == set(
        read("lab.yaml")["file_mounts"].values()
    ) - {"deploy"}
