import os
from pathlib import Path

import pytest
from hypothesis import settings

from replicate import registry
from replicate.cli import execute
from trainables.execution import Execution

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def real_data():
    if "WORDLEARN_TEST_DATA" not in os.environ:
        pytest.skip("set WORDLEARN_TEST_DATA to a folder of real data (docs/development.md)")
    return Path(os.environ["WORDLEARN_TEST_DATA"])


@pytest.fixture
def replicate(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty folder; return its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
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

        def events(self):
            model, path, runs = self.job.model, self.job.data.path, self.job.runs
            data, _ = model.load_data(Path(path) if path else None)
            for run, outcome in zip(runs, Execution(model, data).outcomes(runs), strict=True):
                computed.append(run)
                yield [outcome]

    monkeypatch.setattr("replicate.run.Engine", InProcessEngine)
    return computed
