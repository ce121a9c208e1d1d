"""From `model = "my_model.py:train"` to a model, and to a description that outlives its code."""

import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from replicate.planning.command_code import check_command, command_code
from replicate.planning.registry import MODELS, find_model
from replicate.planning.study import Study
from trainables.contract import Model
from trainables.errors import InputError
from trainables.own.code import Code, collect
from trainables.own.code_copy import load_class
from trainables.own.function import FunctionModel
from trainables.own.locations import OURS
from trainables.own.probe import probe
from trainables.own.signature import Signature
from trainables.values import Value

IN_MEMORY = "memory:"  # starts the name of a model that was given as a function object


@dataclass(frozen=True)
class OwnModel:
    """What a study's folder remembers of a user's model."""

    name: str
    version: int
    signature: Signature | None  # None for a class with the fuller contract
    study_folder: str
    rounds_whole_floats: bool = True  # as format 1 did, whose folders lack this field

    def without_code(self, study: Study) -> Model[Any, Any]:
        """Return enough to name and tabulate stored runs. Only a class needs its files for that."""
        if shipped := _with_hook(self.name, self.version):
            return shipped
        if not self.signature:
            return load_own_model(study, Path(self.study_folder))[0]
        kind = _Format1Function if self.rounds_whole_floats else FunctionModel
        return kind(self.name, self.version, self.signature, study.named_parameters())


class _Format1Function(FunctionModel):
    """Finds runs of format 1, in which 1.0 was an integer for a parameter of no stated type."""

    def make_parameters(self, values: Mapping[str, Value]) -> dict[str, Any]:
        rounded = {
            name: int(value)
            for name, value in values.items()
            if self.list_parameters()[name].kind is None
            and isinstance(value, float)
            and value % 1 == 0
            and abs(value) < 1e15
        }
        return super().make_parameters({**values, **rounded})


def load_own_model(
    study: Study,
    study_folder: Path,
    parameters: Collection[str] | None = None,
    function: Callable[..., Any] | None = None,
    hook: str | None = None,
) -> tuple[Model[Any, Any], OwnModel, Code]:
    """Load today's code. `parameters` are the names for a function that takes any."""
    names = study.named_parameters() if parameters is None else parameters
    folder = study_folder.resolve()
    source: Code | Callable[[], Code]
    if study.command is not None:
        words = check_command(study, folder, names)
        name = f"command: {' '.join(words)}"
        source = command_code(words, study.metrics, folder, _included(study, folder))
    elif function:
        from replicate.planning.function_code import function_code

        name = study.model
        source = function_code(function, folder, _included(study, folder))
    elif hook:
        name, source = _file_model(hook, study, study_folder)
        name = f"{study.model}+{name}"
    else:
        name, source = _file_model(study.model, study, study_folder)
    model, signature, code = build_model(name, source, names)
    home = str(study_folder.absolute())
    return model, OwnModel(name, model.version, signature, home, rounds_whole_floats=False), code


def _file_model(text: str, study: Study, study_folder: Path) -> tuple[str, Callable[[], Code]]:
    if text.startswith(IN_MEMORY):
        raise InputError(f"{text} is in no file. Pass the function to replicate.run again.")
    location, _, attribute = text.rpartition(":")
    folder, module = study_folder.resolve(), location
    if location.endswith(".py"):
        path = study_folder / Path(location).expanduser()
        if not path.is_file():
            raise InputError(f"there is no model file {path}; its path starts at the study file.")
        folder, module, location = path.parent.resolve(), path.stem, path.name
        if "." in module or module in (*OURS, *sys.stdlib_module_names):
            raise InputError(f"Python cannot import {location} under that name. Rename the file.")
    if not location or not attribute.isidentifier():
        raise InputError(f'model is "FILE.py:FUNCTION" or "MODULE:FUNCTION"; got {text!r}.')

    included = _included(study, folder)
    return f"{location}:{attribute}", partial(collect, folder, module, attribute, included)


def build_model(
    name: str, source: Code | Callable[[], Code], parameters: Collection[str]
) -> tuple[Model[Any, Any], Signature | None, Code]:
    code, signature = probe(name, source, is_hook=name.partition("+")[0] in MODELS)
    version = int(code.digest[:15], 16)
    if shipped := _with_hook(name, version):
        return shipped, None, code
    if signature:
        entry = f"{code.module}:{code.attribute}"
        return FunctionModel(name, version, signature, parameters, entry), signature, code
    model = load_class(code)()
    # A version that it inherits from a shipped model says nothing about the user's code.
    users = [kind for kind in type(model).__mro__ if kind.__module__.partition(".")[0] not in OURS]
    if not any("version" in vars(holder) for holder in (model, *users)):
        model.version = version
    model.name = name
    return model, None, code


def _with_hook(name: str, version: int) -> Model[Any, Any] | None:
    """Return the shipped model for a name such as "nmf+mine.py:gate"."""
    if (shipped := name.partition("+")[0]) not in MODELS:
        return None
    model = find_model(shipped)
    model.name, model.version, model.prefers_gpu = name, version, False
    return model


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
    if is_output or path.suffix != ".toml":
        return is_output
    content = path.read_bytes()
    if study.command:
        return all(word.encode() in content for word in ["command", *study.command.split()[:2]])
    return study.model.encode() in content
