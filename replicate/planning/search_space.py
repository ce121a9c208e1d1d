"""The [search] table of a study file."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, field_validator, model_validator

from trainables.values import flattened

STRICT = ConfigDict(extra="forbid", frozen=True, strict=True)
Range = Annotated[list[FiniteFloat], Field(min_length=2, max_length=2)]
MAX_CANDIDATES = 10_000
CANDIDATE_COLUMNS = ("candidate", "candidate_state", "first_look", "candidate_score", "is_winner")


class Dimension(BaseModel):
    """The values that a search may try for one parameter."""

    model_config = STRICT

    log_uniform: Range | None = None
    uniform: Range | None = None
    integer: Annotated[list[int], Field(min_length=2, max_length=2)] | None = None
    choice: Annotated[list[Any], Field(min_length=1)] | None = None

    @property
    def extremes(self) -> list[Any]:
        """The ends of a range, or all choices."""
        return self.log_uniform or self.uniform or self.integer or self.choice or []

    @model_validator(mode="after")
    def _is_one_range(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError("give one of log_uniform, uniform, integer and choice.")
        if not self.choice and self.extremes[0] >= self.extremes[1]:
            raise ValueError(f"a range is [LOW, HIGH]; got {self.extremes}.")
        if self.log_uniform and self.log_uniform[0] <= 0:
            raise ValueError(f"a log-uniform range lies above 0; got {self.log_uniform}.")
        return self


class EarlyStopping(BaseModel):
    """A cheap first look at each candidate. One below the median so far goes no further."""

    model_config = STRICT

    seeds: int = Field(default=1, ge=1)
    fixed: dict[str, Any] = {}  # such as fewer epochs

    _join_nested_keys = field_validator("fixed")(lambda table: flattened(table))


class Search(BaseModel):
    """What a search looks for, where, and with what budget."""

    model_config = STRICT

    metric: str | Annotated[list[str], Field(min_length=1)]  # several are averaged
    goal: Literal["maximize", "minimize"]
    candidates: int = Field(ge=1, le=MAX_CANDIDATES)
    space: dict[str, Dimension] = Field(min_length=1)
    seeds: int = Field(default=3, ge=1)
    batch: int = Field(default=4, ge=1, le=MAX_CANDIDATES)  # candidates proposed at once
    sampler_seed: int = Field(default=0, ge=0)
    early_stopping: EarlyStopping | None = None
    per_condition: bool = False
    replicate: bool = True

    @field_validator("space", mode="before")
    @classmethod
    def _join_nested_keys(cls, space: Any) -> Any:
        def is_dimension(table: Mapping[str, Any]) -> bool:
            return not any(isinstance(value, dict) for value in table.values())

        return flattened(space, is_dimension) if isinstance(space, dict) else space

    @property
    def metrics(self) -> list[str]:
        return [self.metric] if isinstance(self.metric, str) else self.metric
