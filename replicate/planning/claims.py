"""The [[claims]] of a study file. docs/claims.md describes each kind."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, field_validator, model_validator

from trainables.contract import names_test_data
from trainables.curve_scores import is_average, spelt_step
from trainables.errors import unknown_name
from trainables.values import flattened

# Parameter values, and perhaps a `metric` and a curve's `step`. A list means each of its values.
Selector = dict[str, Any]
NOT_PARAMETERS = ("metric", "step")

# The keys that a kind needs, and those that it may have, beside those of every claim.
KEYS = {
    "beats": ({"a", "b"}, {"margin"}),
    "usually_beats": ({"a", "b"}, {"margin"}),
    "no_worse": ({"a", "b", "margin"}, set()),
    "about": ({"margin"}, {"a", "b", "value"}),
    "varies_less": ({"a", "b"}, set()),
    "gains_more": ({"a", "b", "here", "there"}, set()),
    "peaks": ({"over", "at"}, {"window"}),
    "mcnemar": ({"a", "b"}, set()),
    "correlates": ({"a", "b"}, {"margin"}),
}
OF_MEANS = ("beats", "no_worse", "about", "gains_more", "peaks")  # which take across and average
COMMON = {"claim", "kind", "metric", "published", "where", "mean_over", "diverged_as", "better"}
COMMON |= {"paired", "over_items", "at_least", "best_over", "chosen_by", "across", "average"}


class ChosenBy(BaseModel):
    """The validation metric by which a claim chooses a step, or a value of `best_over`."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    metric: str
    better: Literal["higher", "lower"]

    @property
    def sign(self) -> int:
        return 1 if self.better == "higher" else -1


class Claim(BaseModel):
    """A statement about a study's results, in a form that can be tested."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    claim: str = Field(min_length=1)
    kind: str
    metric: str
    published: str | None = None  # marks a paper's claim, which only fitting data can judge
    better: Literal["higher", "lower"] = "higher"
    where: Selector = {}
    mean_over: list[str] = []
    best_over: list[str] = []  # each side takes its best value on these axes
    across: str | None = None  # an axis whose values are a sample, and the unit of the claim
    average: Literal["iqm"] | None = None  # over `mean_over` and the seeds, in place of the mean
    chosen_by: ChosenBy | None = None
    diverged_as: FiniteFloat | None = None
    paired: bool | None = None  # None pairs the runs that share a seed
    over_items: bool | None = None  # None counts the luck of the test items where runs have them
    at_least: dict[str, FiniteFloat] = {}  # of these metrics, or the runs cannot test it

    a: Selector | None = None
    b: Selector | None = None
    here: Selector | None = None
    there: Selector | None = None
    value: FiniteFloat | None = None
    margin: FiniteFloat | None = Field(default=None, gt=0)
    over: str | None = None
    at: FiniteFloat | None = None
    window: list[FiniteFloat] | None = Field(default=None, min_length=2, max_length=2)

    @model_validator(mode="before")
    @classmethod
    def _take_names_to_correlate(cls, given: Any) -> Any:
        """`a = "alpha"` is short for `a = { metric = "alpha" }`, which may name a parameter."""
        if not (isinstance(given, dict) and given.get("kind") == "correlates"):
            return given
        sides = {key: {"metric": given[key]} for key in "ab" if isinstance(given.get(key), str)}
        second = (given | sides).get("b")
        named = second.get("metric") if isinstance(second, dict) else None
        return {"metric": named if isinstance(named, str) else ""} | given | sides

    @field_validator("where", "a", "b", "here", "there")
    @classmethod
    def _join_nested_keys(cls, selector: Selector | None) -> Selector | None:
        if selector and "step" in selector:
            steps = list(map(spelt_step, listed(selector["step"])))
            selector = selector | {
                "step": steps if isinstance(selector["step"], list) else steps[0]
            }
        return selector and flattened(selector)

    @property
    def selectors(self) -> dict[str, Selector]:
        keys = ("where", "a", "b", "here", "there")
        return {key: selector for key in keys if (selector := getattr(self, key)) is not None}

    @property
    def metrics(self) -> list[str]:
        others = [selector.get("metric", []) for selector in self.selectors.values()]
        return [self.metric, *(str(name) for names in others for name in listed(names))]

    @property
    def needed_metrics(self) -> list[str]:
        """Those that it tests, and those that it only consults."""
        return [*self.metrics, *self.at_least, *([self.chosen_by.metric] if self.chosen_by else [])]

    @property
    def sign(self) -> int:
        return 1 if self.better == "higher" else -1

    @property
    def pooled(self) -> list[str]:
        """The axes whose values give each seed one score between them."""
        return [*self.mean_over, *self.best_over]

    @property
    def axis(self) -> str | None:
        """The axis of data sets or settings, if the claim speaks of them in general."""
        return self.across or (
            self.mean_over[0] if self.average and not self.mean_over[1:] else None
        )

    @property
    def correlated(self) -> list[str]:
        sides = [self.a or {}, self.b or {}] if self.kind == "correlates" else []
        return [side.get("metric", self.metric) for side in sides]

    @property
    def steps(self) -> list[Any]:
        return [step for one in self.selectors.values() for step in listed(one.get("step", []))]

    @property
    def compared(self) -> list[str]:
        """The parameters in which the claim's sides differ."""
        sides = [selector or {} for selector in (self.a, self.b, self.here, self.there)]
        return [*filter(None, [self.over]), *(name for side in sides for name in side)]

    @property
    def named(self) -> set[str]:
        """The parameters that the claim speaks of. It is judged for each value of any other."""
        in_selectors = {name for selector in self.selectors.values() for name in selector}
        return in_selectors | {*self.pooled, *self.correlated, self.over or "", self.across or ""}

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind not in KEYS:
            raise ValueError(str(unknown_name("kind", self.kind, KEYS)))
        needed, optional = KEYS[self.kind]
        given = {key for key, value in self if value is not None} - COMMON
        if missing := needed - given:
            raise ValueError(f"a claim of kind {self.kind} needs {' and '.join(sorted(missing))}.")
        if extra := given - needed - optional:
            raise ValueError(f"a claim of kind {self.kind} takes no {min(extra)}.")
        if self.kind == "about" and (self.b is None) == (self.value is None):
            raise ValueError("a claim of kind about needs either value or b.")
        if self.window and not self.window[0] <= (self.at or 0) <= self.window[1]:
            raise ValueError(f"at lies outside the window {self.window}.")
        if self.kind == "mcnemar" and (
            self.pooled or self.diverged_as is not None or self.steps or self.paired is False
        ):
            raise ValueError(
                "kind mcnemar takes no mean_over, best_over, diverged_as, step or paired."
            )
        if self.over_items and self.kind == "varies_less":
            raise ValueError("a claim of kind varies_less takes no over_items.")
        self._check_axes()
        self._check_selectors()
        if self.over_items and set(self.steps) - {"last"}:
            raise ValueError("over_items takes no step, as a run has its items from its end alone.")
        self._check_choices()
        return self

    def _check_axes(self) -> None:
        if (self.across or self.average) and self.kind not in OF_MEANS:
            raise ValueError(f"across and average are for the kinds {', '.join(OF_MEANS)}.")
        if self.average and (self.across or not self.mean_over):
            raise ValueError("average needs the axis of tasks in mean_over, and takes no across.")
        if (self.across or self.average) and self.over_items:
            raise ValueError("across and average take no over_items.")
        selected = {name for selector in self.selectors.values() for name in selector}
        if self.across in {*selected, *self.pooled, *NOT_PARAMETERS, "seed", self.over or ""}:
            raise ValueError(
                f"across takes a whole axis that the claim names nowhere else, not {self.across}."
            )
        if self.kind != "correlates":
            return
        sides = [self.a or {}, self.b or {}]
        if not all(isinstance(name, str) and name for name in self.correlated) or any(
            side.keys() - {*NOT_PARAMETERS} for side in sides
        ):
            raise ValueError('a and b each name one metric or parameter, as a = "true_alpha".')
        if (self.margin or 0) >= 1 or self.pooled or self.diverged_as is not None:
            raise ValueError(
                "correlates takes a margin below 1, and no mean_over, best_over or diverged_as."
            )

    def _check_choices(self) -> None:
        if both := set(self.best_over) & {*self.mean_over, *self.where, self.over}:
            raise ValueError(f"{min(both)} is in best_over, and in mean_over, where or over too.")
        if named := set(self.best_over) & set(NOT_PARAMETERS):
            raise ValueError(
                f'best_over takes axes, not {min(named)}. For the best step, select step = "best".'
            )
        if self.chosen_by and not (self.best_over or {"best", "chosen"} & set(self.steps)):
            raise ValueError('chosen_by has nothing to choose. Add where = { step = "chosen" }.')
        if self.chosen_by and names_test_data(self.chosen_by.metric):
            raise ValueError(f"chosen_by takes a validation metric, not {self.chosen_by.metric}.")

    def _check_selectors(self) -> None:
        for selector in self.selectors.values():
            if empty := [name for name, values in selector.items() if values == []]:
                raise ValueError(f"the list for {empty[0]} is empty.")
        for step in self.steps:
            if not (
                type(step) in (int, float) or step in ("best", "last", "chosen") or is_average(step)
            ):
                raise ValueError(
                    'step takes numbers, "best", "last", "chosen", "mean" or { last = N }; '
                    f"got {step!r}."
                )
        a, b = self.a or {}, self.b
        if b is not None and a.keys() == b.keys():
            shared = (any(value in listed(b[name]) for value in listed(a[name])) for name in a)
            if all(shared):
                raise ValueError("a and b select the same runs, in whole or in part.")
        selected = {name for selector in self.selectors.values() for name in selector}
        if both := set(self.mean_over) & {*selected, *NOT_PARAMETERS, self.over}:
            raise ValueError(
                f"mean_over takes whole axes that the claim selects no value of, not {min(both)}."
            )
        for first, second in (("a", "b"), ("here", "there")):
            if second in self.selectors:
                one, other = self.selectors.get(first, {}), self.selectors[second]
                elsewhere = {*NOT_PARAMETERS, *self.where, *self.best_over}
                if lone := (one.keys() ^ other.keys()) - elsewhere:
                    raise ValueError(f"name {min(lone)} in both {first} and {second}, or in where.")


def listed(values: Any) -> list[Any]:
    return values if isinstance(values, list) else [values]
