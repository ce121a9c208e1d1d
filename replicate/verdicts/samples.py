"""Picks out what a claim speaks of, as one value per seed."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from replicate.planning.claims import NOT_PARAMETERS, Claim, Selector, listed
from replicate.planning.sampling import SEEDS_PER_SETTING
from replicate.verdicts.choosing import Chooser
from replicate.verdicts.items import ItemSample, ItemScores
from replicate.verdicts.results import as_label
from replicate.verdicts.scores import AbsentError, Criterion, NotTestableError, Rows, Scores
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
    run_ids: Mapping[Any, str]  # by seed: a run behind its value
    by_value: "pd.Series[float] | None" = None  # the mean at each value of `mean_over`
    # With `across` or `average`: seeds × the values of the axis. `across` makes `values` its means.
    runs: pd.DataFrame = field(default_factory=pd.DataFrame)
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
        self.lacks_winner = False  # in one of a search's repeats
        self.seeds_per_value = 1  # of `across`
        self.is_short = False  # of runs for the seeds asked for

    @property
    def n_seeds(self) -> int:
        """The seeds per side, which in a table from elsewhere may differ."""
        return math.ceil(np.mean([len(sample.seeds) for sample in self.taken.values()]))

    def units(self, seeds: "pd.Index[Any]") -> "pd.Index[Any]":
        """Give each seed's independent unit: itself, or the search whose winner it ran."""
        return seeds % self._header.study.repeats if self._header.counts_searches else seeds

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
        if (
            not do_seeds_match
            and paired is not False
            and not self._claim.across
            and header.unit not in ("seed", "run")
        ):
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
            sample = self._sample_across if self._claim.across else self._sample
            self.taken[key] = sample(condition, metric, selector.get("step"))
        return self.taken[key]

    def points(self, where: Selector) -> pd.DataFrame:
        """Give each run's `a` and `b` of a correlation, and the `unit` whose luck it shares."""
        claim, scores, columns = self._claim, self.scores, {}
        rows = self._select({key: one for key, one in where.items() if key not in NOT_PARAMETERS})
        for key, name, side in zip("ab", claim.correlated, (claim.a, claim.b), strict=True):
            step = (where | (side or {})).get("step")
            if step == "best":
                raise NotTestableError('correlates takes no step "best"')
            columns[key] = values = self._read(rows, name, step, self._criterion(step))
            self._note_unscored(rows, values)
        seeds = scores.seeds[rows]
        units = (
            seeds // SEEDS_PER_SETTING if self._header.study.sample else self.units(pd.Index(seeds))
        )
        has_units = self._header.has_seeds and claim.paired is not False
        points = pd.DataFrame(columns | {"unit": units if has_units else rows}).dropna()
        for key, name in zip("ab", claim.correlated, strict=True):
            means = points.groupby("unit")[key].mean()
            self.observed += means.items()
            self.taken[f"{key} {where}"] = Sample({}, name, None, means, frozenset(means.index), {})
        return points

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
        runs, spoken_of = self._results.runs, {*self._claim.named, *self._setting}
        others = [name for name in self._results.varying if name not in spoken_of]
        return [one for one in others if runs[one][runs["run_id"].isin(self.run_ids)].nunique() > 1]

    def _refuse_partly_shared(self, samples: Sequence[Sample]) -> None:
        """Welch's test would set one side's easy data sets, say, against all of the other's."""
        everywhere = frozenset.intersection(*(sample.seeds for sample in samples))
        if everywhere:
            lone = sorted(frozenset.union(*(sample.seeds for sample in samples)) - everywhere)
            raise NotTestableError(
                f"only one side has {self._header.unit} {', '.join(map(str, lone[:5]))}: give the "
                "other side a row for each, or remove them"
            )

    def _sample_across(self, condition: Selector, metric: str, step: Any) -> Sample:
        """Make each value of the axis one unit, which stands for the mean of its runs."""
        axis, seen, samples = self._claim.across or "", len(self.observed), {}
        for value in self.planned_values(axis):
            if len(self.scores.rows_at({**self._setting, **condition, axis: value})):
                with suppress(AbsentError):
                    samples[value] = self._sample(condition | {axis: value}, metric, step)
        if not samples:
            self._read(self._select(condition), metric, step, self._criterion(step))
            raise NotTestableError(f"there are no runs with a {axis}")
        # A sample's settings have seeds of their own, which would make the table huge.
        by_seed = {
            value: one.values.rename(lambda seed: seed % SEEDS_PER_SETTING)
            if self._header.study.sample
            else one.values
            for value, one in samples.items()
        }
        runs = pd.DataFrame(by_seed).reindex(columns=self.planned_values(axis))
        absent = [value for value in runs if value not in samples]
        self.lacking.update(f"{condition} {value}" for value in absent)
        means = runs.mean().astype(float)
        if self._claim.diverged_as is not None:
            means = means.mask(means.index.isin(absent), self._claim.diverged_as)
        # A look is known by each value's first run, which more seeds leave as it is.
        self.observed[seen:] = [(value, one.iloc[0]) for value, one in by_seed.items() if len(one)]
        self.seeds_per_value = max(
            self.seeds_per_value, *(len(one.seeds) for one in samples.values())
        )
        return Sample(condition, metric, step, means.dropna(), frozenset(runs), {}, runs=runs)

    def _sample(self, condition: Selector, metric: str, step: Any) -> Sample:
        claim, scores, by = self._claim, self.scores, self._criterion(step)
        if step == "chosen" and by and metric in by.metrics:
            step = "best"  # or else each run would choose on the value that tests it
        rows = selected = self._select(condition)
        if self._header.counts_searches:
            searches = set(self.units(pd.Index(scores.seeds[rows])))
            self.lacks_winner |= len(searches) < self._header.study.repeats
        values = self._read(rows, metric, step, by)
        is_scored = ~np.isnan(values)
        self.observed += zip(scores.seeds[rows[is_scored]], values[is_scored], strict=True)
        items = self._items(metric, step, rows[is_scored], values[is_scored])

        cells = scores.split(rows, claim.mean_over).values()
        has_options = any(len(set(scores.seeds[cell])) < len(cell) for cell in cells)
        if has_options and not claim.best_over:
            raise NotTestableError("it matches several runs of one seed")
        if not has_options:  # and else only the runs that are chosen count
            self._note_unscored(rows, values)
        choice = None
        if has_options or (step == "best" and len(rows)):
            by = by or Criterion([metric], claim.sign)
            for name in by.metrics:
                self._read(rows, name, step, by)
            halves = items.halves if items and metric in by.metrics else None
            items = halves[1] if halves else items
            rows, values, choice = Chooser(scores, claim, metric, step, by, halves).read(rows)
            self._note_unscored(rows, values)

        rows, values = self._of_whole_seeds(rows, values)
        positions, seeds = pd.factorize(scores.seeds[rows])
        return Sample(
            condition,
            metric,
            step,
            values=pd.Series(np.bincount(positions, values) / np.bincount(positions), seeds),
            seeds=frozenset(scores.seeds[selected]),
            run_ids=dict(zip(scores.seeds[rows], scores.run_ids[rows], strict=True)),
            by_value=self._means_by_value(rows, values) if claim.mean_over else None,
            runs=self._by_seed_and_value(rows, values) if claim.average else pd.DataFrame(),
            items=items.sample(scores.run_ids[rows], positions) if items else None,
            holds_items_fixed=bool(scores.items(metric) and not items),
            choice=choice,
        )

    def _select(self, condition: Selector) -> Rows:
        """Find a condition's runs, in an order of seeds that says nothing about their scores."""
        claim, scores, chosen = self._claim, self.scores, {**self._setting, **condition}
        rows = scores.rows_at(chosen)
        if not len(rows) and self._results.is_complete:
            where = ", ".join(f"{name} {value}" for name, value in chosen.items())
            raise NotTestableError(f"there are no runs at {where}")
        if claim.best_over:  # a model that lacks the axis stands at each of its values
            cells = scores.split(rows, claim.mean_over).values()
            firsts = [cell[np.unique(scores.run_ids[cell], return_index=True)[1]] for cell in cells]
            rows = np.sort(np.concatenate(firsts))
        if self._seeds:
            rows = rows[scores.seeds[rows] < self._seeds]
            self.is_short |= len(rows) < self._seeds * (scores.seeds[rows] == 0).sum()
        for name, least in claim.at_least.items():
            if len(too_few := [found for found in scores.read(rows, name) if found < least]):
                raise NotTestableError(
                    f"it needs {name} of {least:,g} or more, and this is {min(too_few):,g}"
                )
        self.run_ids.update(scores.run_ids[rows])
        self.failed.update(scores.run_ids[rows[scores.status[rows] == "failed"]])
        # Rows without seeds are numbered as they stood, which may be by their scores.
        seeds = scores.seeds[rows]
        order = seeds if self._header.has_seeds else [_scrambled(seed) for seed in seeds]
        return rows[np.argsort(order, kind="stable")]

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

    def _read(self, rows: Rows, metric: str, step: Any, by: Criterion | None) -> Floats:
        """Give each run's value. Until the best step is chosen, the last stands in for it."""
        values = self.scores.read(rows, metric, "last" if step == "best" else step, by)
        if (self.scores.status[rows] == "ok").any() and np.isnan(values).all():
            raise self.scores.absence(metric, step)
        return values

    def _items(self, metric: str, step: Any, rows: Rows, values: Floats) -> ItemScores | None:
        """Return the items whose luck counts. A run has them from its end alone."""
        items, run_ids = self.scores.items(metric), self.scores.run_ids[rows]
        if not (items and step in (None, "last") and items.covers(run_ids)):
            return None
        if self._claim.over_items is False or self._claim.across or self._claim.average:
            return None
        if len(rows) and self._claim.kind != "mcnemar":
            reported, of_items = values.mean(), items.means_of(run_ids).mean()
            if abs(reported - of_items) > TOLERATED_MISMATCH * max(abs(of_items), items.spread):
                raise NotTestableError(
                    f"the runs report {metric} as {reported:.3g}, and their items average "
                    f"{of_items:.3g}: log both on one scale, or set over_items = false"
                )
        return items

    def _note_unscored(self, rows: Rows, values: Floats) -> None:
        ids, status = self.scores.run_ids[rows], self.scores.status[rows]
        self.diverged.update(ids[(status == "diverged") & np.isnan(values)])
        self.lacking.update(ids[(status == "ok") & np.isnan(values)])

    def _of_whole_seeds(self, rows: Rows, values: Floats) -> tuple[Rows, Floats]:
        """Apply `diverged_as`, and keep the seeds that then have a value at all of `mean_over`."""
        claim, scores = self._claim, self.scores
        if claim.diverged_as is not None:
            is_unscored = np.isnan(values) & (scores.status[rows] != "failed")
            values = np.where(is_unscored, claim.diverged_as, values)
        runs_per_seed = math.prod(len(self.planned_values(name)) for name in claim.mean_over)
        positions = pd.factorize(scores.seeds[rows])[0]
        if self._header.source:  # whose seed may have no row for one of the values
            is_partial = np.bincount(positions)[positions] < runs_per_seed
            self.lacking.update(scores.run_ids[rows[is_partial]])
        is_whole = np.bincount(positions, ~np.isnan(values))[positions] == runs_per_seed
        return rows[is_whole], values[is_whole]

    def _by_seed_and_value(self, rows: Rows, values: Floats) -> pd.DataFrame:
        by_row, seeds = pd.Series(values, rows), self.scores.seeds
        cells = self.scores.split(rows, self._claim.mean_over).items() if len(rows) else ()
        columns = {
            point if point[1:] else point[0]: by_row[own].set_axis(seeds[own])
            for point, own in cells
        }
        return pd.DataFrame(columns)

    def _means_by_value(self, rows: Rows, values: Floats) -> "pd.Series[float]":
        by_row = pd.Series(values, rows)
        cells = self.scores.split(rows, self._claim.mean_over).items()
        return pd.Series({repr(point): by_row[own].mean() for point, own in cells})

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
