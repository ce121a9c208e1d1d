"""From a function object, as in a notebook, to code: a pickle, and a module that loads it."""

import io
import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from replicate.planning import pickling
from trainables.errors import InputError, last_line
from trainables.own.code import FUNCTION_MODULE, MAX_BYTES, Code, collect, hash_source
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
    code = collect(folder, "", "", included, watched=())
    files, hashes = dict(code.files), dict(code.hashes)
    assigned = _assigned_variables(_files_reached(_pickle(function)[2], folder)[0], folder)
    content, identity, describer = _pickle((function, assigned))
    reached_files, reached_hashes = _files_reached(describer, folder)
    source = SOURCE.format(paths=sorted(describer.paths), pickle=PICKLE).encode()
    files |= reached_files | {f"{FUNCTION_MODULE}.py": source, PICKLE: content}
    hashes |= reached_hashes | {f"{FUNCTION_MODULE}.py": hash_source(source), PICKLE: identity}
    return replace(code, module=FUNCTION_MODULE, attribute="train", files=files, hashes=hashes)


def _pickle(value: Any) -> tuple[bytes, str, pickling.Describer]:
    try:
        pickling.Pickler(file := io.BytesIO()).dump(value)
        if (size := file.tell()) > MAX_BYTES:
            raise InputError(
                f"the function and the globals that it uses take {size >> 20} MiB, and the limit "
                f"is {MAX_BYTES >> 20}. Save the large ones, and pass that file as `data`."
            )
        describer = pickling.Describer()
        return file.getvalue(), describer.digest(value), describer
    except (pickle.PicklingError, TypeError, RuntimeError) as error:
        raise InputError(
            f"the function uses a global that cannot be sent to a worker ({error}). Create that "
            "object inside the function."
        ) from error


def _files_reached(
    describer: pickling.Describer, folder: Path
) -> tuple[dict[str, bytes], dict[str, str]]:
    files, hashes = dict[str, bytes](), dict[str, str]()
    for module in sorted(describer.modules):
        reached = collect(folder, module, "", [], watched=())
        files |= reached.files
        hashes |= reached.hashes
    return files, hashes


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
