"""Checks parameter values against a model, and gives each value one spelling."""

import math
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import Field, TypeAdapter, ValidationError

from replicate.options import CommandLineText, split_values
from replicate.planning.claims import listed
from replicate.planning.study import SOURCE_KEYS, names_function
from trainables.contract import RESERVED, Model, Parameter
from trainables.errors import InputError, unknown_name
from trainables.values import Scalar, Value

LARGEST_INTEGER = 2**63 - 1  # in a Parquet column


class ParameterRules:
    """What a model accepts for each of its parameters. Of several, what any of them might."""

    def __init__(self, *models: Model[Any, Any]) -> None:
        self.name = " or ".join(dict.fromkeys(model.name for model in models))
        self.listed, *others = (model.list_parameters() for model in models)
        if any(other != self.listed for other in others):
            merged: dict[str, Parameter] = {}
            for name, one in chain(self.listed.items(), *(other.items() for other in others)):
                merged[name] = one if merged.get(name, one) == one else Parameter(None)
            self.listed = merged
        self._adapters: dict[tuple[str, Any], TypeAdapter[Value]] = {}

    def canonical(self, name: str, value: Any) -> Value:
        """Check a value, and spell it one way: `0.5` and `"0.5"` are one value."""
        if name in SOURCE_KEYS and isinstance(value, str):
            return str(value)
        if name not in self.listed:
            raise unknown_name(f"{self.name} parameter", name, self.listed)
        if self.listed[name].takes_hook and names_function(value):
            return str(value)
        if name in RESERVED:
            raise InputError(f"a parameter cannot be called {name}: the results have that column.")
        kind = self.listed[name].kind
        if value in (None, "None") and (kind is None or self.listed[name].takes_none):
            return None
        if kind in (None, list):
            value = _as_written(name, value)
            if isinstance(value, tuple):
                return value
            if kind is list:
                raise InputError(
                    f"{name} takes a list; got {value!r}. On an axis the outer list sweeps, so one "
                    "list is written [[64, 32]]."
                )
            kind = type(value)
        elif isinstance(value, list | tuple):
            raise InputError(f"{name} takes one value here; got {value}. Lists go under [grid].")
        elif get_origin(kind) is Literal and isinstance(value, CommandLineText):
            value = next((choice for choice in get_args(kind) if str(choice) == value), value)
        if isinstance(value, bool) and kind is not bool:
            raise InputError(f"{name} is not a switch; got {str(value).lower()}.")
        try:
            plain = str(value) if isinstance(value, CommandLineText) else value
            checked = self._adapter(name, kind).validate_python(plain)
        except ValidationError as error:
            rule = error.errors()[0]["msg"].removeprefix("Input ")
            rule += ', or "FILE.py:FUNCTION"' if self.listed[name].takes_hook else ""
            raise InputError(f"{name} {rule}; got {value!r}.") from None
        if isinstance(checked, int) and abs(checked) > LARGEST_INTEGER:
            raise InputError(f"{name} is too large for a 64-bit integer; got {value!r}.")
        return checked + 0.0 if isinstance(checked, float) else checked  # -0.0 is 0.0

    def all_canonical(self, values: Mapping[str, Any]) -> dict[str, Value]:
        return {name: self.canonical(name, value) for name, value in values.items()}

    def distinct(self, name: str, values: Any) -> list[Value]:
        checked = [self.canonical(name, value) for value in listed(values)]
        kinds = {float if type(value) is int else type(value) for value in checked}
        if len(kinds - {type(None)}) > 1:
            raise InputError(f"{name} mixes numbers, switches, lists or text: {values}.")
        return list(dict.fromkeys(checked))

    def check_complete(self, values: Mapping[str, Value]) -> None:
        for name, parameter in self.listed.items():
            if parameter.is_required and name not in values:
                raise InputError(f"{self.name} needs {name}: put it in [fixed] or [grid].")

    def _adapter(self, name: str, kind: Any) -> TypeAdapter[Value]:
        if (name, kind) not in self._adapters:
            rules = dict(self.listed[name].constraints)
            if kind is float:
                rules["allow_inf_nan"] = False
            constrained: Any = Annotated[kind, Field(**rules)]
            self._adapters[name, kind] = TypeAdapter(constrained)
        return self._adapters[name, kind]


def _as_written(name: str, value: Any) -> Value:
    """Read a value for a parameter of no stated type: 1 is an integer, and 1.0 a float."""
    if value in (None, "None"):
        return None
    if isinstance(value, CommandLineText) and value.startswith("[") and value.endswith("]"):
        value = split_values(value[1:-1]) if value[1:-1].strip() else []
    if isinstance(value, list | tuple):
        return tuple(_as_written(name, item) for item in value)
    if isinstance(value, CommandLineText):
        for parse in ({"true": True, "false": False}.__getitem__, int, float):
            with suppress(KeyError, ValueError):
                return _as_written(name, parse(value.lower()))
        return str(value)
    if not isinstance(value, Scalar):
        raise InputError(f"{name} takes a number, a switch, text, a list or None; got {value!r}.")
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{name} should be a finite number; got {value!r}.")
    return value
