"""The [search] table of a study file."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, field_validator, model_validator

from trainables.curve_scores import is_average, spelt_step
from trainables.values import flattened

STRICT = ConfigDict(extra="forbid", frozen=True, strict=True)
Range = Annotated[list[FiniteFloat], Field(min_length=2, max_length=2)]
WholeRange = Annotated[list[int], Field(min_length=2, max_length=2)]
MAX_CANDIDATES = 10_000
MAX_REPEATS = MAX_SEEDS = 1000
CANDIDATE_COLUMNS = (
    "candidate", "candidate_state", "first_look", "stopped_at", "candidate_score", "is_winner",
)  # fmt: skip


class Dimension(BaseModel):
    """The values that a search may try for one parameter."""

    model_config = STRICT

    log_uniform: Range | None = None
    uniform: Range | None = None
    integer: WholeRange | None = None
    log_integer: WholeRange | None = None
    choice: Annotated[list[Any], Field(min_length=1)] | None = None

    @property
    def extremes(self) -> list[Any]:
        """The ends of a range, or all choices."""
        return (
            self.log_uniform
            or self.uniform
            or self.integer
            or self.log_integer
            or self.choice
            or []
        )

    @property
    def is_whole(self) -> bool:
        return bool(self.integer or self.log_integer)

    @property
    def is_log(self) -> bool:
        return bool(self.log_uniform or self.log_integer)

    def has(self, value: Any) -> bool:
        if self.choice:
            return value in self.choice
        is_number = type(value) is int or (type(value) is float and not self.is_whole)
        return is_number and bool(self.extremes[0] <= value <= self.extremes[1])

    def as_proposed(self, value: Any) -> Any:
        """Give one of its values the type that a sampler would."""
        if self.choice:
            return self.choice[self.choice.index(value)]
        return value if self.is_whole else float(value)

    @model_validator(mode="before")
    @classmethod
    def _is_a_table(cls, given: Any) -> Any:
        if not isinstance(given, dict | cls):
            raise ValueError("give a table such as { choice = [1, 2] }, or set it in a variant.")
        return given

    @model_validator(mode="after")
    def _is_one_range(self) -> Self:
        if sum(value is not None for _, value in self) != 1:
            raise ValueError("give one of log_uniform, uniform, integer, log_integer and choice.")
        if not self.choice and self.extremes[0] >= self.extremes[1]:
            raise ValueError(f"a range is [LOW, HIGH]; got {self.extremes}.")
        if self.is_log and self.extremes[0] <= 0:
            raise ValueError(f"a range on a log scale lies above 0; got {self.extremes}.")
        return self


Space = dict[str, Dimension]


class EarlyStopping(BaseModel):
    """A first look at each candidate. One below the median so far goes no further."""

    model_config = STRICT

    seeds: int = Field(default=1, ge=1)
    fixed: dict[str, Any] = {}  # such as fewer epochs
    on_steps: bool = False  # the look is a whole run, which ends as soon as it falls behind
    from_step: FiniteFloat | None = None  # the first at which it may

    _join_nested_keys = field_validator("fixed")(lambda table: flattened(table))

    @model_validator(mode="after")
    def _is_one_way(self) -> Self:
        if self.on_steps and self.fixed:
            raise ValueError("on_steps stops whole runs, and fixed makes short ones. Choose one.")
        if self.from_step is not None and not self.on_steps:
            raise ValueError("from_step needs on_steps = true.")
        return self


class Search(BaseModel):
    """What a search looks for, where, and with what budget."""

    model_config = STRICT

    metric: str | Annotated[list[str], Field(min_length=1)]  # several are averaged
    goal: Literal["maximize", "minimize"]
    candidates: int = Field(ge=1, le=MAX_CANDIDATES)
    space: Space = {}
    variants: dict[str, Space] = {}  # with these, each variant has a winner of its own
    step: str = "last"  # or "best", "mean" or "last N"
    seeds: int = Field(default=1, ge=1)
    repeats: int | None = Field(default=None, ge=1, le=MAX_REPEATS)  # see `Study.repeats`
    sampler: Literal["gp", "tpe", "random"] = "gp"
    winner: Literal["fitted", "best"] = "fitted"  # by a fit to all scores, or by its own
    start: list[dict[str, Any]] = []  # points to try first
    batch: int = Field(default=4, ge=1, le=MAX_CANDIDATES)  # candidates proposed at once
    sampler_seed: int = Field(default=0, ge=0)
    early_stopping: EarlyStopping | None = None
    per_condition: bool = False
    replicate: bool = True

    _join_nested_keys = field_validator("space", mode="before")(
        lambda space: flattened_space(space)
    )

    @field_validator("step", mode="before")
    @classmethod
    def _spell_step(cls, given: Any) -> Any:
        if (step := spelt_step(given)) not in ("last", "best") and not is_average(step):
            raise ValueError(f'step is "last", "best", "mean" or {{ last = N }}; got {given!r}.')
        return step

    @field_validator("variants", mode="before")
    @classmethod
    def _join_nested_keys_of_each(cls, variants: Any) -> Any:
        is_table = isinstance(variants, dict)
        return (
            {name: flattened_space(one) for name, one in variants.items()} if is_table else variants
        )

    @field_validator("start")
    @classmethod
    def _join_nested_keys_of_points(cls, points: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return list(map(flattened, points))

    @model_validator(mode="after")
    def _has_a_space_for_each_start(self) -> Self:
        if not self.dimensions:
            raise ValueError("give a dimension in [search.space] or in [search.variants.NAME].")
        for point in self.start:
            alone = self.model_copy(update={"start": [point]})
            variants = [*self.variants, str(point.get("variant", ""))]
            if not any(alone.start_of(name, self.space_of(name)) for name in variants):
                raise ValueError(f"the start {point} lies in no space that is searched.")
        return self

    def space_of(self, variant: str) -> Space:
        return self.space | self.variants.get(variant, {})

    def start_of(self, variant: str, space: Space) -> list[dict[str, Any]]:
        """List the starting points that lie in a variant's space, and are not for another."""
        points: list[dict[str, Any]] = []
        for given in self.start:
            point = {name: value for name, value in given.items() if name != "variant"}
            fits = all(name in space and space[name].has(value) for name, value in point.items())
            if point and fits and given.get("variant", variant) == variant:
                point = {name: space[name].as_proposed(value) for name, value in point.items()}
                points += [] if point in points else [point]
        return points

    @property
    def has_old_methods(self) -> bool:
        """Whether it samples and chooses as all searches did before format 3."""
        return (self.sampler, self.winner) == ("tpe", "best")

    @property
    def dimensions(self) -> list[tuple[str, Dimension]]:
        """Those of all variants, among which a name may recur."""
        return [item for space in (self.space, *self.variants.values()) for item in space.items()]

    @property
    def sign(self) -> int:
        return 1 if self.goal == "maximize" else -1

    @property
    def needs_curves(self) -> bool:
        return self.step != "last" or bool(self.early_stopping and self.early_stopping.on_steps)

    @property
    def metrics(self) -> list[str]:
        return [self.metric] if isinstance(self.metric, str) else self.metric


def flattened_space(space: Any) -> Any:
    def is_dimension(table: Mapping[str, Any]) -> bool:
        return not any(isinstance(value, dict) for value in table.values())

    return flattened(space, is_dimension) if isinstance(space, dict) else space
