"""From `model = "my_model.py:train"` to a model, and to a description that outlives its code."""

import os
import pickle
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replicate.planning.study import Study
from trainables.contract import Model
from trainables.errors import InputError
from trainables.own.code import OURS, Code, import_path
from trainables.own.function import FunctionModel
from trainables.own.signature import Signature


@dataclass(frozen=True)
class OwnModel:
    """What a study's folder remembers of a user's model."""

    name: str
    version: int
    signature: Signature | None  # None for a class with the fuller contract
    study_folder: str

    def without_code(self, study: Study) -> Model[Any, Any]:
        """Enough to name and tabulate stored runs. Only a class needs its files for that."""
        if self.signature:
            named = study.named_parameters()
            return FunctionModel(self.name, self.version, self.signature, named, None)
        model = load_own_model(study, Path(self.study_folder))[0]
        model.version = self.version
        return model


def load_own_model(study: Study, study_folder: Path) -> tuple[Model[Any, Any], OwnModel, Code]:
    location, _, attribute = study.model.rpartition(":")
    folder, module = study_folder.absolute(), location
    if location.endswith(".py"):
        path = study_folder / Path(location).expanduser()
        if not path.is_file():
            raise InputError(f"there is no model file {path}; its path starts at the study file.")
        folder, module, location = path.absolute().parent, path.stem, path.name
        if "." in module or module in (*OURS, *sys.stdlib_module_names):
            raise InputError(f"Python cannot import {location} under that name. Rename the file.")
    if not location or not attribute.isidentifier():
        raise InputError(f'model is "FILE.py:FUNCTION" or "MODULE:FUNCTION"; got {study.model!r}.')

    name = f"{location}:{attribute}"
    code, signature = _probe(name, folder, module, attribute, _included(study, folder))
    version = int(code.digest[:15], 16)
    model: Model[Any, Any]
    if signature:
        model = FunctionModel(name, version, signature, study.named_parameters(), code)
    else:
        model = code.load()()
        model.name, model.version = name, getattr(model, "version", version)
    return model, OwnModel(name, model.version, signature, str(study_folder.absolute())), code


def _included(study: Study, folder: Path) -> list[str]:
    names = set()
    for pattern in study.include:
        if not pattern or Path(pattern).is_absolute() or ".." in Path(pattern).parts:
            raise InputError(f"include names files within the model's folder; got {pattern!r}.")
        try:
            matches = [
                file for path in folder.glob(pattern) for file in [path, *path.glob("**/[!.]*")]
            ]
        except (ValueError, IndexError):
            raise InputError(f"include: {pattern!r} is no pattern like '**/*.csv'.") from None
        files = [path for path in matches if path.is_file() and not _is_ours(path, folder, study)]
        if not files:
            raise InputError(f"include: no file in {folder} matches {pattern!r}.")
        names |= {path.relative_to(folder).as_posix() for path in files}
    return sorted(names)


def _is_ours(path: Path, folder: Path, study: Study) -> bool:
    """Results, caches and study files change while the model stays the same."""
    within = [folder / parent for parent in path.relative_to(folder).parents]
    is_output = any(
        parent.name in ("__pycache__", "_store") or (parent / "study.json").exists()
        for parent in within
    )
    return is_output or (path.suffix == ".toml" and study.model.encode() in path.read_bytes())


def _probe(*question: Any) -> tuple[Code, Signature | None]:
    with tempfile.TemporaryDirectory() as temporary:
        answer_file = Path(temporary, "answer")
        done = subprocess.run(
            [sys.executable, "-P", "-m", "trainables.own.probe", answer_file],
            input=pickle.dumps(question),
            env=os.environ | {"PYTHONPATH": import_path()},
            cwd=temporary,
            capture_output=True,
            check=False,
        )
        if not answer_file.exists():
            last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise InputError(f"importing {question[0]} ended its process: {last_words}")
        answer: tuple[Code, Signature | None] | InputError = pickle.loads(answer_file.read_bytes())
    if isinstance(answer, InputError):
        raise answer
    return answer
