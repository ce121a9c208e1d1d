"""Generates the module that stands for a study's command, or for a notebook's function."""

import io
import json
import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from replicate.planning import pickling
from replicate.planning.study import Study
from trainables.contract import check_metric_names
from trainables.errors import InputError, last_line, suggest
from trainables.own.code import (
    COMMAND_MODULE,
    FUNCTION_MODULE,
    MAX_BYTES,
    Code,
    collect,
    hash_source,
)
from trainables.own.command import OURS, placeholders
from trainables.own.locations import import_path
from trainables.own.program import PYTHONS, find_program, python_target

SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"}
PICKLE = f"{FUNCTION_MODULE}.pickle"
SOURCE = """\
import importlib, pathlib, pickle
train, assigned = pickle.loads(pathlib.Path({pickle!r}).read_bytes())
for (module, name), value in assigned.items():
    setattr(importlib.import_module(module), name, value)
"""


def check_command(
    command: str, study: Study, folder: Path, parameters: Collection[str]
) -> list[str]:
    """Split the command into words, and refuse one that could not work.

    Among several models, it need not use every parameter.
    """
    try:
        words = shlex.split(command.replace("\\\n", " "))
    except ValueError as error:
        raise InputError(f"cannot read the command: {str(error).lower()}.") from None
    if not words:
        raise InputError("the command is empty.")
    if operators := SHELL_WORDS.intersection(words):
        raise InputError(f"a command has no shell, so {min(operators)} cannot work. Use a script.")
    used, known = placeholders(words), [*parameters, *OURS]
    for name in used:
        if name not in known:
            hint = suggest(name, known) or ". Put it in [fixed] or [grid], or double its braces."
            raise InputError(f"the command has {{{name}}}, which is no parameter{hint}")
    if "resumed" in used and "resumed" not in parameters and not study.resume:
        raise InputError("the command has {resumed}, and the study lacks `resume`.")
    for name in parameters:
        if name not in used and not study.compares_models:
            raise InputError(f"the command never uses {name}. Add {{{name}}} to it.")
    _check_program(words, folder)
    _check_patterns(study, parameters)
    return words


def _check_program(words: Sequence[str], folder: Path) -> None:
    program = words[0]
    if program not in PYTHONS and not placeholders([program]):
        path = str(folder / program) if "/" in program else program
        if Path(path).is_file() and "/" in program and not shutil.which(path):
            raise InputError(f"{program} is not executable. Run: chmod +x {shlex.quote(path)}")
        if not find_program(path):
            hint = f" For the file beside the study, write ./{program}."
            hint = hint if (folder / program).is_file() else ""
            raise InputError(f"there is no program {program}.{hint}")
    script = next(iter(python_target(words)), "-m")
    if script != "-m" and not placeholders([script]) and not (folder / script).is_file():
        raise InputError(f"there is no script {folder / script}; paths start at the study file.")


def _check_patterns(study: Study, parameters: Collection[str]) -> None:
    check_metric_names("the command", study.metrics, parameters)
    for name, pattern in study.metrics.items():
        try:
            groups = re.compile(pattern).groups
        except re.error as error:
            raise InputError(f"[metrics] {name} is no regular expression: {error}.") from None
        if groups != 1:
            raise InputError(
                rf"[metrics] {name} needs one group around its value, as in 'loss: (\S+)'."
            )


def command_code(words: Sequence[str], study: Study, folder: Path, included: Sequence[str]) -> Code:
    """Collect the files, with all that their import statements reach."""
    texts = list(dict.fromkeys(part for word in words for part in (word, word.partition("=")[2])))
    named = [os.path.normpath(text) for text in texts if _is_file_within(text, folder)]
    scripts = [name for name in named if name.endswith(".py")]
    target = python_target(words)
    code = collect(folder, "", "", [*included, *(name for name in named if name not in scripts)])
    for script in scripts:
        content = (folder / script).read_bytes()
        code = code.with_file(script, content, hash_source(content))
        code = code.with_module(Path(script).stem, within=Path(script).parent)
    if target[:1] == ["-m"]:
        code = code.with_module(f"{target[1]}.__main__")

    executables = sorted(name for name in code.files if shutil.which(folder / name))
    files = f", {study.metrics_from!r}" if study.metrics_from else ""
    # The hash of this text is stored with every run.
    source = (
        "from trainables.own.command import Command\n"
        f"NAMED = {[text for text in texts if text.startswith(('/', '~/'))]!r}\n"
        f"train = Command({list(words)!r}, {study.metrics!r}, {executables!r}{files})\n"
    )
    return code.with_entry(COMMAND_MODULE, source)


def _is_file_within(text: str, folder: Path) -> bool:
    return not text.startswith("/") and os.path.isfile(folder / text)  # noqa: PTH113


def function_code(function: Callable[..., Any], folder: Path, included: Sequence[str]) -> Code:
    """Collect the function with its globals and closures, and the modules beside it."""
    try:
        (first_look := pickling.Describer()).dump(function)
        beside = _with_modules(collect(folder, "", "", []), first_look.modules)
        sent = function, _assigned_variables(beside.files, folder)
        content = _pickle(sent)
        identity = (describer := pickling.Describer()).digest(sent)
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise InputError(
            f"the function uses a global that cannot be sent to a worker ({error}). Create that "
            "object inside the function."
        ) from error
    code = _with_modules(collect(folder, "", "", included, watched=()), describer.modules)
    source = SOURCE.format(pickle=PICKLE)
    code = replace(code, secrets=describer.secrets)
    return code.with_file(PICKLE, content, identity).with_entry(FUNCTION_MODULE, source)


def _pickle(value: Any) -> bytes:
    pickling.Pickler(file := io.BytesIO()).dump(value)
    if (size := file.tell()) > MAX_BYTES:
        raise InputError(
            f"the function and the globals that it uses take {size >> 20} MiB, and the limit "
            f"is {MAX_BYTES >> 20}. Save the large ones, and pass that file as `data`."
        )
    return file.getvalue()


def _with_modules(code: Code, modules: Iterable[str]) -> Code:
    for module in sorted(modules):
        code = code.with_module(module)
    return code


def _assigned_variables(files: Iterable[str], folder: Path) -> dict[tuple[str, str], Any]:
    """Find the modules' variables that a fresh import would lack, as after `config.LR = 1`."""
    names = (file.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for file in files)
    if not (modules := sorted(name for name in names if name in sys.modules)):
        return {}
    command = [sys.executable, "-P", "-m", pickling.__name__, *modules]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([import_path(), str(folder)])}
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise InputError(f"cannot import {', '.join(modules)} anew: {last_line(done.stderr)}")
    fresh, ours = json.loads(last_line(done.stdout)), pickling.describe_variables(modules)
    changed = (key.partition(":") for key in sorted(ours) if ours[key] != fresh.get(key))
    return {(module, name): getattr(sys.modules[module], name) for module, _, name in changed}
