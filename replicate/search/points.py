"""The points of a space: rounded values make them finitely many, and none is tried twice."""

import json
import math
from collections import deque
from collections.abc import Collection, Mapping
from typing import Any

from replicate.planning.search_space import Dimension, Space

# Readable in a table. Also, a last bit that differs between machines then changes no run's id.
DIGITS = 3

Point = dict[str, Any]


def identity(point: Mapping[str, Any]) -> str:
    return json.dumps(point, sort_keys=True)


def rounded(point: Point, space: Space) -> Point:
    return {name: _rounded(point[name], dimension) for name, dimension in space.items()}


def nearest_untried(proposed: Point, space: Space, tried: Collection[str]) -> Point | None:
    """Round a proposal, and walk from there to the nearest point whose identity is not `tried`."""
    start = rounded(proposed, space)
    queue, seen = deque([start]), {identity(start)}
    while queue:
        if identity(point := queue.popleft()) not in tried:
            return point
        for name, dimension in space.items():
            for value in _neighbours(point[name], dimension):
                if (key := identity(neighbour := point | {name: value})) not in seen:
                    seen.add(key)
                    queue.append(neighbour)
    return None


def _neighbours(value: Any, dimension: Dimension) -> list[Any]:
    if dimension.choice:
        return dimension.choice
    step = 1 if dimension.is_whole else 10.0 ** -_decimals(value, dimension)
    return [_rounded(value + change, dimension) for change in (-step, step)]


def _rounded(value: Any, dimension: Dimension) -> Any:
    if dimension.choice:
        return value
    low, high = dimension.extremes
    if not dimension.is_whole:
        value = round(value, _decimals(max(value, low), dimension)) + 0.0  # -0.0 is 0.0
    return min(max(value, low), high)


def _decimals(value: float, dimension: Dimension) -> int:
    low, high = dimension.extremes
    resolution = min(value, high - low) if dimension.is_log else high - low
    return DIGITS - 1 - math.floor(math.log10(resolution))
