import math
import os
from importlib import import_module
from itertools import chain
from pathlib import Path

import pytest
from hypothesis import settings
from matplotlib.figure import Figure

from replicate.cli.app import execute
from replicate.executors.local import LocalExecutor
from replicate.planning import registry
from tests import needs
from trainables.worker.messages import Outcome

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# These simulate many studies, interrupt them at every point, or compile a library.
SLOW_FILES = {
    "test_error_rates.py",
    "test_failures.py",
    "test_long_runs.py",
    "test_prepare_speech.py",
    "test_repeats.py",
    "test_stopping.py",
    "test_versions.py",
}


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "clusters" or item.path.name in SLOW_FILES:
            item.add_marker("slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("card") and not import_module("torch").cuda.is_available():
        pytest.skip("needs a CUDA card")


@pytest.fixture
def real_data():
    if "WORDLEARN_TEST_DATA" not in os.environ:
        needs.skip("set WORDLEARN_TEST_DATA to a folder of real data (docs/development.md)")
    return Path(os.environ["WORDLEARN_TEST_DATA"])


@pytest.fixture
def replicate(capsys, tmp_path, tmp_path_factory, monkeypatch):
    """Run a command line in an empty folder; return its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    for kind in ("STATE", "CACHE"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path_factory.mktemp(kind)))
    monkeypatch.setitem(registry.MODELS, "toy", registry.Entry("tests.toy_model:ToyModel"))

    def call(*arguments):
        status = execute([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return call


@pytest.fixture
def computed(monkeypatch):
    """List the runs whose outcome has reached the driver, from one local worker.

    The driver gets the outcomes one by one, so that a test can interrupt it after any run.
    """
    found, run = [], LocalExecutor.run

    def run_and_note(executor, runs, *rest):
        by_id, held = {one.id: one for one in runs}, []
        for event in chain.from_iterable(run(executor, runs, *rest)):
            held.append(event)
            if isinstance(event, Outcome):
                found.append(by_id[event.run_id])
                yield held
                held = []

    monkeypatch.setattr(LocalExecutor, "run", run_and_note)
    monkeypatch.setattr("replicate.executors.hardware.available_cores", lambda: 1)
    monkeypatch.setattr("replicate.executors.choice.SECONDS_OF_WORK_FOR_TUNE", math.inf)
    monkeypatch.setattr("replicate.storage.writer.MAX_FLUSH_SECONDS", 0)  # a file a run
    return found


@pytest.fixture
def saved(monkeypatch):
    """Keep figures by name instead of rendering them, which is slow."""
    figures = {}
    monkeypatch.setattr(
        Figure, "savefig", lambda figure, *_, **__: figures.update({figure.get_label(): figure})
    )
    return figures
