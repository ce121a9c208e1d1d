"""What a column's name says of it, in the usage of W&B, MLflow, Optuna, Lightning and Tune."""

import re

PARAMETER_PREFIX = re.compile(r"params[._]|config[./]")
METRIC_PREFIX = re.compile(r"metrics\.|summary[./]|values?_(?=\D)")
OTHER_PREFIX = re.compile(r"tags\.(mlflow\.)?|user_attrs_")

STEP_WORDS = {"step", "steps", "timestep", "timesteps", "epoch", "episode", "frames", "generation"}
# The last two may also number repetitions, so --seed can name them.
STEPS_BY_PRIORITY = (
    "_step", "global_step", "trainer/global_step", "epoch", "timestep", "timesteps", "episode",
    "training_iteration", "iteration", "iter",
)  # fmt: skip
RUN_IDS = ("run_id", "run id", "id", "trial_id")
RUN_NAMES = ("file", "name", "run", "run_name", "runname")
START_TIMES = ("created", "start time", "start_time", "datetime_start")

SEED_WORDS = {"seed", "seeds", "rng"}
REPEAT_WORDS = {"run", "trial", "rep", "repeat", "repetition", "replicate", "iteration", "iter"}
SCORE_WORDS = {
    "acc", "accuracy", "auc", "best", "bleu", "correct", "err", "error", "f1", "loss", "mae", "mse",
    "norm", "perplexity", "ppl", "recall", "return", "reward", "rmse", "score",
}  # fmt: skip
BOOKKEEPING_WORDS = {
    "commit", "created", "date", "datetime", "description", "device", "duration", "experiment",
    "git", "gpu", "host", "hostname", "index", "job", "mlflow", "notes", "number", "pid", "runtime",
    "seconds", "source", "state", "status", "sweep", "system", "time", "timestamp", "unnamed",
    "updated", "uri", "user", "wandb",
}  # fmt: skip
USUAL_SETTINGS = {
    "batch_size", "data", "dataset", "dropout", "env", "learning_rate", "lr", "momentum", "task",
    "weight_decay",
}  # fmt: skip


def without_prefix(name: str) -> str:
    name = name.lower()
    for prefix in (PARAMETER_PREFIX, METRIC_PREFIX, OTHER_PREFIX):
        if match := prefix.match(name):
            return name[match.end() :]
    return name


def counts_steps(name: str) -> bool:
    return bool(_words(name) & STEP_WORDS) and not PARAMETER_PREFIX.match(name.lower())


def is_seed(name: str) -> bool:
    return bool(_words(name) & SEED_WORDS) or without_prefix(name) == "random_state"


def labels_runs(name: str) -> bool:
    """Whether its values only tell repetitions apart, unlike data sets or folds."""
    plain = without_prefix(name)
    return is_seed(name) or plain in (*RUN_IDS, *RUN_NAMES, "number") or plain in REPEAT_WORDS


def dates_a_run(name: str) -> bool:
    """Whether it is a run's start, which a table has if it has one row per run."""
    return name.lower() in START_TIMES


def is_parameter(name: str) -> bool:
    return bool(PARAMETER_PREFIX.match(name.lower())) or without_prefix(name) in USUAL_SETTINGS


def is_score(name: str) -> bool:
    return bool(METRIC_PREFIX.match(name.lower()) or _words(name) & SCORE_WORDS)


def is_bookkeeping(name: str) -> bool:
    words = _words(name.lower().removeprefix("user_attrs_").replace("tags.mlflow.", "mlflow "))
    return not name or name.lower() == "tags" or bool(words & BOOKKEEPING_WORDS)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))
