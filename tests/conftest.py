import os
from pathlib import Path

import pytest
from hypothesis import settings
from matplotlib.figure import Figure

from replicate.cli.app import execute
from replicate.planning import registry
from tests import needs
from trainables.worker.execution import Execution

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
def no_ray(monkeypatch):
    """Compute in this process, and list the runs computed. For tests that are not about Ray."""
    computed = []

    class InProcessEngine:
        def __init__(self, job):
            self.job = job

        def __enter__(self):
            return self

        def __exit__(self, *error):
            pass

        def events(self, batch):
            model, runs = self.job.model, batch.runs
            data, _ = model.load_data(self.job.data_file)
            for run, outcome in zip(runs, Execution(model, data).outcomes(runs), strict=True):
                computed.append(run)
                yield [outcome]

    monkeypatch.setattr("replicate.runner.Engine", InProcessEngine)
    monkeypatch.setattr("replicate.storage.recorder.MAX_WAIT_SECONDS", 0)  # a file a run
    return computed


@pytest.fixture
def saved(monkeypatch):
    """Keep figures by name instead of rendering them, which is slow."""
    figures = {}
    monkeypatch.setattr(
        Figure, "savefig", lambda figure, *_, **__: figures.update({figure.get_label(): figure})
    )
    return figures
