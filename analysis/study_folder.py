"""Reads a study's Parquet files, and runs an analysis script on them."""

import json
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from analysis import plotting

MAX_VARIANTS_DRAWN = 12


class AnalysisError(Exception):
    """The folder is not one that this script can analyse."""


@dataclass(frozen=True)
class Results:
    runs: pd.DataFrame
    curves: pd.DataFrame
    parameters: Mapping[str, Sequence[Any]]  # each with its planned values
    missing: int  # planned runs of the whole study that have no row yet
    label: str = ""  # the values that set this variant apart

    @property
    def finished(self) -> pd.DataFrame:
        return self.runs[self.runs["status"] == "ok"]

    @property
    def finished_curves(self) -> pd.DataFrame:
        return self.select(self.finished).curves

    def select(self, runs: pd.DataFrame) -> "Results":
        return replace(
            self, runs=runs, curves=self.curves[self.curves["run_id"].isin(runs["run_id"])]
        )

    def variants(self, axes: Sequence[str]) -> Iterator["Results"]:
        """Split by every other parameter that varies, so that no mean mixes two settings."""
        others = [
            name for name, values in self.parameters.items() if name not in axes and values[1:]
        ]
        if not others:
            yield self
            return
        for values, runs in self.runs.groupby(others):
            label = ",".join(f"{name}={value}" for name, value in zip(others, values, strict=True))
            yield replace(self.select(runs), label=label)

    def notes(self, counts_left_out: bool = True) -> list[str]:
        """What must stand beside any result: the kind of data, runs left out, and caveats."""
        first = self.runs.iloc[0]
        notes = [f"Data: {first['data_kind']} ({first['data_name']})."]
        if self.label:
            notes.append(f"With {self.label}.")
        if self.missing:
            notes.append(f"The study is unfinished, with runs still to do: {self.missing}.")
        for status in ("diverged", "failed") if counts_left_out else ("failed",):
            if count := (self.runs["status"] == status).sum():
                notes.append(f"Left out: {count} of {len(self.runs)} runs {status}.")
        return notes + [caveat for caveat in self.runs["caveat"].unique() if caveat]


def analyse_variants(
    folder: Path,
    model: str,
    axes: Sequence[str],
    analyse: Callable[[Results, Path | None], None],
    remove_old: Callable[[Path], None],
) -> None:
    """Call `analyse` on each variant with finished runs, with the folder to draw in, if any."""
    variants = list(read_results(folder, model).variants(axes))
    remove_old(folder)
    for position, results in enumerate(variants):
        if results.label:
            print(f"--- {results.label}")
        figures = folder / "figures" / results.label
        if results.finished.empty:
            print("No finished runs.", *results.notes(), sep="\n")
        elif position < MAX_VARIANTS_DRAWN:
            with plotting.style():
                analyse(results, figures)
            if drawn := sorted(path.stem for path in figures.glob("*.png")):
                print(f"Figures (PNG and PDF) in {figures}: {', '.join(drawn)}")
        else:
            analyse(results, None)
            print(f"No figures: only the first {MAX_VARIANTS_DRAWN} settings are drawn.")
        print(flush=True)


def remove_outputs(folder: Path, names: Sequence[str]) -> None:
    """Delete the files of these names under figures/, and no file of the user's."""
    figures = folder / "figures"
    for variant in [*figures.glob("*=*/"), figures]:
        for name in names:
            (variant / name).unlink(missing_ok=True)
        if variant.is_dir() and not any(variant.iterdir()):
            variant.rmdir()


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
    plan = json.loads(header)
    missing = plan["planned_runs"] - len(runs)
    return Results(runs, tables["curves"].to_pandas(), plan["parameters"], missing)


def run_script(analyse: Callable[[Path], None], description: str | None) -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # θ in an ASCII locale
    parser = ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="a study's folder, such as results/NAME")
    try:
        analyse(parser.parse_args().folder)
    except (AnalysisError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
