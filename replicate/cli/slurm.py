"""`replicate run` on all nodes of a SLURM job. deploy/slurm.sh calls this."""

import os
import signal
import subprocess
import threading
from contextlib import ExitStack
from dataclasses import replace
from typing import Annotated

from cyclopts import Parameter

from replicate.cli.app import app, main
from replicate.cli.console import FAILED, OK, out, stop_once
from replicate.cli.display import Terminal
from replicate.executors.slurm import ray_on_all_nodes
from replicate.options import RunOptions
from replicate.runner import run_study

_warned = threading.Event()  # of the job's time limit


def run_on_all_nodes(
    study: str, /, *, options: Annotated[RunOptions | None, Parameter(name="*")] = None
) -> int:
    """Run a study. Warned of the time limit, save the runs and queue the job again."""
    options = options or RunOptions()
    if os.environ.get("SLURM_RESTART_COUNT", "0") != "0":  # or it would start anew for ever
        options = replace(options, recompute=False)
    with Terminal() as terminal:
        try:
            with ExitStack() as held:
                if (n_nodes := int(os.environ["SLURM_JOB_NUM_NODES"])) > 1:
                    address = held.enter_context(ray_on_all_nodes(n_nodes))
                    options = replace(options, address=address)
                study_run = run_study(study, options, terminal)
        except KeyboardInterrupt:
            if _warned.is_set():
                _requeue(terminal.has_advanced)
            raise
    return OK if study_run.was_dry or study_run.ledger.is_complete() else FAILED


def _requeue(has_advanced: bool) -> None:
    if not has_advanced:
        out.print(
            "This job has stored no run and no newer checkpoint, so it is not queued again. Give "
            "it more time, or have the script save sooner and set `resume`."
        )
        return
    out.print("The job's time is nearly over, so it is queued again.")
    subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]], check=False)


def _hear_warning(*_: object) -> None:
    _warned.set()
    stop_once()


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, _hear_warning)
    app.command(run_on_all_nodes, name="slurm")
    main("slurm")
