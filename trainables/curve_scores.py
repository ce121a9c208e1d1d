"""Scores that suit a noisy curve: the mean of its last N values, and the mean of all."""

import re
from collections.abc import Sequence
from typing import Any

COUNT_SUFFIX = " (values)"


def count_column(metric: str) -> str:
    """Name the column that counts a metric's values at each step. Without it there is one."""
    return metric + COUNT_SUFFIX


def spelt_step(step: Any) -> Any:
    """Turn `{ last = 20 }` into "last 20", which can be a key."""
    if not isinstance(step, dict):
        return step
    if step.keys() != {"last"} or type(step["last"]) is not int or step["last"] < 1:
        raise ValueError(f"step takes a table such as {{ last = 20 }}; got {step}.")
    return f"last {step['last']}"


def is_average(step: Any) -> bool:
    return isinstance(step, str) and bool(re.fullmatch(r"mean|last [1-9]\d*", step))


def describe_average(step: str) -> str:
    return "the mean of the curve" if step == "mean" else f"the mean of the {step} values"


def average(step: str, values: Sequence[float], counts: Sequence[float]) -> float:
    """Average a curve as `step` says. The values at one step have no order, and count alike."""
    wanted = sum(counts) if step == "mean" else min(int(step.split()[1]), sum(counts))
    total, left = 0.0, wanted
    for value, count in zip(reversed(values), reversed(counts), strict=True):
        if left <= 0:
            break
        total, left = total + value * min(count, left), left - count
    return total / wanted
