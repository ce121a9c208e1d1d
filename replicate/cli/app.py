"""The `replicate` command. Imports wait until a command needs them, to keep --help quick."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from cyclopts import App, CycloptsError, Parameter

from replicate.console import err, out
from replicate.prepare import app as prepare_app
from wordlearn_io.errors import InputError

OK, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130
DEFAULT_STORE = "results"

app = App(
    name="replicate",
    help="Sweeps and many-seed replications of word-learning models, on Ray Tune.",
    version=lambda: version("wordlearn-replicate"),
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
app.command(prepare_app)


@app.command
def run(
    study: str,
    /,
    *,
    seeds: int | None = None,
    assignments: Annotated[list[str] | None, Parameter(name="--set")] = None,
    data: str | None = None,
    store: str = DEFAULT_STORE,
    name: str | None = None,
    dry_run: bool = False,
    address: str | None = None,
    cpus: int | None = None,
    gpus_per_trial: float | None = None,
    keep_models: bool = False,
    checkpoint_seconds: float = 60,
    wait_for_nodes: float | None = None,
    wait_for_store: float = 300,
) -> int:
    """Compute the runs of a study that the store lacks, then write its tables and report.

    Parameters
    ----------
    study
        A shipped study's name (see `replicate list`), or the path of a study file.
    seeds
        Run seeds 0 to N-1.
    assignments
        KEY=V[,V...] replaces a parameter's value or axis. Repeatable.
    data
        A data set's path or s3:// URL. Default: the study's, or the model's built-in one.
    store
        The folder or s3:// URL that keeps every run.
    name
        The output folder within the store. Default: the study's name.
    dry_run
        Show the runs planned, stored and to do, and start nothing.
    address
        HOST:PORT of a running Ray cluster, or auto. Default: within a Ray job its cluster, and
        otherwise a private Ray on this machine.
    cpus
        Cores to use. Default: all that affinity and SLURM allow.
    gpus_per_trial
        The share of a GPU for each trial; 0 for CPUs. Default: for the curiosity agent, chosen
        from the cards present; for the NMF learner, 0.
    keep_models
        Keep each run's best weights as safetensors.
    checkpoint_seconds
        How often a long run saves its state.
    wait_for_nodes
        Seconds to wait for nodes that a cluster lacks. Default: 900 where its `ray up` file
        allows them, and otherwise a refusal at once.
    wait_for_store
        Seconds to wait for a store that stops taking writes.
    """
    from replicate.order import Order, parse_assignments
    from replicate.resources import Request
    from replicate.runner import run_study

    if address is None and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
        address = "auto"
    order = Order(
        study,
        seeds,
        parse_assignments(assignments or ()),
        data,
        store,
        name,
        Request(cpus, gpus_per_trial, address, wait_for_nodes),
        dry_run,
        keep_models,
        checkpoint_seconds,
        wait_for_store,
    )
    return OK if run_study(order) else FAILED


@app.command
def init(study: str = "adaptive_theta", folder: Path = Path(), /) -> None:
    """Copy a shipped study, or the example of an own model, for editing.

    Parameters
    ----------
    study
        A shipped study's name (see `replicate list`).
    folder
        Where to put it. No file is overwritten.
    """
    from replicate.listing import copy_study

    copy_study(study, folder)


@app.command(name="list")
def list_studies() -> None:
    """List the shipped studies, and each model's parameters."""
    from replicate.listing import show_catalogue

    show_catalogue()


@app.command
def status(name: str | None = None, /, *, store: str = DEFAULT_STORE) -> int:
    """Show how far the store's studies have come. Exits with 1 if runs are missing.

    Parameters
    ----------
    name
        A study's folder within the store. Default: all.
    store
        The folder or s3:// URL that keeps every run.
    """
    from replicate.report import for_each_study, show_status

    return OK if for_each_study(store, name, show_status) else FAILED


@app.command
def report(name: str | None = None, /, *, store: str = DEFAULT_STORE) -> int:
    """Rebuild tables, verdicts and report from the runs so far. Exits with 1 if any are missing.

    Parameters
    ----------
    name
        A study's folder within the store. Default: all.
    store
        The folder or s3:// URL that keeps every run.
    """
    from replicate.report import for_each_study, rebuild

    return OK if for_each_study(store, name, rebuild) else FAILED


@app.command
def rerun(run_id: str, /, *, store: str = DEFAULT_STORE, data: str | None = None) -> int:
    """Compute a stored run again, without Ray. Exits with 1 if the result differs.

    Parameters
    ----------
    run_id
        The run's id in runs.parquet, or its first characters.
    store
        The folder or s3:// URL that keeps every run.
    data
        The run's data set, if it has moved.
    """
    from replicate.rerun import rerun
    from replicate.store import Store

    return OK if rerun(Store(store), run_id, data) else FAILED


def execute(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        return int(app(arguments, exit_on_error=False, print_error=False, console=out) or OK)
    except (InputError, CycloptsError) as error:
        err.print(f"error: {error}", style="red")
        return BAD_INPUT
    except BrokenPipeError:  # as in `replicate status | head`
        return FAILED
    except OSError as error:
        err.print(f"error: {error}", style="red")
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED


def main(*command: str) -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # θ in an ASCII locale
    # SLURM and `ray job stop` send SIGTERM where a user presses Ctrl-C.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    sys.exit(execute([*command, *sys.argv[1:]]))
