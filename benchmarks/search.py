"""The epochs that a search needs to reach a validation loss: ours, plain Optuna's, and a grid's.

python -m benchmarks.search [SAMPLER_SEEDS]
"""

import sys
import tempfile
from itertools import accumulate
from pathlib import Path
from statistics import fmean, median

import optuna
import torch

import replicate
from replicate.search.replay import FIRST_SEED
from search_spaces import adam_vs_sgd

CANDIDATES, EPOCHS, BATCH_SIZE = 24, 20, 128
SEEDS = range(FIRST_SEED, FIRST_SEED + 3)
RATES = {"adam": [1e-5, 1e-4, 1e-3, 1e-2, 1e-1], "sgd": [1e-3, 1e-2, 1e-1, 1, 10]}
STUDY = """
model = "{model}:train"
fixed.batch_size = {batch_size}
variants = {{ adam.optimiser = "adam", sgd.optimiser = "sgd" }}
[search]
metric = "validation_loss"
goal = "minimize"
candidates = {candidates}
batch = {batch}
sampler_seed = {seed}
replicate = false
early_stopping.on_steps = true
variants.adam.lr.log_uniform = [1e-5, 1e-1]
variants.sgd = {{ lr.log_uniform = [1e-3, 10], momentum.uniform = [0, 0.99] }}
"""
# A search's course is a list with the epochs spent on each candidate, and its score if it has one.


def losses(seed, optimiser, **values):
    steps = adam_vs_sgd.train(seed, optimiser, batch_size=BATCH_SIZE, **values)
    return (step["validation_loss"] for step in steps)


def grid_score(optimiser):
    scores = [
        fmean([*losses(seed, optimiser, lr=lr)][-1] for seed in SEEDS) for lr in RATES[optimiser]
    ]
    return min(score for score in scores if score == score)


def optunas_course(optimiser, sampler_seed):
    """The pruner watches the first seed, and a candidate that survives gets the other two."""

    def objective(trial):
        rates = RATES[optimiser]
        values = {"lr": trial.suggest_float("lr", rates[0], rates[-1], log=True)}
        if optimiser == "sgd":
            values["momentum"] = trial.suggest_float("momentum", 0, 0.99)
        for epoch, loss in enumerate(losses(SEEDS[0], optimiser, **values), 1):
            trial.report(loss, epoch)
            trial.set_user_attr("epochs", epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
        trial.set_user_attr("epochs", EPOCHS * len(SEEDS))
        return fmean([loss, *([*losses(seed, optimiser, **values)][-1] for seed in SEEDS[1:])])

    sampler = optuna.samplers.TPESampler(seed=sampler_seed)
    study = optuna.create_study(sampler=sampler, pruner=optuna.pruners.MedianPruner())
    study.optimize(objective, CANDIDATES)
    return [
        (one.user_attrs["epochs"], one.value if one.state.name == "COMPLETE" else None)
        for one in study.trials
    ]


def our_courses(batch, seed, folder):
    """A candidate counts as found only once its whole batch is paid for."""
    sizes = {"batch_size": BATCH_SIZE, "candidates": CANDIDATES, "batch": batch}
    (study := Path(folder, "search.toml")).write_text(
        STUDY.format(model=adam_vs_sgd.__file__, seed=seed, **sizes)
    )
    found = replicate.run(str(study), store=f"{folder}/{batch}-{seed}", cpus=1, quiet=True)
    courses = {optimiser: [] for optimiser in RATES}
    for (optimiser, _), group in found.candidates.groupby(
        ["variant", (found.candidates.candidate - 1) // batch]
    ):
        keys = ["variant", "lr", "momentum"] if optimiser == "sgd" else ["variant", "lr"]
        epochs = len(found.search_curves.merge(group[keys], on=keys))
        courses[optimiser].append((epochs, group.candidate_score.min()))
    return courses


def epochs_to_reach(target, course):
    spent = accumulate(epochs for epochs, _ in course)
    reached = (
        total for total, (_, score) in zip(spent, course, strict=True) if score and score <= target
    )
    return next(reached, float("inf"))


def main(n_seeds):
    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seeds = range(n_seeds)
    with tempfile.TemporaryDirectory() as folder:
        ours = {batch: [our_courses(batch, seed, folder) for seed in seeds] for batch in (4, 1)}
    for optimiser, rates in RATES.items():
        methods = {
            f"ours, batch = {batch}": [one[optimiser] for one in ours[batch]] for batch in ours
        }
        methods["Optuna"] = [optunas_course(optimiser, seed) for seed in seeds]
        target, cost = grid_score(optimiser), len(rates) * len(SEEDS) * EPOCHS
        print(f"{optimiser}: the grid reaches {target:.4f} in {cost} epochs. Medians of {n_seeds}:")
        for name, courses in methods.items():
            needed = sorted(epochs_to_reach(target, course) for course in courses)
            best = median(
                min(score for _, score in one if score and score == score) for one in courses
            )
            spent = median(sum(epochs for epochs, _ in course) for course in courses)
            print(
                f"  {name:<16}{median(needed):5.0f} epochs to that score ({needed[0]} to "
                f"{needed[-1]}); in all {spent:.0f} epochs for {best:.4f}"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 7)
