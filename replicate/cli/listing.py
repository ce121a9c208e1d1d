"""The shipped studies: `replicate list` shows them, and `replicate init` copies one."""

import shlex
import shutil
from pathlib import Path

from rich.table import Table

from replicate.console import out
from replicate.plan import count_runs
from replicate.registry import MODELS, find_model
from replicate.study import read_study, shipped_studies
from wordlearn_io.errors import InputError, unknown_name


def show_catalogue() -> None:
    studies = Table("study", "model", "runs", "", box=None, pad_edge=False)
    for name, path in shipped_studies().items():
        study = read_study(path)
        n_runs = "≤ " * bool(study.search) + str(count_runs(study))
        studies.add_row(
            name, study.model if study.model in MODELS else "own", n_runs, study.description
        )
    studies.columns[0].no_wrap = True
    out.print(studies, soft_wrap=False)

    for name in MODELS:
        parameters = Table(f"{name} parameter", "default", "", box=None, pad_edge=False)
        for key, item in find_model(name).list_parameters().items():
            parameters.add_row(key, str(item.default), item.description)
        out.print()
        out.print(parameters, soft_wrap=False)


def copy_study(name: str, folder: Path) -> None:
    if name not in shipped_studies():
        raise unknown_name("study", name, shipped_studies())
    study = shipped_studies()[name]
    sources = [path for path in (study, study.with_suffix(".py")) if path.exists()]
    if folder.is_file():
        raise InputError(f"{folder} is a file, not a folder.")
    if taken := [folder / path.name for path in sources if (folder / path.name).exists()]:
        raise InputError(
            f"{taken[0]} exists already. Name another folder: replicate init {name} DIR"
        )
    folder.mkdir(parents=True, exist_ok=True)
    for path in sources:
        shutil.copyfile(path, folder / path.name)  # without its mode, which may be read-only
        out.print(f"Wrote {folder / path.name}")
    out.print(f"Edit, and then: {shlex.join(['replicate', 'run', str(folder / study.name)])}")
