"""Gathers what a user's run reports, whether it yields, calls `replicate.log` or prints."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from itertools import islice
from numbers import Real
from os import PathLike, fspath
from typing import Any

from trainables.contract import Result, check_metric_names
from trainables.curve_scores import count_column
from trainables.values import flattened

REPORTS_UNTIL_DIVERGED = 3

# Takes a step with the metrics that have changed at it, and whether no more will come for it.
OnStep = Callable[[Mapping[str, float], bool], None]


class Diverged(BaseException):
    """Ends a run whose metric stays infinite. A user's `except Exception` must not catch it."""


class Curve:
    """One run's steps and test items, and the last value of each of its metrics.

    Several values at one step are averaged. `watched` are the metrics that can end the run by
    diverging, and None means all.
    """

    def __init__(
        self,
        model: str,
        parameters: Collection[str],
        watched: Collection[str] | None = (),
        on_step: OnStep | None = None,
    ) -> None:
        self._model, self._parameters, self._watched = model, parameters, watched
        self.on_step = on_step
        self._sums: dict[str, dict[float, tuple[float, int]]] = {}  # with their counts
        self._names: dict[str, str] = {}  # by their lower case
        self._not_finite: Counter[str] = Counter()  # the reports running
        self._from_earlier_attempt: set[str] = set()
        self._items = Items()
        self.final: dict[str, Any] = {}
        self.last_step: float | None = None
        self.divergence: Result | None = None

    def add_step(self, given: Any, must_advance: bool = False) -> None:
        """Take metrics for the step that they name, or else for the next one."""
        metrics = self._checked(given)
        is_final = must_advance or "step" not in metrics
        step, last = metrics.pop("step", (self.last_step or 0) + 1), self.last_step
        if must_advance and last is not None and not (step > last or self._from_earlier_attempt):
            raise ValueError(f"step must grow, and {step} follows {last}")
        self.final |= metrics
        numbers = {name: value for name, value in metrics.items() if isinstance(value, float)}
        row = {"step": step}
        for name, value in numbers.items():
            if math.isfinite(value):
                row[name] = self._add(name, step, value)
            elif name in self._sums:  # one that has never been finite is only missing
                self._count_not_finite(name, step, value)
        if numbers:
            self.last_step = step
            if self.on_step:
                self.on_step(row, is_final)

    def begin_attempt(self) -> None:
        """Let each metric's next value replace those that it has from that step on."""
        self._from_earlier_attempt = set(self._sums)

    def add_final(self, given: Any) -> None:
        self.final |= self._checked(given)
        self.final.pop("step", None)

    def add_items(self, columns: Mapping[str, list[Any]]) -> None:
        check_metric_names(self._model, columns, self._parameters)
        self._items.add(columns)

    @property
    def is_empty(self) -> bool:
        return not (self.final or self._items.means())

    def has(self, name: str, step: float) -> bool:
        return step in self._sums.get(name, ())

    def columns(self, until: float = math.inf) -> dict[str, list[Any]]:
        steps = sorted({step for sums in self._sums.values() for step in sums if step <= until})
        columns: dict[str, list[Any]] = {"step": steps} if steps else {}
        for name, sums in self._sums.items() if steps else ():
            cells = list(map(sums.get, steps))
            columns[name] = [cell and cell[0] / cell[1] for cell in cells]
            if any(count > 1 for _, count in sums.values()):
                columns[count_column(name)] = [cell and cell[1] for cell in cells]
        return columns

    def outline(self, metrics: int, points: int) -> dict[str, list[tuple[float, float]]]:
        """Give some points of the first few metrics, to draw while the run trains."""
        outline = {}
        for name, sums in islice(self._sums.items(), metrics):
            some = islice(reversed(sums.items()), 0, None, 1 + len(sums) // points)
            outline[name] = sorted((step, total / count) for step, (total, count) in some)
        return outline

    def result(self, wants_curve: bool) -> Result:
        """Final values that are not finite stay, as the study decides whether they matter."""
        curve, means = (self.columns() or None) if wants_curve else None, self._items.means()
        if self.divergence:
            return replace(self.divergence, curve=curve)
        for name, mean in means.items():
            if not math.isfinite(mean):
                return Result(
                    "diverged", curve=curve, error=f"{name} is not finite for a test item"
                )
        unreported = {name: mean for name, mean in means.items() if name not in self.final}
        return Result("ok", self.final | unreported, curve, self._items.table())

    def _add(self, name: str, step: float, value: float) -> float:
        sums = self._sums.setdefault(name, {})
        if name in self._from_earlier_attempt:
            self._from_earlier_attempt.remove(name)
            sums = self._sums[name] = {at: cell for at, cell in sums.items() if at < step}
        self._not_finite.pop(name, None)
        total, count = sums.get(step, (0.0, 0))
        sums[step] = total + value, count + 1
        return (total + value) / (count + 1)

    def _count_not_finite(self, name: str, step: float, value: float) -> None:
        self._not_finite[name] += 1
        is_watched = self._watched is None or name in self._watched
        if is_watched and self._not_finite[name] == REPORTS_UNTIL_DIVERGED:
            cause = f"{name} is {value} in {REPORTS_UNTIL_DIVERGED} reports running, at step {step}"
            self.divergence = Result("diverged", {name: value}, error=cause)
            raise Diverged

    def _checked(self, given: Any) -> dict[str, Any]:
        if not isinstance(given, Mapping) or not given:
            raise TypeError(f"{self._model} must give a dict of numbers; got {given!r:.80}")
        flat = flattened(given)
        for name in flat:
            if (known := self._names.get(str(name).lower())) != name:
                check_metric_names(self._model, [name], [*self._parameters, *filter(None, [known])])
                self._names[name.lower()] = name
        return {name: _plain(name, value) for name, value in flat.items() if value is not None}


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, str | PathLike) and name != "step":
        return str(fspath(value)).encode(errors="replace").decode()
    number = value.item() if getattr(value, "shape", None) in ((), (1,)) else value
    if not isinstance(number, Real):
        kinds = "a number" if name == "step" else "a number or text"
        hint = ". Give results per item to replicate.log_items" if hasattr(value, "shape") else ""
        shown = " ".join(repr(value).split())
        raise TypeError(f"the metric {name} must be {kinds}; got {shown:.80}{hint}")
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
