"""Imports a user's model in a subprocess, to contain side effects, and describes it."""

import faulthandler
import inspect
import logging
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from signal import SIGUSR1
from typing import NamedTuple

from trainables.contract import Model
from trainables.errors import InputError, last_line, unknown_name
from trainables.own.code import Code
from trainables.own.code_copy import LEFT_BEHIND, CodeCopy
from trainables.own.command import Command
from trainables.own.locations import import_path, is_copy
from trainables.own.preloading import Import, leading_imports
from trainables.own.signature import Signature, read_signature
from trainables.processes import start_child

SECONDS_UNTIL_NAMED = 10
# An import may take longer than a run, as it loads the libraries and the data.
TIMEOUTS_PER_IMPORT = 10
MIN_SECONDS_PER_IMPORT = 30

log = logging.getLogger(__name__)


class Findings(NamedTuple):
    """What importing a model has shown."""

    code: Code
    signature: Signature | None = None  # a class has none, nor has a hook
    preloads: tuple[Import, ...] = ()


def probe(
    name: str, code: Code | Callable[[], Code], is_hook: bool, timeout: float | None
) -> Findings:
    """Import a model as a worker would. The subprocess also collects the code, if need be."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "output").open("wb") as output:
        environment = os.environ | {"PYTHONPATH": import_path()}
        process, connection = start_child(__name__, environment, Path(folder), output.fileno())
        try:
            connection.send((name, code, is_hook))
            if not connection.poll(SECONDS_UNTIL_NAMED):
                process.send_signal(SIGUSR1)
                _await_slow_import(name, connection, Path(folder), timeout)
            answer: Findings | InputError = connection.recv()
        except (EOFError, ConnectionError):
            last_words = last_line(Path(output.name).read_text(errors="replace"))
            raise InputError(f"importing {name} ended its process: {last_words}") from None
        finally:
            process.kill()
            process.wait()
            connection.close()
    if isinstance(answer, InputError):
        raise answer
    return answer


def _await_slow_import(
    name: str, connection: Connection, folder: Path, timeout: float | None
) -> None:
    """Say where the import is, and refuse one that outlasts the study's timeout by far."""
    if connection.poll(0.5):
        return
    stack = (folder / "stack").read_text(errors="replace") if (folder / "stack").exists() else ""
    frames = [one for one in re.findall(r'File "(.*)", line (\d+)', stack) if is_copy(one[0])]
    where = f" at {Path(frames[0][0]).name}, line {frames[0][1]}" if frames else ""
    log.info(f"Still importing {name}{where}.")
    limit = timeout and max(TIMEOUTS_PER_IMPORT * timeout, MIN_SECONDS_PER_IMPORT)
    if not connection.poll(limit and limit - SECONDS_UNTIL_NAMED):
        raise InputError(
            f"importing {name} took over {limit:g} s, and was stopped{where}. An import may take "
            f"{TIMEOUTS_PER_IMPORT} times the timeout, and at least {MIN_SECONDS_PER_IMPORT} s."
        )


def _examine(name: str, given: Code | Callable[[], Code], is_hook: bool) -> Findings:
    code = given if isinstance(given, Code) else given()
    copy = CodeCopy(code, Path.cwd())
    copy.write()
    try:
        module = copy.enter()
    except (Exception, SystemExit) as error:
        raise InputError(copy.in_users_terms(_explain(error, name, copy))) from None
    found = getattr(module, code.attribute, None)
    if not callable(found):
        defined = [
            key
            for key, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == code.module
        ]
        raise unknown_name(f"function in {name.rpartition(':')[0]}", code.attribute, defined)
    if is_hook:
        return Findings(code)
    if isinstance(found, Command):
        return Findings(code, found.signature(), _imports_of_script(found))
    if inspect.isclass(found) and issubclass(found, Model):
        if missing := sorted(found.__abstractmethods__ | ({"parameters"} - set(dir(found)))):
            raise InputError(f"{name} lacks {' and '.join(missing)}.")
        return Findings(code)
    signature = read_signature(found, name)
    if any(b"replicate" in content for content in code.files.values()):  # it may call `log`
        signature = replace(signature, metrics=None)
    preloads = leading_imports(found.__code__) if inspect.isfunction(found) else []
    return Findings(code, signature, tuple(preloads))


def _imports_of_script(command: Command) -> tuple[Import, ...]:
    with suppress(OSError, SyntaxError, ValueError):  # which its runs will report
        match command.python_target:
            case ["-m", module, *_]:
                code = compile(f"import {module}.__main__", "", "exec")
                return tuple(one for one in leading_imports(code) if "__main__" not in one[0])
            case [script, *_]:
                sys.path[0] = str(Path(script).resolve().parent)
                return tuple(leading_imports(compile(Path(script).read_bytes(), script, "exec")))
    return ()


def _explain(error: BaseException, name: str, copy: CodeCopy) -> str:
    cause, frames = f"{type(error).__name__}: {error}.", traceback.extract_tb(error.__traceback__)
    users = [frame for frame in frames if Path(frame.filename).is_relative_to(copy.folder)]
    if not users:
        return f"cannot import {name}: {cause}"
    if isinstance(error, FileNotFoundError | ModuleNotFoundError):
        cause += f" {LEFT_BEHIND}"
    file = Path(users[-1].filename).relative_to(copy.folder)
    return f"cannot import {name} ({file}, line {users[-1].lineno}): {cause}"


def main(connection: Connection) -> None:
    faulthandler.register(SIGUSR1, os.open("stack", os.O_WRONLY | os.O_CREAT))
    try:
        connection.send(_examine(*connection.recv()))
    except InputError as refusal:
        connection.send(refusal)
