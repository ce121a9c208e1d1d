"""The values that a parameter can have, and their forms in tables and nested dicts."""

import json
from collections.abc import Callable, Mapping
from typing import Any

Scalar = bool | int | float | str
Value = Scalar | tuple[Any, ...] | None  # a list is held as a tuple, which can be a key


def frozen(value: Any) -> Any:
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def thawed(value: Any) -> Any:
    return list(map(thawed, value)) if isinstance(value, tuple) else value


def as_cell(value: Any) -> Any:
    """Write a list as JSON text, by which every tool can filter and group a table."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | tuple) else value


def flattened(
    nested: Mapping[Any, Any], is_leaf: Callable[[Mapping[Any, Any]], bool] = lambda _: False
) -> dict[Any, Any]:
    """Turn {"optim": {"lr": 1}} into {"optim.lr": 1}."""
    flat: dict[Any, Any] = {}
    for name, value in nested.items():
        if isinstance(value, Mapping) and value and not is_leaf(value):
            flat |= {f"{name}.{key}": inner for key, inner in flattened(value, is_leaf).items()}
        else:
            flat[name] = value
    return flat


def put_nested(target: dict[str, Any], name: str, value: Any) -> None:
    """Set target["optim"]["lr"] for the name "optim.lr", without changing the dicts within."""
    head, _, rest = name.partition(".")
    if rest:
        target[head] = dict(target.get(head) or {})
        put_nested(target[head], rest, value)
    else:
        target[head] = value
