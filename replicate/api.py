"""`replicate.run`, `replicate.judge` and `replicate.load`, for scripts and notebooks."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from replicate.verdicts.results import Results

if TYPE_CHECKING:
    import pandas as pd

    from replicate.planning.resolve import InlineStudy

Location = str | os.PathLike[str]


def run(study: Location | Callable[..., Any], *, quiet: bool = False, **options: Any) -> Results:
    """Compute the runs of a study that the store lacks, and return its tables.

    `study` is a study's name or file, or a function. With a function, the keys of a study file are
    keywords, such as `grid`, `fixed`, `variants`, `search` and `claims`.

    The options are those of `replicate run`, as `replicate.options.RunOptions` lists them. `set`
    maps a parameter to a value or to several. With `quiet`, nothing but warnings is printed.

    A Ray that the caller has started is used, and left running. Bad input raises InputError.
    Failed runs do not raise: they are rows of `runs`, and `is_complete` is false.
    """
    from replicate.cli.display import Terminal
    from replicate.listener import Listener
    from replicate.options import RunOptions
    from replicate.runner import run_study

    source = _inline_study(study, options) if callable(study) else os.fspath(study)
    with Listener() if quiet else Terminal() as listener:
        study_run = run_study(source, RunOptions(**{"yes": True, **options}), listener)
    return study_run.results()


def _inline_study(function: Callable[..., Any], options: dict[str, Any]) -> "InlineStudy":
    """Take the keys of a study file out of the options."""
    from replicate.options import RunOptions, as_axis
    from replicate.planning.resolve import InlineStudy
    from trainables.values import flattened

    names = [name for name in options if name == "seeds" or not hasattr(RunOptions, name)]
    keys = {name: value for name in names if (value := options.pop(name)) is not None}
    if isinstance(grid := keys.get("grid"), Mapping):
        keys["grid"] = {name: as_axis(values) for name, values in flattened(grid).items()}
    return InlineStudy(function, keys)


def judge(
    table: "Location | Sequence[Location] | pd.DataFrame",
    claims: Location | Sequence[Mapping[str, Any]],
    *,
    quiet: bool = False,
    **options: Any,
) -> Results:
    """Judge claims on a table of results from anywhere, and write a report.

    `table` is a DataFrame, a CSV or Parquet file, or a list of files. `claims` is a TOML file, or a
    list of dicts with a claim's keys. The options are the command's: `seed`, `step`, `store` and
    `name`.
    """
    from replicate.actions.judging import judge_table
    from replicate.cli.studies import show_results

    folder, summary = judge_table(table, claims, **options)
    if not quiet:
        show_results(folder, summary)
    return folder.read()


def load(folder: Location) -> Results:
    """Read a study's folder, such as results/NAME or s3://BUCKET/results/NAME."""
    from replicate.reporting.folder import StudyFolder
    from replicate.storage.locations import place

    return StudyFolder(place(folder)).read()
