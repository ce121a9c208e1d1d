"""From a study's name and the options to a plan, with every check that needs no Ray."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from replicate.options import RunOptions
from replicate.planning.checks import check_columns, check_study, unplanned_values
from replicate.planning.own_model import load_own_model
from replicate.planning.plan import Plan, canonical_study, expand_conditions, first_id_scheme
from replicate.planning.registry import find_model
from replicate.planning.study import find_study, override, read_study
from replicate.storage.locations import place
from replicate.storage.places import LocalPlace
from trainables.contract import DataInfo, Model
from trainables.errors import InputError
from trainables.files import read_text

log = logging.getLogger(__name__)


def make_plan(name_or_path: str, options: RunOptions) -> Plan:
    """Read a study, find its model and data, and expand its grid."""
    path = find_study(name_or_path)
    study = override(read_study(path), options)
    if ":" in study.model:
        model, own_model, code = load_own_model(study, path.parent)
    else:
        model, own_model, code = find_model(study.model), None, None
    study = check_study(canonical_study(study, model), model)
    conditions = expand_conditions(study, model)
    check_columns(study, model, conditions[0].values)
    if options.keep_models and not model.has_weights:
        raise InputError(f"--keep-models does not apply: {model.name} hands back no weights.")

    location = options.data
    if location is None and study.data is not None:
        named = place(study.data)
        location = str(path.parent / named.path if isinstance(named, LocalPlace) else named)
    data_set, info, data_file = load_data(model, location)
    if own_model and study.data_kind and options.data is None:
        info = replace(info, kind=study.data_kind)
    sizes = [model.describe(condition.parameters, data_set) for condition in conditions]

    plan = Plan(
        study,
        model,
        info,
        conditions,
        own_model,
        read_text(path),
        first_id_scheme(model),
        wants_weights=options.keep_models,
        code=code,
        data_set=data_set,
        data_file=data_file,
        sizes=list(dict.fromkeys(sizes)),
    )
    if not options.axes:  # which leaves values out on purpose
        for slip in unplanned_values(plan):
            log.warning(slip)
    return plan


def load_data(model: Model[Any, Any], location: str | None) -> tuple[Any, DataInfo, Path | None]:
    """Return the data set, its description, and the local file that it was read from."""
    if location is None:
        return *model.load_data(None), None
    source = place(location).absolute()
    file = source.local_file()
    data_set, info = model.load_data(file)
    return data_set, replace(info, path=str(source)), file
