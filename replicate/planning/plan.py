"""From a study to the runs that it names."""

import hashlib
import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, compress, product
from pathlib import Path
from typing import Any

from replicate.planning.own_model import OwnModel
from replicate.planning.study import Study
from replicate.planning.values import ParameterRules
from replicate.storage.input_lists import CODE
from trainables.contract import DataInfo, Model, Run, Value, public_values
from trainables.errors import InputError
from trainables.own.code import Code
from trainables.own.fingerprints import SHIPPED_MODEL
from trainables.released import RELEASES

MAX_RUNS = 1_000_000


@dataclass(frozen=True)
class Condition:
    """One combination of parameter values, which is run once per seed."""

    parameters: Any
    variant: str = ""
    wants_curve: bool = False

    @cached_property
    def values(self) -> dict[str, Value]:
        return public_values(self.parameters)

    def changed(self, model: Model[Any, Any], values: Mapping[str, Value]) -> "Condition":
        return replace(self, parameters=model.make_parameters({**self.values, **values}))


@dataclass(frozen=True)
class IdScheme:
    """What a run's id takes from its model."""

    version: int
    # Parameters that the first runs under this version lacked. At these values they are left out.
    implied: dict[str, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    """A study with its model and data found, and its grid expanded into conditions."""

    study: Study
    model: Model[Any, Any]
    data: DataInfo
    conditions: list[Condition]
    own_model: OwnModel | None
    study_file: str  # its text
    ids: IdScheme

    # The rest is needed only to compute runs, and a plan read from a study's folder lacks it.
    wants_weights: bool = False
    code: Code | None = None
    data_set: Any = None
    data_file: Path | None = None
    sizes: Sequence[str] = ()  # what the runs will use of the data, in words

    # The seeds of conditions that an open claim has asked more for, by their position.
    more_seeds: Mapping[int, int] = field(default_factory=dict)

    @cached_property
    def entries(self) -> list[tuple[Run[Any], Condition]]:
        """Each planned run with its condition, seed by seed."""
        counts = [
            self.more_seeds.get(position, self.study.seeds)
            for position in range(len(self.conditions))
        ]
        entries: list[tuple[Run[Any], Condition]] = []
        for seed in range(max(counts, default=0)):
            conditions = list(compress(self.conditions, (seed < count for count in counts)))
            entries += zip(self.make_runs(conditions, [seed]), conditions, strict=True)
        return entries

    @cached_property
    def runs(self) -> list[Run[Any]]:
        return [run for run, _ in self.entries]

    def make_runs(self, conditions: Sequence[Condition], seeds: Iterable[int]) -> list[Run[Any]]:
        """Make the runs seed by seed, so that a partial study has every condition."""
        return [
            Run(
                run_id(self.model.name, self.ids, condition.values, self.data.hash, seed),
                condition.parameters,
                seed,
                condition.wants_curve,
                self.wants_weights,
                self.study.keep,
            )
            for seed in seeds
            for condition in conditions
        ]

    @property
    def code_fingerprints(self) -> dict[str, str]:
        return code_fingerprints(self.model, self.code)

    def with_ids_of(self, ids: IdScheme, parameters: Collection[str]) -> "Plan":
        """Return the plan under the ids of an earlier version, which had these parameters."""
        implied = _defaults_beside(parameters, self.model) | ids.implied
        return replace(self, ids=IdScheme(ids.version, implied))

    def label(self, run: Run[Any]) -> str:
        values, study = public_values(run.parameters), self.study
        shown = [
            key for key in study.named_parameters() if key in values and key not in study.fixed
        ]
        return " ".join([*(f"{key}={values[key]}" for key in shown), f"seed={run.seed}"])


def first_id_scheme(model: Model[Any, Any]) -> IdScheme:
    """Return the ids that a model's runs get in a store that has none of them."""
    if model.name not in RELEASES:
        return IdScheme(model.version)
    return IdScheme(
        model.version, _defaults_beside(RELEASES[model.name].first_parameters.split(), model)
    )


def _defaults_beside(names: Collection[str], model: Model[Any, Any]) -> dict[str, Value]:
    others = {name: item for name, item in model.list_parameters().items() if name not in names}
    return {name: item.default for name, item in others.items() if isinstance(item.default, Value)}


def code_fingerprints(model: Model[Any, Any], code: Code | None) -> dict[str, str]:
    if code is None:
        return {f"{SHIPPED_MODEL}:{model.name}": str(model.version)}
    return {f"{CODE}:{name}": value for name, value in code.hashes.items()}


def identifying(values: Mapping[str, Value], ids: IdScheme) -> Mapping[str, Value]:
    if not ids.implied:
        return values
    return {name: value for name, value in values.items() if ids.implied.get(name) != value}


def run_id(
    model: str, ids: IdScheme, values: Mapping[str, Value], data_hash: str, seed: int
) -> str:
    identity = [model, ids.version, identifying(values, ids), data_hash, seed]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


def canonical_study(study: Study, model: Model[Any, Any]) -> Study:
    """Return the study with every value checked and spelt one way, and within the limit of runs."""
    rules = ParameterRules(model)
    curves = study.curves and [
        {name: rules.distinct(name, values) for name, values in selector.items()}
        for selector in study.curves
    ]
    checked = study.model_copy(
        update={
            "fixed": rules.all_canonical(study.fixed),
            "grid": {name: rules.distinct(name, values) for name, values in study.grid.items()},
            "variants": {
                name: rules.all_canonical(variant) for name, variant in study.variants.items()
            },
            "curves": curves,
        }
    )
    if (n_runs := count_runs(checked)) > MAX_RUNS:
        raise InputError(f"the study has {n_runs:,} runs, and the limit is {MAX_RUNS:,}.")
    return checked


def count_runs(study: Study) -> int:
    """Count the runs; with a search or `max_seeds`, the most that it can take."""
    per_condition = study.looks[-1]
    if search := study.search:
        first_look = search.early_stopping.seeds if search.early_stopping else 0
        per_condition *= search.replicate
        per_condition += search.candidates * (search.seeds + first_look)
    return per_condition * math.prod(map(len, study.grid.values())) * (len(study.variants) or 1)


def expand_conditions(study: Study, model: Model[Any, Any]) -> list[Condition]:
    """Cross a canonical study's variants and grid. A searched parameter gets a placeholder."""
    rules = ParameterRules(model)
    space = study.search.space if study.search else {}
    examples = rules.all_canonical(
        {name: dimension.extremes[0] for name, dimension in space.items()}
    )
    variants = study.variants or {"": {}}
    selectors = [{}] if study.curves is None else study.curves
    conditions: list[Condition] = []
    for variant, changes in variants.items():
        for point in product(*study.grid.values()):
            given = study.fixed | examples | changes | dict(zip(study.grid, point, strict=True))
            rules.check_complete(given)
            parameters = model.make_parameters(given)
            values = public_values(parameters)
            wants_curve = any(
                all(values.get(name) in allowed for name, allowed in selector.items())
                for selector in selectors
            )
            conditions.append(Condition(parameters, variant, wants_curve))
    _check_variants(conditions[:: len(conditions) // len(variants)], rules)
    return conditions


def _check_variants(one_of_each: Sequence[Condition], rules: ParameterRules) -> None:
    for first, second in combinations(one_of_each, 2):
        if first.values == second.values:
            raise InputError(f"the variants {first.variant} and {second.variant} are one setting.")
        for name in first.values.keys() & second.values:
            if first.values[name] != second.values[name]:
                rules.distinct(name, [first.values[name], second.values[name]])
