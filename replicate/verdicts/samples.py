"""Picks out what a claim speaks of, as one value a seed."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import pandas as pd

from replicate.planning.claims import NOT_PARAMETERS, Claim, Selector, listed
from replicate.verdicts.results import Results


class NotTestableError(Exception):
    """The study lacks what the claim needs."""


class Samples:
    """For one claim in one setting. It remembers what it had to leave out."""

    def __init__(self, results: Results, claim: Claim, setting: Mapping[str, Any]) -> None:
        self._results, self._claim = results, claim
        self._base, self._setting = {"metric": claim.metric}, setting
        self.unplanned: dict[str, None] = {}
        self.diverged: set[str] = set()
        self.lacking: set[str] = set()  # finished, but without the value
        self.failed: set[str] = set()

    def each(self, selector: Selector | None) -> Iterator[Selector]:
        """Every combination of the selector's values that the study has."""
        options = {name: self._planned(name, values) for name, values in (selector or {}).items()}
        return (dict(zip(options, point, strict=True)) for point in product(*options.values()))

    def planned_values(self, name: str) -> list[Any]:
        if name == "step":
            return sorted(self._results.curves.get("step", pd.Series()).unique().tolist())
        return list(self._results.planned.get(name, ()))

    def values(self, selector: Selector) -> "pd.Series[float]":
        """By seed."""
        chosen = self._base | selector
        runs, metric = self._runs(chosen), chosen["metric"]
        table = runs
        if "step" in chosen:
            curves = self._results.curves
            table = curves[curves["step"] == chosen["step"]] if "step" in curves else curves
        is_ok = runs["status"] == "ok"
        measured = table.set_index("run_id").get(metric, pd.Series(dtype=float))
        values = runs["run_id"].map(measured).astype(float).where(is_ok)
        if is_ok.any() and values.isna().all():
            where = f"at step {chosen['step']}" if "step" in chosen else "as a final metric"
            raise NotTestableError(f"these runs have no {metric} {where}")
        self.lacking.update(runs["run_id"][is_ok & values.isna()])
        if self._claim.diverged_as is not None:
            values = values.mask(
                values.isna() & (runs["status"] != "failed"), self._claim.diverged_as
            )
        by_seed = values.groupby(runs["seed"])
        cells = math.prod(len(self.planned_values(name)) for name in self._claim.mean_over)
        if (by_seed.size() > cells).any():
            raise NotTestableError("it matches several runs of one seed")
        return by_seed.mean()[by_seed.count() == cells]

    def items(self, selector: Selector) -> "pd.Series[Any]":
        """By seed and position among the test items."""
        chosen, items = self._base | selector, self._results.items
        runs = self._runs(chosen)
        if (runs["status"] == "ok").any() and chosen["metric"] not in items:
            raise NotTestableError(f"items.parquet has no column {chosen['metric']}")
        rows = items[items["run_id"].isin(runs["run_id"])]
        rows = rows.assign(position=rows.groupby("run_id").cumcount()).set_index(
            ["seed", "position"]
        )
        return rows.reindex(columns=[chosen["metric"]]).iloc[:, 0]

    def _runs(self, chosen: Selector) -> pd.DataFrame:
        runs = self._results.runs
        selected = {name: value for name, value in chosen.items() if name not in NOT_PARAMETERS}
        for name, value in {**self._setting, **selected}.items() if len(runs) else ():
            runs = runs[runs[name] == value]
        self.diverged.update(runs["run_id"][runs["status"] == "diverged"])
        self.failed.update(runs["run_id"][runs["status"] == "failed"])
        return runs

    def _planned(self, name: str, values: Any) -> list[Any]:
        if name in NOT_PARAMETERS:
            return listed(values)
        planned = self.planned_values(name)
        absent = [value for value in listed(values) if value not in planned]
        text = f"{name} {', '.join(map(str, absent))}"
        if len(absent) == len(listed(values)):
            raise NotTestableError(f"the study has no runs at {text}")
        if absent:
            self.unplanned[text] = None
        return [value for value in listed(values) if value in planned]
