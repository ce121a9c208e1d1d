"""The points of a space, which rounding makes finitely many, and their place in the unit cube."""

import json
import math
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replicate.planning.search_space import Dimension, Space

# Readable in a table. Also, a last bit that differs between machines then changes no run's id.
DIGITS = 3

Point = dict[str, Any]
Floats = NDArray[np.float64]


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


class UnitCube:
    """Maps points to rows of coordinates and back. Each choice or integer has a cell of its own."""

    def __init__(self, space: Space) -> None:
        self._names = list(space)
        self._choices = [_in_order(one.choice) if one.choice else None for one in space.values()]
        self.is_unordered = np.array([bool(one and not _are_numbers(one)) for one in self._choices])
        self._is_log = np.array([one.is_log for one in space.values()])
        self._is_whole = np.array([one.is_whole or bool(one.choice) for one in space.values()])
        self._lows, self._highs = np.array(list(map(_ends, space.values())), float).T
        self._start = self._scaled(self._lows - self._is_whole / 2)
        self._length = self._scaled(self._highs + self._is_whole / 2) - self._start

    def rows(self, points: Sequence[Mapping[str, Any]]) -> Floats:
        numbers = [
            [
                choices.index(point[name]) if choices else point[name]
                for name, choices in zip(self._names, self._choices, strict=True)
            ]
            for point in points
        ]
        return self._coordinates(np.array(numbers, float).reshape(-1, len(self._names)))

    def points(self, rows: Floats) -> list[dict[str, Any]]:
        columns = zip(self._numbers(rows).T.tolist(), self._choices, self._is_whole, strict=True)
        values = [
            [choices[int(one)] if choices else int(one) if is_whole else one for one in column]
            for column, choices, is_whole in columns
        ]
        return [dict(zip(self._names, row, strict=True)) for row in zip(*values, strict=True)]

    def snapped(self, rows: Floats) -> Floats:
        """Move rows into the cube, and onto values that their dimensions can take."""
        return self._coordinates(self._numbers(rows))

    def _coordinates(self, numbers: Floats) -> Floats:
        return (self._scaled(numbers) - self._start) / self._length

    def _numbers(self, rows: Floats) -> Floats:
        numbers = self._start + self._length * np.clip(rows, 0, 1)
        numbers = np.exp(numbers, out=numbers, where=self._is_log)
        return np.clip(np.where(self._is_whole, numbers.round(), numbers), self._lows, self._highs)

    def _scaled(self, numbers: Floats) -> Floats:
        return np.log(numbers, out=numbers.copy(), where=self._is_log)


def _are_numbers(choices: Sequence[Any]) -> bool:
    return all(type(choice) in (int, float) for choice in choices)


def _in_order(choices: Sequence[Any]) -> list[Any]:
    return sorted(choices) if _are_numbers(choices) else list(choices)


def _ends(dimension: Dimension) -> list[Any]:
    return [0, len(dimension.choice) - 1] if dimension.choice else dimension.extremes
