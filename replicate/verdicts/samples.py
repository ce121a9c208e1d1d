"""Picks out what a claim speaks of, as one value per seed."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from replicate.planning.claims import NOT_PARAMETERS, Claim, Selector, listed
from replicate.verdicts.choosing import VALUE, Chooser
from replicate.verdicts.items import ItemSample, ItemScores
from replicate.verdicts.results import as_label
from replicate.verdicts.scores import Criterion, NotTestableError, Scores
from replicate.verdicts.statistics import Floats
from trainables.errors import suggest

# How far a metric may be from the mean of its items, as after rounding or a mean of batches' means.
TOLERATED_MISMATCH = 0.1


@dataclass(frozen=True, eq=False)
class Sample:
    """One side of a comparison."""

    condition: Selector  # parameter values; two samples of one condition come from the same runs
    metric: str
    step: float | str | None
    values: "pd.Series[float]"  # by seed
    seeds: frozenset[Any]  # those that have a run, with a value or without
    run_ids: "pd.Series[str]"  # by seed: the runs behind the values
    by_value: "pd.Series[float] | None" = None  # the mean at each value of `mean_over`
    items: ItemSample | None = None  # with a row for each of `values`
    holds_items_fixed: bool = False  # the metric has items, but these values do not
    choice: Selector | None = None  # what its last seed was read at, if earlier ones chose that


class Samples:
    """The samples of one claim in one setting. It remembers what it took, and had to leave out."""

    def __init__(
        self, scores: Scores, claim: Claim, setting: Mapping[str, Any], seeds: int | None = None
    ) -> None:
        """With `seeds`, only that many of the first count."""
        self.scores, self._claim, self._setting, self._seeds = scores, claim, setting, seeds
        self._results, self._header = scores.results, scores.results.header
        self.taken: dict[str, Sample] = {}
        self.run_ids: set[str] = set()
        self.observed: list[tuple[Any, float]] = []  # the seed and value of each run, chosen or not
        self.unplanned: dict[str, None] = {}
        self.diverged: set[str] = set()
        self.lacking: set[str] = set()  # finished, but without the value
        self.failed: set[str] = set()
        self.is_short = False  # of runs for the seeds asked for

    @property
    def n_seeds(self) -> int:
        """The seeds per side, which in a table from elsewhere may differ."""
        return math.ceil(np.mean([len(sample.seeds) for sample in self.taken.values()]))

    def each(self, selector: Selector | None) -> Iterator[Selector]:
        """Yield every combination of the selector's values that the results have."""
        options = {name: self._planned(name, values) for name, values in (selector or {}).items()}
        return (dict(zip(options, point, strict=True)) for point in product(*options.values()))

    def planned_values(self, name: str) -> list[Any]:
        if name == "step":
            return sorted(self._results.curves.get("step", pd.Series()).unique().tolist())
        return list(self._results.planned.get(name, ()))

    def group_of(self, sample: Sample, others: Sequence[Sample]) -> Any:
        """Name a sample's group. Within one, values pair by seed; two groups are independent.

        A study pairs its seeds by design, and a table from elsewhere only if its labels match.
        """
        header, paired = self._header, self._claim.paired
        do_seeds_match = not header.source or len({one.seeds for one in others}) == 1
        if not do_seeds_match and paired is not False and header.unit not in ("seed", "run"):
            self._refuse_partly_shared(others)
        if do_seeds_match and (header.has_seeds if paired is None else paired):
            return None
        if not (header.has_seeds or header.parameters):  # bare columns, as of one method each
            return sample.metric
        return frozenset(sample.condition.items())

    def take(self, selector: Selector) -> Sample:
        if (key := repr(sorted(selector.items()))) not in self.taken:
            condition = {name: selector[name] for name in selector if name not in NOT_PARAMETERS}
            metric = selector.get("metric", self._claim.metric)
            self.taken[key] = self._sample(condition, metric, selector.get("step"))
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
        runs = self._results.runs[self._results.runs["run_id"].isin(self.run_ids)]
        others = [name for name in self._results.varying if name not in self._claim.named]
        return [name for name in others if runs[name].nunique() > 1]

    def _refuse_partly_shared(self, samples: Sequence[Sample]) -> None:
        """Welch's test would set one side's easy data sets, say, against all of the other's."""
        everywhere = frozenset.intersection(*(sample.seeds for sample in samples))
        if everywhere:
            lone = sorted(frozenset.union(*(sample.seeds for sample in samples)) - everywhere)
            raise NotTestableError(
                f"only one side has {self._header.unit} {', '.join(map(str, lone[:5]))}: give the "
                "other side a row for each, or remove them"
            )

    def _sample(self, condition: Selector, metric: str, step: Any) -> Sample:
        claim, runs, by = self._claim, self._select(condition), self._criterion(step)
        if step == "chosen" and by and metric in by.metrics:
            step = "best"  # or else each run would choose on the value that tests it
        items = self.scores.items(metric)
        runs = runs.assign(**{VALUE: self._read(runs, metric, step, by)})
        scored = runs[runs[VALUE].notna()]
        self.observed += zip(scored["seed"], scored[VALUE], strict=True)

        has_items = step in (None, "last") and items and items.covers(scored["run_id"])
        counted_items = items if has_items and claim.over_items is not False else None
        if counted_items and len(scored) and claim.kind != "mcnemar":
            _check_items_back(metric, scored, counted_items)

        read, choice = runs, None
        has_options = runs.duplicated(["seed", *claim.mean_over]).any()
        if has_options and not claim.best_over:
            raise NotTestableError("it matches several runs of one seed")
        if len(runs) and (has_options or step == "best"):
            by = by or Criterion([metric], claim.sign)
            halves = counted_items.halves if counted_items and metric in by.metrics else None
            counted_items = halves[1] if halves else counted_items
            for name in by.metrics:
                self._read(runs, name, step, by)
            read, choice = Chooser(self.scores, claim, metric, step, by, halves).read(runs)
        self._note_unscored(read if has_options else runs)

        read = self._with_whole_seeds(read)
        positions, seeds = pd.factorize(read["seed"])
        means = np.bincount(positions, read[VALUE]) / np.bincount(positions)
        return Sample(
            condition,
            metric,
            step,
            values=pd.Series(means, seeds),
            seeds=frozenset(runs["seed"]),
            run_ids=read["run_id"].set_axis(pd.Index(read["seed"])),
            by_value=read.groupby(claim.mean_over)[VALUE].mean() if claim.mean_over else None,
            items=counted_items.sample(read["run_id"], positions) if counted_items else None,
            holds_items_fixed=bool(items and not counted_items),
            choice=choice,
        )

    def _select(self, condition: Selector) -> pd.DataFrame:
        """Find a condition's runs, in an order of seeds that says nothing about their scores."""
        runs, chosen, claim = self._results.runs, {**self._setting, **condition}, self._claim
        is_chosen = np.ones(len(runs), bool) if self._seeds is None else runs["seed"] < self._seeds
        for name, value in chosen.items() if len(runs) else ():
            is_chosen &= runs[name] == value
        runs = runs[is_chosen]
        if runs.empty and self._results.is_complete:
            where = ", ".join(f"{name} {value}" for name, value in chosen.items())
            raise NotTestableError(f"there are no runs at {where}")
        for name, least in claim.at_least.items():
            if name in runs and (found := runs[name].min()) < least:
                raise NotTestableError(
                    f"it needs {name} of {least:,g} or more, and this is {found:,g}"
                )
        runs = runs.assign(**{name: 0 for name in claim.pooled if name not in runs})
        if claim.best_over:  # a model that lacks the axis stands at each of its values
            runs = runs.drop_duplicates(["run_id", *claim.mean_over])
        if self._seeds:
            self.is_short |= len(runs) < self._seeds * (runs["seed"] == 0).sum()
        self.run_ids.update(runs["run_id"])
        self.failed.update(runs["run_id"][runs["status"] == "failed"])
        # Rows without seeds are numbered as they stood, which may be by their scores.
        order = None if self._header.has_seeds else lambda seeds: seeds.map(_scrambled)
        return runs.sort_values("seed", key=order, kind="stable")

    def _criterion(self, step: Any) -> Criterion | None:
        """Find the validation metric that chooses, where the claim's own metric does not."""
        chosen_by, search = self._claim.chosen_by, self._header.study.search
        if chosen_by:
            by = Criterion([chosen_by.metric], chosen_by.sign)
        elif step != "chosen":
            return None
        elif search:
            by = Criterion(search.metrics, search.sign)
        else:
            raise NotTestableError('step "chosen" needs a search, or a chosen_by in the claim')
        for name in by.metrics:
            if step == "chosen" and name not in self._results.curves:
                raise NotTestableError(f'step "chosen" needs a curve of {name}, and there is none')
        return by

    def _read(self, runs: pd.DataFrame, metric: str, step: Any, by: Criterion | None) -> Floats:
        """Give each run's value. Until the best step is chosen, the last stands in for it."""
        values = self.scores.read(runs, metric, "last" if step == "best" else step, by)
        if (runs["status"] == "ok").any() and np.isnan(values).all():
            raise self.scores.absence(metric, step)
        return values

    def _note_unscored(self, runs: pd.DataFrame) -> None:
        ids, status = runs["run_id"].to_numpy(), runs["status"].to_numpy()
        self.diverged.update(ids[status == "diverged"])
        self.lacking.update(ids[(status == "ok") & runs[VALUE].isna().to_numpy()])

    def _with_whole_seeds(self, read: pd.DataFrame) -> pd.DataFrame:
        """Apply `diverged_as`, and keep the seeds that then have a value at all of `mean_over`."""
        claim = self._claim
        if claim.diverged_as is not None:
            is_unscored = read[VALUE].isna() & (read["status"] != "failed")
            read = read.assign(**{VALUE: read[VALUE].mask(is_unscored, claim.diverged_as)})
        if not claim.mean_over:
            return read[read[VALUE].notna()]
        runs_per_seed = math.prod(len(self.planned_values(name)) for name in claim.mean_over)
        by_seed = read.groupby("seed")[VALUE]
        if self._header.source:  # whose seed may have no row for one of the values
            self.lacking.update(read["run_id"][by_seed.transform("size") < runs_per_seed])
        return read[by_seed.transform("count") == runs_per_seed]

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


def _scrambled(seed: Any) -> int:
    return zlib.crc32(str(seed).encode())


def _check_items_back(metric: str, runs: pd.DataFrame, items: ItemScores) -> None:
    """Refuse items on another scale than their metric, whose luck would be misjudged."""
    reported, of_items = runs[VALUE].mean(), items.means_of(runs["run_id"]).mean()
    if abs(reported - of_items) > TOLERATED_MISMATCH * max(abs(of_items), items.spread):
        raise NotTestableError(
            f"the runs report {metric} as {reported:.3g}, and their items average {of_items:.3g}: "
            "log both on one scale, or set over_items = false"
        )
