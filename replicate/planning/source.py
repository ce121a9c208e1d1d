"""A source of runs: one model with one data set. A study has several if it compares them."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from replicate.planning.study import SourceKeys
from replicate.planning.values import ParameterRules
from replicate.storage.input_lists import CODE, OBSERVED
from replicate.storage.locations import place
from trainables.contract import DataInfo, Model
from trainables.reads.fingerprints import SHIPPED_MODEL
from trainables.released import RELEASES
from trainables.spec import ModelSpec
from trainables.values import Scalar, Value, frozen


@dataclass(frozen=True)
class IdScheme:
    """What a run's id takes from its model."""

    version: int
    # Parameters that the first runs under this version lacked. At these values they are left out.
    implied: dict[str, Any] = field(default_factory=dict)
    # A command's ids hash its arguments, however they are spelt. Format 2 hashed its text.
    by_arguments: bool = False

    def __post_init__(self) -> None:
        self.implied.update({name: frozen(value) for name, value in self.implied.items()})

    @classmethod
    def first_of(cls, spec: ModelSpec) -> "IdScheme":
        """Return the ids that a model's runs get in a store that has none of them."""
        if spec.shipped not in RELEASES:
            return cls(spec.model.version, dict(spec.model.implied), bool(spec.command))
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

    data_set: Annotated[Any, Field(exclude=True)] = None  # which a study's folder does not keep

    @classmethod
    def load(cls, keys: SourceKeys, spec: ModelSpec, location: str | None) -> "Source":
        """Load the data set at a path or URL, or else the model's built-in one."""
        found = None if location is None else place(location).absolute()
        data_set, info = spec.model.load_data(found.local_file() if found else None)
        info = replace(info, path=str(found)) if found else info
        return cls(keys, spec, info, IdScheme.first_of(spec), data_set)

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
        hashes = {f"{CODE}:{name}": value for name, value in self.spec.code.hashes.items()}
        return hashes | OBSERVED

    def run_id(self, values: Mapping[str, Value], seed: int) -> str:
        ids = self.ids
        if ids.by_arguments and (command := self.spec.command):
            return command.identity(values, seed, self.data.hash, ids.version)
        identity = [self.model.name, ids.version, ids.identifying(values), self.data.hash, seed]
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]

    def with_ids_of(self, ids: IdScheme, parameters: Collection[str]) -> "Source":
        """Return the source under the ids of an earlier version, which had these parameters."""
        implied = _defaults_beside(parameters, self.model) | ids.implied
        return replace(self, ids=replace(ids, implied=implied))


def _defaults_beside(names: Collection[str], model: Model[Any, Any]) -> dict[str, Value]:
    others = {name: item for name, item in model.list_parameters().items() if name not in names}
    return {name: item.default for name, item in others.items() if isinstance(item.default, Scalar)}
