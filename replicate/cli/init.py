"""`replicate init`."""

import shlex
import shutil
from pathlib import Path

from replicate.cli.console import out
from replicate.planning.study import scripts_of, shipped_studies
from trainables.errors import InputError, unknown_name


def command(study: str = "adaptive_theta", folder: Path = Path(), /) -> None:
    """Copy a shipped study, such as an example, for editing.

    Parameters
    ----------
    study
        A shipped study's name (see `replicate list`).
    folder
        Where to put it. No file is overwritten.
    """
    if study not in shipped_studies():
        raise unknown_name("study", study, shipped_studies())
    file = shipped_studies()[study]
    sources = [file, *scripts_of(file)]
    if folder.is_file():
        raise InputError(f"{folder} is a file, not a folder.")
    if taken := [folder / path.name for path in sources if (folder / path.name).exists()]:
        raise InputError(
            f"{taken[0]} exists already. Name another folder: replicate init {study} DIR"
        )
    folder.mkdir(parents=True, exist_ok=True)
    for path in sources:
        shutil.copyfile(path, folder / path.name)  # without its mode, which may be read-only
        out.print(f"Wrote {folder / path.name}")
    out.print(f"Edit, and then: {shlex.join(['replicate', 'run', str(folder / file.name)])}")
