"""`replicate judge`."""

from replicate.cli.studies import StoreOption, show_results
from replicate.judging import judge_table
from replicate.options import DEFAULT_STORE


def command(
    table: str,
    claims: str,
    /,
    *,
    seed: str = "seed",
    step: str = "step",
    store: StoreOption = DEFAULT_STORE,
    name: str | None = None,
) -> None:
    """Judge claims on a table of results from anywhere, and write a report.

    Parameters
    ----------
    table
        A CSV or Parquet file, with one row per run, or per run and step, or one column per method.
    claims
        A TOML file with claims, or a shipped study's name.
    seed
        The column that tells a condition's runs apart.
    step
        The column that counts steps or epochs, if there is one.
    name
        The folder to write within the store. Default: the claims file's name.
    """
    show_results(*judge_table(table, claims, seed, step, store, name))
