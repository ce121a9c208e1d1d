"""Reads a study's Parquet files, and runs an analysis script on them."""

import json
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq


class AnalysisError(Exception):
    """The folder is not one that this script can analyse."""


@dataclass(frozen=True)
class Results:
    runs: pd.DataFrame
    curves: pd.DataFrame
    parameters: Sequence[str]

    @property
    def finished(self) -> pd.DataFrame:
        return self.runs[self.runs["status"] == "ok"]

    def variants(self, axes: Sequence[str]) -> Iterator[tuple[str, "Results"]]:
        """Split by every other parameter that varies, so that no mean mixes two settings."""
        others = [
            name for name in self.parameters if name not in axes and self.runs[name].nunique() > 1
        ]
        if not others:
            yield "", self
            return
        for values, runs in self.runs.groupby(others):
            label = ",".join(f"{name}={value}" for name, value in zip(others, values, strict=True))
            curves = self.curves[self.curves["run_id"].isin(runs["run_id"])]
            yield label, Results(runs, curves, self.parameters)

    def notes(self) -> list[str]:
        """What must stand beside any result: the kind of data, runs left out, and caveats."""
        first = self.runs.iloc[0]
        notes = [f"Data: {first['data_kind']} ({first['data_name']})."]
        for status in ("diverged", "failed"):
            if count := (self.runs["status"] == status).sum():
                notes.append(f"Left out: {count} of {len(self.runs)} runs {status}.")
        return notes + [caveat for caveat in self.runs["caveat"].unique() if caveat]


def read_results(folder: Path, model: str) -> Results:
    tables = {}
    for name in ("runs", "curves"):
        path = folder / f"{name}.parquet"
        if not path.is_file():
            raise AnalysisError(f"{path} does not exist. Name a study's folder: results/NAME")
        try:
            tables[name] = pq.read_table(path)
        except (OSError, pa.ArrowException) as error:
            raise AnalysisError(f"cannot read {path}: {error}") from error
    header = (tables["runs"].schema.metadata or {}).get(b"wordlearn")
    if header is None:
        raise AnalysisError(f"{folder}/runs.parquet was rewritten. `replicate report` rebuilds it.")
    runs = tables["runs"].to_pandas()
    if runs.empty:
        raise AnalysisError(f"{folder} holds no runs yet.")
    if (found := runs["model"].iloc[0]) != model:
        raise AnalysisError(f"{folder} holds runs of the model {found}; this script needs {model}.")
    return Results(runs, tables["curves"].to_pandas(), json.loads(header)["parameters"])


def run_script(analyse: Callable[[Path], None], description: str | None) -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # θ in an ASCII locale
    parser = ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="a study's folder, such as results/NAME")
    try:
        analyse(parser.parse_args().folder)
    except (AnalysisError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
