"""From a study's name and the options to a plan, with every check that needs no Ray."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from replicate.options import RunOptions, spell_assignments
from replicate.planning.checks import (
    check_columns,
    check_searchable,
    check_study,
    claims_on_other_steps,
    unplanned_values,
)
from replicate.planning.own_model import IN_MEMORY, OwnModel, load_own_model
from replicate.planning.plan import Condition, Plan, canonical_study, expand_conditions
from replicate.planning.registry import find_model
from replicate.planning.source import Choice, Source, first_id_scheme, list_choices
from replicate.planning.study import Study, find_study, is_pilot, override, read_study
from replicate.planning.values import ParameterRules
from replicate.storage.locations import place
from replicate.storage.places import LocalPlace
from trainables.contract import DataInfo, Model
from trainables.errors import InputError
from trainables.files import read_text
from trainables.own.code import Code
from trainables.own.code_copy import is_users_class
from trainables.own.locations import is_within
from trainables.values import frozen

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class InlineStudy:
    """A study that is given in Python: a function, and the keys that a study file would have."""

    function: Callable[..., Any]
    keys: Mapping[str, Any]

    @property
    def name(self) -> str:
        inner = getattr(self.function, "func", self.function)  # within a partial
        return str(getattr(inner, "__name__", type(inner).__name__)).strip("<>_") or "function"


def make_plan(source: str | InlineStudy, options: RunOptions) -> Plan:
    """Read a study, find its model and data, and expand its grid."""
    if isinstance(source, InlineStudy):
        path, function, text = Path(source.name), source.function, ""
        declared = read_study(path, {**source.keys, "model": IN_MEMORY + source.name})
    else:
        path, function = find_study(source), None
        declared, text = read_study(path), read_text(path)
    study = override(declared, options)
    sources = _find_sources(study, path.parent, options, function)
    models = list({id(source.model): source.model for source in sources}.values())
    rules = ParameterRules(*models)
    study = check_study(canonical_study(study, rules), models)
    conditions = expand_conditions(study, sources)
    for position, condition in {one.source: one for one in conditions}.items():
        check_columns(study, sources[position].model, condition.values)

    plan = Plan(
        study,
        sources,
        conditions,
        text,
        wants_weights=options.keep_models,
        sizes=_sizes(sources, conditions),
        is_pilot=is_pilot(declared, options),
        overrides=_changing_overrides(declared, study, options, rules),
    )
    check_searchable(plan)
    if options.keep_models and not any(model.has_weights for model in models):
        raise InputError(f"--keep-models does not apply: {plan.model_names} hands back no weights.")
    if options.cpus_per_trial > 1 and not any(source.code for source in sources):
        raise InputError(f"--cpus-per-trial does not apply: {plan.model_names} uses one core.")
    for slip in claims_on_other_steps(plan.study):
        log.warning(slip)
    if not options.axes:  # which leaves values out on purpose
        for slip in unplanned_values(plan):
            log.warning(slip)
    return plan


def _changing_overrides(
    declared: Study, study: Study, options: RunOptions, rules: ParameterRules
) -> str:
    """Spell the --set options that give other values than the study file or the defaults do."""
    changed = {}
    for name, values in options.axes.items():
        default = rules.listed[name].default if name in rules.listed else None
        before = declared.grid.get(name, [declared.fixed.get(name, default)])
        if set(frozen(before)) != set(frozen(study.grid[name])):
            changed[name] = values
    return " ".join(spell_assignments(changed))


def _find_sources(
    study: Study, folder: Path, options: RunOptions, function: Callable[..., Any] | None
) -> list[Source]:
    """Load each model once, and each data set once per model."""

    @cache
    def load(choice: Choice) -> tuple[Model[Any, Any], OwnModel | None, Code | None]:
        if not (":" in choice.model or choice.command or choice.hook):
            return find_model(choice.model), None, None
        given = function if choice.model.startswith(IN_MEMORY) else None
        return load_own_model(choice.within(study), folder, function=given, hook=choice.hook)

    sources = []
    for choice in list_choices(study):
        model, own_model, code = load(choice._replace(data=None))
        location = options.data
        if location is None and choice.data is not None:
            named = place(choice.data)
            location = str(folder / named.path if isinstance(named, LocalPlace) else named)
        signature = own_model and own_model.signature
        if study.compares_models and signature and signature.data == "none":
            location = None
        store, data = (str(place(one).absolute()) for one in (options.store, location or "."))
        if signature and location and is_within(os.path.normpath(store), os.path.normpath(data)):
            raise InputError(f"the data {location} holds the store. Move one of them.")
        data_set, info, file = load_data(model, location)
        if own_model and not choice.hook and study.data_kind and options.data is None:
            info = replace(info, kind=study.data_kind)
        ids = first_id_scheme(model)
        sources.append(Source(choice, model, info, own_model, ids, code, data_set, file))
    if len(classes := {one.model.name for one in sources if is_users_class(one.model)}) > 1:
        raise InputError(f"a study takes one `Model` class, and has {' and '.join(classes)}.")
    return sources


def _sizes(sources: Sequence[Source], conditions: Sequence[Condition]) -> list[str]:
    """Describe the data. A model refuses here what it cannot run on."""
    lines: dict[str, None] = {}
    for condition in conditions:
        source = sources[condition.source]
        size = source.model.describe(condition.parameters, source.data_set)
        lines[f"{source.data.kind} ({source.data.name}); {size}".removesuffix("; ")] = None
    return list(lines)


def load_data(model: Model[Any, Any], location: str | None) -> tuple[Any, DataInfo, Path | None]:
    """Return the data set, its description, and the local file that it was read from."""
    if location is None:
        return *model.load_data(None), None
    source = place(location).absolute()
    file = source.local_file()
    data_set, info = model.load_data(file)
    return data_set, replace(info, path=str(source)), file
