"""A Ray of several nodes that come, go, and differ."""

import os
import random
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch

import replicate as api
import trainables
from replicate.storage.locations import place
from tests import fake_gpus, needs
from tests.clusters.servers import RayCluster
from tests.lab import write
from tests.models.own import test_long_runs as long_runs
from tests.processes import quiet_ray_environment, start_grid, wait_until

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
    variables = {"hidden": tmp_path, "CONTROL": os.environ["CONTROL"]}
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
    wait_until(lambda: not list(Path(cluster.environment["TMPDIR"]).glob("wordlearn-*")), 10)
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
    expected = (0, "of a GPU") if torch.cuda.is_available() else (2, "have no NVIDIA device")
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


ON_NODES = """
import ctypes, os, random, time
OFFSET = int(open({local!r}).read())

def train(seed, how):
    print("on", os.environ["TEST_NODE"])
    resumed = os.path.exists("last.txt")
    open("last.txt", "w").write(str(seed))
    time.sleep(99 if how == "hang" else 0.5)
    if how == "segfault":
        ctypes.string_at(0)
    return {{"score": random.random() + resumed + OFFSET + int(open({shared!r}).read())}}
"""


def test_two_nodes_isolate_runs_keep_their_output_and_say_what_cannot_be_checked(
    replicate, saved, cluster, tmp_path_factory
):
    needs.namespaces()
    disk, shared = tmp_path_factory.mktemp("disk"), tmp_path_factory.mktemp("shared") / "n.txt"
    shared.write_text("10")
    (disk / "n.txt").write_text("1")  # for the driver's look at the model
    for name in "ab":
        node = cluster.add_node(hidden=disk, TEST_NODE=name)
        Path(f"/proc/{node.pid}/root{disk}/n.txt").write_text("100")
    write(
        ON_NODES.format(local=str(disk / "n.txt"), shared=str(shared)),
        'seeds = 4\ntimeout = 2\n[grid]\nhow = ["well", "segfault", "hang"]',
    )
    command = ["run", "lab/mine.toml", "--address", cluster.address]

    status, printed = replicate(*command)

    runs = api.load("results/mine").runs
    well = runs[runs.how == "well"]
    assert (status, printed.count("cannot be checked")) == (1, 1)
    assert well.score.tolist() == [random.Random(seed).random() + 110 for seed in range(4)]
    assert [Path(folder, "last.txt").read_text() for folder in well.run_folder] == list("0123")
    assert runs[runs.how == "segfault"].error.str.contains("SIGSEGV at .*line 11").all()
    assert runs[runs.how == "hang"].error.str.contains("timeout of 2 s").all()
    assert {replicate("logs", run_id)[1][:4] for run_id in runs.run_id} == {"on a", "on b"}
    assert "4 stored" in replicate(*command, "--dry-run")[1]
    shared.write_text("20")
    assert f"{shared} has changed" in replicate(*command, "--dry-run")[1]


def test_every_gpu_is_probed_and_only_the_usable_ones_train(replicate, saved, cluster, tmp_path):
    options = ["--address", cluster.address, "--gpus-per-trial", 1]
    fake_gpus.write_study(tmp_path, seeds=6, places=2)
    cluster.add_node("--num-gpus=1", **fake_gpus.install(tmp_path / "gpus", "old"))
    status, printed = replicate("run", "where.toml", *options)
    assert (status, "too old for PyTorch's CUDA" in printed) == (2, True)

    mixed = fake_gpus.install(tmp_path / "gpus", "full,ok,unsupported,ok")
    cluster.add_node("--num-gpus=4", "--num-cpus=4", **mixed)
    status, printed = replicate("run", "where.toml", *options)
    runs = api.load("results/where").runs
    assert (status, printed.count("It is left out"), "2 at once" in printed) == (0, 3, True)
    assert set(runs.place.str[-1]) == {"1", "3"}
    assert set(runs.device) == {"Pretend 24GB, on a GPU fraction"}


def test_a_node_that_joins_later_with_an_unusable_gpu_trains_nothing_on_its_cpus(
    replicate, cluster, tmp_path
):
    meeting = fake_gpus.write_study(tmp_path, seeds=4, places=9)
    cluster.add_node("--num-gpus=1", **fake_gpus.install(tmp_path / "gpus", "ok"))
    options = ["--address", cluster.address, "--gpus-per-trial", 1, "--wait-for-nodes", 200]
    with start_grid("where.toml", *options, keep_ray_variables=True) as driver:
        driver.wait_until(lambda: any(meeting.iterdir()))
        cluster.add_node("--num-gpus=1", **fake_gpus.install(tmp_path / "gpus", "old"))
        status, printed = driver.finish()
    assert (status, "is refused: GPU 0 (Pretend 24GB) has driver 535.1" in printed) == (2, True)


def test_a_command_goes_on_elsewhere_from_its_checkpoint_on_s3_and_its_large_file_arrives(
    replicate, saved, cluster, s3, tmp_path_factory
):
    needs.namespaces()
    store, gate = "s3://lab/resumed", tmp_path_factory.mktemp("gate") / "gate"
    large = 'open("large.bin", "ab").write(bytes([epoch]) * 5_000_000); '
    long_runs.write(save=large + long_runs.SAVE, gate=gate)
    gate.write_text("4")
    first = cluster.add_node(hidden=Path.cwd())
    options = ["--address", cluster.address, "--store", store, "--checkpoint-seconds", 0]
    with start_grid("s.toml", *options, keep_ray_variables=True) as driver:
        checkpoints = place(store) / "_store/checkpoints"
        driver.wait_until(lambda: any(name.endswith(".json") for name in checkpoints.entries()))
        cluster.remove(first)
        gate.write_text("99")
        cluster.add_node(hidden=Path.cwd())
        status, printed = driver.finish()
    results = api.load(f"{store}/s")
    assert (status, results.curves.start.tolist()) == (0, [0] * 4 + [4] * 4), printed
    weights = (place(results.runs.run_folder[0]) / "large.bin").read()
    assert weights == b"".join(bytes([epoch]) * 5_000_000 for epoch in range(1, 9))
    assert not checkpoints.sizes()


def test_a_node_sees_what_compiled_code_reads_and_a_file_travels_or_is_named(
    replicate, saved, cluster, tmp_path_factory
):
    needs.namespaces()
    (shared := tmp_path_factory.mktemp("shared") / "n_0.txt").write_text("1")
    model = f"""
        import os, subprocess
        def train(seed):
            base = int(subprocess.check_output(["cat", "{shared.parent}/n_" + str(seed) + ".txt"]))
            more = int(open("local.txt").read()) if os.path.exists("local.txt") else 0
            return {{"x": base + more}}
        """
    cluster.add_node(hidden=Path.cwd())
    command = ["run", "lab/mine.toml", "--address", cluster.address]
    write(model, **{"local.txt": "4"})
    status, printed = replicate(*command)
    assert (status, "local.txt" in printed, "include" in printed) == (1, True, True), printed
    write(model, 'include = ["local.txt"]')
    assert (replicate(*command)[0], api.load("results/mine").runs.x[0]) == (0, 5)
    shared.write_text("2")
    assert f"{shared} has changed" in replicate(*command, "--dry-run")[1]
