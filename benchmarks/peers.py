"""The θ×λ study on two cores, as a whole process: ours, plain Ray Tune, and Optuna's grid.

The peers call the same learner and draw no figures. Tune's defaults start a process for each trial,
so that row is extrapolated from 2 and 12 runs. The NumPy learner's is from 1 and 3 seeds.

python -m benchmarks.peers [SEEDS]
"""

import os
import sys
import tempfile
import tomllib
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

from benchmarks.commands import REPLICATE, measure

ROOT = Path(__file__).parents[1]
STUDY = tomllib.loads((ROOT / "search_spaces/theta_lambda.toml").read_text(encoding="utf-8"))
CURVES = {(0.0, 0.0), (0.4, 0.0), (0.4, 0.5), (0.4, 0.9)}


@cache
def loaded():
    from trainables.nmf.model import NmfModel

    return NmfModel(), NmfModel().load_data(None)[0]


def one_run(config):
    from trainables.contract import Context, Run

    model, corpus = loaded()
    parameters = model.parameters(theta=config["theta"], lambda_=config["lambda"])
    run = Run("", parameters, config["seed"], (config["lambda"], config["theta"]) in CURVES)
    return dict(next(model.train([run], corpus, Context())).metrics)


def numpy_run(config):
    from benchmarks.nmf_numpy import SparseLearner
    from tests.nmf_oracle import run_protocol

    model, corpus = loaded()
    parameters = model.parameters(theta=config["theta"], lambda_=config["lambda"])
    has_curve = (config["lambda"], config["theta"]) in CURVES
    _, answers = run_protocol(SparseLearner, parameters, corpus, config["seed"], has_curve)
    return {"accuracy": (answers[max(answers)] == corpus.targets[corpus.test]).mean()}


def plain_tune(space, reuse_actors):
    import ray
    from ray import tune

    from benchmarks.peers import one_run  # by reference, so that a reused actor keeps its corpus

    ray.init("local", num_cpus=2, include_dashboard=False)
    results = tune.Tuner(
        one_run,
        param_space={name: tune.grid_search(values) for name, values in space.items()},
        tune_config=tune.TuneConfig(reuse_actors=reuse_actors),
        run_config=tune.RunConfig(storage_path=str(Path.cwd()), verbose=0),
    ).fit()
    assert not results.errors


def optuna_worker(space, train):
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    study = optuna.create_study(
        study_name="grid",
        storage=JournalStorage(JournalFileBackend("journal.log")),
        sampler=optuna.samplers.GridSampler(space),
        load_if_exists=True,
    )
    study.optimize(
        lambda trial: train(
            {name: trial.suggest_categorical(name, own) for name, own in space.items()}
        )["accuracy"]
    )
    return len(study.trials)


def peer(name, seeds):
    space = {**STUDY["grid"], "seed": list(range(seeds))}
    if name == "default":
        space |= {"theta": [0.8], "lambda": [0.2, 0.5]}
    if name in ("optuna", "numpy"):
        with ProcessPoolExecutor(2) as pool:
            trials = max(
                pool.map(
                    optuna_worker, [space] * 2, [numpy_run if name == "numpy" else one_run] * 2
                )
            )
        assert trials <= 44 * seeds + 2, f"Optuna repeated runs: {trials} trials"
    else:
        plain_tune(space, reuse_actors=name == "reused")


def time_peer(name, seeds):
    from replicate.executors.environment import engine_environment

    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        quiet = engine_environment(os.environ, Path(folder), is_private=True)
        defaults = {key: own for key, own in quiet.items() if not key.startswith("TUNE_")}
        command = [sys.executable, "-m", "benchmarks.peers", seeds, name]
        return measure(*command, cwd=folder, env=defaults).seconds


def main(seeds):
    import pandas as pd

    one_run({"theta": 0.5, "lambda": 0.0, "seed": 0})  # compiles the kernel for all
    command = [REPLICATE, "run", "theta_lambda", "--seeds", seeds, "--cpus", 2]
    with tempfile.TemporaryDirectory() as folder:
        ours = measure(*command, cwd=folder)
        runs = pd.read_parquet(Path(folder, "results/theta_lambda/runs.parquet"))
    own_time = runs.seconds.sum() / 2
    span = (runs.finished_at.max() - runs.finished_at.min()).total_seconds() + runs.seconds[0]
    print(
        f"{'replicate run':<44}{ours.seconds:7.1f} s: {ours.seconds / own_time - 1:.1%} over the "
        f"runs' own {own_time:.1f} s ({span - own_time:.1f} s between runs, "
        f"{ours.seconds - span:.1f} s before and after)",
        flush=True,
    )
    few, more = (time_peer("default", own) for own in (1, 6))
    one, three = (time_peer("numpy", count) for count in (1, 3))
    with tempfile.TemporaryDirectory() as folder:
        local = measure(*command, "--executor", "local", cwd=folder)
    rows = {
        "replicate run --executor local": local.seconds,
        "Optuna's grid sampler, two processes": time_peer("optuna", seeds),
        "Optuna on NumPy (extrapolated)": one + (three - one) * (seeds - 1) / 2,
        "Tune, a trial a run, actors reused": time_peer("reused", seeds),
        "Tune's defaults (extrapolated)": few + (more - few) * (len(runs) - 2) / 10,
    }
    for title, seconds in rows.items():
        print(f"{title:<44}{seconds:7.1f} s{seconds / ours.seconds:7.2f}×")


if __name__ == "__main__":
    if sys.argv[2:]:
        peer(sys.argv[2], int(sys.argv[1]))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else STUDY["seeds"])
