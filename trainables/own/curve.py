"""Gathers what a user's run reports, whether it yields, calls `replicate.log` or prints."""

import math
from collections.abc import Mapping
from numbers import Real
from os import PathLike, fspath
from typing import Any

from trainables.contract import Context, Result, Run, as_columns, check_metric_names
from trainables.own.items import Items
from trainables.values import flattened


class Diverged(BaseException):
    """A metric that was finite no longer is. A user's `except Exception` must not catch this."""


class Curve:
    """One run's steps and test items, and the last value of each of its metrics."""

    def __init__(self, model: str, run: Run[Any], context: Context) -> None:
        self._model, self._run, self._context = model, run, context
        self._rows: dict[float, dict[str, float]] = {}
        self._items = Items()
        self.final: dict[str, Any] = {}
        self.last_step: float | None = None
        self.divergence: str | None = None

    def add_step(self, given: Any, must_advance: bool = False) -> None:
        """Take metrics for the step that they name, or else for the next one."""
        metrics = self._checked(given)
        is_final = must_advance or "step" not in metrics
        step = metrics.pop("step", (self.last_step or 0) + 1)
        if must_advance and self.last_step is not None and not step > self.last_step:
            raise ValueError(f"step must grow, and {step} follows {self.last_step}")
        numbers = {name: value for name, value in metrics.items() if isinstance(value, float)}
        for name, value in numbers.items():
            before = self.final.get(name)  # one that has never been finite is only missing
            if not math.isfinite(value) and isinstance(before, float) and math.isfinite(before):
                self.divergence = f"{name} is {value} at step {step}"
                raise Diverged
        self.final |= metrics
        if numbers:
            self.last_step = step
            row = self._rows.setdefault(step, {"step": step})
            row |= {name: value for name, value in numbers.items() if math.isfinite(value)}
            self._context.report_step(self._run, row, is_final)

    def add_final(self, given: Any) -> None:
        self.final |= self._checked(given)
        self.final.pop("step", None)

    def add_items(self, columns: Mapping[str, list[Any]]) -> None:
        check_metric_names(self._model, columns, self._run.parameters)
        self._items.add(columns)

    @property
    def is_empty(self) -> bool:
        return not (self.final or self._items.means())

    def result(self) -> Result:
        rows = [self._rows[step] for step in sorted(self._rows)]
        curve = as_columns(rows) if self._run.wants_curve else None
        means = self._items.means()
        for name, mean in means.items():
            if not math.isfinite(mean):
                self.divergence = self.divergence or f"{name} is not finite for a test item"
        if self.divergence:
            return Result("diverged", curve=curve, error=self.divergence)
        unreported = {name: mean for name, mean in means.items() if name not in self.final}
        return Result("ok", self.final | unreported, curve, self._items.table())

    def _checked(self, given: Any) -> dict[str, Any]:
        if not isinstance(given, Mapping) or not given:
            raise TypeError(f"{self._model} must give a dict of numbers; got {given!r:.80}")
        flat = flattened(given)
        check_metric_names(self._model, flat, self._run.parameters)
        return {name: _plain(name, value) for name, value in flat.items() if value is not None}


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, str | PathLike) and name != "step":
        return str(fspath(value))
    number = value.item() if getattr(value, "shape", None) in ((), (1,)) else value
    if not isinstance(number, Real):
        kinds = "a number" if name == "step" else "a number or text"
        raise TypeError(f"the metric {name} must be {kinds}; got {value!r:.80}")
    real = float(number)
    return int(real) if name == "step" and real.is_integer() else real
