"""What `replicate list` shows."""

from rich.table import Table

from replicate.console import out
from replicate.parameters import ParameterRules
from replicate.plan import expand_conditions
from replicate.registry import MODELS, find_model
from replicate.study import read_study, shipped_studies


def show_catalogue() -> None:
    studies = Table("study", "model", "runs", "", box=None, pad_edge=False)
    for name, path in shipped_studies().items():
        study = read_study(path)
        n_runs = len(expand_conditions(study)) * study.seeds
        studies.add_row(name, study.model, str(n_runs), study.description)
    out.print(studies, soft_wrap=False)

    for name in MODELS:
        parameters = Table(f"{name} parameter", "default", "", box=None, pad_edge=False)
        for key, item in ParameterRules(find_model(name)).fields.items():
            parameters.add_row(key, str(item.default), item.metadata["description"])
        out.print()
        out.print(parameters, soft_wrap=False)
