"""`replicate.run` and `replicate.load`, for scripts and notebooks."""

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from io import BytesIO
from typing import TYPE_CHECKING, Any

from wordlearn_io.errors import InputError
from wordlearn_io.places import place

if TYPE_CHECKING:
    import pandas as pd

Location = str | os.PathLike[str]
TABLES = ("runs", "curves", "items", "verdicts", "candidates", "search_runs")


@dataclass(frozen=True, eq=False)
class Results:
    """A study's tables. One that the study lacks is empty."""

    folder: str
    is_complete: bool  # whether every planned run is stored
    runs: "pd.DataFrame" = field(repr=False)
    curves: "pd.DataFrame" = field(repr=False)
    items: "pd.DataFrame" = field(repr=False)
    verdicts: "pd.DataFrame" = field(repr=False)
    candidates: "pd.DataFrame" = field(repr=False)
    search_runs: "pd.DataFrame" = field(repr=False)


def run(
    study: Location,
    *,
    seeds: int | None = None,
    set: Mapping[str, Any] | None = None,
    data: Location | None = None,
    store: Location = "results",
    name: str | None = None,
    address: str | None = None,
    cpus: int | None = None,
    gpus_per_trial: float | None = None,
    keep_models: bool = False,
    checkpoint_seconds: float = 60,
    wait_for_nodes: float | None = None,
    wait_for_store: float = 300,
) -> Results:
    """Compute the runs of a study that the store lacks, and return its tables.

    The arguments are the options of `replicate run`; `set` maps a parameter to a value or to
    several. A Ray that the caller has started is used, and left running. Bad input raises
    InputError. Failed runs do not raise: they are rows of `runs`, and `is_complete` is false.
    """
    from replicate.order import Order
    from replicate.resources import Request
    from replicate.runner import run_study

    ray = sys.modules.get("ray")
    if address is None and ray and ray.is_initialized():
        address = ray.get_runtime_context().gcs_address
    order = Order(
        os.fspath(study),
        seeds,
        {key: _listed(values) for key, values in (set or {}).items()},
        None if data is None else os.fspath(data),
        os.fspath(store),
        name,
        Request(cpus, gpus_per_trial, address, wait_for_nodes),
        keep_models=keep_models,
        checkpoint_seconds=checkpoint_seconds,
        wait_for_store=wait_for_store,
    )
    run_study(order)
    return load(str(place(store) / order.folder_name))


def load(folder: Location) -> Results:
    """Read a study's folder, such as results/NAME or s3://BUCKET/results/NAME."""
    import pandas as pd
    import pyarrow.parquet as pq

    from trainables.parquet import read_header

    source = place(folder)
    files = {name: (source / f"{name}.parquet").read() for name in TABLES}
    if not (runs := files["runs"]):
        raise InputError(f"{source} has no runs.parquet. Name a study's folder: results/NAME")
    return Results(
        str(source),
        read_header(pq.ParquetFile(BytesIO(runs))).get("is_complete", False),
        **{
            name: pd.read_parquet(BytesIO(content)) if content else pd.DataFrame()
            for name, content in files.items()
        },
    )


def _listed(values: Any) -> list[Any]:
    several = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    return [value.item() if hasattr(value, "item") else value for value in several]  # from NumPy
