"""What the service relies on, asked of both shipped models."""

import json
import math
import pickle
from dataclasses import replace
from pathlib import Path

import pytest

from replicate.options import RunOptions
from replicate.planning.header import Header
from replicate.planning.resolve import make_plan
from tests.corpora import make_corpus
from trainables.contract import RESERVED, Context
from trainables.nmf.data.corpus_file import write_corpus

STUDIES = {
    "nmf": 'data = "speech.parquet"\n[fixed]\nvalidation_per_keyword = 1\n'
    "rank = 4\nlambda = 0.4\n[grid]\ntheta = [0, 0.9]",
    "curiosity": "[fixed]\nepochs = 2\nhidden = 8\nembedding = 8\n[grid]\nlr = [0.01, 0.1]",
}


@pytest.fixture(scope="module", params=STUDIES)
def plan(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    write_corpus(folder / "speech.parquet", make_corpus(train=20, sizes=(9, 7, 5)))
    study = folder / "study.toml"
    study.write_text(f'model = "{request.param}"\n{STUDIES[request.param]}')
    return make_plan(str(study), RunOptions(seeds=2))


def train(plan, runs):
    return list(plan.sources[0].model.train(runs, plan.sources[0].data_set, Context()))


@pytest.fixture(scope="module")
def results(plan):
    return train(plan, plan.runs)


def test_a_result_depends_on_its_run_and_on_no_other(plan, results):
    runs = plan.runs
    assert train(plan, runs[::-1]) == results[::-1]
    assert train(plan, runs[2:3]) == results[2:3]
    assert len({json.dumps([own.metrics, own.curve]) for own in results}) == 4


def test_asking_for_a_curve_changes_no_metric(plan, results):
    (plain,) = train(plan, [replace(plan.runs[1], wants_curve=False)])
    assert (plain.curve, plain.metrics) == (None, results[1].metrics)


def test_results_fit_the_tables_and_hold_the_metrics_declared(plan, results):
    model, result = plan.sources[0].model, results[0]
    assert all(map(math.isfinite, result.metrics.values()))
    assert result.curve["step"] == sorted(set(result.curve["step"]))
    assert len({len(column) for column in result.curve.values()}) == 1
    derived = model.derive(result.curve)
    columns = {*result.metrics, *result.curve, *derived, *(result.items or ())}
    undeclared = {"step", *({"item", "scene", "word"} - set(model.metrics))}
    with_own_noise_only = {"wrong_share"}
    assert columns - undeclared == set(model.metrics) - with_own_noise_only
    assert not set(model.metrics) & {*RESERVED, *model.list_parameters()}


def test_model_runs_and_data_survive_the_way_to_a_worker(plan, results):
    model, runs, data = pickle.loads(
        pickle.dumps((plan.sources[0].model, plan.runs[:1], plan.sources[0].data_set))
    )
    assert list(model.train(runs, data, Context())) == results[:1]
    assert model.load_data(plan.data.path and Path(plan.data.path))[1].hash == plan.data.hash


def test_a_studys_folder_names_the_same_runs(plan):
    stored = Header.model_validate_json(Header.of_plan(plan).model_dump_json())
    assert [run.id for run in stored.plan().runs] == [run.id for run in plan.runs]
