import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import settings
from matplotlib.figure import Figure

from replicate.cli.app import execute
from replicate.engine.task import make_task
from replicate.planning import registry
from replicate.storage.locations import place
from replicate.storage.store import checkpoint_key
from tests import needs
from trainables.contract import public_values
from trainables.own.locations import import_path
from trainables.worker.compatibility import describe_versions
from trainables.worker.execution import Execution
from trainables.worker.isolation import Isolation

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
def no_ray(monkeypatch, tmp_path_factory):
    """Be the one worker, and list the runs computed. For tests that are not about Ray."""
    computed = []

    class InProcessEngine:
        def __init__(self, job):
            self.job, self.prepared = job, {}

        def __enter__(self):
            return self

        def __exit__(self, *error):
            for _, _, isolation in self.prepared.values():
                if isolation:
                    isolation.close()

        def events(self, batch):
            self.subject = self.job.subjects[source := batch.runs[0].source]
            if source not in self.prepared:
                task, data = make_task(self.job, self.subject, tmp_path_factory.mktemp("engine"))
                isolation = Isolation(task, data, import_path()) if task.is_isolated else None
                self.prepared[source] = task, data, isolation
            self.task, self.data, self.isolation = self.prepared[source]
            return self.isolated(batch) if self.isolation else self.in_process(batch.runs)

        def in_process(self, runs):
            versions = describe_versions(*self.task.libraries)
            outcomes = Execution(self.subject.model, self.data).outcomes(runs)
            for run, outcome in zip(runs, outcomes, strict=True):
                computed.append(run)
                yield [replace(outcome, versions=versions)]

        def isolated(self, batch):
            def checkpoint_of(run_id):
                file = place(self.job.store) / "_store" / checkpoint_key(run_id)
                return file.read() if run_id in batch.checkpointed else None

            alone = [[run] for run in batch.runs]
            for pack in alone if self.task.has_process_per_run else [batch.runs]:
                plain = [replace(run, parameters=public_values(run.parameters)) for run in pack]
                self.isolation.train(plain, (events := []).append, checkpoint_of)
                computed.extend(pack)
                yield events

    monkeypatch.setattr("replicate.runner.Engine", InProcessEngine)
    monkeypatch.setattr("replicate.storage.recorder.MAX_WAIT_SECONDS", 0)  # a file a run
    return computed


@pytest.fixture(params=["local", "tune"])
def any_workers(request, monkeypatch):
    """Both kinds of worker: local ones, which a short study has, and Tune's."""
    if request.param == "tune":
        monkeypatch.setattr("replicate.engine.job.SECONDS_BEFORE_TUNE", 0)


@pytest.fixture
def saved(monkeypatch):
    """Keep figures by name instead of rendering them, which is slow."""
    figures = {}
    monkeypatch.setattr(
        Figure, "savefig", lambda figure, *_, **__: figures.update({figure.get_label(): figure})
    )
    return figures
