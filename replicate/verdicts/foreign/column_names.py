"""What a column's name says of it, in the usage of W&B, MLflow, Optuna, Lightning and Tune.

A name must match as a whole or by its last word, as `loss_weight` is no loss.
"""

import re

PARAMETER_PREFIX = re.compile(r"params?[._]|config[./]")
METRIC_PREFIX = re.compile(r"metrics\.|summary[./]|values?_(?=\D)")
OTHER_PREFIX = re.compile(r"tags\.(mlflow\.)?|user_attrs_")

STEPS = re.compile(r"(.*/)?(_|global_|total_|env_|train_)?(step|timestep|epoch|episode|frame)s?")
ITERATIONS = re.compile(r"(.*/)?(training_)?iter(ation)?s?")  # of one run, or of an experiment
SEEDS = re.compile(r"(.*[_/. ])?seed|random_state")
REPEATS = re.compile(r"trial|rep|repeat|repetition|replicate|number")
FOLDS = re.compile(r"(.*_)?(fold|split|subject|participant)")
RUN_IDS = ("run_id", "run id", "id", "trial_id")
RUN_NAMES = ("file", "name", "run", "run_name", "runname")
START_TIMES = ("created", "start time", "start_time", "datetime_start")
USUAL_SETTINGS = (
    "batch_size", "data", "dataset", "dropout", "env", "learning_rate", "lr", "momentum", "task",
    "weight_decay",
)  # fmt: skip
SCORES = re.compile(
    r"(.*[_/. -])?(acc|accuracy|auc|bleu|err|error|f1|loss|mae|mse|perplexity|ppl|precision|recall"
    r"|return|reward|rmse|score)(_epoch|_step|_mean|_std)?"
)
BOOKKEEPING = re.compile(
    r"(.*[_/. -])?(duration|runtime|seconds|time|timestamp)|(tags\.mlflow|system_attrs|_wandb).*"
    r"|artifact_uri|commit|created|date|datetime_.*|description|experiment_id|git commit|host"
    r"|hostname|index|notes|source name|source type|sweep|tags|unnamed: \d+|updated|user|"
)


def without_prefix(name: str) -> str:
    name = name.lower()
    for prefix in (PARAMETER_PREFIX, METRIC_PREFIX, OTHER_PREFIX):
        if match := prefix.match(name):
            return name[match.end() :]
    return name


def is_a(kind: re.Pattern[str], name: str) -> bool:
    return bool(kind.fullmatch(without_prefix(name)) or kind.fullmatch(name.lower()))


def counts_steps(name: str) -> bool:
    return is_a(STEPS, name) and not PARAMETER_PREFIX.match(name.lower())


def labels_runs(name: str) -> bool:
    """Whether its values only tell repetitions apart, unlike data sets or folds."""
    is_repeat = any(is_a(kind, name) for kind in (SEEDS, REPEATS, ITERATIONS))
    return is_repeat or without_prefix(name) in (*RUN_IDS, *RUN_NAMES)


def dates_a_run(name: str) -> bool:
    """Whether it is a run's start, which a table has if it has one row per run."""
    return name.lower() in START_TIMES


def is_parameter(name: str) -> bool:
    return bool(PARAMETER_PREFIX.match(name.lower())) or without_prefix(name) in USUAL_SETTINGS
