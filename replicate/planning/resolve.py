"""An order resolved to a model, data and a plan, with every check that needs no Ray."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from replicate.checks import check_study
from replicate.order import Order
from replicate.own_model import load_own_model
from replicate.plan import Plan, canonical_study, expand_conditions
from replicate.registry import find_model
from replicate.scheduling import Estimate
from replicate.study import find_study, override, read_study
from replicate.view import Definition
from trainables.contract import DataInfo, Model, Run
from trainables.own.code import Code
from wordlearn_io.errors import InputError
from wordlearn_io.files import read_text
from wordlearn_io.places import LocalPlace, place


@dataclass(frozen=True)
class Experiment:
    plan: Plan
    definition: Definition
    code: Code | None
    data: Any
    data_file: Path | None

    def sizes(self) -> list[str]:
        describe, conditions = self.plan.model.describe, self.plan.conditions
        return list(dict.fromkeys(describe(own.parameters, self.data) for own in conditions))

    def estimates(self, runs: Sequence[Run[Any]]) -> dict[str, Estimate]:
        model, data = self.plan.model, self.data
        return {
            run.id: Estimate(model.estimate_seconds(run, data), model.footprint(run, data))
            for run in runs
        }


def resolve(order: Order) -> Experiment:
    path = find_study(order.study)
    study = override(read_study(path), order.seeds, order.values)
    if ":" in study.model:
        model, own_model, code = load_own_model(study, path.parent)
    else:
        model, own_model, code = find_model(study.model), None, None
    study = check_study(canonical_study(study, model), model)
    conditions = expand_conditions(study, model)
    if order.keep_models and not model.has_weights:
        raise InputError(f"--keep-models does not apply: {model.name} hands back no weights.")

    location = order.data
    if location is None and study.data is not None:
        named = place(study.data)
        location = str(path.parent / named.path if isinstance(named, LocalPlace) else named)
    data, info, data_file = load_data(model, location)
    if own_model and study.data_kind and order.data is None:
        info = replace(info, kind=study.data_kind)
    definition = Definition(
        study=study,
        data=info,
        own_model=own_model,
        model_version=model.version,
        command=order.command(),
        study_file=read_text(path),
    )
    plan = Plan(study, model, info, conditions, order.keep_models)
    return Experiment(plan, definition, code, data, data_file)


def load_data(model: Model[Any, Any], location: str | None) -> tuple[Any, DataInfo, Path | None]:
    if location is None:
        return *model.load_data(None), None
    source = place(location).absolute()
    file = source.local_file()
    data, info = model.load_data(file)
    return data, replace(info, path=str(source)), file
