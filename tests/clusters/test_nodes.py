"""A Ray of several nodes that come, go, and differ."""

import shutil
from functools import partial
from pathlib import Path

import pytest
import torch

import trainables
from tests import needs
from tests.clusters.servers import RayCluster
from tests.processes import quiet_ray_environment, start_grid

AUTOSCALING = """
provider: {type: local}
head_node_type: head
available_node_types:
  head: {resources: {CPU: 0}}
  gpu_worker: {resources: {CPU: 1, GPU: 1}, max_workers: 2}
"""


@pytest.fixture(scope="module")
def head():
    with quiet_ray_environment() as environment:
        cluster = RayCluster(environment)
        yield cluster
        cluster.remove(cluster.nodes[0])


@pytest.fixture
def cluster(head, monkeypatch):
    for name, value in head.environment.items():
        if name.startswith("RAY_"):
            monkeypatch.setenv(name, value)
    yield head
    for node in head.nodes[1:]:
        head.remove(node)


def read_until(driver, text):
    lines = []
    while not lines or text not in lines[-1]:
        lines.append(driver.process.stdout.readline())
        assert lines[-1], lines
    return "".join(lines)


def test_a_request_that_can_never_be_met_says_what_the_cluster_has(replicate, cluster):
    options = ["--address", cluster.address, "--gpus-per-trial", 0.5]
    status, printed = replicate("run", "curiosity_seeds", *options)
    assert status == 2
    assert "needs a GPU" in printed
    assert "has 0 cores and 0 GPUs on 1 node" in printed

    status, printed = replicate("run", "curiosity_seeds", *options, "--wait-for-nodes", 1)
    assert status == 1
    assert "gave up waiting for a node with a free GPU" in printed


def test_nodes_without_a_shared_disk_die_mid_trial_and_join_late(study, cluster, tmp_path):
    needs.namespaces()
    variables = {"hidden": tmp_path, "CONTROL": str(study.control)}
    first = cluster.add_node(NODE="first", **variables)
    study.open_below(2)
    with start_grid("own.toml", "--address", cluster.address, keep_ray_variables=True) as driver:
        driver.wait_until(lambda: len(study.started()) == 5 and len(study.stored("results")) == 4)
        cluster.remove(first)
        study.open_below(99)
        cluster.add_node(NODE="late", **variables)
        status, printed = driver.finish()
    assert status == 0, printed
    study.assert_whole("results")
    # Only the killed worker has left its copy of the data.
    assert not list(Path(cluster.environment["TMPDIR"]).glob("wordlearn-*/*/data.txt"))[1:]
    assert [node for *_, node in study.started()] == ["first"] * 5 + ["late"] * 12


def test_on_an_autoscaling_cluster_a_study_waits_for_a_gpu_and_leaves_idle_cores_alone(
    replicate, cluster, request
):
    cluster_file = Path(cluster.environment["HOME"], "ray_bootstrap_config.yaml")
    request.addfinalizer(partial(cluster_file.write_text, cluster_file.read_text()))
    cluster_file.write_text(AUTOSCALING)
    cluster.add_node()
    study = ["curiosity_seeds", "--seeds", 1, "--set", "epochs=1", "--address", cluster.address]
    with start_grid(*study, keep_ray_variables=True) as driver:
        assert "of at most 900 s" in read_until(driver, "Waiting for a node with a free GPU")
        assert not list(Path("results").glob("_store/runs/*"))
        cluster.add_node("--num-gpus=1")  # as the autoscaler would
        status, printed = driver.finish()
    # Without a card behind that GPU, taking its cores unasked would be wrong too.
    expected = (0, "of a GPU") if torch.cuda.is_available() else (2, "PyTorch finds no card")
    assert status == expected[0], printed
    assert expected[1] in printed


def test_a_node_with_other_data_is_refused(replicate, study, cluster):
    other = shutil.copytree(Path(trainables.__file__).parent, Path("other/trainables").absolute())
    with (other / "nmf/data/synthetic_sentences.parquet").open("ab") as built_in:
        built_in.write(b"newer")
    cluster.add_node(PYTHONPATH=str(other.parent))
    status, printed = replicate("run", "own.toml", "--address", cluster.address)
    assert (status, study.stored("results")) == (2, [])
    assert "is refused: this project's code is" in printed
