"""`replicate run`."""

from typing import Annotated

from cyclopts import Parameter

from replicate.cli.console import FAILED, OK
from replicate.cli.display import Terminal
from replicate.options import RunOptions
from replicate.runner import run_study


def command(
    study: str, /, *, options: Annotated[RunOptions | None, Parameter(name="*")] = None
) -> int:
    """Compute the runs of a study that the store lacks, then write its tables and report.

    Parameters
    ----------
    study
        A shipped study's name (see `replicate list`), or the path of a study file.
    """
    with Terminal() as terminal:
        study_run = run_study(study, options or RunOptions(), terminal)
    return OK if study_run.was_dry or study_run.ledger.is_complete() else FAILED
