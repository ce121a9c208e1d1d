"""From a function object, as in a notebook, to code: a pickle, and a module that loads it."""

import io
import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from replicate.planning import pickling
from trainables.errors import InputError, last_line
from trainables.own.code import FUNCTION_MODULE, MAX_BYTES, Code, collect
from trainables.own.locations import import_path

PICKLE = f"{FUNCTION_MODULE}.pickle"
SOURCE = """\
import importlib, pathlib, pickle
NAMED = {paths!r}
train, assigned = pickle.loads(pathlib.Path({pickle!r}).read_bytes())
for (module, name), value in assigned.items():
    setattr(importlib.import_module(module), name, value)
"""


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
    source = SOURCE.format(paths=sorted(describer.paths), pickle=PICKLE)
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
