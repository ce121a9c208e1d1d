"""Checks parameter values against a model, and gives each value one spelling."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import Field, TypeAdapter, ValidationError

from replicate.options import CommandLineText
from replicate.planning.claims import listed
from trainables.contract import RESERVED, Model, Value
from trainables.errors import InputError, unknown_name

LARGEST_INTEGER = 2**63 - 1  # in a Parquet column


class ParameterRules:
    """What a model accepts for each of its parameters."""

    def __init__(self, model: Model[Any, Any]) -> None:
        self._model = model
        self.listed = model.list_parameters()
        self._adapters: dict[tuple[str, Any], TypeAdapter[Value]] = {}

    def canonical(self, name: str, value: Any) -> Value:
        """Check a value, and spell it one way: `0.5` and `"0.5"` are one value."""
        if name not in self.listed:
            raise unknown_name(f"{self._model.name} parameter", name, self.listed)
        if name in RESERVED:
            raise InputError(f"a parameter cannot be called {name}: the results have that column.")
        if isinstance(value, list):
            raise InputError(f"{name} takes one value here; got {value}. Lists go under [grid].")
        kind = self.listed[name].kind
        if kind is None:
            value = _as_written(name, value)
            kind = type(value)
        elif get_origin(kind) is Literal and isinstance(value, CommandLineText):
            value = next((choice for choice in get_args(kind) if str(choice) == value), value)
        if isinstance(value, bool) and kind is not bool:
            raise InputError(f"{name} is not a switch; got {str(value).lower()}.")
        try:
            plain = str(value) if isinstance(value, CommandLineText) else value
            checked = self._adapter(name, kind).validate_python(plain)
        except ValidationError as error:
            rule = error.errors()[0]["msg"].removeprefix("Input ")
            raise InputError(f"{name} {rule}; got {value!r}.") from None
        if isinstance(checked, int) and abs(checked) > LARGEST_INTEGER:
            raise InputError(f"{name} is too large for a 64-bit integer; got {value!r}.")
        return checked + 0.0 if isinstance(checked, float) else checked  # -0.0 is 0.0

    def all_canonical(self, values: Mapping[str, Any]) -> dict[str, Value]:
        return {name: self.canonical(name, value) for name, value in values.items()}

    def distinct(self, name: str, values: Any) -> list[Value]:
        checked = [self.canonical(name, value) for value in listed(values)]
        if len({(isinstance(value, str), isinstance(value, bool)) for value in checked}) > 1:
            raise InputError(f"{name} mixes numbers, switches or text: {values}.")
        return list(dict.fromkeys(checked))

    def check_complete(self, values: Mapping[str, Value]) -> None:
        for name, parameter in self.listed.items():
            if parameter.is_required and name not in values:
                raise InputError(f"{self._model.name} needs {name}: put it in [fixed] or [grid].")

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
    if isinstance(value, CommandLineText):
        for parse in ({"true": True, "false": False}.__getitem__, int, float):
            with suppress(KeyError, ValueError):
                return _as_written(name, parse(value.lower()))
        return str(value)
    if not isinstance(value, Value):
        raise InputError(f"{name} takes a number, a switch or text; got {value!r}.")
    return value
