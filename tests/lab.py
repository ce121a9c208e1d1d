"""A user's folder, lab/, with a model and a study."""

from pathlib import Path
from textwrap import dedent

import replicate as api


def write(model, study="", name="my model.py", **others):
    for path, text in {name: dedent(model), **others}.items():
        Path("lab", path).parent.mkdir(parents=True, exist_ok=True)
        Path("lab", path).write_text(text, encoding="utf-8")
    Path("lab/mine.toml").write_text(f'model = "{name}:train"\n{study}', encoding="utf-8")


def run(**options):
    return api.run("lab/mine.toml", quiet=True, **options)


def outside(name, text=None):
    """Return the absolute path of a file that is not the model's, and perhaps write it."""
    path = Path("elsewhere", name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    if text is not None:
        path.write_text(text)
    return path
