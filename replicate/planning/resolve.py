"""From a study's name and the options to a plan, with every check that needs no Ray."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from replicate.options import RunOptions, spell_assignments
from replicate.planning.checks import (
    check_columns,
    check_dotted_names,
    check_searchable,
    check_study,
    claims_on_other_steps,
    unplanned_values,
)
from replicate.planning.models import find_spec
from replicate.planning.plan import Condition, Plan, canonical_study, expand_conditions
from replicate.planning.source import Source
from replicate.planning.study import Study, find_study, is_pilot, override, read_study
from replicate.planning.values import ParameterRules
from replicate.storage.locations import place
from replicate.storage.places import LocalPlace
from trainables.contract import describe_data
from trainables.errors import InputError
from trainables.files import read_text
from trainables.own.locations import is_within
from trainables.values import frozen

PARALLEL_IMPORTS = 4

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
        declared = read_study(path, {**source.keys, "model": f"memory:{source.name}"})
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
    if options.cpus_per_trial > 1 and not any(source.spec.code for source in sources):
        raise InputError(f"--cpus-per-trial does not apply: {plan.model_names} uses one core.")
    if (options.gpus_per_trial or 0) > 1 and any(source.spec.shipped for source in sources):
        raise InputError(f"--gpus-per-trial is at most 1 for {plan.model_names}.")
    if study.resume and not any(source.spec.is_plain for source in sources):
        raise InputError(f"resume does not apply: {plan.model_names} has checkpoints of its own.")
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
    """Describe each model once, and load each data set once per model."""
    models = list(dict.fromkeys(keys._replace(data=None) for keys in study.all_source_keys()))
    parameters, store = study.named_parameters(), str(place(options.store).absolute())
    find = partial(
        find_spec,
        study=study,
        study_folder=folder,
        parameters=parameters,
        function=function,
        store=store,
    )
    with ThreadPoolExecutor(PARALLEL_IMPORTS) as pool:  # each imports in a subprocess
        specs = dict(zip(models, (pool.map if models[1:] else map)(find, models), strict=True))
    if len(classes := {spec.name for spec in specs.values() if spec.kind == "class"}) > 1:
        raise InputError(f"a study takes one `Model` class, and has {' and '.join(classes)}.")

    sources = []
    for keys in study.all_source_keys():
        spec, location = specs[keys._replace(data=None)], options.data
        check_dotted_names(study, spec)
        if location is None and keys.data is not None:
            named = place(keys.data)
            location = str(folder / named.path if isinstance(named, LocalPlace) else named)
        if study.compares_models and spec.signature and spec.signature.data == "none":
            location = None
        data = str(place(location or ".").absolute())
        if (
            spec.is_plain
            and location
            and is_within(os.path.normpath(store), os.path.normpath(data))
        ):
            raise InputError(f"the data {location} holds the store. Move one of them.")
        source = Source.load(keys, spec, location)
        if not spec.shipped and study.data_kind and options.data is None:
            source = replace(source, data=replace(source.data, kind=study.data_kind))
        sources.append(source)
    return sources


def _sizes(sources: Sequence[Source], conditions: Sequence[Condition]) -> list[str]:
    """Describe the data. A model refuses here what it cannot run on."""
    lines: dict[str, None] = {}
    for condition in conditions:
        source = sources[condition.source]
        size = source.model.describe(condition.parameters, source.data_set)
        lines[
            "; ".join(filter(None, [describe_data(source.data.kind, [source.data.name]), size]))
        ] = None
    return list(filter(None, lines))
