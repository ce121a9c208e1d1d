"""Reads a study's Parquet files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from wordlearn_io.errors import InputError

from .claims import Claim


class About(BaseModel):
    """The header of runs.parquet: what was planned and claimed."""

    name: str
    description: str = ""
    model: str
    analysis: str | None = None
    parameters: dict[str, list[Any]]  # each with its planned values
    axes: list[str] = []
    variants: dict[str, dict[str, Any]] = {}
    search: dict[str, Any] | None = None
    has_curves: bool = True
    planned_runs: int
    is_complete: bool
    claims: list[Claim] = []
    data_kind: str
    evidence: str = "original"
    verdict_caveat: str = ""
    departures: list[str] = []
    command: str = ""
    study_file: str = ""

    @property
    def searched(self) -> list[str]:
        return list(self.search["space"]) if self.search else []


@dataclass(frozen=True, eq=False)
class Results:
    about: About
    runs: pd.DataFrame
    curves: pd.DataFrame
    items: pd.DataFrame
    missing: int = 0  # planned runs of the whole study that have no row yet
    label: str = ""  # the values that set this selection apart

    @cached_property
    def planned(self) -> dict[str, list[Any]]:
        return self.about.parameters | {"variant": list(self.about.variants)}

    @cached_property
    def varying(self) -> list[str]:
        """What sets conditions apart. A variant's and a search's parameters follow from these."""
        implied = {name for own in self.about.variants.values() for name in own}
        implied.update(self.about.searched)
        names = dict.fromkeys([*self.about.axes, *self.planned])
        return [own for own in names if self.planned.get(own, [])[1:] and own not in implied]

    @property
    def finished(self) -> pd.DataFrame:
        return self.runs[self.runs["status"] == "ok"]

    @property
    def finished_curves(self) -> pd.DataFrame:
        return self.select(self.finished).curves

    def select(self, runs: pd.DataFrame) -> "Results":
        curves = self.curves[self.curves["run_id"].isin(runs["run_id"])]
        return replace(self, runs=runs, curves=curves)

    def split(self, axes: Sequence[str]) -> Iterator["Results"]:
        """By every other parameter that varies, so that no mean mixes two settings."""
        others = [name for name in self.varying if name not in axes]
        if not others:
            yield self
            return
        for values, runs in self.runs.groupby(others, sort=False):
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


def read_results(folder: Path, shown_as: str) -> Results:
    if not (folder / "runs.parquet").is_file():
        raise InputError(
            f"{shown_as}/runs.parquet does not exist. Name a study's folder: results/NAME"
        )
    try:
        header = (pq.read_schema(folder / "runs.parquet").metadata or {}).get(b"wordlearn", b"")
        about = About.model_validate_json(header)
    except (OSError, pa.ArrowException, ValidationError) as error:
        raise InputError(
            f"{shown_as}/runs.parquet was rewritten or is damaged. `replicate report` rebuilds it."
        ) from error
    runs, curves, items = (read_table(folder, name) for name in ("runs", "curves", "items"))
    return Results(about, runs, curves, items, about.planned_runs - len(runs))


def read_table(folder: Path, name: str) -> pd.DataFrame:
    """Empty if the folder lacks it."""
    path = folder / f"{name}.parquet"
    if not path.exists():
        return pd.DataFrame(columns=["run_id", "seed"])
    try:
        return pd.read_parquet(path)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {path}: {error}") from error
