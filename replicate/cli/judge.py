"""`replicate judge`."""

from replicate.actions.judging import judge_table
from replicate.cli.studies import StoreOption, show_results
from replicate.options import DEFAULT_STORE
from trainables.errors import InputError


def command(
    *files: str,
    seed: str | None = None,
    step: str | None = None,
    store: StoreOption = DEFAULT_STORE,
    name: str | None = None,
) -> None:
    """Judge claims on results from anywhere, and write a report: judge TABLE... CLAIMS.

    Parameters
    ----------
    files
        One or more CSV or Parquet files, or a folder of Lightning's logs. Last comes a TOML file
        with claims, or a shipped study's name.
    seed
        The column that pairs the conditions' runs. Default: seed, if there is one.
    step
        The column that counts steps or epochs. Default: step or epoch, if there is one.
    name
        The folder to write within the store. Default: the claims file's name.
    """
    if len(files) < 2:
        raise InputError("name a table and then the claims: replicate judge scores.csv claims.toml")
    *tables, claims = files
    show_results(*judge_table(tables, claims, seed, step, store, name))
