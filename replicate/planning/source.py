"""A source of runs: one model with one data set. A study has several if it compares them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from pydantic import Field

from replicate.planning.study import SourceKeys
from replicate.planning.values import ParameterRules
from replicate.storage.input_lists import CODE
from replicate.storage.locations import place
from trainables.contract import DataInfo, Model
from trainables.own.fingerprints import SHIPPED_MODEL
from trainables.own.inputs import Inputs, watch_call
from trainables.released import RELEASES
from trainables.spec import ModelSpec
from trainables.values import Scalar, Value, frozen

UNSTORED = Field(exclude=True)


@dataclass(frozen=True)
class IdScheme:
    """What a run's id takes from its model."""

    version: int
    # Parameters that the first runs under this version lacked. At these values they are left out.
    implied: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.implied.update({name: frozen(value) for name, value in self.implied.items()})

    @classmethod
    def first_of(cls, spec: ModelSpec) -> "IdScheme":
        """Return the ids that a model's runs get in a store that has none of them."""
        if spec.shipped not in RELEASES:
            return cls(spec.model.version, dict(spec.model.implied))
        first_parameters = RELEASES[spec.shipped].first_parameters.split()
        return cls(spec.model.version, _defaults_beside(first_parameters, spec.model))

    def identifying(self, values: Mapping[str, Value]) -> Mapping[str, Value]:
        if not self.implied:
            return values
        return {key: value for key, value in values.items() if self.implied.get(key, ...) != value}


@dataclass(frozen=True)
class Source:
    """A model with its data, as a plan, a study's folder and the store's records know it."""

    keys: SourceKeys
    spec: ModelSpec
    data: DataInfo
    ids: IdScheme

    # The rest is needed only to compute runs, and a source read from a study's folder lacks it.
    data_set: Annotated[Any, UNSTORED] = None
    data_inputs: Annotated[Any, UNSTORED] = None  # the `Inputs` of a user's `load_data`

    @classmethod
    def load(cls, keys: SourceKeys, spec: ModelSpec, location: str | None) -> "Source":
        """Load the data set at a path or URL, or else the model's built-in one."""
        model, inputs = spec.model, Inputs()
        found = None if location is None else place(location).absolute()
        file = found.local_file() if found else None
        if spec.kind == "class" and spec.code:
            with TemporaryDirectory() as scratch:
                (data_set, info), inputs = watch_call(
                    model.load_data, file, spec.code, Path(scratch)
                )
        else:
            data_set, info = model.load_data(file)
        info = replace(info, path=str(found)) if found else info
        return cls(keys, spec, info, IdScheme.first_of(spec), data_set, inputs)

    @property
    def model(self) -> Model[Any, Any]:
        return self.spec.model

    @cached_property
    def rules(self) -> ParameterRules:
        return ParameterRules(self.model)

    @cached_property
    def code_fingerprints(self) -> dict[str, str]:
        if self.spec.code is None:
            return {f"{SHIPPED_MODEL}:{self.spec.name}": str(self.model.version)}
        return {f"{CODE}:{name}": value for name, value in self.spec.code.hashes.items()}

    def with_ids_of(self, ids: IdScheme, parameters: Collection[str]) -> "Source":
        """Return the source under the ids of an earlier version, which had these parameters."""
        implied = _defaults_beside(parameters, self.model) | ids.implied
        return replace(self, ids=IdScheme(ids.version, implied))


def _defaults_beside(names: Collection[str], model: Model[Any, Any]) -> dict[str, Value]:
    others = {name: item for name, item in model.list_parameters().items() if name not in names}
    return {name: item.default for name, item in others.items() if isinstance(item.default, Scalar)}
