"""Draws a study's [sample] of settings, and keeps those that fit its known values."""

import json
import math
import random
import statistics
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from replicate.planning.plan import Condition, Plan
from replicate.planning.sampling import AXIS, FEWEST_KEPT, Fit, Sampling, fit_seeds
from replicate.reuse.ledger import Ledger
from replicate.search.points import Point, UnitCube, rounded
from trainables.contract import Run
from trainables.errors import InputError, unknown_name

BLOCK = 16


@dataclass
class Setting:
    """One drawn point, and what it has given for each fit so far."""

    number: int
    values: Point
    found: list[float | None] = field(default_factory=list)  # None where a run diverged
    fits: bool = True  # so far


def draw(sampling: Sampling) -> list[Point]:
    """Draw Latin hypercubes in turn, so that a larger sample begins with the same points.

    Each parameter follows van der Corput's sequence, shuffled within a block. The first points of
    Sobol's sequence would tie some parameters to each other.
    """
    rows = np.empty((sampling.settings, len(sampling.space)))
    for block, first in enumerate(range(0, len(rows), BLOCK)):
        digits = f"{block + 1:b}"
        offset = int(digits[::-1], 2) / 2 ** len(digits)
        for column, name in enumerate(sampling.space):
            rng = random.Random(f"{name} {block}")  # whose `random` is the same in every Python
            cells = np.argsort([rng.random() for _ in range(BLOCK)])[: len(rows) - first]
            rows[first : first + BLOCK, column] = (cells + offset) / BLOCK
    return [rounded(point, sampling.space) for point in UnitCube(sampling.space).points(rows)]


class Screening:
    """The fits, as far as the ledger's records take them. Each sees only the settings left."""

    def __init__(self, plan: Plan, sampling: Sampling, ledger: Ledger) -> None:
        self.sampling, self._plan, self._ledger = sampling, plan, ledger
        self.settings = [Setting(*point) for point in enumerate(draw(sampling))]
        self.runs: dict[str, tuple[Run[Any], Condition]] = {}
        self._fits_done = 0

    @property
    def is_over(self) -> bool:
        return self._fits_done == len(self.sampling.fit)

    @property
    def kept(self) -> list[Setting]:
        return [setting for setting in self.settings if setting.fits]

    @property
    def has_too_few(self) -> bool:
        return self.is_over and len(self.kept) < (FEWEST_KEPT if self._plan.study.claims else 1)

    def replay(self) -> None:
        """Go on until all fits are done, or one needs a run."""
        for fit in self.sampling.fit[self._fits_done :]:
            settings = self.kept
            runs = [self._runs_for(fit, setting) for setting in settings]
            self._ledger.track(everything := [run for some in runs for run in some])
            if not all(map(self._ledger.is_stored, everything)):
                return
            for setting, some in zip(settings, runs, strict=True):
                setting.found.append(found := self._mean(fit, some))
                setting.fits = fit.accepts(found)
            self._fits_done += 1

    def kept_conditions(self) -> list[Condition]:
        kept = [] if self.has_too_few else self.kept
        return [self._with(one, setting, {}) for setting in kept for one in self._plan.conditions]

    def _runs_for(self, fit: Fit, setting: Setting) -> list[Run[Any]]:
        where, distinct = fit.where, {}
        for one in self._plan.conditions:
            if where.get("variant", one.variant) == one.variant and all(
                where.get(name, label) == label for name, label in one.labels.items()
            ):
                condition = replace(self._with(one, setting, where), wants_curve=False)
                distinct[condition.source, repr(condition.values)] = condition
        if not (conditions := list(distinct.values())):
            raise InputError(f"the fit of {fit} matches no condition of the study.")
        runs = self._plan.make_runs(conditions, fit_seeds(setting.number, fit.seeds))
        pairs = zip(runs, conditions * fit.seeds, strict=True)
        self.runs |= {run.id: (run, condition) for run, condition in pairs}
        return runs

    def _mean(self, fit: Fit, runs: list[Run[Any]]) -> float | None:
        values = []
        for record in (self._ledger.records[run.id] for run in runs):
            metrics = json.loads(record.metrics)
            if record.status == "ok" and not isinstance(metrics.get(fit.metric), int | float):
                raise InputError(record.error or unknown_name("metric to fit", fit.metric, metrics))
            values.append(metrics.get(fit.metric, math.nan))
        return statistics.fmean(values) if all(map(math.isfinite, values)) else None

    def _with(self, condition: Condition, setting: Setting, changes: Point) -> Condition:
        changed = condition.changed(self._plan.sources[condition.source], setting.values | changes)
        return replace(
            changed, labels={AXIS: setting.number, **condition.labels}, setting=setting.number
        )
