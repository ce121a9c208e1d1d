"""The winners that searches find for equal epochs: ours with `on_steps`, and Optuna's pruners.

python -m benchmarks.stopping [SEARCHES]
"""

import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import optuna
import torch
from joblib import Parallel, delayed

import replicate
from replicate.search.candidate import Candidate
from replicate.search.replay import FIRST_SEED
from replicate.search.sampler import fitted_winner
from search_spaces import adam_vs_sgd

BUDGETS, FRESH_SEEDS, BATCH_SIZE = (200, 300), range(3), 128
RATES = {"adam": (1e-4, 1.0), "sgd": (1e-3, 10.0)}
PRUNERS = {"median": optuna.pruners.MedianPruner, "Hyperband": optuna.pruners.HyperbandPruner}
STUDY = """
model = "{model}:train"
fixed.batch_size = {batch_size}
variants = {{ adam.optimiser = "adam", sgd.optimiser = "sgd" }}
[search]
metric = "validation_loss"
goal = "minimize"
candidates = 36
repeats = {repeats}
replicate = false
early_stopping.on_steps = true
variants.adam.lr.log_uniform = [1e-4, 1]
variants.sgd = {{ lr.log_uniform = [1e-3, 10], momentum.uniform = [0, 0.99] }}
"""


def losses(seed, optimiser, **values):
    torch.set_num_threads(1)
    steps = adam_vs_sgd.train(seed, optimiser, batch_size=BATCH_SIZE, **values)
    return (step["validation_loss"] for step in steps)


@cache
def fresh_loss(optimiser, **values):
    return np.mean([[*losses(seed, optimiser, **values)][-1] for seed in FRESH_SEEDS])


def optunas_winners(optimiser, pruner, repeat):
    """Give the best complete trial within each budget. All of a study's trials have one seed."""

    def objective(trial):
        values = {"lr": trial.suggest_float("lr", *RATES[optimiser], log=True)}
        if optimiser == "sgd":
            values["momentum"] = trial.suggest_float("momentum", 0, 0.99)
        for epoch, loss in enumerate(losses(FIRST_SEED + 1000 * repeat, optimiser, **values), 1):
            trial.report(loss, epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
        return loss

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler, winners = optuna.samplers.TPESampler(seed=repeat), {}
    study = optuna.create_study(sampler=sampler, pruner=pruner(), study_name=str(repeat))
    while True:
        study.optimize(objective, 1)
        spent = sum(len(trial.intermediate_values) for trial in study.trials)
        if spent > BUDGETS[-1]:
            return list(winners.values())
        if study.get_trials(states=[optuna.trial.TrialState.COMPLETE]):
            winners |= {budget: study.best_params for budget in BUDGETS if spent <= budget}


def as_candidate(row, space):
    stopped_at = None if np.isnan(row["stopped_at"]) else row["stopped_at"]
    outcome = row["candidate_state"], row["first_look"], row["candidate_score"], stopped_at
    return Candidate(row["candidate"], {name: row[name] for name in space}, *outcome)


def our_winners(searches):
    """Give the winner of the whole batches that fit within each budget."""
    with tempfile.TemporaryDirectory() as folder:
        text = STUDY.format(model=adam_vs_sgd.__file__, batch_size=BATCH_SIZE, repeats=searches)
        (study := Path(folder, "search.toml")).write_text(text)
        found = replicate.run(str(study), store=f"{folder}/results", quiet=True)
    search, winners = found.header.study.search, {optimiser: [] for optimiser in RATES}
    for (optimiser, _), rows in found.candidates.groupby(["variant", "search_repeat"]):
        space, batch = search.space_of(optimiser), (rows.candidate - 1) // search.batch
        steps = found.search_curves.groupby(["variant", "search_repeat", *space]).size()
        epochs = rows.join(steps.rename("epochs"), on=steps.index.names).epochs.fillna(1)
        spent = batch.map(epochs.groupby(batch).sum().cumsum())
        winners[optimiser].append([])
        for budget in BUDGETS:
            paid = [as_candidate(row, space) for row in rows[spent <= budget].to_dict("records")]
            winners[optimiser][-1].append(fitted_winner(search, space, paid).values)
    return winners


if __name__ == "__main__":
    searches = int(sys.argv[1]) if sys.argv[1:] else 20
    ours = our_winners(searches)
    print(f"Median validation loss of {searches} winners on fresh seeds, with its quartiles")
    print(f"{'':<26}" + "".join(f"{budget:>17} epochs" for budget in BUDGETS))
    for optimiser in RATES:
        methods = {"ours": ours[optimiser]}
        for name, pruner in PRUNERS.items():
            calls = (delayed(optunas_winners)(optimiser, pruner, one) for one in range(searches))
            methods[f"Optuna, {name}"] = Parallel(-1)(calls)
        for name, winners in methods.items():
            found = [[fresh_loss(optimiser, **one) for one in course] for course in winners]
            quartiles = np.percentile(np.nan_to_num(found, nan=1e9), [50, 25, 75], axis=0).T
            cells = "".join("{:10.3f} ({:.3f}-{:.3f})".format(*one) for one in quartiles)
            print(f"{optimiser + ': ' + name:<26}{cells}", flush=True)
