"""The files in deploy/ that no one machine can run, checked offline."""

import json
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import botocore.session
import jsonschema
import kubernetes_validate
import pytest
import yaml
from botocore.validate import ParamValidator

import replicate as api

ROOT = Path(api.__file__).parents[1]


def read(name):
    return yaml.safe_load((ROOT / "deploy" / name).read_text())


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
