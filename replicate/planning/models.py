"""From what a study says of its models to a `ModelSpec` for each."""

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from replicate.planning.generated_code import check_command, command_code, function_code
from replicate.planning.registry import MODELS, shipped_spec
from replicate.planning.study import SourceKeys, Study
from trainables.errors import InputError
from trainables.own.code import Code, collect
from trainables.own.locations import OURS
from trainables.probe import probe
from trainables.reads.observer import Surroundings
from trainables.spec import Kind, ModelSpec


def find_spec(
    keys: SourceKeys,
    study: Study,
    study_folder: Path,
    parameters: Collection[str],
    function: Callable[..., Any] | None = None,
    store: str = "",
) -> ModelSpec:
    """Describe a model as it is today. `function` is the study's model, if Python gave one."""
    folder = study_folder.resolve()
    included = partial(_included, study, keys)
    kind: Kind
    code: Code | Callable[[], Code]
    if keys.command is not None:
        words = check_command(keys.command, study, folder, parameters)
        kind, name = "command", f"command: {' '.join(words)}"
        code = command_code(words, study, folder, included(folder))
    elif function and keys.model == study.model:
        kind, name = "notebook", keys.model
        code = function_code(function, folder, included(folder))
    elif keys.hooks:
        labels, codes = zip(
            *(_find_in_file(one, study_folder, included) for one in keys.hooks), strict=True
        )
        kind, name = "hook", "+".join([keys.model, *labels])
        code = _together([collect_code() for collect_code in codes]) if codes[1:] else codes[0]
    elif keys.model in MODELS or ":" not in keys.model:
        return shipped_spec(keys.model)
    else:
        kind, (name, code) = "function", _find_in_file(keys.model, study_folder, included)
    spec = ModelSpec(
        kind,
        name,
        shipped=keys.model if keys.hooks else "",
        hooks=keys.hooks,
        study_folder=str(study_folder.absolute()),
        parameters=list(parameters),
    )
    return with_code(spec, code, Surroundings(study.observe, store), study.timeout)


def with_code(
    spec: ModelSpec,
    code: Code | Callable[[], Code],
    around: Surroundings,
    timeout: float | None = None,
) -> ModelSpec:
    """Import a user's code, and complete the description with what that shows."""
    found = probe(spec, code, around, timeout)
    entry, kind = f"{found.code.module}:{found.code.attribute}", spec.kind
    if kind == "hook":
        entry = shipped_spec(spec.shipped).entry
    elif kind in ("function", "class"):
        kind = "function" if found.signature else "class"
    return replace(spec, kind=kind, entry=entry, version=found.code.version, **found._asdict())


def recall_spec(stored: ModelSpec, keys: SourceKeys, study: Study) -> ModelSpec:
    """Make a description from a study's folder usable. Only a class needs its files for that."""
    if stored.kind == "class":
        return find_spec(keys, study, Path(stored.study_folder), study.named_parameters())
    if stored.shipped:
        return replace(stored, entry=shipped_spec(stored.shipped).entry)
    return stored


def _find_in_file(
    text: str, study_folder: Path, included: Callable[[Path], list[str]]
) -> tuple[str, Callable[[], Code]]:
    """Return the label of "FILE.py:NAME" or "MODULE:NAME", and what collects its code."""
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
    return f"{location}:{attribute}", partial(collect, folder, module, attribute, included(folder))


def _together(codes: Sequence[Code]) -> Code:
    first, second = codes
    if first.folder != second.folder:
        raise InputError(f"put {first.module} and {second.module} in one folder.")
    return first.with_module(second.module)


def _included(study: Study, keys: SourceKeys, folder: Path) -> list[str]:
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
        files = [path for path in matches if path.is_file() and not _is_ours(path, folder, keys)]
        if not files:
            raise InputError(f"include: no file in {folder} matches {pattern!r}.")
        names |= {path.relative_to(folder).as_posix() for path in files}
    return sorted(names)


def _is_ours(path: Path, folder: Path, keys: SourceKeys) -> bool:
    """Results, caches and study files change while the model stays the same."""
    within = [folder / parent for parent in path.relative_to(folder).parents]
    is_output = any(
        parent.name in ("__pycache__", "_store") or (parent / "study.json").exists()
        for parent in within
    )
    if is_output or path.suffix != ".toml":
        return is_output
    content = path.read_bytes()
    if keys.command:
        return all(word.encode() in content for word in ["command", *keys.command.split()[:2]])
    return keys.model.encode() in content
