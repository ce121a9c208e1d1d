"""From a study to the runs that it names."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from replicate.parameters import ParameterRules
from replicate.registry import find_model
from replicate.study import Study
from trainables.contract import DataInfo, Model, Run, Value, public_values
from trainables.errors import InputError

MAX_RUNS = 1_000_000


@dataclass(frozen=True)
class Condition:
    parameters: Any
    wants_curve: bool


@dataclass(frozen=True)
class Plan:
    study: Study
    model: Model[Any, Any]
    data: DataInfo
    conditions: list[Condition]
    runs: list[Run[Any]]  # seed by seed, so that a partial study has every condition

    def label(self, run: Run[Any]) -> str:
        values = public_values(run.parameters)
        return " ".join([*(f"{key}={values[key]}" for key in self.study.grid), f"seed={run.seed}"])


def run_id(model: Model[Any, Any], values: Mapping[str, Value], data_hash: str, seed: int) -> str:
    identity = [model.name, model.version, values, data_hash, seed]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


def expand_conditions(study: Study) -> list[Condition]:
    rules = ParameterRules(find_model(study.model))

    def distinct(name: str, values: Any) -> list[Value]:
        listed = values if isinstance(values, list) else [values]
        return list(dict.fromkeys(rules.canonical(name, value) for value in listed))

    fixed = {name: rules.canonical(name, value) for name, value in study.fixed.items()}
    axes = {name: distinct(name, values) for name, values in study.grid.items()}
    selectors = [
        {name: distinct(name, values) for name, values in selector.items()}
        for selector in ([{}] if study.curves is None else study.curves)
    ]
    n_runs = study.seeds * math.prod(map(len, axes.values()))
    if n_runs > MAX_RUNS:
        raise InputError(f"the study has {n_runs:,} runs, and the limit is {MAX_RUNS:,}.")

    conditions = []
    for point in product(*axes.values()):
        parameters = rules.build(fixed | dict(zip(axes, point, strict=True)))
        values = public_values(parameters)
        wants_curve = any(
            all(values[name] in allowed for name, allowed in selector.items())
            for selector in selectors
        )
        conditions.append(Condition(parameters, wants_curve))
    return conditions


def make_plan(study: Study, data: DataInfo, wants_weights: bool = False) -> Plan:
    model, conditions = find_model(study.model), expand_conditions(study)
    values = [public_values(condition.parameters) for condition in conditions]
    runs = [
        Run(
            run_id(model, own, data.hash, seed),
            condition.parameters,
            seed,
            condition.wants_curve,
            wants_weights,
        )
        for seed in range(study.seeds)
        for condition, own in zip(conditions, values, strict=True)
    ]
    return Plan(study, model, data, conditions, runs)
