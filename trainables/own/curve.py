"""Gathers what a user's run reports, whether it yields, calls `replicate.log` or prints."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from numbers import Real
from os import PathLike, fspath
from typing import Any

from trainables.contract import Context, Result, Run, as_columns, check_metric_names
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


class Items:
    """Gathers the columns of one run, by the items' ids."""

    def __init__(self) -> None:
        self._columns: dict[str, dict[str, float]] = defaultdict(dict)

    def add(self, columns: Mapping[str, list[Any]]) -> None:
        for name, scores in columns.items():
            if name != "item" and scores:
                self._columns[name].update(zip(columns["item"], scores, strict=True))

    def means(self) -> dict[str, float]:
        return {name: sum(one.values()) / len(one) for name, one in self._columns.items()}

    def table(self) -> dict[str, list[Any]] | None:
        ids = list(dict.fromkeys(item for column in self._columns.values() for item in column))
        scores = {name: list(map(column.get, ids)) for name, column in self._columns.items()}
        return {"item": ids, **scores} if ids else None


def checked_items(given: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the ids as text and the scores as floats, from lists, arrays or tensors."""
    if "item" not in given or len(given) < 2:
        raise TypeError("log_items takes ids and results: log_items(item=[...], accuracy=[...])")
    columns = {name: _cells(name, values) for name, values in given.items()}
    ids = columns["item"] = list(map(str, columns["item"]))
    if len(set(ids)) < len(ids):
        twice = Counter(ids).most_common(1)[0][0]
        raise ValueError(f"log_items got the item {twice} more than once, and ids must differ")
    for name in columns.keys() - {"item"}:
        if len(columns[name]) != len(ids):
            raise ValueError(f"log_items got {len(ids)} items, and {len(columns[name])} of {name}")
        if others := [cell for cell in columns[name] if not isinstance(cell, Real)]:
            raise TypeError(f"log_items takes one number per item as {name}; got {others[0]!r:.80}")
        columns[name] = list(map(float, columns[name]))
    return columns


def _cells(name: str, values: Any) -> list[Any]:
    plain = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(plain, str) or not isinstance(plain, Iterable):
        raise TypeError(f"log_items takes a list or an array as {name}; got {values!r:.80}")
    return [cell.tolist() if hasattr(cell, "tolist") else cell for cell in plain]
