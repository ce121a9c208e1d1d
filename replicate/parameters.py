"""Checks parameter values against a model, and gives each value one spelling."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, get_type_hints

from pydantic import Field, TypeAdapter, ValidationError

from trainables.contract import Model, Value
from trainables.errors import InputError, unknown_name


class ParameterRules:
    def __init__(self, model: Model[Any, Any]) -> None:
        self._model = model
        self._types = get_type_hints(model.parameters)
        self.fields = {
            item.metadata.get("alias", item.name): item for item in fields(model.parameters)
        }
        self._adapters: dict[str, TypeAdapter[Value]] = {}

    def canonical(self, name: str, value: Any) -> Value:
        """`0.5` and `"0.5"` are one value, and so are `1` and `1.0`."""
        if name not in self.fields:
            raise unknown_name(f"{self._model.name} parameter", name, self.fields)
        if isinstance(value, list):
            raise InputError(f"{name} takes one value here; got {value}. Lists go under [grid].")
        if isinstance(value, bool) and self._types[self.fields[name].name] is not bool:
            raise InputError(f"{name} is not a switch; got {str(value).lower()}.")
        try:
            checked = self._adapter(name).validate_python(value)
        except ValidationError as error:
            rule = error.errors()[0]["msg"].removeprefix("Input ")
            raise InputError(f"{name} {rule}; got {value!r}.") from None
        return checked + 0.0 if isinstance(checked, float) else checked  # -0.0 is 0.0

    def build(self, values: Mapping[str, Value]) -> Any:
        """The model's parameters from canonical values, with defaults for the rest."""
        return self._model.parameters(
            **{self.fields[name].name: value for name, value in values.items()}
        )

    def _adapter(self, name: str) -> TypeAdapter[Value]:
        if name not in self._adapters:
            item = self.fields[name]
            kind = self._types[item.name]
            rules = {key: rule for key, rule in item.metadata.items() if key != "alias"}
            if kind is float:
                rules["allow_inf_nan"] = False
            constrained: Any = Annotated[kind, Field(**rules)]
            self._adapters[name] = TypeAdapter(constrained)
        return self._adapters[name]
