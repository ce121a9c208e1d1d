"""A source of runs: one model with one data set. A study has several if it compares them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from replicate.planning.own_model import OwnModel
from replicate.planning.registry import MODELS
from replicate.planning.study import SOURCE_KEYS, Study
from replicate.planning.values import ParameterRules
from replicate.storage.input_lists import CODE
from trainables.contract import DataInfo, Model
from trainables.own.code import Code
from trainables.own.fingerprints import SHIPPED_MODEL
from trainables.released import RELEASES
from trainables.values import Scalar, Value, frozen


class Choice(NamedTuple):
    """A source, in the words of the study file."""

    model: str
    command: str | None
    hook: str | None  # a user's function for a shipped model
    data: str | None
    variant: str  # the one that names the command, if any does

    @property
    def lineage(self) -> str:
        """What stays the same when the user edits this model, or its command."""
        return f"{self.model}+{self.hook}" if self.hook else self.model or f"${self.variant}"

    def within(self, study: Study) -> Study:
        """Return the study as if this were its model."""
        return study.model_copy(update={"model": self.model, "command": self.command})


@dataclass(frozen=True)
class IdScheme:
    """What a run's id takes from its model."""

    version: int
    # Parameters that the first runs under this version lacked. At these values they are left out.
    implied: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.implied.update({name: frozen(value) for name, value in self.implied.items()})

    def identifying(self, values: Mapping[str, Value]) -> Mapping[str, Value]:
        if not self.implied:
            return values
        return {key: value for key, value in values.items() if self.implied.get(key, ...) != value}


@dataclass(frozen=True)
class Source:
    """A choice with its model and data found."""

    choice: Choice
    model: Model[Any, Any]
    data: DataInfo
    own_model: OwnModel | None
    ids: IdScheme

    # The rest is needed only to compute runs, and a source read from a study's folder lacks it.
    code: Code | None = None
    data_set: Any = None
    data_file: Path | None = None

    @cached_property
    def rules(self) -> ParameterRules:
        return ParameterRules(self.model)

    @property
    def code_fingerprints(self) -> dict[str, str]:
        return code_fingerprints(self.model, self.code)

    def with_ids_of(self, ids: IdScheme, parameters: Collection[str]) -> "Source":
        """Return the source under the ids of an earlier version, which had these parameters."""
        implied = _defaults_beside(parameters, self.model) | ids.implied
        return replace(self, ids=IdScheme(ids.version, implied))


def choice_of(study: Study, variant: str, point: Mapping[str, Any]) -> Choice:
    """Find the source of a variant's runs at a point of the grid."""
    changes = study.variants.get(variant, {})
    given = {**study.fixed, **changes, **point}
    is_replaced = "model" in given or "command" in given
    model = str(given.get("model", "")) if is_replaced else study.model
    command = given.get("command") if is_replaced else study.command
    hook = given.get(MODELS[model].hook) if model in MODELS else None
    return Choice(
        model,
        command,
        str(hook) if isinstance(hook, str) and ":" in hook else None,
        str(given["data"]) if "data" in given else study.data,
        variant if "command" in changes else "",
    )


def list_choices(study: Study) -> list[Choice]:
    deciding = (*SOURCE_KEYS, *(entry.hook for entry in MODELS.values()))
    axes = {name: values for name, values in study.grid.items() if name in deciding}
    points = [dict(zip(axes, point, strict=True)) for point in product(*axes.values())]
    pairs = product(study.variants or [""], points)
    return list(dict.fromkeys(choice_of(study, variant, point) for variant, point in pairs))


def first_id_scheme(model: Model[Any, Any]) -> IdScheme:
    """Return the ids that a model's runs get in a store that has none of them."""
    if (shipped := model.name.partition("+")[0]) not in RELEASES:
        return IdScheme(model.version, dict(model.implied))
    first_parameters = RELEASES[shipped].first_parameters.split()
    return IdScheme(model.version, _defaults_beside(first_parameters, model))


def _defaults_beside(names: Collection[str], model: Model[Any, Any]) -> dict[str, Value]:
    others = {name: item for name, item in model.list_parameters().items() if name not in names}
    return {name: item.default for name, item in others.items() if isinstance(item.default, Scalar)}


def code_fingerprints(model: Model[Any, Any], code: Code | None) -> dict[str, str]:
    if code is None:
        return {f"{SHIPPED_MODEL}:{model.name}": str(model.version)}
    return {f"{CODE}:{name}": value for name, value in code.hashes.items()}
