"""What a user's function takes and returns, in a form that a study's folder can keep."""

import ast
import inspect
import json
import keyword
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from trainables.contract import arguments_of
from trainables.errors import InputError

KINDS = {"bool": bool, "int": int, "float": float, "str": str}
LIST = "list"  # a further kind
PASSED = ("theta", "state", "lambda_", "rng")  # to hooks by name, after two arguments by position
BOUNDS = ("gt", "ge", "lt", "le")


@dataclass(frozen=True)
class Argument:
    """One parameter of a user's function."""

    kind: str | None = None  # one of KINDS
    is_required: bool = False
    default: bool | int | float | str | None = None  # None also for any other kind of value
    choices: list[Any] | None = None
    bounds: dict[str, float | None] | None = None
    takes_none: bool = False
    other_default: str | None = None  # None or a list, as JSON


@dataclass(frozen=True)
class Signature:
    """A user's function, as far as planning needs it."""

    arguments: dict[str, Argument]  # but for seed and data
    takes_any: bool
    data: Literal["none", "optional", "required"]
    metrics: list[str] | None  # known if the function returns or yields only dict literals


def public_name(argument: str) -> str:
    """`lambda_` in Python is `lambda` in a study."""
    return (
        argument[:-1] if argument.endswith("_") and keyword.iskeyword(argument[:-1]) else argument
    )


def read_signature(function: Callable[..., Any], name: str) -> Signature:
    found = dict(arguments_of(function))
    named = {
        key: item
        for key, item in found.items()
        if item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY)
    }
    if named.pop("seed", None) is None:
        raise InputError(f"{name} must take an argument named seed: train(seed, **parameters).")
    data = named.pop("data", None)
    scope = getattr(function, "__globals__", {})
    return Signature(
        {key: _argument(item, scope) for key, item in named.items()},
        any(item.kind == item.VAR_KEYWORD for item in found.values()),
        "none" if data is None else "required" if data.default is data.empty else "optional",
        _literal_metrics(function),
    )


def read_own_arguments(hook: Callable[..., Any]) -> dict[str, Argument]:
    """List what a gate, a selection rule or a noise function takes beyond what its model passes."""
    scope = getattr(hook, "__globals__", {})
    return {
        key: _argument(item, scope)
        for key, item in list(arguments_of(hook).items())[2:]
        if item.kind in (item.POSITIONAL_OR_KEYWORD, item.KEYWORD_ONLY) and key not in PASSED
    }


def _argument(parameter: inspect.Parameter, scope: dict[str, Any]) -> Argument:
    annotation, bounds = parameter.annotation, {}
    if isinstance(annotation, str):  # from __future__ import annotations
        try:
            annotation = eval(annotation, scope)
        except NameError:  # imported for type checkers only
            annotation = None
    is_optional = NoneType in get_args(annotation) or parameter.default is None
    options = [option for option in get_args(annotation) if option is not NoneType]
    if get_origin(annotation) in (Union, UnionType) and len(options) == 1:  # float | None
        annotation = options[0]
    if get_origin(annotation) is Annotated:
        annotation, *marks = get_args(annotation)
        marks += [inner for mark in marks for inner in getattr(mark, "metadata", ())]
        bounds = {key: getattr(mark, key) for mark in marks for key in BOUNDS if hasattr(mark, key)}
    default = parameter.default if type(parameter.default) in KINDS.values() else None
    # `x=0` is often a float written briefly, so only an annotation makes an integer.
    implied = None if type(default) is int else type(default)
    kind = annotation if annotation in KINDS.values() else implied
    is_list = (get_origin(annotation) or annotation) in (list, tuple, Sequence)
    return Argument(
        LIST if is_list else next((name for name, one in KINDS.items() if one is kind), None),
        parameter.default is parameter.empty,
        float(default) if kind is float and isinstance(default, int) else default,
        list(get_args(annotation)) if get_origin(annotation) is Literal else None,
        bounds,
        is_optional or (annotation is parameter.empty and kind is not str),
        _other_default(parameter.default),
    )


def _other_default(default: Any) -> str | None:
    with suppress(TypeError, ValueError):
        if default is None or type(default) in (list, tuple):
            return json.dumps(default, allow_nan=False)
    return None


def _literal_metrics(function: Callable[..., Any]) -> list[str] | None:
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__"):
        return None
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    except (OSError, SyntaxError, ValueError):
        return None
    names = []
    for value in _results(definition):
        if not isinstance(value, ast.Dict):
            return None
        for key in value.keys:
            if not (isinstance(key, ast.Constant) and isinstance(key.value, str)):
                return None
            names.append(key.value)
    return list(dict.fromkeys(names)) or None


def _results(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.YieldFrom):
            yield child
        elif isinstance(child, ast.Return | ast.Yield) and child.value:
            yield child.value
        elif not isinstance(child, ast.FunctionDef | ast.Lambda | ast.ClassDef):
            yield from _results(child)
