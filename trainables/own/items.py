"""A run's results for each test item, as `replicate.log_items` takes them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any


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
