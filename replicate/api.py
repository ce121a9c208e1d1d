"""`replicate.run` and `replicate.load`, for scripts and notebooks."""

import os
from typing import Any

from replicate.verdicts.results import Results

Location = str | os.PathLike[str]


def run(study: Location, *, quiet: bool = False, **options: Any) -> Results:
    """Compute the runs of a study that the store lacks, and return its tables.

    The options are those of `replicate run`, as `replicate.options.RunOptions` lists them. `set`
    maps a parameter to a value or to several. With `quiet`, nothing but warnings is printed.

    A Ray that the caller has started is used, and left running. Bad input raises InputError.
    Failed runs do not raise: they are rows of `runs`, and `is_complete` is false.
    """
    from replicate.cli.display import Terminal
    from replicate.listener import Listener
    from replicate.options import RunOptions
    from replicate.runner import run_study

    with Listener() if quiet else Terminal() as listener:
        study_run = run_study(os.fspath(study), RunOptions(**options), listener)
    return study_run.results()


def load(folder: Location) -> Results:
    """Read a study's folder, such as results/NAME or s3://BUCKET/results/NAME."""
    from replicate.reporting.folder import StudyFolder
    from replicate.storage.locations import place

    return StudyFolder(place(folder)).read()
