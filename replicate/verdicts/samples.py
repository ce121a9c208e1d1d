"""Picks out what a claim speaks of, as one value per seed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import and_
from typing import Any

import pandas as pd

from replicate.planning.claims import NOT_PARAMETERS, Claim, Selector, listed
from replicate.verdicts.results import Results, as_label
from trainables.errors import suggest


class NotTestableError(Exception):
    """The results lack what the claim needs."""


@dataclass(frozen=True, eq=False)
class Sample:
    """One side of a comparison."""

    condition: Selector  # parameter values; two samples of one condition come from the same runs
    metric: str
    step: float | str | None
    values: "pd.Series[float]"  # by seed; or by seed and item, for a claim on test items
    seeds: frozenset[Any]  # those that have a run, with a value or without


class Samples:
    """The samples of one claim in one setting. It remembers what it took, and had to leave out."""

    def __init__(
        self, results: Results, claim: Claim, setting: Mapping[str, Any], seeds: int | None = None
    ) -> None:
        """With `seeds`, only that many of the first count."""
        self._results, self._claim, self._setting, self._seeds = results, claim, setting, seeds
        self._runs = results.runs if seeds is None else results.runs[results.runs["seed"] < seeds]
        self.taken: dict[str, Sample] = {}
        self.run_ids: set[str] = set()
        self.unplanned: dict[str, None] = {}
        self.diverged: set[str] = set()
        self.lacking: set[str] = set()  # finished, but without the value
        self.failed: set[str] = set()
        self.is_short = False  # of runs for the seeds asked for

    def each(self, selector: Selector | None) -> Iterator[Selector]:
        """Yield every combination of the selector's values that the results have."""
        options = {name: self._planned(name, values) for name, values in (selector or {}).items()}
        return (dict(zip(options, point, strict=True)) for point in product(*options.values()))

    def planned_values(self, name: str) -> list[Any]:
        if name == "step":
            return sorted(self._results.curves.get("step", pd.Series()).unique().tolist())
        return list(self._results.planned.get(name, ()))

    def are_paired(self, samples: Sequence[Sample]) -> bool:
        """A study pairs its seeds by design, and a table from elsewhere only if they match."""
        is_foreign = self._results.header.source is not None
        return self._claim.paired and not (is_foreign and len({one.seeds for one in samples}) > 1)

    def take(self, selector: Selector) -> Sample:
        if (key := repr(sorted(selector.items()))) not in self.taken:
            claim = self._claim
            condition = {name: selector[name] for name in selector if name not in NOT_PARAMETERS}
            metric, step = selector.get("metric", claim.metric), selector.get("step")
            runs = self._select(condition)
            values = (
                self._items(runs, metric) if claim.is_on_items else self._values(runs, metric, step)
            )
            self.taken[key] = Sample(condition, metric, step, values, frozenset(runs["seed"]))
        return self.taken[key]

    def unscored(self) -> list[str]:
        """Say what became of the runs without a score."""
        score = self._claim.diverged_as
        counted = "left out" if score is None else f"counted as {score:g}"
        groups = {
            f"diverged runs {counted}": self.diverged,
            f"runs without this value {counted}": self.lacking,
            "failed runs left out": self.failed,
        }
        return [f"{what}: {len(runs)}" for what, runs in groups.items() if runs]

    def unnamed_differences(self) -> list[str]:
        """Name the parameters that vary among the runs taken, though the claim names none."""
        runs = self._runs[self._runs["run_id"].isin(self.run_ids)]
        others = [name for name in self._results.varying if name not in self._claim.named]
        return [name for name in others if runs[name].nunique() > 1]

    @property
    def _runs_per_seed(self) -> int:
        return math.prod(len(self.planned_values(name)) for name in self._claim.mean_over)

    def _select(self, condition: Selector) -> pd.DataFrame:
        runs, chosen = self._runs, {**self._setting, **condition}
        if len(runs) and chosen:
            runs = runs[reduce(and_, (runs[name] == value for name, value in chosen.items()))]
        if runs.empty and self._results.is_complete and self._seeds is None:
            where = ", ".join(f"{name} {value}" for name, value in chosen.items())
            raise NotTestableError(f"there are no runs at {where}")
        for name, least in self._claim.at_least.items():
            if name in runs and (found := runs[name].min()) < least:
                raise NotTestableError(
                    f"it needs {name} of {least:,g} or more, and this is {found:,g}"
                )
        self.is_short |= len(runs) < (self._seeds or 0) * self._runs_per_seed
        ids, status = runs["run_id"].to_numpy(), runs["status"].to_numpy()
        self.run_ids.update(ids)
        self.diverged.update(ids[status == "diverged"])
        self.failed.update(ids[status == "failed"])
        return runs

    def _values(self, runs: pd.DataFrame, metric: str, step: Any) -> "pd.Series[float]":
        is_ok = runs["status"] == "ok"
        is_final = step is None and metric in runs
        found = runs[metric] if is_final else runs["run_id"].map(self._by_run(runs, metric, step))
        values = pd.to_numeric(found, errors="coerce").astype(float).where(is_ok)
        if is_ok.any() and values.isna().all():
            known = [*self._results.runs, *self._results.curves]
            if metric not in known:
                raise NotTestableError(f"there is no metric {metric}{suggest(metric, known)}")
            where = "as a final metric" if step is None else f"at step {step}"
            raise NotTestableError(f"these runs have no {metric} {where}")
        self.lacking.update(runs["run_id"][is_ok & values.isna()])
        if self._claim.diverged_as is not None:
            is_unscored = values.isna() & (runs["status"] != "failed")
            values = values.mask(is_unscored, self._claim.diverged_as)
        by_seed = values.groupby(runs["seed"])
        if (by_seed.size() > self._runs_per_seed).any():
            raise NotTestableError("it matches several runs of one seed")
        if self._results.header.source is not None:  # whose seed may lack a cell of `mean_over`
            self.lacking.update(runs["run_id"][by_seed.transform("size") < self._runs_per_seed])
        return by_seed.mean()[by_seed.count() == self._runs_per_seed]

    def _by_run(self, runs: pd.DataFrame, metric: str, step: Any) -> "pd.Series[float]":
        table = self._results.curves
        if step is None or metric not in table or "step" not in table:
            return pd.Series(dtype=float)
        if step == "chosen":
            return self._at_chosen_step(table[table["run_id"].isin(runs["run_id"])], metric)
        if step not in ("best", "last"):
            at_step: pd.DataFrame = table[table["step"] == step]
            return at_step.drop_duplicates("run_id").set_index("run_id")[metric]
        by_run = table[table["run_id"].isin(runs["run_id"])].groupby("run_id")[metric]
        if step == "last":
            return by_run.last()
        return by_run.agg("max" if self._claim.better == "higher" else "min")

    def _at_chosen_step(self, curves: pd.DataFrame, metric: str) -> "pd.Series[float]":
        """Read each run where the search's own metric was best."""
        search = self._results.header.study.search
        if not search or not set(search.metrics) <= set(curves):
            raise NotTestableError('step "chosen" needs a search whose metric has a curve')
        scores = (search.sign * curves[search.metrics].mean(axis=1, skipna=False)).dropna()
        best_first = curves.loc[scores.sort_values(ascending=False, kind="stable").index]
        return best_first.drop_duplicates("run_id").set_index("run_id")[metric]

    def _items(self, runs: pd.DataFrame, metric: str) -> "pd.Series[float]":
        items = self._results.items
        if (runs["status"] == "ok").any() and metric not in items:
            raise NotTestableError(f"there is no result {metric} per test item")
        rows = items[items["run_id"].isin(runs["run_id"])]
        index = pd.MultiIndex.from_arrays([rows["seed"], rows.groupby("run_id").cumcount()])
        values = rows.reindex(columns=[metric])[metric].astype(float)
        return values.set_axis(index.set_names(["seed", "item"]))

    def _planned(self, name: str, values: Any) -> list[Any]:
        if name in NOT_PARAMETERS:
            return listed(values)
        planned, values = self.planned_values(name), list(map(as_label, listed(values)))
        absent = [value for value in listed(values) if value not in planned]
        text = f"{name} {', '.join(map(str, absent))}"
        if len(absent) == len(listed(values)):
            hint = suggest(absent[0], planned) if isinstance(absent[0], str) else ""
            raise NotTestableError(f"there are no runs at {text}{hint}")
        if absent:
            self.unplanned[text] = None
        return [value for value in listed(values) if value in planned]
