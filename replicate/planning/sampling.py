"""The [sample] table of a study file: settings drawn at random, and the values they must fit."""

from typing import Any

from pydantic import BaseModel, Field, FiniteFloat, field_validator

from replicate.planning.search_space import STRICT, Space, flattened_space
from trainables.values import flattened

AXIS = "sample"  # the column that numbers the settings, from 0
MAX_SETTINGS = 100_000
# Each setting has a block of seeds. Claims are tested on its first half, and fits use the second.
SEEDS_PER_SETTING = 1000
MAX_SEEDS = SEEDS_PER_SETTING // 2
FEWEST_KEPT = 6


class Fit(BaseModel):
    """A known value, which a setting must give to within a margin."""

    model_config = STRICT

    metric: str
    where: dict[str, Any] = {}  # parameter values for its runs; other axes are averaged
    value: FiniteFloat
    margin: FiniteFloat = Field(gt=0)
    seeds: int = Field(default=1, ge=1, le=MAX_SEEDS)

    _join_nested_keys = field_validator("where")(lambda table: flattened(table))

    def __str__(self) -> str:
        where = ", ".join(f"{name} {value}" for name, value in self.where.items())
        return f"{self.metric} {self.value:g} ± {self.margin:g}" + (f" at {where}" if where else "")

    def accepts(self, found: float | None) -> bool:
        return found is not None and round(abs(found - self.value), 10) <= self.margin


class Sampling(BaseModel):
    """How many settings to draw, from where, and which of them to keep."""

    model_config = STRICT

    settings: int = Field(ge=1, le=MAX_SETTINGS)
    space: Space = Field(min_length=1)
    fit: list[Fit] = []

    _join_nested_keys = field_validator("space", mode="before")(lambda one: flattened_space(one))


def claim_seeds(setting: int, count: int) -> range:
    return range(setting * SEEDS_PER_SETTING, setting * SEEDS_PER_SETTING + count)


def fit_seeds(setting: int, count: int) -> range:
    first = setting * SEEDS_PER_SETTING + MAX_SEEDS
    return range(first, first + count)
