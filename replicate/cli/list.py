"""`replicate list`."""

from rich.table import Table

from replicate.cli.console import out
from replicate.planning.plan import count_runs
from replicate.planning.registry import MODELS, shipped_spec
from replicate.planning.study import read_study, shipped_studies


def command() -> None:
    """List the shipped studies, and each model's parameters."""
    studies = Table("study", "model", "runs", "", box=None, pad_edge=False)
    for name, path in shipped_studies().items():
        study = read_study(path)
        runs = f"≤ {count_runs(study)}" if study.search else str(count_runs(study))
        model = study.model if study.model in MODELS else "own"
        studies.add_row(name, model, runs, study.description)
    studies.columns[0].no_wrap = True
    out.print(studies, soft_wrap=False)

    for model in MODELS:
        parameters = Table(f"{model} parameter", "default", "", box=None, pad_edge=False)
        for name, parameter in shipped_spec(model).model.list_parameters().items():
            parameters.add_row(name, str(parameter.default), parameter.description)
        out.print()
        out.print(parameters, soft_wrap=False)
