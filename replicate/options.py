"""The options of `replicate run` and `replicate.run`, with their defaults and help."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from trainables.errors import InputError
from trainables.values import flattened

DEFAULT_STORE = "results"
DEFAULT_SECONDS_FOR_NODES = 900  # a cloud node must boot, and then install PyTorch
RAY_JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
_REPEATABLE = Parameter(accepts_keys=False, metavar="KEY=V")


class CommandLineText(str):
    """A value from the command line, which may stand for a number or a switch."""


def split_values(text: str) -> list[str]:
    """Split at the commas that are outside brackets and quotes. What is quoted stays text."""
    items, depth = [""], 0
    for token in re.findall(r"""(?:^|(?<=[,\[]))\s*(?:"[^"]*"|'[^']*')|.""", text, re.DOTALL):
        depth += (token in "[(") - (token in ")]")
        if token == "," and depth <= 0:
            items.append("")
        else:
            items[-1] += token
    stripped = (item.strip() for item in items)
    return [item[1:-1] if _QUOTED.fullmatch(item) else CommandLineText(item) for item in stripped]


def parse_assignments(assignments: Iterable[str]) -> dict[str, list[str]]:
    """Parse each --set KEY=V[,V...]."""
    parsed = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        values = split_values(text)
        if not (key and equals and all(value or type(value) is str for value in values)):
            raise InputError(f"--set takes KEY=VALUE or KEY=VALUE,VALUE,...; got {assignment!r}.")
        if key in parsed:
            raise InputError(f"--set names {key} twice. List its values once: --set {key}=A,B")
        parsed[key] = values
    return parsed


@dataclass(kw_only=True)
class RunOptions:
    """How a user wants a study to be run. Each field is an option on the command line too."""

    seeds: int | None = None
    """Run seeds 0 to N-1. Up to a quarter of the study's own is a pilot, and counts as no look."""
    set: Annotated[list[str] | Mapping[str, Any] | None, _REPEATABLE] = None
    """KEY=V[,V...] replaces a parameter's value or axis. Repeatable."""
    data: str | None = None
    """A data set's path or s3:// URL. Default: the study's, or the model's built-in one."""
    store: str = DEFAULT_STORE
    """The folder or s3:// URL that keeps every run."""
    name: str | None = None
    """The study's folder within the store. Default: the study's name."""
    dry_run: bool = False
    """Show the runs planned, stored and to do, and start nothing."""
    recompute: bool = False
    """Compute this study's runs again. The new results count, and the old records stay."""
    accept_changes: bool = False
    """Keep using the stored runs whose inputs have changed, now and later."""
    yes: bool = False
    """Do not ask before over ten minutes of stored runs are computed again."""
    retry_failed: bool = False
    """Try the runs again whose failure made a search's candidate lose."""
    timeout: float | None = None
    """Seconds after which a run is stopped, and fails. Default: the study's, or none."""
    address: str | None = None
    """HOST:PORT of a running Ray cluster, or auto. Default: within a Ray job its cluster, and
    otherwise this machine alone."""
    executor: Literal["local", "tune"] | None = None
    """What computes the runs. Default: Ray Tune for a cluster, for GPUs, and for a shipped model
    with over half a minute of work; otherwise local workers."""
    cpus: int | None = None
    """Cores to use. Default: all that affinity and SLURM allow."""
    cpus_per_trial: int = 1
    """Cores, and library threads, for each run of an own model."""
    gpus_per_trial: float | None = None
    """The GPU fraction for each trial, or for an own model several GPUs; 0 for CPUs. Default:
    for the curiosity agent, chosen from the GPUs present; otherwise 0."""
    keep_models: bool = False
    """Keep each run's best weights as safetensors."""
    checkpoint_seconds: float = 60
    """How often a long run saves its state."""
    grace_seconds: float = 20
    """How long a run may take to save, after an interruption has sent it SIGTERM."""
    wait_for_nodes: float | None = None
    """Seconds to wait for nodes that a cluster lacks. Default: 900 where its `ray up` file allows
    them, and otherwise a refusal at once."""
    wait_for_store: float = 300
    """Seconds to wait for a store that stops taking writes."""

    def __post_init__(self) -> None:
        given = parse_assignments(self.set) if isinstance(self.set, list) else self.set or {}
        self.axes = {key: as_axis(values) for key, values in flattened(given).items()}
        self.store = os.fspath(self.store)
        self.data = None if self.data is None else os.fspath(self.data)
        if self.executor not in (None, "local", "tune"):
            raise InputError(f"--executor is local or tune; got {self.executor!r}.")
        if self.executor != "local":
            self.address = self.address or _surrounding_cluster()
        elif self.address:
            raise InputError("--executor local cannot use the cluster at --address. Leave one out.")
        for option in ("checkpoint_seconds", "grace_seconds", "wait_for_nodes", "wait_for_store"):
            if not (seconds := getattr(self, option) or 0) >= 0:
                raise InputError(f"--{option.replace('_', '-')} must be 0 or more; got {seconds}.")
        if self.recompute and self.accept_changes:
            raise InputError("--recompute and --accept-changes contradict each other. Choose one.")
        if self.cpus is not None and self.cpus < 1:
            raise InputError(f"--cpus must be at least 1; got {self.cpus}.")
        if self.cpus_per_trial < 1:
            raise InputError(f"--cpus-per-trial must be at least 1; got {self.cpus_per_trial}.")
        if (gpus := self.gpus_per_trial) and not (
            0.01 <= gpus <= 1 or (gpus > 1 and gpus % 1 == 0)
        ):
            raise InputError(
                f"--gpus-per-trial is 0, a fraction from 0.01 to 1, or a whole number; "
                f"got {gpus:g}."
            )

    @property
    def seconds_for_nodes(self) -> float:
        return DEFAULT_SECONDS_FOR_NODES if self.wait_for_nodes is None else self.wait_for_nodes

    def command(self, study: str) -> str:
        """Return the command that repeats the results, on whatever hardware."""
        words = ["replicate", "run", study, *spell_assignments(self.axes)]
        for option in ("seeds", "timeout", "data", "name", "store", "cpus_per_trial"):
            if (value := getattr(self, option)) != getattr(RunOptions, option):
                words += [f"--{option.replace('_', '-')}", str(value)]
        if self.keep_models:
            words.append("--keep-models")
        return shlex.join(words)


def as_axis(values: Any) -> list[Any]:
    """Take one value or several from Python, which may be NumPy's."""
    several = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    return [value.tolist() if hasattr(value, "tolist") else value for value in several]


def spell_assignments(axes: Mapping[str, list[Any]]) -> list[str]:
    """Give the words of the --set options for these axes."""
    texts = [f"{key}={','.join(map(_spell, values))}" for key, values in axes.items()]
    return [word for text in texts for word in ("--set", text)]


def _spell(value: Any) -> str:
    """Write a value so that --set reads it back."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_spell, value))}]"
    if type(value) is str and not re.fullmatch(r"[^\W\d][\w./-]*", value):
        return f"'{value}'" if '"' in value else f'"{value}"'
    return str(value)


def _surrounding_cluster() -> str | None:
    """Find the Ray that the caller has started, or whose job this process is."""
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized():
        return str(ray.get_runtime_context().gcs_address)
    return "auto" if RAY_JOB_VARIABLE in os.environ else None
